//! The records in the perf rings.

use std::collections::HashMap;

use faultscope_sys::perf_event::{FaultEvent, Record, Stamp, take_word};
use faultscope_trace::FileId;
use perf_event_open_sys::bindings as sys;

use crate::backend::{RawStack, Seen, tracefs::FolioLayout};

/// What a perf event records, looked up by its id.
#[derive(Clone, Copy)]
pub enum Source {
    Fault(FaultEvent),
    Folio { file: FileId, inserted: bool, layout: FolioLayout },
}

pub struct RawEvent {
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
    Whole(Seen),
}

impl RawEvent {
    /// Whether the kernel's count of its event includes it.
    pub fn is_counted(&self) -> bool {
        !matches!(self.kind, Kind::Slept)
    }
}

pub fn parse(record: Record, sources: &HashMap<u64, Source>) -> Option<RawEvent> {
    if record.kind == sys::PERF_RECORD_SWITCH {
        let how = u32::from(record.misc)
            & (sys::PERF_RECORD_MISC_SWITCH_OUT | sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT);
        let body = &mut { record.body };
        let (tid, time_ns) = ((take_word(body)? >> 32) as u32, take_word(body)?);
        return (how == sys::PERF_RECORD_MISC_SWITCH_OUT).then_some(RawEvent {
            time_ns,
            tid,
            kind: Kind::Slept,
        });
    }
    let (Stamp { event_id, tid, time_ns, .. }, mut rest) = record.sample()?;
    let kind = match *sources.get(&event_id)? {
        Source::Fault(event) => {
            Kind::Fault { event, address: take_word(&mut rest)?, stack: call_chain(rest) }
        }
        Source::Folio { file, inserted, layout } => {
            let pages = layout.read(rest)?.pages;
            let seen = if inserted {
                Seen::Inserted { file, pages }
            } else {
                Seen::Evicted { file, pages }
            };
            Kind::Whole(seen)
        }
    };
    Some(RawEvent { time_ns, tid, kind })
}

/// Drops the `PERF_CONTEXT_*` markers, which are small negative numbers among the addresses.
fn call_chain(mut fields: &[u8]) -> Option<Box<RawStack>> {
    let entries = (0..take_word(&mut fields)?).map_while(|_| take_word(&mut fields));
    Some(Box::new(RawStack::Walked(entries.filter(|&entry| entry as i64 > 0).collect())))
}
