//! Values of the recording options. They are parsed on every system, since the recording may run
//! on another.

mod power;

use std::{fmt, path::PathBuf, str::FromStr};

pub use power::{PowerOptions, parse_watts};
use regex_lite::Regex;

use crate::{phases, units::SizeOrShare};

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

/// One `--probe`.
#[derive(Clone, Debug)]
pub struct Probe {
    pub phase: String,
    pub symbol: String,
    pub file: Option<PathBuf>,
    /// As it was typed.
    pub text: String,
}

impl FromStr for Probe {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (phase, target) = split_rule(text, "PHASE=SYMBOL or PHASE=SYMBOL@FILE")?;
        let (symbol, file) = target
            .split_once('@')
            .map_or((target, None), |(symbol, file)| (symbol, Some(file.into())));
        if symbol.is_empty() {
            return Err("the symbol is missing".to_owned());
        }
        Ok(Self { phase, symbol: symbol.to_owned(), file, text: text.to_owned() })
    }
}

/// One `--phase-on`.
#[derive(Clone, Debug)]
pub struct Rule {
    pub phase: String,
    pub pattern: Regex,
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (phase, pattern) = split_rule(text, "PHASE=REGEX")?;
        Ok(Self { phase, pattern: Regex::new(pattern).map_err(|error| error.to_string())? })
    }
}

impl Rule {
    pub fn phase(&self) -> &str {
        &self.phase
    }
}

/// Splits an option's `PHASE=REST`.
fn split_rule<'a>(text: &'a str, form: &str) -> Result<(String, &'a str), String> {
    let parts = text.split_once('=').filter(|(_, rest)| !rest.is_empty());
    let (name, rest) = parts.ok_or_else(|| format!("expected {form}"))?;
    Ok((phases::name::checked(name.trim())?, rest))
}

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, value)| !name.is_empty() && !value.is_empty());
    parts.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("expected NAME=…")
}
