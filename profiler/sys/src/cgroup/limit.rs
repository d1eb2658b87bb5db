//! A memory limit, as a cgroup below the one that faultscope runs in, or on Android beside it.

use std::{
    fmt, fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{self, Command},
};

use anyhow::{Context, Result, anyhow, bail};
use nix::unistd::geteuid;

use super::Cgroup;
use crate::is_android;

/// Set for the copy of faultscope that runs inside a systemd scope.
pub const IN_SCOPE: &str = "FAULTSCOPE_IN_SCOPE";
const TRIAL_BYTES: u64 = 1 << 30;

pub struct MemoryLimit {
    parent: Cgroup,
    limited: Cgroup,
    /// Where faultscope moved itself: on cgroup v2, a limited cgroup's parent may hold no process.
    _profiler: Option<ProfilerLeaf>,
    home: Cgroup,
    _lock: Option<fs::File>,
}

struct ProfilerLeaf {
    parent: Cgroup,
    leaf: Cgroup,
}

impl MemoryLimit {
    /// Returns whether `create` works. If it needs a systemd scope, faultscope re-executes itself
    /// inside one and this does not return, so call it before creating anything.
    pub fn make_possible() -> bool {
        let tried = Self::create(TRIAL_BYTES);
        if tried.as_ref().is_err_and(|error| error.is::<NeedsOwnCgroup>()) {
            restart_in_scope();
        }
        tried.is_ok()
    }

    /// Checks that `create` would work. If it needs a systemd scope, assumes that one would do.
    pub fn try_out() -> Result<()> {
        match Self::create(TRIAL_BYTES) {
            Err(error) if error.is::<NeedsOwnCgroup>() && can_start_scope() => Ok(()),
            tried => tried.map(drop),
        }
    }

    pub fn create(bytes: u64) -> Result<Self> {
        let own = Cgroup::of(process::id())
            .context("--memory-limit needs the memory cgroup controller, which is not mounted")?;
        // adbd shares its cgroup with all that it starts, and Android has no systemd scopes.
        let nearest = own.ancestors().find(Cgroup::can_limit_children);
        let parent = nearest.filter(|_| is_android()).unwrap_or_else(|| own.clone());
        parent.remove_leftovers();
        let profiler =
            if parent.can_limit_children() { None } else { Some(ProfilerLeaf::enter(&parent)?) };
        let limited = parent.create_child("").map_err(|error| {
            anyhow!(
                "--memory-limit cannot make a cgroup in {}: {error}; run it with sudo",
                parent.path.display()
            )
        })?;
        let file = parent.limit_file();
        let home = profiler.as_ref().map_or(&own, |profiler| &profiler.leaf).clone();
        let limit = Self { _lock: limited.lock().ok(), parent, limited, _profiler: profiler, home };
        limit
            .limited
            .write(file, bytes)
            .with_context(|| format!("--memory-limit cannot set {file}"))?;
        Ok(limit)
    }

    pub fn admit(&self, pid: u32) -> Result<()> {
        self.limited.write("cgroup.procs", pid).with_context(|| {
            format!("cannot move the command into a cgroup in {}", self.parent.path.display())
        })
    }
}

impl Drop for MemoryLimit {
    fn drop(&mut self) {
        self.limited.empty_and_remove(&self.home);
    }
}

impl ProfilerLeaf {
    fn enter(parent: &Cgroup) -> Result<Self> {
        let alone = parent.read("cgroup.procs").is_ok_and(|pids| pids.lines().count() == 1);
        if !alone || !parent.lists("cgroup.controllers", "memory") {
            return Err(NeedsOwnCgroup(parent.path.clone()).into());
        }
        let Ok(leaf) = parent.create_child("-profiler") else {
            return Err(NeedsOwnCgroup(parent.path.clone()).into());
        };
        let profiler = Self { parent: parent.clone(), leaf };
        profiler.leaf.write("cgroup.procs", process::id())?;
        if let Err(error) = parent.write("cgroup.subtree_control", "+memory") {
            bail!(
                "--memory-limit cannot enable the memory controller in {}: {error}",
                parent.path.display()
            );
        }
        Ok(profiler)
    }
}

impl Drop for ProfilerLeaf {
    fn drop(&mut self) {
        let _ = self.parent.write("cgroup.subtree_control", "-memory");
        self.leaf.empty_and_remove(&self.parent);
    }
}

/// On cgroup v2, the cgroup that faultscope runs in cannot have a limited child.
#[derive(Debug)]
struct NeedsOwnCgroup(PathBuf);

impl fmt::Display for NeedsOwnCgroup {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.0.display();
        write!(
            out,
            "--memory-limit cannot make a memory cgroup in {path}; start faultscope as the only \
             process of a cgroup that lists `memory` in cgroup.controllers or, in the root cgroup, \
             first run `echo +memory > {path}/cgroup.subtree_control`"
        )
    }
}

impl std::error::Error for NeedsOwnCgroup {}

fn can_start_scope() -> bool {
    let manager = match geteuid() {
        uid if uid.is_root() => "/run/systemd/system".to_owned(),
        uid => format!("/run/user/{uid}/systemd"),
    };
    Path::new(&manager).exists() && std::env::var_os(IN_SCOPE).is_none()
}

/// Re-executes faultscope in a new systemd scope. Returns only on failure.
fn restart_in_scope() {
    if let Some(myself) = std::env::current_exe().ok().filter(|_| can_start_scope()) {
        let _ = Command::new("systemd-run")
            .args((!geteuid().is_root()).then_some("--user"))
            .args(["--scope", "--quiet", "--collect", "--property=Delegate=yes", "--"])
            .arg(myself)
            .args(std::env::args_os().skip(1))
            .env(IN_SCOPE, "1")
            .exec();
    }
}
