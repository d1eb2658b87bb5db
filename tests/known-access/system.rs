//! The system calls that the standard library lacks.

use std::{fs::File, io, mem::MaybeUninit, os::fd::AsRawFd, ptr};

use memmap2::{MmapRaw, UncheckedAdvice};

pub fn page_size() -> usize {
    // SAFETY: the call takes a plain number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

pub fn cpu_ns() -> i64 {
    clock_ns(libc::CLOCK_THREAD_CPUTIME_ID)
}

pub fn process_cpu_ns() -> i64 {
    clock_ns(libc::CLOCK_PROCESS_CPUTIME_ID)
}

fn clock_ns(clock: libc::clockid_t) -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

pub fn lock(map: &MmapRaw, start: usize, length: usize) -> io::Result<()> {
    // SAFETY: locking changes no memory.
    match unsafe { libc::mlock(map.as_ptr().wrapping_add(start).cast(), length) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Loads the file by a call that faultscope does not follow.
pub fn send_to_nowhere(file: &File) {
    let nowhere = File::create("/dev/null").unwrap();
    // SAFETY: the call takes plain numbers, and no offset.
    while unsafe { libc::sendfile(nowhere.as_raw_fd(), file.as_raw_fd(), ptr::null_mut(), 1 << 20) }
        > 0
    {}
}

pub fn advise(map: &MmapRaw, start: usize, length: usize, advice: i32) {
    // SAFETY: the mapping is shared and read-only, so its contents stay the same.
    let result =
        unsafe { libc::madvise(map.as_mut_ptr().wrapping_add(start).cast(), length, advice) };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

pub fn page_out(memory: &[u8]) {
    // SAFETY: the contents come back from swap unchanged.
    let result = unsafe {
        libc::madvise(memory.as_ptr().cast_mut().cast(), memory.len(), libc::MADV_PAGEOUT)
    };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

/// Maps another part of the file in the same place, by a call that faultscope does not follow.
pub fn repoint(map: &MmapRaw, page: usize) {
    // SAFETY: nothing points into the mapping.
    let result = unsafe {
        libc::syscall(libc::SYS_remap_file_pages, map.as_ptr(), map.len(), 0usize, page, 0usize)
    };
    assert_eq!(result, 0, "{}", io::Error::last_os_error());
}

pub fn unmap_pages(map: &MmapRaw) {
    // SAFETY: the mapping is shared and read-only, so its contents stay the same.
    unsafe { map.unchecked_advise(UncheckedAdvice::DontNeed) }.unwrap();
}

/// Takes the file out of the page table and the page cache.
pub fn evict(map: &MmapRaw, file: &File) {
    unmap_pages(map);
    // SAFETY: the call takes plain numbers.
    let error = unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    assert_eq!(error, 0);
}

/// The parent waits for the child, and exits with its status.
pub fn continue_in_child() {
    let mut status = 0;
    // SAFETY: no other thread runs, and `status` is valid for writing.
    unsafe {
        if let child @ 1.. = libc::fork() {
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
            std::process::exit(libc::WEXITSTATUS(status));
        }
    }
}

pub fn block_signals() {
    let mut all = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::sigprocmask(libc::SIG_BLOCK, all.as_ptr(), ptr::null_mut());
    }
}

pub fn effective_user() -> u32 {
    // SAFETY: the call takes nothing, and cannot fail.
    unsafe { libc::geteuid() }
}

/// What a debugger does first, for the guests, which have none.
pub fn attach_as_debugger(pid: i32) {
    // SAFETY: the calls take plain numbers, and no status is asked for.
    unsafe {
        assert_eq!(libc::ptrace(libc::PTRACE_ATTACH, pid, 0usize, 0usize), 0, "it has a tracer");
        libc::waitpid(pid, std::ptr::null_mut(), libc::__WALL);
        assert_eq!(libc::ptrace(libc::PTRACE_DETACH, pid, 0usize, 0usize), 0);
    }
}

/// Returns in a child, whose parent is its tracer and exits with its status.
pub fn continue_under_debugger() {
    // SAFETY: this is the only thread, and the status is a number that the kernel writes.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            return assert_eq!(libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize), 0);
        }
        while libc::waitpid(child, &mut status, 0) == child && libc::WIFSTOPPED(status) {
            libc::ptrace(libc::PTRACE_CONT, child, 0usize, libc::WSTOPSIG(status) as usize);
        }
        libc::_exit(libc::WEXITSTATUS(status));
    }
}
