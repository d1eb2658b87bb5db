//! `faultscope doctor`

#[cfg(target_os = "linux")]
mod engine;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
pub mod self_test;

use std::path::PathBuf;

use anyhow::Result;
use faultscope_host::package::Package;
use faultscope_remote::Job;

use super::device::{self, DeviceArgs};

const EXAMPLES: &str = "Examples:
  faultscope doctor
  sudo faultscope doctor --self-test
  faultscope doctor --adb --package com.example.chat
  faultscope doctor ./llama-server
  faultscope doctor app-release.apk";

/// Test which tracing features work on a device, and say how to enable the rest
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Check an engine instead of the device: show which phase probes can fire in this program,
    /// library, APK, AAR or wheel, without running it
    engine: Option<PathBuf>,
    /// Also check ENGINE against the recipes in this TOML file; repeatable
    #[arg(long, value_name = "FILE", requires = "engine", conflicts_with = "link")]
    recipe: Vec<PathBuf>,
    /// Also show how the Android app with this package name can be traced
    #[arg(long, value_name = "NAME", conflicts_with = "engine")]
    package: Option<Package>,
    /// Also check faultscope's accuracy here: trace a program with known accesses, and exit with 1
    /// if a figure is wrong
    #[arg(long, conflicts_with = "engine")]
    self_test: bool,
    /// The output format
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    #[command(flatten)]
    device: DeviceArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Table,
    Json,
}

/// Returns the exit status.
pub fn run(args: &Args) -> Result<u8> {
    match args.device.job("doctor") {
        Some(job) => device::run(&Job { package: args.package.as_ref(), ..job }),
        #[cfg(target_os = "linux")]
        None => local::run(args),
        #[cfg(not(target_os = "linux"))]
        None => Err(super::needs_linux("doctor")),
    }
}
