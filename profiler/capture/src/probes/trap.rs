//! A probed instruction, and the uprobes that cover a whole process.

use std::{io, rc::Rc};

use faultscope_sys::{
    perf_event::{Event, PerfEvent, close_without_waiting},
    stat::stat_key,
};

use super::catalog::CodePlace;
use crate::backend::{Backend, ProbeKind};

#[derive(Clone)]
pub struct Trap {
    pub address: u64,
    /// A breakpoint needs none.
    pub place: Option<CodePlace>,
    pub kind: ProbeKind,
}

impl PartialEq for Trap {
    fn eq(&self, other: &Self) -> bool {
        // A library can take the place of one that was unloaded, and a uprobe is on its file.
        let is_same_file = |(own, other): (&CodePlace, &CodePlace)| {
            let key = |place: &CodePlace| place.file.metadata().ok().as_ref().map(stat_key);
            Rc::ptr_eq(&own.file, &other.file) || key(own) == key(other)
        };
        (self.address, self.kind) == (other.address, other.kind)
            && self.place.as_ref().zip(other.place.as_ref()).is_none_or(is_same_file)
    }
}

impl Trap {
    /// A uprobe fires wherever its file is mapped, so code that is mapped twice must get only one.
    pub fn is_same_uprobe(&self, other: &Self) -> bool {
        let places = self.place.as_ref().zip(other.place.as_ref());
        let is_same_place = places.is_some_and(|(own, other)| {
            Rc::ptr_eq(&own.file, &other.file) && own.offset == other.offset
        });
        self == other || (self.kind == other.kind && is_same_place)
    }

    pub fn as_uprobe(&self) -> io::Result<Event> {
        let place = self.place.as_ref().ok_or(io::ErrorKind::NotFound)?;
        Event::uprobe(&place.file, place.offset)
    }
}

/// Uprobes whose hits a kernel program reports, from whichever thread of the process.
#[derive(Default)]
pub struct ProcessTraps(Vec<(Trap, PerfEvent)>);

impl ProcessTraps {
    /// Makes these the process's traps. After an error, the others are still placed.
    pub fn set(&mut self, pid: u32, wanted: &[Trap], backend: &dyn Backend) -> io::Result<()> {
        let mut outcome = Ok(());
        for trap in wanted {
            if self.0.iter().all(|(placed, _)| !placed.is_same_uprobe(trap)) {
                let placed =
                    place(pid, trap, backend).map(|event| self.0.push((trap.clone(), event)));
                outcome = outcome.and(placed);
            }
        }
        let unwanted = self
            .0
            .extract_if(.., |(placed, _)| !wanted.iter().any(|trap| placed.is_same_uprobe(trap)));
        close_without_waiting(unwanted.map(|(_, event)| event).collect());
        outcome
    }
}

impl Drop for ProcessTraps {
    fn drop(&mut self) {
        close_without_waiting(self.0.drain(..).map(|(_, event)| event).collect());
    }
}

fn place(pid: u32, trap: &Trap, backend: &dyn Backend) -> io::Result<PerfEvent> {
    let program = backend.uprobe_program(trap.kind).ok_or(io::ErrorKind::Unsupported)?;
    trap.as_uprobe()?.on_thread(pid)?.with_program(program)?.enabled()
}
