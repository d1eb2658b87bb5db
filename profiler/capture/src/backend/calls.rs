//! The system calls that matter to a model, and what their arguments mean.

use std::ops::{Range, RangeInclusive};

use faultscope_ebpf::control::when::{
    self, ALWAYS, MAPS_FILE, MAPS_NOTABLE_FILE, MODEL_RANGE, NEVER, NOTABLE_ADVICE,
    WATCHED_DESCRIPTOR,
};
use faultscope_sys::proc::untagged;
use faultscope_trace::WaitKind;
use libc::c_long;

#[cfg(target_arch = "x86_64")]
pub const SYS_FADVISE: c_long = libc::SYS_fadvise64;
/// The libc crate lacks this number for arm64.
#[cfg(target_arch = "aarch64")]
pub const SYS_FADVISE: c_long = 223;

/// A call that has returned.
#[derive(Debug, PartialEq)]
pub enum Call {
    Opened {
        fd: i32,
    },
    Duplicated {
        from: i32,
        to: i32,
    },
    FlagsSet {
        fd: i32,
        flags: i32,
    },
    Closed {
        fds: RangeInclusive<i32>,
    },
    Sought {
        fd: i32,
        position: u64,
    },
    /// Reads at the descriptor's position if there is no offset.
    Read {
        fd: i32,
        offset: Option<u64>,
        length: u64,
        /// `None` for a read into several buffers.
        destination: Option<u64>,
    },
    Mapped {
        addresses: Range<u64>,
        source: Option<MapSource>,
    },
    Unmapped {
        addresses: Range<u64>,
    },
    Moved {
        from: Range<u64>,
        to: Range<u64>,
    },
    Populated {
        addresses: Range<u64>,
        kind: WaitKind,
    },
    AdvisedRandom {
        addresses: Range<u64>,
    },
    /// The accessed bits of these pages were cleared, or went with their page-table entries.
    Aged {
        addresses: Range<u64>,
    },
    Executed,
    ReadFailed {
        fd: i32,
        error: i32,
    },
    /// `mlockall` has no addresses.
    LockRefused {
        addresses: Option<Range<u64>>,
        error: i32,
    },
}

#[derive(Debug, PartialEq)]
pub struct MapSource {
    pub fd: i32,
    pub offset: u64,
    pub executable: bool,
    pub populated: bool,
}

/// For each syscall: its number, when to report it, and when to hold the thread after it. A thread
/// is held wherever the session must inspect the process or change a filter before it runs on.
pub const RULES: &[(c_long, u64, u64)] = &[
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, when::OPENS_NOTABLE_FILE, ALWAYS),
    (libc::SYS_openat, when::OPENS_NOTABLE_FILE_AT, ALWAYS),
    (libc::SYS_openat2, when::OPENS_NOTABLE_FILE_AT, ALWAYS),
    (libc::SYS_dup, WATCHED_DESCRIPTOR, ALWAYS),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_dup2, ALWAYS, WATCHED_DESCRIPTOR),
    (libc::SYS_dup3, ALWAYS, WATCHED_DESCRIPTOR),
    (libc::SYS_fcntl, WATCHED_DESCRIPTOR, ALWAYS),
    (libc::SYS_close, WATCHED_DESCRIPTOR, ALWAYS),
    (libc::SYS_close_range, ALWAYS, NEVER),
    (libc::SYS_lseek, WATCHED_DESCRIPTOR, NEVER),
    (libc::SYS_read, WATCHED_DESCRIPTOR, NEVER),
    (libc::SYS_readv, WATCHED_DESCRIPTOR, NEVER),
    (libc::SYS_pread64, WATCHED_DESCRIPTOR, NEVER),
    (libc::SYS_preadv, WATCHED_DESCRIPTOR, NEVER),
    (libc::SYS_preadv2, WATCHED_DESCRIPTOR, NEVER),
    (libc::SYS_mmap, MAPS_NOTABLE_FILE | MODEL_RANGE, MAPS_FILE),
    (libc::SYS_munmap, MODEL_RANGE, ALWAYS),
    (libc::SYS_mremap, MODEL_RANGE, ALWAYS),
    (libc::SYS_madvise, NOTABLE_ADVICE, NEVER),
    (libc::SYS_mlock, ALWAYS, NEVER),
    (libc::SYS_mlock2, ALWAYS, NEVER),
    (libc::SYS_mlockall, ALWAYS, NEVER),
    (libc::SYS_execve, ALWAYS, when::RUNS_NOTABLE_PROGRAM),
];

/// `None` for a call that has no bearing on a model, or on how the target is followed.
pub fn decode(number: u64, arguments: [u64; 6], result: i64, page_size: u64) -> Option<Call> {
    let Ok(result) = u64::try_from(result) else {
        return failed(number as c_long, arguments, result.wrapping_neg() as i32);
    };
    let [fd, second, third, fourth, fifth, _] = arguments.map(|argument| argument as i32);
    let addresses = pages(arguments[0], arguments[1], page_size);
    let destination = matches!(number as c_long, libc::SYS_read | libc::SYS_pread64)
        .then_some(untagged(arguments[1]));
    Some(match number as c_long {
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => Call::Opened { fd: result as i32 },
        libc::SYS_openat | libc::SYS_openat2 => Call::Opened { fd: result as i32 },
        #[cfg(target_arch = "x86_64")]
        libc::SYS_dup2 => Call::Duplicated { from: fd, to: result as i32 },
        libc::SYS_dup | libc::SYS_dup3 => Call::Duplicated { from: fd, to: result as i32 },
        libc::SYS_fcntl => match second {
            libc::F_DUPFD | libc::F_DUPFD_CLOEXEC => {
                Call::Duplicated { from: fd, to: result as i32 }
            }
            libc::F_SETFL => Call::FlagsSet { fd, flags: third },
            _ => return None,
        },
        libc::SYS_close => Call::Closed { fds: fd..=fd },
        libc::SYS_close_range if third as u32 & libc::CLOSE_RANGE_CLOEXEC == 0 => {
            Call::Closed { fds: fd..=if second < 0 { i32::MAX } else { second } }
        }
        libc::SYS_lseek => Call::Sought { fd, position: result },
        libc::SYS_read | libc::SYS_readv => {
            Call::Read { fd, offset: None, length: result, destination }
        }
        libc::SYS_pread64 | libc::SYS_preadv | libc::SYS_preadv2 => Call::Read {
            fd,
            offset: Some(arguments[3]).filter(|&at| at != u64::MAX),
            length: result,
            destination,
        },
        libc::SYS_mmap => Call::Mapped {
            addresses: pages(result, arguments[1], page_size),
            source: (fourth & libc::MAP_ANONYMOUS == 0).then_some(MapSource {
                fd: fifth,
                offset: arguments[5],
                executable: third & libc::PROT_EXEC != 0,
                populated: fourth & (libc::MAP_POPULATE | libc::MAP_LOCKED) != 0,
            }),
        },
        libc::SYS_munmap => Call::Unmapped { addresses },
        libc::SYS_mremap => {
            Call::Moved { from: addresses, to: pages(result, arguments[2], page_size) }
        }
        libc::SYS_madvise
            if matches!(third, libc::MADV_POPULATE_READ | libc::MADV_POPULATE_WRITE) =>
        {
            Call::Populated { addresses, kind: WaitKind::Populate }
        }
        libc::SYS_madvise if third == libc::MADV_RANDOM => Call::AdvisedRandom { addresses },
        libc::SYS_madvise
            if matches!(third, libc::MADV_DONTNEED | libc::MADV_COLD | libc::MADV_PAGEOUT) =>
        {
            Call::Aged { addresses }
        }
        libc::SYS_execve => Call::Executed,
        libc::SYS_mlock | libc::SYS_mlock2 => Call::Populated { addresses, kind: WaitKind::Lock },
        libc::SYS_mlockall if fd & libc::MCL_CURRENT != 0 => {
            Call::Populated { addresses: 0..u64::MAX, kind: WaitKind::Lock }
        }
        _ => return None,
    })
}

fn failed(number: c_long, arguments: [u64; 6], error: i32) -> Option<Call> {
    /// From here on, the kernel's codes ask for the call to be made again, and no program sees them.
    const FIRST_RESTART_CODE: i32 = 512;
    let is_final = !matches!(error, libc::EINTR | libc::EAGAIN | FIRST_RESTART_CODE..);
    match number {
        libc::SYS_mlock | libc::SYS_mlock2 => Some(Call::LockRefused {
            addresses: Some(arguments[0]..arguments[0].saturating_add(arguments[1])),
            error,
        }),
        libc::SYS_mlockall => Some(Call::LockRefused { addresses: None, error }),
        libc::SYS_read
        | libc::SYS_readv
        | libc::SYS_pread64
        | libc::SYS_preadv
        | libc::SYS_preadv2
            if is_final =>
        {
            Some(Call::ReadFailed { fd: arguments[0] as i32, error })
        }
        _ => None,
    }
}

/// The whole pages that hold `length` bytes at `address`.
pub fn pages(address: u64, length: u64, page_size: u64) -> Range<u64> {
    let address = untagged(address);
    let end = address.saturating_add(length).checked_next_multiple_of(page_size);
    address - address % page_size..end.unwrap_or(u64::MAX)
}
