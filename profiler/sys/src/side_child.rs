//! A child process that runs beside a ptrace loop. That loop waits for any child, and so may reap
//! this one before its owner asks for the exit status.

use std::{
    collections::BTreeMap,
    io,
    os::unix::process::ExitStatusExt,
    process::{Child, ExitStatus},
    sync::{Mutex, MutexGuard, PoisonError},
};

type StatusByPid = BTreeMap<u32, Option<ExitStatus>>;

/// Every side child, with its exit status once the loop has reaped it.
static REAPED: Mutex<StatusByPid> = Mutex::new(BTreeMap::new());

pub struct SideChild(Child);

impl SideChild {
    /// Must be called before the loop next waits.
    pub fn new(child: Child) -> Self {
        reaped().insert(child.id(), None);
        Self(child)
    }

    pub fn close_stdin(&mut self) {
        drop(self.0.stdin.take());
    }

    pub fn wait(mut self) -> io::Result<ExitStatus> {
        let taken = reaped().remove(&self.0.id()).flatten();
        taken.map_or_else(|| self.0.wait(), Ok)
    }
}

/// The loop calls this with the wait status of each child that has ended.
pub(super) fn note_end(pid: u32, status: i32) {
    if let Some(kept) = reaped().get_mut(&pid) {
        kept.get_or_insert(ExitStatus::from_raw(status));
    }
}

fn reaped() -> MutexGuard<'static, StatusByPid> {
    REAPED.lock().unwrap_or_else(PoisonError::into_inner)
}
