//! How the kernel names a file: a device and an inode number.

use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Device {
    pub major: u32,
    pub minor: u32,
}

impl Device {
    /// Decodes the device number in the kernel's own events.
    pub fn from_kernel(number: u64) -> Self {
        Self { major: (number >> 20) as u32, minor: (number & 0xf_ffff) as u32 }
    }

    /// Decodes the device number that Linux's `stat` gives, to which Perfetto converts.
    pub fn from_stat(number: u64) -> Self {
        Self {
            major: ((number >> 32 & 0xffff_f000) | (number >> 8 & 0xfff)) as u32,
            minor: ((number >> 12 & 0xffff_ff00) | (number & 0xff)) as u32,
        }
    }

    /// Parses `MAJOR:MINOR`.
    pub fn parse(text: &str) -> Option<Self> {
        let (major, minor) = text.split_once(':')?;
        Some(Self { major: major.parse().ok()?, minor: minor.parse().ok()? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Inode {
    /// The inode's device, or `None` to match any device.
    pub device: Option<Device>,
    pub number: u64,
}

impl Inode {
    pub fn covers(&self, other: &Self) -> bool {
        self.number == other.number && (self.device.is_none() || self.device == other.device)
    }
}

/// Parses a hexadecimal number, with or without `0x`.
pub fn hex(text: &str) -> Option<u64> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"));
    u64::from_str_radix(digits.unwrap_or(text), 16).ok()
}

impl FromStr for Inode {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HINT: &str =
            "expected a hexadecimal inode such as b285, or 253:6/b285 with its device";
        let (device, number) = match text.trim().split_once('/') {
            Some((device, number)) => (Some(Device::parse(device).ok_or(HINT)?), number),
            None => (None, text.trim()),
        };
        Ok(Self { device, number: hex(number).ok_or(HINT)? })
    }
}

/// Formats the inode as `--inode` takes it.
impl fmt::Display for Inode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(Device { major, minor }) = self.device {
            write!(out, "{major}:{minor}/")?;
        }
        write!(out, "{:#x}", self.number)
    }
}
