//! Reading /proc. A thread id works wherever a process id does, even after the main thread exits.
//!
//! File and task names there are arbitrary bytes, so text is made valid before it is parsed.

use std::{
    fs::{self, File},
    io::{self, IoSliceMut, Read},
    ops::Range,
    path::PathBuf,
};

use nix::{
    sys::uio::{RemoteIoVec, process_vm_readv},
    unistd::Pid,
};
use procfs::{
    FromRead,
    process::{MMapPath, MemoryMap, MemoryMaps, MountInfo},
};

pub fn path(tid: u32, entry: impl std::fmt::Display) -> PathBuf {
    format!("/proc/{tid}/{entry}").into()
}

pub fn text(tid: u32, entry: impl std::fmt::Display) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path(tid, entry))?).into_owned())
}

/// The value of a `key: value` line.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

pub fn status_number(tid: u32, key: &str) -> Option<u32> {
    field(&text(tid, "status").ok()?, key)?.split_whitespace().next()?.parse().ok()
}

/// Whether a signal mask of the status, such as `SigBlk`, has `signal`.
pub fn lists_signal(tid: u32, key: &str, signal: i32) -> bool {
    let status = text(tid, "status").unwrap_or_default();
    let mask = field(&status, key).and_then(|mask| u64::from_str_radix(mask, 16).ok());
    mask.is_some_and(|mask| mask & 1 << (signal - 1) != 0)
}

/// A thread of the process that is not exiting, if any is left.
pub fn live_thread(pid: u32) -> Option<u32> {
    let has_memory =
        |&tid: &u32| text(tid, "status").is_ok_and(|status| field(&status, "VmSize").is_some());
    Some(pid).filter(has_memory).or_else(|| numbers(pid, "task").into_iter().find(has_memory))
}

/// The thread's state as `ps` shows it: R for running, S for sleeping, and so on.
pub fn state(tid: u32) -> Option<char> {
    field(&text(tid, "status").ok()?, "State")?.chars().next()
}

/// The numbered entries of a folder such as `task` or `fd`.
pub fn numbers<T: std::str::FromStr>(tid: u32, folder: &str) -> Vec<T> {
    let entries = fs::read_dir(path(tid, folder)).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn memory_maps(tid: u32) -> io::Result<Vec<MemoryMap>> {
    parse_maps(&text(tid, "maps")?)
}

fn parse_maps(text: &str) -> io::Result<Vec<MemoryMap>> {
    Ok(MemoryMaps::from_read(text.as_bytes()).map_err(io::Error::other)?.0)
}

/// The mappings of files with these inode numbers. Parsing the others would take ten times as long.
pub fn maps_of_inodes(tid: u32, inodes: &[u64]) -> io::Result<Vec<MemoryMap>> {
    let inode_of = |line: &str| line.split_ascii_whitespace().nth(4)?.parse().ok();
    let all = text(tid, "maps")?;
    let lines = all.split_inclusive('\n');
    let kept = String::from_iter(
        lines.filter(|line| inode_of(line).is_some_and(|inode| inodes.contains(&inode))),
    );
    parse_maps(&kept)
}

/// The entries of `smaps` that begin at a wanted address. Parsing the hundreds of others would take
/// longer than the kernel does to write them.
pub fn detailed_maps(tid: u32, is_wanted: impl Fn(u64) -> bool) -> io::Result<Vec<MemoryMap>> {
    let mut all = Vec::with_capacity(1 << 19);
    File::open(path(tid, "smaps"))?.read_to_end(&mut all)?;
    if all.is_empty() {
        return Err(io::Error::other("the process has no memory left"));
    }
    entries_of(&all, is_wanted)
}

pub fn entries_of(smaps: &[u8], is_wanted: impl Fn(u64) -> bool) -> io::Result<Vec<MemoryMap>> {
    let (mut kept, mut keeps) = (String::new(), false);
    for line in smaps.split_inclusive(|&byte| byte == b'\n') {
        // The lines under an entry begin with a capital letter.
        let begins_entry = !line[0].is_ascii_uppercase();
        if begins_entry {
            let start = line
                .split(|&byte| byte == b'-')
                .next()
                .and_then(|digits| str::from_utf8(digits).ok());
            keeps = start
                .and_then(|digits| u64::from_str_radix(digits, 16).ok())
                .is_some_and(&is_wanted);
        }
        // Vendors add lines that `procfs` refuses, such as Android's `Name: [anon:…]`.
        if keeps && (begins_entry || line.ends_with(b" kB\n") || line.starts_with(b"VmFlags:")) {
            kept += &String::from_utf8_lossy(line);
        }
    }
    parse_maps(&kept)
}

pub fn mounts(pid: u32) -> Vec<MountInfo> {
    let text = text(pid, "mountinfo").unwrap_or_default();
    text.lines().filter_map(|line| MountInfo::from_line(line).ok()).collect()
}

pub fn range_of(map: &MemoryMap) -> Range<u64> {
    map.address.0..map.address.1
}

/// A path that opens a mapping's file. `map_files` reaches a deleted file too, but needs root.
pub fn mapped_file(tid: u32, map: &MemoryMap) -> Option<PathBuf> {
    let MMapPath::Path(name) = &map.pathname else { return None };
    let by_address = path(tid, format_args!("map_files/{:x}-{:x}", map.address.0, map.address.1));
    let by_name = || path(tid, "root").join(name.strip_prefix("/").unwrap_or(name));
    Some(if by_address.exists() { by_address } else { by_name() })
}

/// An arm64 CPU ignores a pointer's top byte, where Android's allocator keeps a tag.
pub fn untagged(pointer: u64) -> u64 {
    if cfg!(target_arch = "aarch64") { pointer & u64::MAX >> 8 } else { pointer }
}

pub fn read_memory<const N: usize>(tid: u32, address: u64) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    (read_into(tid, address, &mut bytes) == N).then_some(bytes)
}

/// Returns how many bytes were read. Unlike `/proc/PID/mem`, this needs no file opened first.
pub fn read_into(tid: u32, address: u64, buffer: &mut [u8]) -> usize {
    let remote = [RemoteIoVec { base: untagged(address) as usize, len: buffer.len() }];
    process_vm_readv(Pid::from_raw(tid as i32), &mut [IoSliceMut::new(buffer)], &remote)
        .unwrap_or(0)
}

pub fn command(pid: u32) -> io::Result<Vec<String>> {
    Ok(text(pid, "cmdline")?.split_terminator('\0').map(str::to_owned).collect())
}

/// Every process but this one.
pub fn other_processes() -> impl Iterator<Item = u32> {
    let everyone = procfs::process::all_processes().into_iter().flatten().flatten();
    everyone.map(|process| process.pid as u32).filter(|&pid| pid != std::process::id())
}

/// `pid`, its parent, and so on.
pub fn ancestry(pid: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(pid), |&pid| status_number(pid, "PPid").filter(|&parent| parent > 0))
}

#[cfg(test)]
mod tests {
    #[test]
    fn lines_that_a_vendor_adds_to_smaps_are_skipped() {
        let smaps =
            b"12c00000-32c00000 rw-p 00000000 00:00 0    [anon:dalvik-main space (region space)]\n\
                      Name:           [anon:dalvik-main space (region space)]\n\
                      Rss:                 8 kB\nReferenced:          4 kB\nTHPeligible:    0\n\
                      VmFlags: rd wr mr mw me ac\n";
        let maps = super::entries_of(smaps, |_| true).unwrap();
        assert_eq!(["Rss", "Referenced"].map(|key| maps[0].extension.map[key]), [8192, 4096]);
    }
}
