//! One process's open model files. `read` does not say where it reads, so positions are followed.

use std::{cell::Cell, collections::BTreeMap, ops::RangeInclusive, rc::Rc};

use faultscope_sys::proc;
use faultscope_trace::FileId;

/// Shared, as in the kernel, by duplicates of a descriptor and across a fork.
pub struct OpenModel {
    pub file: FileId,
    pub position: Cell<u64>,
    pub direct: Cell<bool>,
}

impl OpenModel {
    /// The position and flags of a descriptor through which a file can be read.
    pub fn readable_state(tid: u32, fd: i32) -> Option<(u64, i32)> {
        let info = proc::text(tid, format_args!("fdinfo/{fd}")).ok()?;
        let flags = i32::from_str_radix(proc::field(&info, "flags")?, 8).ok()?;
        let readable = flags & libc::O_PATH == 0 && flags & libc::O_ACCMODE != libc::O_WRONLY;
        readable.then_some((proc::field(&info, "pos")?.parse().ok()?, flags))
    }

    pub fn new(file: FileId, position: u64, flags: i32) -> Self {
        let open = Self { file, position: Cell::new(position), direct: Cell::new(false) };
        open.set_flags(flags);
        open
    }

    pub fn set_flags(&self, flags: i32) {
        self.direct.set(flags & libc::O_DIRECT != 0);
    }
}

#[derive(Clone, Default)]
pub struct Descriptors(BTreeMap<i32, Rc<OpenModel>>);

impl Descriptors {
    pub fn get(&self, fd: i32) -> Option<Rc<OpenModel>> {
        self.0.get(&fd).cloned()
    }

    /// `None` says that the descriptor is now something other than a model.
    pub fn set(&mut self, fd: i32, model: Option<Rc<OpenModel>>) {
        match model {
            Some(model) => self.0.insert(fd, model),
            None => self.0.remove(&fd),
        };
    }

    pub fn close(&mut self, fds: &RangeInclusive<i32>) {
        self.0.retain(|fd, _| !fds.contains(fd));
    }

    pub fn numbers(&self) -> impl Iterator<Item = i32> {
        self.0.keys().copied()
    }
}
