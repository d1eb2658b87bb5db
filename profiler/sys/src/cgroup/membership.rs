//! Follows a process from one cgroup to another.

use super::Cgroup;
use crate::proc;

/// Finding a cgroup's folder is slow, so that is done only when the process has moved.
#[derive(Default)]
pub struct Membership {
    /// The text of `/proc/PID/cgroup` when it was last looked up.
    text: String,
    cgroup: Option<Cgroup>,
}

impl Membership {
    /// Once the thread has ended, this is the cgroup in which it was last seen.
    pub fn cgroup(&mut self, tid: Option<u32>, controller: &str) -> Option<&Cgroup> {
        let text = tid.and_then(|tid| proc::text(tid, "cgroup").ok());
        if let Some(text) = text.filter(|text| *text != self.text) {
            *self = Self { cgroup: Cgroup::among(&text, controller), text };
        }
        self.cgroup.as_ref()
    }
}
