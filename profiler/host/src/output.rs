//! Output files, and the one rule for them: an output never destroys an input, a file of another
//! kind, or work that cannot be made again.
//!
//! An output is written to a draft and then renamed over the earlier file. It inherits that file's
//! permissions, and never writes through a symbolic link.

use std::{
    fs::{self, File, Metadata, OpenOptions, Permissions, TryLockError},
    io::{self, Read, Seek, Write},
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    },
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use tempfile::TempPath;

use crate::kind::HEAD_BYTES;
pub use crate::kind::{Kind, sealed};

pub const DEFAULT_TRACE: &str = "faultscope.trace";
const DRAFT_PREFIX: &str = ".faultscope-";

/// Files are opened with the permissions of the user who ran sudo. Clones share one output.
#[derive(Clone)]
pub struct Output {
    path: PathBuf,
    kind: Kind,
    state: Arc<Mutex<State>>,
}

struct State {
    file: File,
    destination: Destination,
    keeps_earlier: bool,
}

enum Destination {
    /// The file's temporary name, in the same folder, until it is published.
    Draft(TempPath),
    Published,
    /// A device or a pipe, to which the file is copied at the end.
    Stream(File),
}

impl Output {
    /// `-` is stdout.
    pub fn create(path: &Path, kind: Kind) -> Result<Self> {
        let (file, destination) = as_invoker(|| {
            if let Some(stream) = open_stream(path).with_context(|| cannot_write(path))? {
                return Ok((unnamed_file()?, Destination::Stream(stream)));
            }
            ensure_replaceable(path, kind)?;
            let (file, draft) = draft_for(path).with_context(|| cannot_write(path))?;
            Ok((file, Destination::Draft(draft)))
        })?;
        let state = State { file, destination, keeps_earlier: kind == Kind::Trace };
        Ok(Self { path: path.to_owned(), kind, state: Arc::new(state.into()) })
    }

    /// For reading as well as writing.
    pub fn file(&self) -> io::Result<File> {
        self.state().file.try_clone()
    }

    /// Overwrites the existing trace instead of renaming it, so that `NAME.old` survives.
    pub fn discard_earlier(&self) {
        self.state().keeps_earlier = false;
    }

    /// Renames the draft to its final path, where it may go on growing.
    pub fn publish(&self) -> Result<()> {
        let mut state = self.state();
        let draft = match std::mem::replace(&mut state.destination, Destination::Published) {
            Destination::Draft(draft) => draft,
            other => {
                state.destination = other;
                return Ok(());
            }
        };
        as_invoker(|| {
            // Another file may have appeared at the path since the output was created.
            ensure_replaceable(&self.path, self.kind)?;
            if state.keeps_earlier && self.path.metadata().is_ok_and(|earlier| earlier.len() > 0) {
                let kept = kept_as(&self.path);
                fs::rename(&self.path, &kept).with_context(|| cannot_write(&kept))?;
            }
            let persisted = draft.persist(&self.path).map_err(|failed| failed.error);
            persisted.with_context(|| cannot_write(&self.path))
        })
    }

    /// Atomically replaces the file with a new one that `fill` writes, and returns that.
    pub fn rewrite(&self, fill: &dyn Fn(&File) -> io::Result<()>) -> Result<File> {
        let mut state = self.state();
        let State { file: own, destination, .. } = &mut *state;
        *own = as_invoker(|| {
            if let Destination::Stream(_) = destination {
                let file = unnamed_file()?;
                return Ok(fill(&file).map(|()| file)?);
            }
            let (file, draft) = draft_for(&self.path)?;
            fill(&file)?;
            if let Destination::Draft(earlier) = destination {
                *earlier = draft;
                return Ok(file);
            }
            let (own, there) = (own.metadata()?, self.path.symlink_metadata().ok());
            let is_own = |there: Metadata| (there.dev(), there.ino()) == (own.dev(), own.ino());
            ensure!(there.is_none_or(is_own), "another file has taken its place");
            draft.persist(&self.path).map_err(|failed| failed.error)?;
            Ok(file)
        })?;
        Ok(own.try_clone()?)
    }

    pub fn finish(&self) -> Result<()> {
        self.publish()?;
        let mut state = self.state();
        // Nothing more is written, so a later run may replace it.
        let _ = state.file.unlock();
        if let Destination::Stream(mut stream) =
            std::mem::replace(&mut state.destination, Destination::Published)
        {
            state.file.rewind()?;
            io::copy(&mut state.file, &mut stream).with_context(|| cannot_write(&self.path))?;
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Writes a whole file, or to stdout if there is no path.
pub fn write_as(
    kind: Kind,
    path: Option<&Path>,
    contents: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let buffered = |out: &mut dyn Write| {
        let mut out = io::BufWriter::new(out);
        contents(&mut out)?;
        Ok(out.flush()?)
    };
    let Some(path) = path else { return buffered(&mut io::stdout().lock()) };
    let output = Output::create(path, kind)?;
    buffered(&mut output.file()?).map_err(|error| match error.is::<io::Error>() {
        true => error.context(cannot_write(path)),
        false => error,
    })?;
    output.finish()
}

/// Writes a report.
pub fn write_to(
    path: Option<&Path>,
    contents: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    write_as(Kind::Report, path, contents)
}

pub fn write_text(path: Option<&Path>, text: &str) -> Result<()> {
    write_to(path, |out| Ok(out.write_all(text.as_bytes())?))
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    write_to(Some(path), |out| Ok(faultscope_text::write_json(out, value)?))
}

/// Runs `work` with the file access of the user behind sudo.
pub fn as_invoker<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    #[cfg(target_os = "linux")]
    return faultscope_sys::user::as_user(&faultscope_sys::user::Invoker::behind_sudo(), work);
    #[cfg(not(target_os = "linux"))]
    work()
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {} (choose another path, or free some space)", path.display())
}

/// The name under which the trace at `path` is kept when a new one replaces it.
pub fn kept_as(path: &Path) -> PathBuf {
    path.with_added_extension("old")
}

/// Opens stdout, a device or a pipe. `None` if the output is to be a regular file.
fn open_stream(path: &Path) -> Result<Option<File>> {
    if path == Path::new("-") || path == Path::new("/dev/stdout") {
        return Ok(Some(io::stdout().as_fd().try_clone_to_owned()?.into()));
    }
    // These symlinks are the system's own and safe to follow. Shells pass them for `>(…)`.
    if ["/dev/fd", "/dev/stderr", "/proc/self/fd"].iter().any(|links| path.starts_with(links)) {
        return Ok(Some(OpenOptions::new().append(true).open(path)?));
    }
    let Some(existing) = path.symlink_metadata().ok().filter(|found| !found.is_symlink()) else {
        return Ok(None);
    };
    ensure!(!existing.is_dir(), "it is a folder");
    ensure!(!existing.file_type().is_block_device(), "it is a disk");
    let file = OpenOptions::new().write(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
    Ok((!existing.is_file()).then_some(file))
}

fn unnamed_file() -> io::Result<File> {
    // Android has no /tmp.
    tempfile::tempfile().or_else(|_| tempfile::tempfile_in("."))
}

/// Checks a symlink's target, since the link may be a model's only readable name.
fn ensure_replaceable(path: &Path, kind: Kind) -> Result<()> {
    let Some(head) = head_of(path)? else { return Ok(()) };
    let refuse = |path: &Path, objection: Option<&str>| match objection {
        Some(objection) => {
            bail!("{} {objection}, and is left as it is; choose another path", path.display())
        }
        None => Ok(()),
    };
    // A plain `trace` must work even where a crash has left garbage, which is then kept too.
    if kind != Kind::Trace || path != Path::new(DEFAULT_TRACE) {
        refuse(path, kind.objection_to(&head))?;
    }
    if kind == Kind::Trace {
        let is_locked = matches!(File::open(path)?.try_lock(), Err(TryLockError::WouldBlock));
        ensure!(!is_locked, "{} is still being recorded; choose another with -o", path.display());
        let kept = kept_as(path);
        refuse(&kept, head_of(&kept)?.and_then(|head| kind.objection_to(&head)))?;
    }
    Ok(())
}

/// The first bytes of the file, or `None` if it does not exist.
fn head_of(path: &Path) -> Result<Option<Vec<u8>>> {
    let Ok(existing) = path.metadata() else { return Ok(None) };
    ensure!(existing.is_file(), "{} is not a regular file; choose another path", path.display());
    let mut head = Vec::new();
    let read = File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head));
    read.with_context(|| format!("cannot tell what {} is; choose another path", path.display()))?;
    Ok(Some(head))
}

/// Creates a locked draft beside `path`, with no wider permissions than the file that is there.
fn draft_for(path: &Path) -> io::Result<(File, TempPath)> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let (folder, prefix) =
        (folder.unwrap_or(".".as_ref()), format!("{DRAFT_PREFIX}{}-", std::process::id()));
    remove_dead_drafts(folder);
    let earlier = path.metadata().ok();
    let mode = if earlier.is_some() { 0o600 } else { 0o666 };
    let mut names = tempfile::Builder::new();
    names.prefix(&prefix).permissions(Permissions::from_mode(mode));
    // tempfile's own message would name the draft, which the user never chose.
    let draft = names.tempfile_in(folder).map_err(|error| io::Error::from(error.kind()))?;
    let (file, draft) = draft.into_parts();
    let _ = file.try_lock();
    if let Some(earlier) = earlier {
        let has_group = fchown(&file, None, Some(earlier.gid())).is_ok();
        // Either may fail: some filesystems have no permissions, and only root can chown.
        let mode = earlier.mode() & if has_group { 0o777 } else { 0o707 };
        let _ = file.set_permissions(Permissions::from_mode(mode));
        let _ = fchown(&file, Some(earlier.uid()), None);
    }
    Ok((file, draft))
}

/// Removes the half-written outputs that killed runs left behind. A live run in another pid
/// namespace looks dead by its pid, but still holds the lock on its draft.
fn remove_dead_drafts(folder: &Path) {
    let owner = |name: &str| name.strip_prefix(DRAFT_PREFIX)?.split_once('-')?.0.parse().ok();
    let mut options = OpenOptions::new();
    options.read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(owner) else { continue };
        if kill(Pid::from_raw(pid), None) == Err(Errno::ESRCH)
            && options.open(entry.path()).is_ok_and(|draft| draft.try_lock().is_ok())
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Checks that an output can be written, so that a long run is not wasted.
pub fn try_out(path: &Path, kind: Kind) -> Result<()> {
    // A pipe cannot be opened twice.
    match path.metadata() {
        Ok(existing) if !existing.is_file() && !existing.is_dir() => Ok(()),
        _ => Output::create(path, kind).map(drop),
    }
}

/// Fails if an output would overwrite an input. Call it before any work.
pub fn spare_inputs<'a>(
    outputs: impl IntoIterator<Item = impl AsRef<Path>>,
    inputs: impl IntoIterator<Item = &'a PathBuf>,
) -> Result<()> {
    let inputs = Vec::from_iter(inputs);
    outputs.into_iter().try_for_each(|output| {
        let output = output.as_ref();
        let is_input = output != "-" && inputs.iter().any(|input| is_same_file(input, output));
        ensure!(!is_input, "{} is an input; choose another path to write to", output.display());
        Ok(())
    })
}

/// Whether two paths name one file, which need not exist yet.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let resolve = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    resolve(a) == resolve(b) && !a.starts_with("/dev/null")
}
