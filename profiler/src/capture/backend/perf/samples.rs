//! The records in the perf rings.

use std::collections::HashMap;

use perf_event_open_sys::bindings as sys;

use crate::{
    capture::backend::{RawStack, Seen, tracefs::FolioLayout},
    sys::perf_event::{FaultEvent, Record},
    trace::FileId,
};

/// What the event with a given id stands for.
#[derive(Clone, Copy)]
pub enum Source {
    Fault(FaultEvent),
    Folio { file: FileId, inserted: bool, layout: FolioLayout },
}

pub struct Sample {
    pub time_ns: u64,
    pub tid: u32,
    pub kind: Kind,
}

pub enum Kind {
    Fault {
        event: FaultEvent,
        address: u64,
        stack: Option<Box<RawStack>>,
    },
    /// The thread went to sleep, as opposed to being preempted.
    Slept,
    /// Needs no pairing.
    Whole {
        seen: Seen,
        held: bool,
    },
}

impl Sample {
    /// Whether the kernel's count of its event includes it.
    pub fn is_counted(&self) -> bool {
        !matches!(self.kind, Kind::Slept)
    }
}

/// The fields of a `stamped` event's sample: its id, thread and time, then whatever else it has.
pub fn stamp(mut body: &[u8]) -> Option<(u64, u32, u64, &[u8])> {
    let (id, ids, time_ns) = (word(&mut body)?, word(&mut body)?, word(&mut body)?);
    Some((id, (ids >> 32) as u32, time_ns, body))
}

pub fn word(body: &mut &[u8]) -> Option<u64> {
    Some(u64::from_ne_bytes(body.split_off(..8)?.try_into().ok()?))
}

pub fn parse(record: Record, sources: &HashMap<u64, Source>) -> Option<Sample> {
    if record.kind == sys::PERF_RECORD_SWITCH {
        let how = u32::from(record.misc)
            & (sys::PERF_RECORD_MISC_SWITCH_OUT | sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT);
        let body = &mut { record.body };
        let (tid, time_ns) = ((word(body)? >> 32) as u32, word(body)?);
        return (how == sys::PERF_RECORD_MISC_SWITCH_OUT).then_some(Sample {
            time_ns,
            tid,
            kind: Kind::Slept,
        });
    }
    let (id, tid, time_ns, mut rest) = stamp(record.sample()?)?;
    let kind = match *sources.get(&id)? {
        Source::Fault(event) => {
            Kind::Fault { event, address: word(&mut rest)?, stack: call_chain(rest) }
        }
        Source::Folio { file, inserted, layout } => {
            let pages = layout.read(rest)?.pages;
            let seen = if inserted {
                Seen::Inserted { file, pages }
            } else {
                Seen::Evicted { file, pages }
            };
            Kind::Whole { seen, held: false }
        }
    };
    Some(Sample { time_ns, tid, kind })
}

/// The highest numbers are not addresses, but say whose addresses follow.
fn call_chain(mut fields: &[u8]) -> Option<Box<RawStack>> {
    let entries = (0..word(&mut fields)?).map_while(|_| word(&mut fields));
    Some(Box::new(RawStack::Walked(entries.filter(|&entry| entry as i64 > 0).collect())))
}
