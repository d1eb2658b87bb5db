//! Relays the command's stdin, stdout and stderr as messages.

use std::{
    fs::File,
    io::{Read, Write},
    os::fd::AsRawFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread::{self, JoinHandle},
};

use crate::channel::{Kind, PIECE_BYTES, Sender};

const POLL_MILLISECONDS: i32 = 100;
/// Pieces to read after the command exits: enough to empty the largest pipe, but a bound, since a
/// background job may write forever.
const LAST_PIECES: usize = 16;

/// Writes each piece that it receives to the command, and closes the pipe at an empty one.
pub fn feed(mut stdin: File, host: Sender) -> mpsc::Sender<Vec<u8>> {
    let (sender, pieces) = mpsc::channel::<Vec<u8>>();
    thread::spawn(move || {
        for piece in pieces.iter().take_while(|piece| !piece.is_empty()) {
            if stdin.write_all(&piece).and_then(|()| host.send(Kind::StdinTaken, &[])).is_err() {
                break;
            }
        }
    });
    sender
}

pub struct Relay {
    /// Set when the host's stream has no reader, so that the command gets a broken pipe too.
    pub closed: Arc<AtomicBool>,
    finishing: Arc<AtomicBool>,
    thread: JoinHandle<()>,
}

impl Relay {
    pub fn start(mut pipe: File, kind: Kind, host: Sender) -> Self {
        let flags: [Arc<AtomicBool>; 2] = Default::default();
        let [closed, finishing] = flags.clone();
        let thread = thread::spawn(move || {
            let (mut buffer, mut pieces_left) = (vec![0; PIECE_BYTES], LAST_PIECES);
            while pieces_left > 0 && !closed.load(Ordering::Relaxed) {
                let finishing = finishing.load(Ordering::Acquire);
                if is_readable(&pipe, if finishing { 0 } else { POLL_MILLISECONDS }) {
                    let Ok(length @ 1..) = pipe.read(&mut buffer) else { break };
                    // The thread in `listen` handles a lost link.
                    let _ = host.send(kind, &buffer[..length]);
                    pieces_left -= usize::from(finishing);
                } else if finishing {
                    break;
                }
            }
        });
        let [closed, finishing] = flags;
        Self { closed, finishing, thread }
    }

    /// Returns once all that was written before the call has been sent.
    pub fn finish(self) {
        self.finishing.store(true, Ordering::Release);
        let _ = self.thread.join();
    }
}

fn is_readable(pipe: &File, timeout_ms: i32) -> bool {
    let mut request = libc::pollfd { fd: pipe.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer and the count describe `request`.
    unsafe { libc::poll(&mut request, 1, timeout_ms) > 0 }
}
