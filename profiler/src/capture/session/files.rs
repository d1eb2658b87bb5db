//! Follows what each process opens, maps and reads, and finds the models among that.

use std::{ops::Range, path::Path, rc::Rc};

use super::Session;
use crate::{
    capture::{
        backend::calls::{Call, MapSource},
        memory,
        phases::probes::Tools,
        target::OpenModel,
    },
    sys::proc,
    trace::{Extent, Fact, Place, Wait, WaitKind, What},
};

/// How the names of NVIDIA's, Jetson's, Adreno's, Mali's and the generic GPU devices begin.
const GPU_DEVICES: [&str; 7] = [
    "/dev/nvidia",
    "/dev/nvgpu",
    "/dev/nvhost",
    "/dev/kgsl",
    "/dev/mali",
    "/dev/kfd",
    "/dev/dri/render",
];

/// A smaller lock is of a key or a buffer, not of weights.
const MIN_LOCK_BYTES: u64 = 1 << 20;
const MAX_REFUSED_LOCKS: usize = 64;

impl Session {
    pub(super) fn call(&mut self, tid: u32, time: Range<u64>, slept: bool, call: Call) {
        let inserted = self.inserted_since(tid, time.start);
        let blocked = slept || inserted;
        self.threads.get_mut(&tid).into_iter().for_each(|thread| thread.inserted_bytes = 0);
        let Some((kind, extents)) = self.follow(tid, call, inserted) else { return };
        // A call over several mappings is taken to have gone through them at an even pace.
        let total_bytes: u64 = extents.iter().map(|extent| extent.length).sum();
        let mut end_ns = time.start;
        for extent in extents.into_iter().filter(|extent| extent.length > 0) {
            let share = u128::from(time.end - time.start) * u128::from(extent.length);
            let duration_ns = (share / u128::from(total_bytes)) as u64;
            end_ns += duration_ns;
            self.recorder
                .event(end_ns, What::Wait(Wait { tid, kind, duration_ns, blocked, extent }));
        }
    }

    /// Applies a call to the process's state, and gives the model bytes that it waited for.
    fn follow(&mut self, tid: u32, call: Call, inserted: bool) -> Option<(WaitKind, Vec<Extent>)> {
        let process = self.process_of(tid)?;
        match call {
            Call::Opened { fd } => drop(self.opened(tid, fd)),
            Call::Duplicated { from, to } => {
                process.descriptors.set(to, process.descriptors.get(from));
                self.publish_descriptors();
            }
            Call::Closed { fds } => {
                process.descriptors.close(&fds);
                self.publish_descriptors();
            }
            Call::FlagsSet { fd, flags } => process.descriptors.get(fd)?.set_flags(flags),
            Call::Sought { fd, position } => process.descriptors.get(fd)?.position.set(position),
            Call::Read { fd, offset, length } => {
                let open = process.descriptors.get(fd)?;
                let offset =
                    offset.unwrap_or_else(|| open.position.replace(open.position.get() + length));
                // Some filesystems accept O_DIRECT and use the page cache all the same.
                let kind = if open.direct.get() && !inserted {
                    WaitKind::DirectRead
                } else {
                    WaitKind::Read
                };
                return Some((kind, vec![Extent { file: open.file, offset, length }]));
            }
            Call::Populated { addresses, kind } => {
                return Some((kind, process.space.extents(&addresses)));
            }
            Call::LockRefused { length, error } => self.lock_refused(tid, length, error),
            Call::Unmapped { addresses } => self.unmapped(tid, addresses),
            Call::Moved { from, to } => {
                let place = process.space.place(from.start)?;
                process.space.unmap(from);
                self.model_mapped(tid, to, place);
            }
            Call::Mapped { addresses, source } => {
                self.unmapped(tid, addresses.clone());
                let source = source?;
                let extent = self.file_mapped(tid, addresses, &source)?;
                // After mlockall, a mapping is populated without asking for it.
                let populated = source.populated || inserted;
                if populated {
                    self.empty_after_populate(tid);
                }
                return populated.then(|| (WaitKind::Populate, vec![extent]));
            }
        }
        None
    }

    fn lock_refused(&mut self, tid: u32, length: Option<u64>, error: i32) {
        let lock = memory::refused_lock(tid, length, error);
        if lock.asked_bytes >= MIN_LOCK_BYTES && self.refused_locks < MAX_REFUSED_LOCKS {
            self.refused_locks += 1;
            self.recorder.fact(Fact::LockRefused(lock));
        }
    }

    pub(super) fn opened(&mut self, tid: u32, fd: i32) -> Option<Rc<OpenModel>> {
        let link = proc::path(tid, format_args!("fd/{fd}"));
        self.note_gpu(&link);
        let open = OpenModel::readable_state(tid, fd).and_then(|(position, flags)| {
            let file = self.models.recognise(&link, tid, &mut *self.backend, &mut self.recorder)?;
            Some(Rc::new(OpenModel::new(file, position, flags)))
        });
        self.process_of(tid)?.descriptors.set(fd, open.clone());
        self.publish_descriptors();
        if open.is_some() {
            let thread = self.threads.get_mut(&tid)?;
            thread.stepping.handles_models = true;
            let tools = Tools { backend: &mut *self.backend, recorder: &mut self.recorder };
            self.probes.cover_thread(thread.pid, tid, tools);
        }
        open
    }

    fn note_gpu(&mut self, link: &Path) {
        let device = link.read_link().unwrap_or_default().display().to_string();
        if self.tracker.infers_idle && GPU_DEVICES.iter().any(|gpu| device.starts_with(gpu)) {
            self.tracker.infers_idle = false;
            self.recorder.fact(Fact::GpuOpened { device });
        }
    }

    /// Gives the model bytes, if the file is a model.
    fn file_mapped(
        &mut self,
        tid: u32,
        addresses: Range<u64>,
        source: &MapSource,
    ) -> Option<Extent> {
        let &MapSource { fd, offset, .. } = source;
        if source.executable {
            self.code_mapped(
                tid,
                &proc::path(tid, format_args!("fd/{fd}")),
                addresses.clone(),
                offset,
            );
        }
        // A descriptor can also arrive over a socket, with no open.
        let open = self.process_of(tid)?.descriptors.get(fd).or_else(|| self.opened(tid, fd))?;
        self.model_mapped(tid, addresses, Place { file: open.file, offset })
    }

    pub(super) fn code_mapped(
        &mut self,
        tid: u32,
        link: &Path,
        addresses: Range<u64>,
        offset: u64,
    ) {
        if let Some(thread) = self.threads.get(&tid) {
            self.stacks.iter_mut().for_each(|stacks| stacks.forget(thread.pid));
            let tools = Tools { backend: &mut *self.backend, recorder: &mut self.recorder };
            self.probes.code_mapped(thread.pid, link, addresses, offset, tools);
        }
    }

    pub(super) fn model_mapped(
        &mut self,
        tid: u32,
        addresses: Range<u64>,
        place: Place,
    ) -> Option<Extent> {
        let extent = Extent {
            file: place.file,
            offset: place.offset,
            length: addresses.end - addresses.start,
        };
        let process = self.process_of(tid)?;
        process.space.map(addresses, place);
        process.uses_mappings = true;
        self.publish_mappings();
        let thread = self.threads.get_mut(&tid)?;
        thread.stepping.handles_models = true;
        let pid = thread.pid;
        self.guard_mappings(pid);
        self.recorder.fact(Fact::Mapped(extent));
        Some(extent)
    }

    pub(super) fn unmapped(&mut self, tid: u32, addresses: Range<u64>) {
        let sampled = self
            .threads
            .get_mut(&tid)
            .is_some_and(|thread| std::mem::take(&mut thread.unmap_sampled));
        let removed =
            self.process_of(tid).map_or(Vec::new(), |process| process.space.unmap(addresses));
        if !sampled {
            self.unsampled(&removed, "the model was unmapped before it could be sampled");
        }
        if !removed.is_empty() {
            self.publish_mappings();
        }
    }

    pub(super) fn publish_descriptors(&mut self) {
        if let Some(filters) = self.backend.filters() {
            filters.set_descriptors(
                self.processes.values().flat_map(|process| process.descriptors.numbers()),
            );
        }
    }

    pub(super) fn publish_mappings(&mut self) {
        let hulls = self.processes.values().filter_map(|process| process.space.hull());
        let hull = hulls.reduce(|all, one| all.start.min(one.start)..all.end.max(one.end));
        self.backend
            .filters()
            .inspect(|filters| filters.set_model_addresses(hull.unwrap_or_default()));
    }
}
