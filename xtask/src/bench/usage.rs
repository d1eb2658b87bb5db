//! Measuring a command's time and memory.

use std::{
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Result, ensure};

use super::Bench;

impl Bench {
    pub fn quiet(&self, command: &str) -> Result<Command> {
        let mut command = Command::from(self.workbench.as_root(command)?);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(command)
    }

    pub fn seconds(&self, command: &str) -> Result<f64> {
        let (mut process, started) = (self.quiet(command)?, Instant::now());
        ensure!(process.status()?.success(), "{command} failed");
        Ok(started.elapsed().as_secs_f64())
    }

    /// User and system time of the command and of the children that it waited for.
    pub fn cpu_seconds(&self, command: &str) -> Result<f64> {
        let (_, said) = self.workbench.output(&format!("/usr/bin/time -f '%U %S' {command}"))?;
        let figures = said.lines().last().unwrap_or_default().split(' ').map(str::parse::<f64>);
        Ok(figures.sum::<Result<_, _>>()?)
    }

    /// The lines of its output that are numbers. There must be one.
    pub fn printed_numbers(&self, command: &str) -> Result<Vec<f64>> {
        let (printed, _) = self.workbench.output(command)?;
        let numbers = Vec::from_iter(printed.lines().filter_map(|line| line.parse().ok()));
        ensure!(!numbers.is_empty(), "{command} printed no figure");
        Ok(numbers)
    }

    /// Through GNU time, because a child inherits the peak RSS of the process that forks it.
    pub fn peak_mib(&self, command: &str) -> Result<f64> {
        let (_, said) = self.workbench.output(&format!("/usr/bin/time -f %M {command}"))?;
        Ok(said.lines().last().unwrap_or_default().parse::<f64>()? / 1024.0)
    }
}
