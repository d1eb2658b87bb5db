//! Records on another device, over one adb or ssh connection.
//!
//! The host first sends scripts to the device's `sh`, to gain root and push the binary. The shell
//! then execs that binary as the agent, and from there on both ends exchange framed messages. The
//! user's arguments travel in a message, so no shell ever parses them.

#[cfg(target_os = "linux")]
pub mod agent;
mod binary;
pub mod channel;
mod device;
mod link;
mod run;
mod shell;
mod signals;

use std::{ffi::OsString, fs::File, path::Path};

use anyhow::{Context, Result};

pub use link::Link;
pub use signals::Interrupted;

use faultscope_host::package::Package;

use self::{binary::Binary, channel::Channel, device::Device, shell::Shell};

/// The hidden subcommand that runs the agent.
pub const AGENT_COMMAND: &str = "serve-host";
/// The agent's first line. The versions must match, so that both ends agree on messages and
/// options.
const GREETING: &str = concat!("faultscope ", env!("CARGO_PKG_VERSION"));

pub struct Job<'a> {
    pub link: Link,
    pub device_binary: Option<&'a Path>,
    pub package: Option<&'a Package>,
    /// The subcommand to run on the device. The agent inserts `--for-host FILE` before `arguments`.
    pub subcommand: &'static str,
    pub arguments: Vec<OsString>,
    pub passes_stdin: bool,
    /// Called once the device's recording has begun.
    pub on_ready: &'a dyn Fn() -> Result<()>,
    /// The trace's local path, if there is a trace. Only error messages use it.
    pub output: Option<&'a Path>,
}

/// Runs the job and returns its exit status. If the device made a trace, it is copied to `trace`,
/// and removed from the device once `keep` has succeeded. No other thread may be running.
/// Interrupts stay blocked afterwards, so that the report is still written.
pub fn record(job: &Job, trace: &File, keep: impl FnOnce() -> Result<()>) -> Result<u8> {
    let given = job.device_binary.map(Binary::given).transpose()?;
    let (connection, mut shell) = job.link.connect()?;
    let started = start_agent(job, given, &mut shell);
    connection.signals.check()?;
    let (input, output) = shell.into_streams();
    run::relay(job, started?, &Channel::open(input, output), &connection.signals, trace, keep)
}

/// Returns the app whose identity the agent runs under (`run-as`), if any.
fn start_agent<'a>(
    job: &Job<'a>,
    given: Option<Binary>,
    shell: &mut Shell,
) -> Result<Option<&'a str>> {
    let mut device = Device::detect(shell).with_context(|| job.link.cannot_reach())?;
    let binary = Binary::for_machine(&device.machine()?, given)?;
    device.gain_access(job.package)?;
    device.install(&binary)?;
    device.start_agent(&binary)?;
    Ok(job.package.filter(|_| device.is_app).map(Package::app))
}
