//! Runs this program's own code from a copy of it inside `app.apk`, as Android runs a library.

use std::{fs, hint::black_box, os::fd::AsRawFd};

/// Where the test has put the copy.
const ENTRY_START: usize = 16 << 10;

/// Gives the address that a function of this program has in the copy. The function may call
/// others only through pointers.
pub fn copy_of(function: usize) -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let hexadecimal = |digits| usize::from_str_radix(digits, 16).unwrap();
    let mut mappings = maps.lines().map(|line| {
        let words = Vec::from_iter(line.split(' '));
        let (start, end) = words[0].split_once('-').unwrap();
        (hexadecimal(start)..hexadecimal(end), hexadecimal(words[2]))
    });
    let (addresses, offset) =
        mappings.find(|(addresses, _)| addresses.contains(&function)).unwrap();
    let apk = fs::File::open("app.apk").unwrap();
    let (access, offset) = (libc::PROT_READ | libc::PROT_EXEC, (ENTRY_START + offset) as i64);
    // SAFETY: the mapping is new, and is never unmapped.
    let copy = unsafe {
        libc::mmap(
            std::ptr::null_mut(),
            addresses.len(),
            access,
            libc::MAP_PRIVATE,
            apk.as_raw_fd(),
            offset,
        )
    };
    assert_ne!(copy, libc::MAP_FAILED);
    copy.addr() + (function - addresses.start)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn touch_in_library(byte: &u8) {
    black_box(*byte);
}
