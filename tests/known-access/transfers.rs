//! Large blocking transfers with a slow peer, under a storm of signals that are ignored.
//!
//! Each is one system call, and prints `NAME BYTES`.

use std::{
    fs::File,
    io::{self, IoSlice, Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    ptr,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use crate::waits::IGNORED;

const BYTES: usize = 1 << 20;
const PIECE_BYTES: usize = 4096;
const PAUSE: Duration = Duration::from_micros(300);

/// `names` is a comma-separated list of syscalls.
pub fn run(names: &str) {
    let is_over = AtomicBool::new(false);
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGUSR2, libc::SIG_IGN) };
    thread::scope(|scope| {
        scope.spawn(|| {
            for &signal in IGNORED.iter().cycle().take_while(|_| !is_over.load(Ordering::Relaxed)) {
                // SAFETY: the calls take plain numbers.
                unsafe { libc::kill(libc::getpid(), signal) };
                thread::sleep(PAUSE);
            }
        });
        names.split(',').for_each(|name| println!("{name} {}", transfer(name)));
        is_over.store(true, Ordering::Relaxed);
    });
}

fn transfer(name: &str) -> isize {
    let mut data = vec![7u8; BYTES];
    if let "write" | "writev" = name {
        let (reader, mut pipe) = io::pipe().unwrap();
        thread::spawn(|| read_slowly(reader));
        let halves = [&data[..BYTES / 2], &data[BYTES / 2..]].map(IoSlice::new);
        let written =
            if name == "write" { pipe.write(&data) } else { pipe.write_vectored(&halves) };
        return written.unwrap() as isize;
    }
    let (socket, peer) = UnixStream::pair().unwrap();
    match name.starts_with("recv") {
        true => thread::spawn(|| write_slowly(peer)),
        false => thread::spawn(|| read_slowly(peer)),
    };
    let (fd, buffer, model) =
        (socket.as_raw_fd(), data.as_mut_ptr().cast(), File::open("model").unwrap());
    let mut part = libc::iovec { iov_base: buffer, iov_len: BYTES };
    // SAFETY: the buffer has that many bytes, and a zeroed message has no address and no control data.
    unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&mut part, 1);
        match name {
            "send" => libc::send(fd, buffer, BYTES, 0),
            "sendmsg" => libc::sendmsg(fd, &message, 0),
            "sendfile" => libc::sendfile(fd, model.as_raw_fd(), ptr::null_mut(), BYTES),
            "recv" => libc::recv(fd, buffer, BYTES, libc::MSG_WAITALL),
            "recvmsg" => libc::recvmsg(fd, &mut message, libc::MSG_WAITALL),
            _ => panic!("no transfer is called {name}"),
        }
    }
}

fn read_slowly(mut source: impl Read) {
    while source.read(&mut [0; 8 * PIECE_BYTES]).unwrap() > 0 {
        thread::sleep(PAUSE);
    }
}

/// Uses `write_all` on small pieces, so that a signal can cut short only the reader's call.
fn write_slowly(mut socket: UnixStream) {
    for piece in 0..BYTES / PIECE_BYTES {
        if socket.write_all(&[7; PIECE_BYTES]).is_err() {
            return;
        }
        if piece % 8 == 0 {
            thread::sleep(PAUSE);
        }
    }
}
