//! The options that run `trace`, `top` or `doctor` on another device.

use std::{env, fs::File, path::PathBuf};

use anyhow::Result;
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use faultscope_remote::{Job, Link};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("link").args(["adb", "ssh"])))]
pub struct DeviceArgs {
    /// Run on an Android device over adb; give its serial if several are connected
    #[arg(long, value_name = "SERIAL", value_parser = NonEmptyStringValueParser::new())]
    adb: Option<Option<String>>,
    /// Run on another Linux machine over ssh; it needs nothing installed
    #[arg(long, value_name = "HOST", value_parser = NonEmptyStringValueParser::new())]
    ssh: Option<String>,
    /// The faultscope binary to copy to the device [default: this one if it is static and built for
    /// the device's architecture, else faultscope-ARCH in the same folder]
    #[arg(long, value_name = "FILE", requires = "link")]
    device_binary: Option<PathBuf>,
    /// Set by the agent: this is the device. `trace` writes only its trace, to this file
    #[arg(long, hide = true)]
    pub for_host: Option<PathBuf>,
}

impl DeviceArgs {
    /// The job that repeats this command line on the device, which ignores the host's own options.
    /// `None` when the subcommand is to run on this machine.
    pub fn job(&self, subcommand: &'static str) -> Option<Job<'_>> {
        let link = self.adb.clone().map(Link::Adb).or(self.ssh.clone().map(Link::Ssh));
        Some(Job {
            link: link.filter(|_| self.for_host.is_none())?,
            subcommand,
            on_ready: &|| Ok(()),
            device_binary: self.device_binary.as_deref(),
            package: None,
            arguments: env::args_os().skip(2).collect(),
            passes_stdin: false,
            output: None,
        })
    }
}

/// Runs a job that makes no trace, and returns its exit status.
pub fn run(job: &Job) -> Result<u8> {
    faultscope_remote::record(job, &File::create("/dev/null")?, || Ok(()))
}
