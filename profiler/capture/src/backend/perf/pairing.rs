//! Pairs each fault's entry and exit into one timed fault.

use std::collections::HashMap;

use faultscope_sys::perf_event::FaultEvent;

use super::samples::{Kind, RawEvent};
use crate::backend::{Observation, Seen};

enum State {
    Entered { start_ns: u64, address: u64, slept: bool },
    Left { address: u64 },
}

#[derive(Default)]
pub struct Pairing(HashMap<u32, State>);

impl Pairing {
    /// Samples must come in order of time.
    pub fn observe(&mut self, RawEvent { time_ns, tid, kind }: RawEvent) -> Option<Observation> {
        let observation =
            |seen, slept| Some(Observation { time_ns, tid, slept, held: false, seen: Some(seen) });
        match kind {
            Kind::Whole(seen) => observation(seen, false),
            Kind::Slept => {
                if let Some(State::Entered { slept, .. }) = self.0.get_mut(&tid) {
                    *slept = true;
                }
                None
            }
            Kind::Fault { event: FaultEvent::Entry, address, .. } => {
                self.0.insert(tid, State::Entered { start_ns: time_ns, address, slept: false });
                None
            }
            Kind::Fault { event, address, stack } => {
                let major = event == FaultEvent::MajorExit;
                match self.0.insert(tid, State::Left { address }) {
                    Some(State::Entered { start_ns, address, slept }) => observation(
                        Seen::Fault { start_ns: Some(start_ns), address, major, stack },
                        slept,
                    ),
                    // A thread created while we attached to its parent gets each event twice.
                    Some(State::Left { address: last }) if last == address => None,
                    _ => observation(Seen::Fault { start_ns: None, address, major, stack }, false),
                }
            }
        }
    }
}
