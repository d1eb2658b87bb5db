//! Timed waits of every kind, side by side, with signals and phase boundaries in their middle.
//!
//! Each kind waits twice: once through signals that are ignored, and once until one is handled. It
//! prints `NAME ignored|handled RESULT ERRNO MILLISECONDS`. The first line, `waiting`, comes when
//! all are asleep, and the signals begin when a line has been read.

use std::{
    io::{self, BufRead},
    mem::MaybeUninit,
    os::{
        fd::AsRawFd,
        unix::{net::UnixStream, thread::JoinHandleExt},
    },
    ptr,
    sync::{Arc, Barrier},
    thread,
    time::{Duration, Instant},
};

use crate::markers;

type Wait = fn(Duration) -> i64;

const KINDS: [(&str, Wait); 6] = [
    ("epoll", epoll),
    ("poll", poll),
    ("futex", futex),
    ("nanosleep", nanosleep),
    ("sigtimedwait", sigtimedwait),
    ("recv", recv),
];
/// Two are ignored by default, and the last by request.
pub const IGNORED: [i32; 3] = [libc::SIGCHLD, libc::SIGWINCH, libc::SIGUSR2];
const HANDLED: i32 = libc::SIGUSR1;
const FOREVER: Duration = Duration::from_secs(100);

pub fn run(timeout_ms: u64) {
    extern "C" fn handle(_: i32) {}
    // SAFETY: the handler does nothing, and a zeroed `sigaction` has no flag and an empty mask.
    unsafe {
        let action =
            libc::sigaction { sa_sigaction: handle as *const () as usize, ..std::mem::zeroed() };
        libc::sigaction(HANDLED, &action, ptr::null_mut());
        libc::signal(libc::SIGUSR2, libc::SIG_IGN);
    }
    let (timeout, first_over) =
        (Duration::from_millis(timeout_ms), Arc::new(Barrier::new(KINDS.len() + 1)));
    let waiters = KINDS.map(|(name, wait)| {
        let first_over = first_over.clone();
        thread::spawn(move || {
            report(name, "ignored", || wait(timeout));
            first_over.wait();
            report(name, "handled", || wait(FOREVER));
        })
    });
    let signal_all = |signal| {
        for waiter in &waiters {
            // SAFETY: no thread has been joined yet.
            unsafe { libc::pthread_kill(waiter.as_pthread_t(), signal) };
        }
    };
    let started = Instant::now();
    thread::sleep(timeout / 3);
    println!("waiting");
    io::stdin().lock().lines().next();
    for signal in IGNORED.iter().cycle().take_while(|_| started.elapsed() < timeout * 9 / 10) {
        signal_all(*signal);
        markers::send("phase signals");
        thread::sleep(timeout / 10);
    }
    first_over.wait();
    signal_all(libc::SIGCHLD);
    // A signal that arrives before a thread's wait begins does not end it, so keep sending.
    while !waiters.iter().all(|waiter| waiter.is_finished()) {
        thread::sleep(timeout / 20);
        signal_all(HANDLED);
    }
}

fn report(name: &str, signals: &str, wait: impl FnOnce() -> i64) {
    let started = Instant::now();
    let result = wait();
    let error = io::Error::last_os_error().raw_os_error().filter(|_| result < 0).unwrap_or(0);
    println!("{name} {signals} {result} {error} {}", started.elapsed().as_millis());
}

fn timespec(time: Duration) -> libc::timespec {
    libc::timespec { tv_sec: time.as_secs() as i64, tv_nsec: time.subsec_nanos().into() }
}

pub fn epoll(time: Duration) -> i64 {
    let mut event = MaybeUninit::uninit();
    // SAFETY: there is room for one event.
    unsafe {
        libc::epoll_wait(libc::epoll_create1(0), event.as_mut_ptr(), 1, time.as_millis() as i32)
    }
    .into()
}

fn poll(time: Duration) -> i64 {
    // SAFETY: there is no descriptor to read.
    unsafe { libc::poll(ptr::null_mut(), 0, time.as_millis() as i32) }.into()
}

fn futex(time: Duration) -> i64 {
    // SAFETY: the kernel only reads the word and the time.
    unsafe { libc::syscall(libc::SYS_futex, &0u32, libc::FUTEX_WAIT, 0, &timespec(time)) }
}

fn nanosleep(time: Duration) -> i64 {
    // SAFETY: the kernel only reads the time.
    unsafe { libc::nanosleep(&timespec(time), ptr::null_mut()) }.into()
}

fn sigtimedwait(time: Duration) -> i64 {
    // SAFETY: a zeroed set is empty, and the kernel only reads it and the time.
    unsafe { libc::sigtimedwait(&std::mem::zeroed(), ptr::null_mut(), &timespec(time)) }.into()
}

fn recv(time: Duration) -> i64 {
    let (socket, _peer) = &*Box::leak(Box::new(UnixStream::pair().unwrap()));
    socket.set_read_timeout(Some(time)).unwrap();
    // SAFETY: there is room for one byte.
    unsafe { libc::recv(socket.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1, 0) as i64 }
}
