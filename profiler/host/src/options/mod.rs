//! Values of the recording options. They are parsed on every system, since the recording may run
//! on another.

mod power;

use std::{fmt, str::FromStr};

pub use power::{LivePowerOptions, PowerOptions, parse_watts};

use faultscope_text::units::SizeOrShare;

/// A way to ask the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendKind {
    Ebpf,
    Perf,
    Proc,
}

impl BackendKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ebpf => "ebpf",
            Self::Perf => "perf",
            Self::Proc => "proc",
        }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum WorkingSet {
    /// One figure a file and phase, from samples at the phase boundaries
    Total,
    /// Which pages, and so each tensor's use; adds minor faults after each boundary
    Pages,
    /// Take no samples
    Off,
}

#[derive(Clone, Copy)]
pub enum PinSize {
    /// As much as the engine leaves room for.
    Auto,
    Given(SizeOrShare),
}

impl FromStr for PinSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().eq_ignore_ascii_case("auto") {
            true => Ok(Self::Auto),
            false => text.parse().map(Self::Given).map_err(|hint| format!("{hint}, or `auto`")),
        }
    }
}

impl fmt::Display for PinSize {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => out.write_str("auto"),
            Self::Given(SizeOrShare::Size(size)) => size.0.fmt(out),
            Self::Given(SizeOrShare::Percent(percent)) => write!(out, "{percent}%"),
        }
    }
}

/// How an unmodified engine's phases are found. Markers are always heard.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum PhaseMethod {
    /// The best that works here
    Auto,
    /// Probes in the engine's code; needs root
    Uprobes,
    /// The CPU's own breakpoints; needs perf events, and no root
    Breakpoints,
    /// What the engine prints; approximate
    Output,
}

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, value)| !name.is_empty() && !value.is_empty());
    parts.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=…")
}
