//! Picks out the files that may be a model or an engine from the thousands that a program opens, so
//! that the thread is held only for those. A file that cannot be inspected counts as notable.

use aya_ebpf::{
    Global,
    helpers::{
        bpf_probe_read_kernel, bpf_probe_read_user,
        generated::{bpf_get_current_task, bpf_probe_read_user_str},
    },
};
use faultscope_ebpf::control::{Control, FileOffsets};

#[unsafe(no_mangle)]
static FILE_OFFSETS: Global<[u32; 9]> = Global::new([0; 9]);

const KIND_BITS: u16 = 0o170_000;
const REGULAR: u16 = 0o100_000;
const CHARACTER_DEVICE: u16 = 0o020_000;
const OPEN_FOR_WRITING: u32 = 2;
const MAX_PATH_BYTES: usize = 256;
const LOWER_CASE: u32 = 0x2020_2020;
/// The last four characters of each model format's file suffix.
const MODEL_ENDINGS: [&[u8; 4]; 11] = [
    b"gguf", b".bin", b"sors", b"onnx", b".ort", b"lite", b"task", b".pte", b".ptd", b"ghts",
    b"bias",
];

struct OpenFile {
    kind: u16,
    size: u64,
    inode: u64,
    is_writable: bool,
}

#[inline(always)]
fn offsets() -> Option<FileOffsets> {
    // SAFETY: both are nine plain numbers.
    let offsets: FileOffsets = unsafe { core::mem::transmute(FILE_OFFSETS.load()) };
    (offsets.task_files != 0).then_some(offsets)
}

impl OpenFile {
    #[inline(always)]
    fn of(fd: u64) -> Option<Self> {
        let offsets = offsets()?;
        // SAFETY: the helper takes no arguments.
        let files = field(unsafe { bpf_get_current_task() }, offsets.task_files)?;
        let entries: u64 = field(field(files, offsets.files_table)?, offsets.table_entries)?;
        Self::at(field(entries + 8 * u64::from(fd as u32), 0)?, &offsets)
    }

    /// `file` is the address of the kernel's `struct file`.
    #[inline(always)]
    fn at(file: u64, offsets: &FileOffsets) -> Option<Self> {
        let inode = field(file, offsets.file_inode)?;
        Some(Self {
            kind: field::<u16>(inode, offsets.inode_mode)? & KIND_BITS,
            size: field(inode, offsets.inode_size)?,
            inode: field(inode, offsets.inode_number)?,
            is_writable: field::<u32>(file, offsets.file_mode)? & OPEN_FOR_WRITING != 0,
        })
    }

    #[inline(always)]
    fn is_plain_code(&self, control: &Control) -> bool {
        let (slot, key) = control.plain_code_slot(self.inode, self.size);
        slot.get() == key
    }
}

#[inline(always)]
pub fn is_notable_to_open(control: &Control, fd: u64, path: u64) -> bool {
    OpenFile::of(fd).is_none_or(|file| match file.kind {
        // The engine may be about to write its packed weights there.
        REGULAR if file.size == 0 => file.is_writable,
        REGULAR if file.is_plain_code(control) => false,
        REGULAR => file.size >= control.least_model_bytes.get() || may_end_like_model(path),
        kind => kind == CHARACTER_DEVICE,
    })
}

#[inline(always)]
pub fn is_notable_to_map(control: &Control, fd: u64, is_code: bool) -> bool {
    OpenFile::of(fd).is_none_or(|file| {
        (is_code || file.size >= control.least_model_bytes.get()) && !file.is_plain_code(control)
    })
}

/// `binprm` is the address of the exec's `struct linux_binprm`.
#[inline(always)]
pub fn is_notable_to_run(control: &Control, binprm: u64) -> bool {
    let program =
        offsets().and_then(|offsets| OpenFile::at(field(binprm, offsets.exec_file)?, &offsets));
    program.is_none_or(|program| !program.is_plain_code(control))
}

#[inline(always)]
fn may_end_like_model(path: u64) -> bool {
    let mut copy = core::mem::MaybeUninit::<[u8; MAX_PATH_BYTES]>::uninit();
    // SAFETY: the helper checks the address, and writes no more than the size given.
    let with_nul = unsafe {
        bpf_probe_read_user_str(copy.as_mut_ptr().cast(), MAX_PATH_BYTES as u32, path as *const _)
    };
    if with_nul <= 0 || with_nul as usize == MAX_PATH_BYTES {
        return true;
    }
    // Old verifiers refuse a variable index into the stack, so the ending is read once more.
    // SAFETY: the helper checks the address.
    let ending = unsafe { bpf_probe_read_user((path + with_nul as u64 - 5) as *const u32) };
    ending.is_ok_and(|ending| {
        MODEL_ENDINGS.iter().any(|known| u32::from_ne_bytes(**known) == ending | LOWER_CASE)
    })
}

#[inline(always)]
fn field<T>(address: u64, offset: u32) -> Option<T> {
    // SAFETY: the helper checks the address, and every `T` here is an integer.
    unsafe { bpf_probe_read_kernel((address + u64::from(offset)) as *const T) }.ok()
}
