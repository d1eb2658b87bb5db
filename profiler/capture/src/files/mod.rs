//! Follows what a process opens, maps and reads, and finds the models among that.

mod option_files;
mod survey;
mod written;

use std::{
    fs::{File, Metadata},
    io::Read,
    ops::Range,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    rc::Rc,
};

pub use option_files::OptionFiles;
pub use written::WrittenFiles;

use faultscope_sys::{elf_image::ElfImage, proc};
use faultscope_trace::{EventKind, Extent, Fact, FileId, Place, Wait, WaitKind};

use super::{
    backend::calls::{Call, MapSource},
    gpu,
    probes::Caller,
    scene::Scene,
    target::OpenModel,
};

/// A result of a syscall or a survey that the rest of the session must handle.
pub enum FileUpdate {
    /// `link` opens the file, for as long as the thread is held.
    CodeMapped {
        link: PathBuf,
        addresses: Range<u64>,
        offset: u64,
    },
    /// `is_new` is false for a descriptor that a survey found.
    ModelOpened {
        is_new: bool,
        is_guessed: bool,
    },
    ModelMapped,
    /// The kernel has just filled a new model mapping.
    Populated(Extent),
    Unmapped(Vec<Extent>),
    ModelClosed,
    Read {
        destination: Option<u64>,
        extent: Extent,
    },
    /// Whatever was at these addresses is gone.
    Freed(Range<u64>),
    Aged(Range<u64>),
    GpuOpened(String),
    /// With the library's file name.
    LibraryLoaded(String),
    LockRefused {
        addresses: Option<Range<u64>>,
        error: i32,
    },
}

/// Applies one syscall, or one survey of /proc, to the process table.
pub struct FileFollower<'a> {
    pid: u32,
    tid: u32,
    scene: &'a mut Scene,
    updates: Vec<FileUpdate>,
}

impl<'a> FileFollower<'a> {
    pub fn new(Caller { pid, tid }: Caller, scene: &'a mut Scene) -> Self {
        Self { pid, tid, scene, updates: Vec::new() }
    }

    pub fn call(mut self, time: Range<u64>, slept: bool, call: Call) -> Vec<FileUpdate> {
        let inserted = self.scene.table.take_insertions(self.tid, Some(time.start)).is_some();
        let Some((kind, extents)) = self.apply(call, inserted) else { return self.updates };
        // A syscall that spans several mappings has its time split in proportion to their lengths.
        let total_bytes: u64 = extents.iter().map(|extent| extent.length).sum();
        let mut end_ns = time.start;
        for extent in extents.into_iter().filter(|extent| extent.length > 0) {
            let share = u128::from(time.end - time.start) * u128::from(extent.length);
            let duration_ns = (share / u128::from(total_bytes)) as u64;
            end_ns += duration_ns;
            let wait =
                Wait { tid: self.tid, kind, duration_ns, blocked: slept || inserted, extent };
            self.scene.recorder.event(end_ns, EventKind::Wait(wait));
        }
        self.updates
    }

    /// Returns the model bytes that the call waited for, if any.
    fn apply(&mut self, call: Call, inserted: bool) -> Option<(WaitKind, Vec<Extent>)> {
        match call {
            Call::Opened { fd } => {
                let link = self.link_of(fd);
                self.scene.models.written.opened(&link);
                // /proc may already show the position after later reads, whose events are queued.
                self.opened(fd, true).inspect(|open| open.position.set(0));
            }
            Call::Duplicated { from, to } => {
                let open = self.descriptor(from);
                self.set_descriptor(to, open);
            }
            Call::Closed { fds } => {
                let descriptors = self.scene.table.descriptors(self.pid)?;
                let has_model = descriptors.numbers().any(|fd| fds.contains(&fd));
                descriptors.close(&fds);
                self.updates.extend(has_model.then_some(FileUpdate::ModelClosed));
                self.scene.update_watched_descriptors();
            }
            Call::FlagsSet { fd, flags } => self.descriptor(fd)?.set_flags(flags),
            Call::Sought { fd, position } => self.descriptor(fd)?.position.set(position),
            Call::Read { fd, offset, length, destination } => {
                let open = self.descriptor(fd)?;
                let offset =
                    offset.unwrap_or_else(|| open.position.replace(open.position.get() + length));
                // Some filesystems accept O_DIRECT and use the page cache all the same.
                let is_direct = open.direct.get() && !inserted;
                let kind = if is_direct { WaitKind::DirectRead } else { WaitKind::Read };
                let extent = Extent { file: open.file, offset, length };
                self.scene.models.note_read(extent, &mut self.scene.recorder);
                self.updates.push(FileUpdate::Read { destination, extent });
                return Some((kind, vec![extent]));
            }
            Call::Populated { addresses, kind } => {
                return Some((kind, self.scene.table.extents(self.pid, &addresses)));
            }
            Call::AdvisedRandom { addresses } => {
                for Extent { file, .. } in self.scene.table.extents(self.pid, &addresses) {
                    self.scene.recorder.fact(Fact::ReadaheadOff { file });
                }
            }
            Call::Aged { addresses } => self.updates.push(FileUpdate::Aged(addresses)),
            Call::ReadFailed { fd, error } => {
                let open = self.descriptor(fd)?;
                if self.scene.models.unreadable.insert(open.file) {
                    let error = nix::errno::Errno::from_raw(error).to_string();
                    self.scene.recorder.fact(Fact::ReadFailed {
                        file: open.file,
                        is_direct: open.direct.get(),
                        error,
                    });
                }
            }
            Call::Executed => {}
            Call::LockRefused { addresses, error } => {
                self.updates.push(FileUpdate::LockRefused { addresses, error })
            }
            Call::Unmapped { addresses } => self.unmapped(addresses),
            Call::Moved { from, to } => {
                self.updates
                    .extend((from.start != to.start).then(|| FileUpdate::Freed(from.clone())));
                let place = self.scene.table.space(self.pid)?.place(from.start)?;
                self.scene.table.unmap(self.pid, from);
                self.model_mapped(to, place);
            }
            Call::Mapped { addresses, source } => {
                self.unmapped(addresses.clone());
                let source = source?;
                let extent = self.file_mapped(addresses, &source)?;
                // After mlockall, a mapping is populated without asking for it.
                if source.populated || inserted {
                    self.updates.push(FileUpdate::Populated(extent));
                    return Some((WaitKind::Populate, vec![extent]));
                }
            }
        }
        None
    }

    fn descriptor(&mut self, fd: i32) -> Option<Rc<OpenModel>> {
        self.scene.table.descriptors(self.pid)?.get(fd)
    }

    fn set_descriptor(&mut self, fd: i32, model: Option<Rc<OpenModel>>) {
        if let Some(descriptors) = self.scene.table.descriptors(self.pid) {
            descriptors.set(fd, model);
        }
        self.scene.update_watched_descriptors();
    }

    /// Returns the model that the descriptor refers to, if it is one.
    fn opened(&mut self, fd: i32, is_new: bool) -> Option<Rc<OpenModel>> {
        let link = self.link_of(fd);
        let device = link.read_link().unwrap_or_default().display().to_string();
        if gpu::is_device(&device) {
            self.updates.push(FileUpdate::GpuOpened(device));
        }
        let open = OpenModel::readable_state(self.tid, fd).and_then(|(position, flags)| {
            Some(Rc::new(OpenModel::new(self.recognise(&link, false)?, position, flags)))
        });
        self.set_descriptor(fd, open.clone());
        let is_guessed = open.as_ref().map(|open| self.scene.models.is_guessed(open.file));
        self.updates
            .extend(is_guessed.map(|is_guessed| FileUpdate::ModelOpened { is_new, is_guessed }));
        open
    }

    fn link_of(&self, fd: i32) -> PathBuf {
        proc::path(self.tid, format_args!("fd/{fd}"))
    }

    fn recognise(&mut self, link: &Path, is_mapped: bool) -> Option<FileId> {
        let Scene { backend, models, recorder, .. } = self.scene;
        models.recognise(link, is_mapped, self.tid, &mut **backend, recorder)
    }

    /// Returns the model bytes, if the file is a model.
    fn file_mapped(&mut self, addresses: Range<u64>, source: &MapSource) -> Option<Extent> {
        let &MapSource { fd, offset, executable, .. } = source;
        if executable {
            let (link, addresses) = (self.link_of(fd), addresses.clone());
            self.code_mapped(link, addresses, offset);
        } else if self.recognise(&self.link_of(fd), true).is_none()
            && let Some(written) = self.scene.models.written.mapped(&self.link_of(fd))
        {
            self.scene.recorder.fact(Fact::Written(written));
        }
        // A descriptor can also arrive over a socket, with no open.
        let open = self.descriptor(fd).or_else(|| self.opened(fd, true))?;
        Some(self.model_mapped(addresses, Place { file: open.file, offset }))
    }

    fn code_mapped(&mut self, link: PathBuf, addresses: Range<u64>, offset: u64) {
        let name = library_name(&link, offset);
        let engines = &self.scene.models.discovery.engines;
        for engine in engines.iter().filter(|engine| engine.libraries.matches(&name)) {
            self.scene.recorder.fact(Fact::Library { engine: engine.name.clone() });
        }
        if engines.iter().any(|engine| engine.option_files.matches(&name)) {
            self.scene.models.option_files.add(&name, &link);
        }
        self.updates.push(FileUpdate::LibraryLoaded(name));
        self.updates.push(FileUpdate::CodeMapped { link, addresses, offset });
    }

    fn model_mapped(&mut self, addresses: Range<u64>, place: Place) -> Extent {
        let length = addresses.end - addresses.start;
        let extent = Extent { file: place.file, offset: place.offset, length };
        self.scene.table.map(self.pid, addresses, place);
        self.scene.update_watched_addresses();
        self.scene.recorder.fact(Fact::Mapped(extent));
        self.updates.push(FileUpdate::ModelMapped);
        extent
    }

    fn unmapped(&mut self, addresses: Range<u64>) {
        self.updates.push(FileUpdate::Freed(addresses.clone()));
        let removed = self.scene.table.unmap(self.pid, addresses);
        if !removed.is_empty() {
            self.scene.update_watched_addresses();
        }
        self.updates.push(FileUpdate::Unmapped(removed));
    }
}

/// The file's metadata, if it is an ELF file that is neither set-uid nor set-gid.
pub fn ordinary_code(link: &Path) -> Option<Metadata> {
    let mut file = File::open(Some(link).filter(|link| link.is_file())?).ok()?;
    let (metadata, mut magic) = (file.metadata().ok()?, [0; 4]);
    file.read_exact(&mut magic).ok()?;
    let is_set_id = metadata.mode() & (libc::S_ISUID | libc::S_ISGID) != 0;
    (magic == object::elf::ELFMAG && !is_set_id).then_some(metadata)
}

/// The file name of the code that is mapped from `offset`. Android maps an app's libraries from
/// inside its APK, which has their names.
fn library_name(link: &Path, offset: u64) -> String {
    let path = link.read_link().unwrap_or_else(|_| link.to_owned());
    let is_library = path.file_name().is_some_and(|name| name.to_string_lossy().contains(".so"));
    let in_zip = || ElfImage::around(&File::open(link).ok()?, offset)?.entry;
    let entry = (!is_library && link.is_file()).then(in_zip).flatten();
    entry.map_or(path, PathBuf::from).file_name().unwrap_or_default().to_string_lossy().into_owned()
}
