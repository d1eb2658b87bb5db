//! The pager's line to the agent: a thread inside the engine that calls `madvise` as it is told.
//! Any process may do that to itself, whereas doing it to another needs root.
//!
//! A request is an address, a length and the advice, of eight bytes each. One of length 0 asks for an
//! answer of one byte, which shows that all before it are done. When the requests end, the agent
//! undoes each `MADV_RANDOM` and exits. No advice changes memory, so a stale address does no harm.

use std::{
    fs::File,
    io::{self, Read, Write},
    ops::Range,
    os::fd::{AsFd, OwnedFd},
};

use nix::poll::{PollFd, PollFlags, poll};

/// Longer than any release takes. An engine that was suspended must not hold the pager for ever.
const ANSWER_TIMEOUT_MS: u16 = 2000;

/// An agent has room to undo this many.
const MAX_RANDOM_RANGES: usize = 64;
/// A longer message might be read in parts that end inside a request.
const MAX_REQUESTS: usize = libc::PIPE_BUF / 24;

pub struct Agent {
    requests: File,
    answers: File,
    /// An answer that did not come in time is still owed. Until it comes, nothing more is asked.
    owes_answer: bool,
    random_ranges: usize,
}

impl Agent {
    pub fn new(requests: OwnedFd, answers: OwnedFd) -> Self {
        Self {
            requests: requests.into(),
            answers: answers.into(),
            owes_answer: false,
            random_ranges: 0,
        }
    }

    /// Returns whether the agent answered in time. An error means that it has ended.
    pub fn advise(&mut self, addresses: &[Range<u64>], advice: libc::c_int) -> io::Result<bool> {
        let random_ranges =
            self.random_ranges + if advice == libc::MADV_RANDOM { addresses.len() } else { 0 };
        if random_ranges > MAX_RANDOM_RANGES || (self.owes_answer && !self.take_answer(0)?) {
            return Ok(false);
        }
        self.random_ranges = random_ranges;
        // Each batch is answered before the next, so the pipe never fills.
        for batch in
            addresses.chunks(MAX_REQUESTS - 1).chain(addresses.is_empty().then_some(&[][..]))
        {
            let requests =
                batch.iter().map(|range| [range.start, range.end - range.start, advice as u64]);
            let words = requests.chain([[0; 3]]).flatten();
            self.requests.write_all(&Vec::from_iter(words.flat_map(u64::to_ne_bytes)))?;
            if !self.take_answer(ANSWER_TIMEOUT_MS)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn take_answer(&mut self, timeout_ms: u16) -> io::Result<bool> {
        let mut answers = [PollFd::new(self.answers.as_fd(), PollFlags::POLLIN)];
        self.owes_answer = poll(&mut answers, timeout_ms).unwrap_or(0) == 0;
        if !self.owes_answer {
            self.answers.read_exact(&mut [0])?;
        }
        Ok(!self.owes_answer)
    }
}
