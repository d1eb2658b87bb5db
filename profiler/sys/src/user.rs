//! The user who ran `sudo`. The command runs as that user, who also owns the outputs.

use std::{env, ffi::OsString, fs, io, process::Command};

use nix::unistd::{Gid, Uid, geteuid, getgroups, setfsgid, setfsuid, setgid, setuid};

use super::proc;

#[derive(Clone)]
pub struct Invoker {
    uid: Uid,
    gid: Gid,
    groups: Vec<Gid>,
}

impl Invoker {
    /// `None` unless sudo made an ordinary user root.
    pub fn behind_sudo() -> Option<Self> {
        let number = |name| env::var(name).ok()?.parse::<u32>().ok();
        let uid = number("SUDO_UID").filter(|&uid| uid != 0 && geteuid().is_root())?;
        let gid = Gid::from_raw(number("SUDO_GID").unwrap_or(uid));
        Some(Self {
            uid: Uid::from_raw(uid),
            gid,
            groups: groups_of_session(uid).unwrap_or(vec![gid]),
        })
    }

    /// Drops privileges to this user for good, to run `command`. The process must have one thread.
    pub fn become_for(&self, command: &mut Command) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        setgid(self.gid)?;
        setuid(self.uid)?;
        if let Some(name) = env::var_os("SUDO_USER") {
            command.env("USER", &name).env("LOGNAME", name);
        }
        command.envs(self.home().map(|home| ("HOME", home)));
        Ok(())
    }

    /// Runs `work` with this user's access to files, on the calling thread alone.
    fn act<T>(&self, work: impl FnOnce() -> T) -> io::Result<T> {
        let own_groups = getgroups()?;
        set_thread_groups(&self.groups)?;
        let (own_gid, own_uid) = (setfsgid(self.gid), setfsuid(self.uid));
        let result = work();
        setfsuid(own_uid);
        setfsgid(own_gid);
        set_thread_groups(&own_groups)?;
        Ok(result)
    }

    pub fn home(&self) -> Option<OsString> {
        env::var_os("SUDO_HOME").or_else(|| self.home_in_passwd())
    }

    fn home_in_passwd(&self) -> Option<OsString> {
        let uid = self.uid.to_string();
        fs::read_to_string("/etc/passwd").ok()?.lines().find_map(|line| {
            let fields: Vec<_> = line.split(':').collect();
            (fields.get(2) == Some(&uid.as_str())).then(|| fields.get(5).map(OsString::from))?
        })
    }
}

/// Runs `work` with the file access of the user behind sudo, if there is one.
pub fn as_user<T>(
    user: &Option<Invoker>,
    work: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    match user {
        Some(user) => user.act(work)?,
        None => work(),
    }
}

/// The groups of the shell that ran sudo. A static binary cannot ask NSS for them, and access to a
/// GPU often depends on a group.
fn groups_of_session(uid: u32) -> Option<Vec<Gid>> {
    proc::ancestry(std::process::id()).find_map(|pid| {
        let status = proc::text(pid, "status").ok()?;
        let numbers = |key| {
            let words = proc::field(&status, key).unwrap_or_default().split_whitespace();
            words.filter_map(|word| word.parse::<u32>().ok())
        };
        (numbers("Uid").nth(1) == Some(uid)).then(|| numbers("Groups").map(Gid::from_raw).collect())
    })
}

/// The C library's `setgroups` would change every thread.
fn set_thread_groups(groups: &[Gid]) -> io::Result<()> {
    let groups: Vec<libc::gid_t> = groups.iter().map(|group| group.as_raw()).collect();
    // SAFETY: the pointer and the length describe `groups`.
    match unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
