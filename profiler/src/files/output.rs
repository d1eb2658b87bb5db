//! Output files. One replaces an earlier file only once there is something to put in its place,
//! and never writes through a symbolic link.

use std::{
    fs::{self, File, OpenOptions, Permissions},
    io::{self, Seek, Write},
    os::{
        fd::AsFd,
        unix::fs::{OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use tempfile::TempPath;

const DRAFT_PREFIX: &str = ".faultscope-";

pub struct Output {
    path: PathBuf,
    file: File,
    destination: Destination,
}

enum Destination {
    /// The file has this name beside its place until it is published.
    Draft(TempPath),
    Published,
    /// A device or a pipe, to which the file is copied at the end.
    Stream(File),
}

impl Output {
    /// `-` is stdout.
    pub fn create(path: &Path) -> Result<Self> {
        let (file, destination) = open(path).with_context(|| cannot_write(path))?;
        Ok(Self { path: path.to_owned(), file, destination })
    }

    /// For reading as well as writing.
    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }

    /// Puts the file in its place, where it may go on growing.
    pub fn publish(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.destination, Destination::Published) {
            Destination::Draft(draft) => draft.persist(&self.path).map_err(|failed| failed.error),
            other => {
                self.destination = other;
                Ok(())
            }
        }
        .with_context(|| cannot_write(&self.path))
    }

    pub fn finish(mut self) -> Result<()> {
        self.publish()?;
        if let Destination::Stream(stream) = &mut self.destination {
            self.file.rewind()?;
            io::copy(&mut self.file, stream).with_context(|| cannot_write(&self.path))?;
        }
        Ok(())
    }
}

/// Writes a whole file, or to stdout if there is no path.
pub fn write_to(
    path: Option<&Path>,
    contents: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let buffered = |out: &mut dyn Write| {
        let mut out = io::BufWriter::new(out);
        contents(&mut out)?;
        Ok(out.flush()?)
    };
    let Some(path) = path else { return buffered(&mut io::stdout().lock()) };
    as_invoker(|| {
        let mut output = Output::create(path)?;
        buffered(&mut output.file).map_err(|error| match error.is::<io::Error>() {
            true => error.context(cannot_write(path)),
            false => error,
        })?;
        output.finish()
    })
}

pub fn write_text(path: Option<&Path>, text: &str) -> Result<()> {
    write_to(path, |out| Ok(out.write_all(text.as_bytes())?))
}

pub fn write_json(path: &Path, value: &impl serde::Serialize) -> Result<()> {
    write_to(Some(path), |out| Ok(json(out, value)?))
}

pub fn json(out: &mut dyn Write, value: &impl serde::Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}

/// Runs `work` with the file access of the user behind sudo.
pub fn as_invoker<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    #[cfg(target_os = "linux")]
    return crate::sys::user::as_user(&crate::sys::user::Invoker::behind_sudo(), work);
    #[cfg(not(target_os = "linux"))]
    work()
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {} (choose another path, or free some space)", path.display())
}

fn open(path: &Path) -> Result<(File, Destination)> {
    let stream = |stream: File| {
        // Android has no /tmp.
        let draft = tempfile::tempfile().or_else(|_| tempfile::tempfile_in("."))?;
        Ok((draft, Destination::Stream(stream)))
    };
    if path == Path::new("-") || path == Path::new("/dev/stdout") {
        return stream(io::stdout().as_fd().try_clone_to_owned()?.into());
    }
    // These links are the system's own, and shells hand them out for `>(…)`.
    if ["/dev/fd", "/dev/stderr", "/proc/self/fd"].iter().any(|links| path.starts_with(links)) {
        return stream(OpenOptions::new().append(true).open(path)?);
    }
    if let Some(existing) =
        fs::symlink_metadata(path).ok().filter(|metadata| !metadata.is_symlink())
    {
        ensure!(!existing.is_dir(), "it is a folder");
        let file = OpenOptions::new().write(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
        if !existing.is_file() {
            return stream(file);
        }
        ensure!(!is_model(path), "it is a model file");
    }
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let (folder, prefix) =
        (folder.unwrap_or(".".as_ref()), format!("{DRAFT_PREFIX}{}-", std::process::id()));
    remove_dead_drafts(folder);
    let mut names = tempfile::Builder::new();
    names.prefix(&prefix).permissions(Permissions::from_mode(0o666));
    // tempfile's own message would name the draft, which the user never chose.
    let draft = names.tempfile_in(folder).map_err(|error| io::Error::from(error.kind()))?;
    let (file, draft) = draft.into_parts();
    let _ = file.try_lock();
    Ok((file, Destination::Draft(draft)))
}

/// Removes the half-written outputs that killed runs left behind. A live run in another pid
/// namespace looks dead by its pid, and is told by its lock on the draft.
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

fn is_model(path: &Path) -> bool {
    let mut head = Vec::new();
    let read = File::open(path)
        .and_then(|file| io::Read::read_to_end(&mut io::Read::take(file, 4096), &mut head));
    read.is_ok() && faultscope_weights::Format::sniff(&head).is_some()
}

/// Called before any work, so that no output takes the place of what it is made from.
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
