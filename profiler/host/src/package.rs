//! `--package`: an Android app, found by the name of its process.

use std::str::FromStr;

/// `com.example.app`, or `com.example.app:service` for one of the app's other processes. It
/// contains nothing that a shell would interpret.
#[derive(Clone, Debug)]
pub struct Package(String);

impl FromStr for Package {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "._:".contains(c));
        is_name.then(|| Self(name.to_owned())).ok_or(
            "expected a name such as com.example.app; `adb shell pm list packages` lists them",
        )
    }
}

impl Package {
    pub fn app(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(app, _)| app)
    }

    /// A child that the app forked has its name too, and is left out.
    #[cfg(target_os = "linux")]
    pub fn processes(&self) -> Vec<u32> {
        let is_named = |pid: i32| {
            let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            words.split(|&byte| byte == 0).next() == Some(self.0.as_bytes())
        };
        let processes = procfs::process::all_processes().into_iter().flatten().flatten();
        processes
            .filter(|process| {
                is_named(process.pid) && !process.stat().is_ok_and(|stat| is_named(stat.ppid))
            })
            .map(|process| process.pid as u32)
            .collect()
    }

    #[cfg(target_os = "linux")]
    pub fn find_process(&self) -> anyhow::Result<u32> {
        use anyhow::{bail, ensure};

        let (name, app, pids) = (&self.0, self.app(), self.processes());
        let pid = match pids[..] {
            [pid] => pid,
            [] => {
                bail!("{name} is not running; start it, as with `monkey -p {app} 1` on the device")
            }
            _ => bail!("{name} runs as the processes {pids:?}; choose one with --pid"),
        };
        ensure!(
            std::fs::File::open(format!("/proc/{pid}/maps")).is_ok(),
            "{name} may not be inspected by this user; that takes root, or a debuggable build of \
             the app and `run-as {app}`, which --adb uses automatically"
        );
        Ok(pid)
    }
}
