//! Tracepoint numbers and field offsets, which differ from kernel to kernel.

use std::{collections::HashMap, fs, io, ops::Range, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use nix::{
    mount::{MsFlags, mount},
    sched::{CloneFlags, unshare},
};

use super::CacheKey;

const MOUNT_POINTS: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];
const EVENTS: [&str; 2] = ["mm_filemap_add_to_page_cache", "mm_filemap_delete_from_page_cache"];

/// The two page-cache tracepoints, which share a layout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PageCacheEvents {
    pub insertion_id: u64,
    pub eviction_id: u64,
    pub layout: FolioLayout,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FolioLayout {
    pub inode: u8,
    pub device: u8,
    pub index: u8,
    /// Absent on kernels without large folios.
    pub order: Option<u8>,
}

/// One hit of either tracepoint.
pub struct Folio {
    pub key: CacheKey,
    pub pages: Range<u64>,
}

impl FolioLayout {
    /// `raw` is from a perf sample: the record's length, then the record.
    pub fn read(&self, raw: &[u8]) -> Option<Folio> {
        fn field<const N: usize>(raw: &[u8], offset: u8) -> Option<[u8; N]> {
            raw.get(size_of::<u32>() + usize::from(offset)..)?.first_chunk().copied()
        }
        let device = Some(u32::from_ne_bytes(field(raw, self.device)?));
        let inode = u64::from_ne_bytes(field(raw, self.inode)?);
        let index = u64::from_ne_bytes(field(raw, self.index)?);
        let [order] = self.order.map_or(Some([0]), |offset| field(raw, offset))?;
        Some(Folio { key: CacheKey { device, inode }, pages: index..index + (1 << (order % 32)) })
    }
}

impl PageCacheEvents {
    pub fn find() -> Result<Self> {
        let mounted = MOUNT_POINTS.iter().find_map(|root| read_formats(root).ok());
        let formats = mounted.map_or_else(read_formats_privately, Ok).context(
            "cannot read the page-cache tracepoints from tracefs; that needs root, or tracefs \
             mounted readable at /sys/kernel/tracing",
        )?;
        let (insertion_id, layout) = parse(&formats[0])?;
        let (eviction_id, eviction_layout) = parse(&formats[1])?;
        ensure!(layout == eviction_layout, "this kernel's page-cache tracepoints differ in layout");
        Ok(Self { insertion_id, eviction_id, layout })
    }
}

fn read_formats(root: &str) -> io::Result<[String; 2]> {
    let read =
        |event| fs::read_to_string(Path::new(root).join(format!("events/filemap/{event}/format")));
    Ok([read(EVENTS[0])?, read(EVENTS[1])?])
}

/// Mounts tracefs in a namespace that ends with the thread, so the system is left as it was.
fn read_formats_privately() -> Result<[String; 2]> {
    let thread = std::thread::spawn(|| {
        let none = None::<&str>;
        unshare(CloneFlags::CLONE_NEWNS)?;
        mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
        mount(Some("tracefs"), MOUNT_POINTS[0], Some("tracefs"), MsFlags::empty(), none)?;
        Ok(read_formats(MOUNT_POINTS[0])?)
    });
    thread.join().map_err(|_| anyhow!("the thread that mounts tracefs failed"))?
}

fn parse(format: &str) -> Result<(u64, FolioLayout)> {
    let id = format.lines().find_map(|line| line.strip_prefix("ID:")?.trim().parse().ok());
    let fields: HashMap<&str, (u8, u8)> = format.lines().filter_map(parse_field).collect();
    let offset = |name, size| match fields.get(name) {
        Some(&(offset, found)) if found == size => Ok(offset),
        _ => Err(anyhow!("the page-cache tracepoint has no {size}-byte field `{name}`")),
    };
    let layout = FolioLayout {
        inode: offset("i_ino", 8)?,
        device: offset("s_dev", 4)?,
        index: offset("index", 8)?,
        order: fields.contains_key("order").then(|| offset("order", 1)).transpose()?,
    };
    Ok((id.context("the page-cache tracepoint has no ID")?, layout))
}

/// `field:unsigned long index; offset:24; size:8; signed:0;`
fn parse_field(line: &str) -> Option<(&str, (u8, u8))> {
    let mut parts = line.split(';').map(str::trim);
    let name = parts.next()?.strip_prefix("field:")?.rsplit(' ').next()?;
    let mut number = |key| parts.next()?.strip_prefix(key)?.parse().ok();
    Some((name, (number("offset:")?, number("size:")?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format(fields: &[(&str, u8, u8)]) -> String {
        let line = |(name, offset, size): &(&str, u8, u8)| {
            format!("\tfield:unsigned long {name};\toffset:{offset};\tsize:{size};\tsigned:0;\n")
        };
        format!("name: x\nID: 412\nformat:\n{}", fields.iter().map(line).collect::<String>())
    }

    #[test]
    fn offsets_follow_the_format_file() {
        let old = [("pfn", 8, 8), ("i_ino", 16, 8), ("index", 24, 8), ("s_dev", 32, 4)];
        let layout = FolioLayout { inode: 16, device: 32, index: 24, order: None };
        assert_eq!(parse(&format(&old)).unwrap(), (412, layout));
        let new = [("i_ino", 8, 8), ("index", 24, 8), ("s_dev", 32, 4), ("order", 36, 1)];
        let layout = FolioLayout { inode: 8, order: Some(36), ..layout };
        assert_eq!(parse(&format(&new)).unwrap(), (412, layout));
        assert!(parse(&format(&old[..2])).unwrap_err().to_string().contains("s_dev"));
    }
}
