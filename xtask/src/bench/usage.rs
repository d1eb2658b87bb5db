//! What a process cost, from the kernel's accounting.

use std::{
    mem::MaybeUninit,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Result, ensure};

use super::Bench;

pub struct Usage {
    pub seconds: f64,
    pub peak_mib: f64,
}

impl Bench {
    pub fn quiet(&self, command: &str) -> Result<Command> {
        let mut command = Command::from(self.workbench.as_root(command)?);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(command)
    }

    pub fn usage(&self, command: &str) -> Result<Usage> {
        let mut process = self.quiet(command)?;
        let (started, mut status, mut usage) = (Instant::now(), 0, MaybeUninit::zeroed());
        let pid = process.spawn()?.id() as i32;
        // SAFETY: both pointers are valid for writing, and a zeroed `rusage` is valid.
        let usage = unsafe {
            libc::wait4(pid, &mut status, 0, usage.as_mut_ptr());
            usage.assume_init()
        };
        ensure!(status == 0, "{command} failed");
        Ok(Usage {
            seconds: started.elapsed().as_secs_f64(),
            peak_mib: usage.ru_maxrss as f64 / 1024.0,
        })
    }
}
