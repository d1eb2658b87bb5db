//! `faultscope doctor`

#[cfg(target_os = "linux")]
mod engine;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
pub mod self_test;

use std::{env, fs::File, path::PathBuf};

use anyhow::Result;
use clap::{ArgGroup, builder::NonEmptyStringValueParser};
use faultscope_host::package::Package;
use faultscope_remote::{Job, Link};

const EXAMPLES: &str = "Examples:
  faultscope doctor
  sudo faultscope doctor --self-test
  faultscope doctor --adb --package com.example.chat
  faultscope doctor ./llama-server
  faultscope doctor app-release.apk";

/// Show what a device allows, by trying it, and what would unlock more
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("link").args(["adb", "ssh"])))]
pub struct Args {
    /// Show instead which probes can fire in this program, library, APK, AAR or wheel, without
    /// running it
    engine: Option<PathBuf>,
    /// Also try the recipes in this file; repeatable
    #[arg(long, value_name = "FILE", requires = "engine", conflicts_with = "link")]
    recipe: Vec<PathBuf>,
    /// Also show how this Android app can be traced
    #[arg(long, value_name = "NAME", conflicts_with = "engine")]
    package: Option<Package>,
    /// Also trace a program whose accesses are known, and exit with 1 if a figure is wrong
    #[arg(long, conflicts_with = "engine")]
    self_test: bool,
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Shape,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Ask an Android device
    #[arg(long, value_name = "SERIAL", value_parser = NonEmptyStringValueParser::new())]
    adb: Option<Option<String>>,
    /// Ask another Linux machine
    #[arg(long, value_name = "HOST", value_parser = NonEmptyStringValueParser::new())]
    ssh: Option<String>,
    /// The faultscope to push [default: this one if it is static and fits, else faultscope-ARCH
    /// beside it]
    #[arg(long, value_name = "FILE", requires = "link")]
    device_binary: Option<PathBuf>,
    /// This is the device; the file is not used
    #[arg(long, hide = true)]
    for_host: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Shape {
    Table,
    Json,
}

/// Gives the exit status.
pub fn run(args: &Args) -> Result<u8> {
    let link = args.adb.clone().map(Link::Adb).or(args.ssh.clone().map(Link::Ssh));
    match link.filter(|_| args.for_host.is_none()) {
        Some(link) => on_device(args, link),
        #[cfg(target_os = "linux")]
        None => local::run(args),
        #[cfg(not(target_os = "linux"))]
        None => Err(super::needs_linux("doctor")),
    }
}

fn on_device(args: &Args, link: Link) -> Result<u8> {
    let job = Job {
        link,
        subcommand: "doctor",
        on_ready: &|| Ok(()),
        device_binary: args.device_binary.as_deref(),
        package: args.package.as_ref(),
        arguments: env::args_os().skip(2).collect(),
        passes_stdin: false,
        output: None,
    };
    faultscope_remote::record(&job, &File::create("/dev/null")?, || Ok(()))
}
