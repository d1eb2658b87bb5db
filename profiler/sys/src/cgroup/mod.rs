//! Cgroups, of either version.

mod limit;
mod membership;
mod quota;

use std::{
    fs, io,
    path::{Path, PathBuf},
    process,
};

pub use limit::{IN_SCOPE, MemoryLimit};
pub use membership::Membership;
pub use quota::Quota;

use super::proc;

const PREFIX: &str = "faultscope-";

#[derive(Clone, Copy, PartialEq)]
enum Version {
    One,
    Two,
}

/// A process's cgroup in the hierarchy that has some controller.
#[derive(Clone, PartialEq)]
pub struct Cgroup {
    path: PathBuf,
    version: Version,
}

impl Cgroup {
    /// The process's memory cgroup.
    pub fn of(pid: u32) -> Option<Self> {
        Self::among(&proc::text(pid, "cgroup").ok()?, "memory")
    }

    /// `memberships` is the text of `/proc/PID/cgroup`.
    fn among(memberships: &str, controller: &str) -> Option<Self> {
        let member_of = |controller: &str| {
            memberships.lines().find_map(|line| {
                let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
                controllers.split(',').any(|name| name == controller).then_some(Path::new(path))
            })
        };
        let (version, path) = match member_of(controller) {
            Some(path) => (Version::One, path),
            None => (Version::Two, member_of("")?),
        };
        proc::mounts(process::id()).into_iter().find_map(|mount| {
            let is_hierarchy = match version {
                Version::One => {
                    mount.fs_type == "cgroup" && mount.super_options.contains_key(controller)
                }
                Version::Two => mount.fs_type == "cgroup2",
            };
            let inside = path.strip_prefix(&mount.root).ok().filter(|_| is_hierarchy)?;
            Some(Self { path: mount.mount_point.join(inside), version })
        })
    }

    /// How many processes in it the kernel has killed for memory.
    pub fn oom_kills(&self) -> Option<u64> {
        let file =
            if self.version == Version::One { "memory.oom_control" } else { "memory.events" };
        // The root of cgroup v2 has no such file, and holds the whole system.
        let counters = self.read(file).or_else(|_| fs::read_to_string("/proc/vmstat")).ok()?;
        counters.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    }

    /// The cgroup with the lowest memory limit among this one and its ancestors, and that limit.
    pub fn tightest_limit(&self) -> Option<(Self, u64)> {
        let limited = self.ancestors().filter_map(|cgroup| {
            let number = |file| cgroup.read(file).ok()?.trim().parse::<u64>().ok();
            // The kernel evicts pages at `memory.high` too, though it kills nothing there.
            let limit =
                [cgroup.limit_file(), "memory.high"].into_iter().filter_map(number).min()?;
            // Version 1 writes "no limit" as a number.
            (limit < 1 << 62).then_some((cgroup, limit))
        });
        limited.min_by_key(|(_, limit)| *limit)
    }

    /// All that counts against its limit, the page cache included.
    pub fn charged_bytes(&self) -> Option<u64> {
        let file =
            if self.version == Version::One { "memory.usage_in_bytes" } else { "memory.current" };
        self.read(file).ok()?.trim().parse().ok()
    }

    /// The memory charged to it, apart from the page cache of files on disk.
    pub fn unevictable_bytes(&self) -> Option<u64> {
        let stat = self.read("memory.stat").ok()?;
        let of = |key| {
            stat.lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse::<u64>().ok())
        };
        Some(match self.version {
            Version::One => {
                let kernel = self.read("memory.kmem.usage_in_bytes").unwrap_or_default();
                of("total_rss")?
                    + of("total_shmem").unwrap_or(0)
                    + kernel.trim().parse().unwrap_or(0)
            }
            Version::Two => {
                of("anon")?
                    + ["shmem", "slab", "pagetables", "kernel_stack"]
                        .into_iter()
                        .filter_map(of)
                        .sum::<u64>()
            }
        })
    }

    pub fn join(&self) -> io::Result<()> {
        match Self::of(process::id()).is_some_and(|own| own.path == self.path) {
            true => Ok(()),
            false => self.write("cgroup.procs", process::id()),
        }
    }

    fn can_limit_children(&self) -> bool {
        self.version == Version::One || self.lists("cgroup.subtree_control", "memory")
    }

    /// This cgroup, its parent, and so on.
    fn ancestors(&self) -> impl Iterator<Item = Self> {
        let in_hierarchy =
            self.path.ancestors().take_while(|path| path.join("cgroup.procs").exists());
        in_hierarchy.map(|path| Self { path: path.into(), version: self.version })
    }

    fn limit_file(&self) -> &'static str {
        if self.version == Version::One { "memory.limit_in_bytes" } else { "memory.max" }
    }

    fn read(&self, file: &str) -> io::Result<String> {
        fs::read_to_string(self.path.join(file))
    }

    fn write(&self, file: &str, value: impl ToString) -> io::Result<()> {
        let mut file = fs::OpenOptions::new().write(true).open(self.path.join(file))?;
        io::Write::write_all(&mut file, value.to_string().as_bytes())
    }

    fn lists(&self, file: &str, word: &str) -> bool {
        self.read(file).is_ok_and(|words| words.split_whitespace().any(|listed| listed == word))
    }

    fn create_child(&self, suffix: &str) -> io::Result<Self> {
        let path = self.path.join(format!("{PREFIX}{}{suffix}", process::id()));
        fs::create_dir(&path)?;
        Ok(Self { path, version: self.version })
    }

    /// Removes the cgroups that killed runs left behind, lifting the limit on any process in them.
    pub fn remove_leftovers(&self) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let name = entry.file_name();
            let owner = name
                .to_str()
                .and_then(|name| name.strip_prefix(PREFIX)?.split('-').next()?.parse().ok());
            if owner.is_some_and(|pid| pid == process::id() || !proc::path(pid, "").exists()) {
                let leftover = Self { path: entry.path(), version: self.version };
                // An owner in another pid namespace is not in /proc, but holds the lock.
                if leftover.lock().is_ok() {
                    leftover.empty_and_remove(self);
                }
            }
        }
    }

    fn lock(&self) -> io::Result<fs::File> {
        let folder = fs::File::open(&self.path)?;
        folder.try_lock()?;
        Ok(folder)
    }

    /// Any processes still in it move to `home`.
    fn empty_and_remove(&self, home: &Self) {
        for pid in self.read("cgroup.procs").unwrap_or_default().lines() {
            let _ = home.write("cgroup.procs", pid);
        }
        let _ = fs::remove_dir(&self.path);
    }
}
