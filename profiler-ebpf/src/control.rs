//! What faultscope tells the kernel programs while they run.
//!
//! It lives in one memory-mapped array, not in hash maps: while a `bpf()` call updates a map,
//! the kernel skips tracing programs on that CPU, and events would go missing.

use core::cell::UnsafeCell;

pub const RING_BYTES: u32 = 4 << 20;
/// Cactus keeps each tensor in a file of its own.
pub const MAX_FILES: usize = 4096;
/// The hash table of files stays mostly empty, so that a lookup of any other file ends at once.
const FILE_SLOTS: usize = 4 * MAX_FILES;
const MAX_FILE_PROBES: usize = 32;
/// The kernel's `PID_MAX_LIMIT`.
pub const MAX_PIDS: usize = 1 << 22;
/// Assumed to exceed the number of threads that ask to be held at the same instant.
const HOLD_SLOTS: usize = 256;
/// A collision only means that the tracer searches a file's symbols again.
const PLAIN_CODE_SLOTS: usize = 4096;
/// Multiplying by this spreads consecutive numbers, such as the inodes of a folder's files.
const FIBONACCI: u64 = 0x9e37_79b9_7f4a_7c15;
pub const MAX_SYSCALLS: usize = 512;
/// Descriptors are watched modulo this; the tracer ignores the false matches.
pub const DESCRIPTOR_SLOTS: usize = 1024;
/// Where the page-cache tracepoints keep their fields on most kernels: three words in some order,
/// the device, and the folio's order. A direct load needs an offset that is known at compile time.
pub const USUAL_WORD_OFFSETS: [u8; 3] = [8, 16, 24];
pub const USUAL_DEVICE_OFFSET: u8 = 32;
pub const USUAL_ORDER_OFFSET: u8 = 36;
/// Matches a file by its inode number alone.
pub const ANY_DEVICE: u64 = 0;

/// A smaller file is taken for a model only if it has a model's suffix, or the user named it.
pub const LEAST_NOTABLE_BYTES: u64 = 1 << 20;

/// Conditions on a system call.
pub mod when {
    pub const NEVER: u64 = 0;
    pub const ALWAYS: u64 = 1;
    /// The first argument is a watched descriptor.
    pub const WATCHED_DESCRIPTOR: u64 = 2;
    /// The first two arguments are an address range that may overlap a model.
    pub const MODEL_RANGE: u64 = 4;
    /// The arguments are mmap's, and it maps a file.
    pub const MAPS_FILE: u64 = 8;
    /// The same, and the file may be an engine's code or a model.
    pub const MAPS_NOTABLE_FILE: u64 = 16;
    /// The call opens a file that may be a model, a device, or an empty file to write to. The path
    /// is the first argument, or the second.
    pub const OPENS_NOTABLE_FILE: u64 = 32;
    pub const OPENS_NOTABLE_FILE_AT: u64 = 64;
    /// The arguments are madvise's, and the advice tells something new about a model.
    pub const NOTABLE_ADVICE: u64 = 128;
    /// The call is an exec, and the program may be an engine or may have inherited a model.
    pub const RUNS_NOTABLE_PROGRAM: u64 = 256;
}

/// A number shared by the tracer and the kernel programs. The BPF target has no atomic loads;
/// aligned volatile accesses are what the kernel itself uses for this.
#[repr(transparent)]
pub struct Word(UnsafeCell<u64>);

// SAFETY: a word is only ever read or written whole, by one instruction.
unsafe impl Sync for Word {}

impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: the cell is valid and aligned.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        // SAFETY: the cell is valid and aligned.
        unsafe { self.0.get().write_volatile(value) }
    }

    /// Lets the tracer's threads decide atomically which of them acts.
    #[cfg(not(target_arch = "bpf"))]
    pub fn as_atomic(&self) -> &core::sync::atomic::AtomicU64 {
        // SAFETY: the cell is valid and aligned, and the other side uses it only whole.
        unsafe { core::sync::atomic::AtomicU64::from_ptr(self.0.get()) }
    }
}

#[repr(C)]
pub struct SyscallRule {
    pub report_when: Word,
    /// When to hold the thread after a reported call succeeds.
    pub hold_when: Word,
}

/// A thread's latest request to be held.
#[repr(C)]
pub struct HoldRequest {
    /// 0 once the thread has entered a system call.
    pub tid: Word,
    /// The tracer adds `TAKEN` when it starts on the request, and `ANSWERED` when it is done.
    pub time_ns: Word,
}

impl HoldRequest {
    pub const TAKEN: u64 = 1 << 63;
    pub const ANSWERED: u64 = 1 << 62;
}

/// A file as the page-cache tracepoints name it.
#[repr(C)]
pub struct FileSlot {
    /// One more than the file's id, and 0 while the slot is free. It is set last.
    pub number: Word,
    pub inode: Word,
    pub device: Word,
}

/// The offsets, from BTF, of the kernel's struct fields that lead from a task to an open file.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[cfg_attr(not(target_arch = "bpf"), derive(zerocopy::FromBytes, zerocopy::IntoBytes))]
pub struct FileOffsets {
    /// 0 on a kernel without BTF, where every file is notable.
    pub task_files: u32,
    pub files_table: u32,
    pub table_entries: u32,
    pub file_mode: u32,
    pub file_inode: u32,
    pub inode_mode: u32,
    pub inode_size: u32,
    pub inode_number: u32,
    pub exec_file: u32,
}

#[repr(C)]
pub struct Control {
    /// Whether to report each thread's first event and its end.
    pub announces_threads: Word,
    pub hold_requests: [HoldRequest; HOLD_SLOTS],
    /// The thread that made the latest hold request.
    pub last_requester: Word,
    /// The current span's number. A thread reports each range that it ages only once per span.
    pub span: Word,
    /// A regular file of this size may be a model.
    pub least_model_bytes: Word,
    pub watches_files: Word,
    /// Whether any process has a model open, mapped or copied, which a new one would inherit.
    pub are_models_in_use: Word,
    /// Whether to copy the call stack at each blocking fault on a model.
    pub wants_stacks: Word,
    /// Every model mapping of every traced process lies between these addresses.
    pub models_start: Word,
    pub models_end: Word,
    pub syscalls: [SyscallRule; MAX_SYSCALLS],
    pub descriptors: [Word; DESCRIPTOR_SLOTS],
    pub files: [FileSlot; FILE_SLOTS],
    /// The keys of programs and libraries whose symbols were searched and matched no engine.
    pub plain_code: [Word; PLAIN_CODE_SLOTS],
    /// A bitmap of the traced processes, by pid.
    pub processes: [Word; MAX_PIDS / 64],
}

impl Control {
    #[inline(always)]
    pub fn hold_request(&self, tid: u32) -> &HoldRequest {
        &self.hold_requests[tid as usize % HOLD_SLOTS]
    }

    /// A file's slot in `plain_code`, and the key that the slot holds if the file is listed.
    #[inline(always)]
    pub fn plain_code_slot(&self, inode: u64, size: u64) -> (&Word, u64) {
        let key = (inode.wrapping_mul(FIBONACCI) ^ size).wrapping_mul(FIBONACCI);
        (&self.plain_code[(key >> (64 - PLAIN_CODE_SLOTS.ilog2())) as usize], key)
    }

    /// The slots that may hold this inode, in probing order.
    #[inline(always)]
    pub fn slots_of(&self, inode: u64) -> impl Iterator<Item = &FileSlot> {
        let first = (inode.wrapping_mul(FIBONACCI) >> (64 - FILE_SLOTS.ilog2())) as usize;
        (0..MAX_FILE_PROBES).map(move |probe| &self.files[(first + probe) % FILE_SLOTS])
    }
}

/// The word of [`Control::processes`] that holds `pid`, and its bit there.
#[inline(always)]
pub const fn process_bit(pid: u32) -> (usize, u64) {
    ((pid as usize % MAX_PIDS) / 64, 1 << (pid % 64))
}
