//! Parses and formats sizes and durations.

use std::{fmt, str::FromStr, time::Duration};

const BINARY_UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

/// Even the dynamic loader fails under a smaller limit, so a unit or `%` was probably left out.
pub const MIN_MEMORY: Bytes = Bytes(1 << 20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog(1024) as usize).min(BINARY_UNITS.len() - 1);
        let value = self.0 as f64 / 1024f64.powi(power as i32);
        let decimals = usize::from(value.fract() != 0.0);
        write!(out, "{value:.decimals$} {}", BINARY_UNITS[power])
    }
}

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hint = || "expected a size such as 512M, 1.5GiB or 800MB".to_owned();
        let (number, unit) = split_number(text).ok_or_else(hint)?;
        let unit = unit.to_ascii_lowercase();
        let scale = if matches!(unit.as_str(), "" | "b") {
            1.0
        } else {
            let power = "kmgt".find(|prefix| unit.starts_with(prefix)).ok_or_else(hint)?;
            let base: f64 = match &unit[1..] {
                "" | "i" | "ib" => 1024.0,
                "b" => 1000.0,
                _ => return Err(hint()),
            };
            base.powi(power as i32 + 1)
        };
        let bytes = (number * scale).round();
        if bytes >= i64::MAX as f64 {
            return Err("that size is too large".to_owned());
        }
        Ok(Self(bytes as u64))
    }
}

/// A size, or a share of the model files' size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SizeOrShare {
    Size(Bytes),
    Percent(f64),
}

impl SizeOrShare {
    pub fn of(self, model_bytes: u64) -> u64 {
        match self {
            Self::Size(size) => size.0,
            Self::Percent(percent) => (model_bytes as f64 * percent / 100.0) as u64,
        }
    }
}

impl FromStr for SizeOrShare {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match split_number(text) {
            Some((0.0, _)) => Err("it must be above zero".to_owned()),
            Some((percent, "%")) => Ok(Self::Percent(percent)),
            _ => text
                .parse()
                .map(Self::Size)
                .map_err(|hint| format!("{hint}, or a share such as 80%")),
        }
    }
}

/// Parses a duration. A bare number counts seconds.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = match split_number(text) {
        Some((seconds, "")) => Duration::try_from_secs_f64(seconds).ok(),
        _ => humantime::parse_duration(&text.trim().to_lowercase()).ok(),
    };
    (duration.filter(|duration| !duration.is_zero()))
        .ok_or_else(|| "expected a time above zero, such as 30s, 500ms or 2m".to_owned())
}

fn split_number(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    Some((text[..end].parse().ok()?, text[end..].trim_start()))
}

/// A duration in nanoseconds, shown to three significant digits.
#[derive(Clone, Copy, Debug)]
pub struct Nanos(pub u64);

impl fmt::Display for Nanos {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, unit) = match self.0 {
            0 => return out.write_str("0"),
            ns @ ..1_000 => return write!(out, "{ns}ns"),
            ns @ ..999_500 => (ns as f64 / 1e3, "µs"),
            ns @ ..999_500_000 => (ns as f64 / 1e6, "ms"),
            ns => (ns as f64 / 1e9, "s"),
        };
        let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
        write!(out, "{value:.decimals$}{unit}")
    }
}

/// Formats a number to three significant digits, or as a whole number if it has more digits before
/// the point.
pub fn significant(value: f64) -> String {
    let decimals =
        if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 9.0) };
    format!("{value:.*}", decimals as usize)
}

/// Formats a count with its noun: "1 file", "2 files".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_typed() {
        for (text, bytes) in [
            ("4096", 4096),
            ("10B", 10),
            ("2k", 2048),
            ("2kB", 2000),
            ("2KB", 2000),
            ("1.5 gib", 3 << 29),
            (" 300Mi ", 300 << 20),
            ("800mb", 800_000_000),
        ] {
            assert_eq!(text.parse(), Ok(Bytes(bytes)), "{text}");
        }
        for text in ["", "M", "-1M", "1,5G", "1X", "1Mé", "1é", "1e9", "99999999999T", "1.2.3"] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
        assert_eq!("82.5 %".parse(), Ok(SizeOrShare::Percent(82.5)));
        assert!("0%".parse::<SizeOrShare>().is_err());
    }

    #[test]
    fn times_are_read_as_typed() {
        for (text, millis) in [("2", 2000), ("1.5s", 1500), ("500MS", 500), ("1m 30s", 90_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert!(parse_duration("0").is_err() && parse_duration("soon").is_err());
    }

    #[test]
    fn figures_are_short() {
        let times =
            [0, 999, 1500, 999_600, 12_340_000, 123_400_000_000].map(|ns| Nanos(ns).to_string());
        assert_eq!(times, ["0", "999ns", "1.50µs", "1.00ms", "12.3ms", "123s"]);
        assert_eq!([0, 1536, 64 << 20].map(|n| Bytes(n).to_string()), ["0 B", "1.5 KiB", "64 MiB"]);
    }
}
