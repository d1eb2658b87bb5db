//! Values of the recording options. They are parsed on every system, since the recording may run
//! on another.

mod power;

use std::{fmt, str::FromStr};

pub use power::{LivePowerOptions, PowerOptions, parse_watts};

use faultscope_text::units::SizeOrShare;

/// The kernel interface that records faults.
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
    /// One total per file and phase, sampled at the phase boundaries
    Total,
    /// Record which pages are used, and so each tensor's use; adds minor faults after each boundary
    Pages,
    /// Do not measure the working set
    Off,
}

/// How often the registers of each running thread are sampled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SampleRate {
    /// As rarely as the run allows.
    Auto,
    Never,
    PerSecond(u32),
}

impl FromStr for SampleRate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        /// At a higher rate, a thread would do little but take samples.
        const HIGHEST: u32 = 10_000;
        let text = text.trim().to_lowercase();
        match text.trim_end_matches("hz").trim_end().parse() {
            Ok(0) => Ok(Self::Never),
            Ok(rate @ ..=HIGHEST) => Ok(Self::PerSecond(rate)),
            Err(_) if text == "auto" => Ok(Self::Auto),
            _ => Err(format!(
                "expected a whole number of samples a second, up to {HIGHEST}; 0 for none; or `auto`"
            )),
        }
    }
}

#[derive(Clone, Copy)]
pub enum PinSize {
    /// Pin as much as fits beside the engine's own memory.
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

/// How an unmodified engine's phases are found. Markers work with every method.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum PhaseMethod {
    /// The most precise method that works on this machine
    Auto,
    /// Uprobes on the engine's functions; needs root
    Uprobes,
    /// Hardware breakpoints; needs perf events, but not root
    Breakpoints,
    /// Match the lines that the engine prints; approximate
    Output,
}

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, value)| !name.is_empty() && !value.is_empty());
    parts.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=…")
}
