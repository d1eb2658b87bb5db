//! Where markers are sent: a socket file for a command, an abstract name for a running process.

use std::{
    env, fs, io,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::FileTypeExt,
            net::{SocketAddr, UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    thread,
};

use anyhow::{Context, Result};
use faultscope_sys::proc;
use nix::{
    sched::{CloneFlags, setns},
    sys::stat::{Mode, umask},
};
use tempfile::TempPath;

pub const SOCKET_VARIABLE: &str = "FAULTSCOPE_SOCKET";
const PREFIX: &str = "faultscope-";
const SUFFIX: &str = ".sock";
/// Tried after the usual temporary folder, which Android lacks and whose path may be too long.
const OTHER_FOLDERS: [&str; 2] = ["/tmp", "/data/local/tmp"];

pub struct Socket {
    pub listener: UnixListener,
    pub path: Option<TempPath>,
    /// Why the target's markers cannot arrive.
    pub shortfall: Option<String>,
}

impl Socket {
    /// Any user may connect, since the command can change user; the session checks the peer's pid.
    /// No other thread may be running. `None` if no socket file can be made, as in Android's shell.
    pub fn for_command() -> Option<Self> {
        let mut folders = [env::temp_dir()].into_iter().chain(OTHER_FOLDERS.map(PathBuf::from));
        let usual_mask = umask(Mode::from_bits_truncate(0o111));
        let bound = folders.find_map(|folder| {
            remove_leftovers(&folder);
            let mut names = tempfile::Builder::new();
            names
                .prefix(PREFIX)
                .suffix(SUFFIX)
                .make_in(folder, |path| UnixListener::bind(path))
                .ok()
        });
        umask(usual_mask);
        let (listener, path) = bound?.into_parts();
        Some(Self { listener, path: Some(path), shortfall: None })
    }

    /// A process in a container has a pid of its own there, and looks in its own network namespace.
    pub fn for_running(pid: u32) -> Result<Self> {
        let status = proc::text(pid, "status").unwrap_or_default();
        let innermost = |pids: &str| pids.split_whitespace().last()?.parse().ok();
        let own_pid = proc::field(&status, "NSpid").and_then(innermost).unwrap_or(pid);
        let address = abstract_address(own_pid)?;
        let bind = || {
            // Without root this is refused, and is needless for one's own processes.
            let network = fs::File::open(proc::path(pid, "ns/net"));
            let _ = network.map(|network| setns(network, CloneFlags::CLONE_NEWNET));
            UnixListener::bind_addr(&address)
        };
        let bound =
            thread::scope(|scope| scope.spawn(bind).join().expect("binding does not panic"));
        // Containers that share a network namespace each have a process 1.
        let shortfall = bound.is_err().then(|| {
            "markers are not taken, since another container with the same network is being traced"
                .to_owned()
        });
        let outer = abstract_address(pid)?;
        let listener = bound.or_else(|_| UnixListener::bind_addr(&outer)).with_context(|| {
            format!("another faultscope is attached to process {pid}; end that one first")
        })?;
        Ok(Self { listener, path: None, shortfall })
    }
}

fn abstract_address(pid: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("{PREFIX}{pid}"))
}

/// Removes the sockets of earlier runs that were killed.
fn remove_leftovers(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_ours =
            name.to_str().is_some_and(|name| name.starts_with(PREFIX) && name.ends_with(SUFFIX));
        // A datagram socket cannot connect to a live one either, but gets a different error.
        let is_dead = || {
            let probe = std::os::unix::net::UnixDatagram::unbound()
                .and_then(|probe| probe.connect(entry.path()));
            probe.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
        };
        if is_ours && entry.file_type().is_ok_and(|kind| kind.is_socket()) && is_dead() {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Connects to the faultscope that traces this process, if there is one.
pub fn connect() -> Option<UnixStream> {
    match env::var_os(SOCKET_VARIABLE) {
        Some(path) => UnixStream::connect(path).ok(),
        None => proc::ancestry(std::process::id())
            .find_map(|pid| UnixStream::connect_addr(&abstract_address(pid).ok()?).ok()),
    }
}
