//! Messages between the host and the agent: a kind, a length and bytes.

use std::{
    io::{self, Read, Write},
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};

/// The most bytes of a stream or a file that one message carries.
pub const PIECE_BYTES: usize = 1 << 16;
/// More than any command line.
const MAX_MESSAGE_BYTES: u32 = 1 << 24;
const HEARTBEAT: Duration = Duration::from_secs(5);
/// An unplugged cable closes no socket, so silence means a lost link. A thrashing device can be
/// silent for nearly this long.
const MAX_SILENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Heartbeat,
    /// From the host: the subcommand and its arguments, each followed by a NUL.
    Start,
    /// From the host; empty at EOF. The next waits for `StdinTaken`, so input never delays a
    /// signal.
    Stdin,
    /// From the host: the signal's name.
    Signal,
    /// From the host: its stdout has no reader any more.
    StdoutClosed,
    /// From the host: it has stored the trace, so the device's copy can be removed.
    Kept,
    /// From the agent, like all below: the trace's path on the device.
    Started,
    StdinTaken,
    Stdout,
    Stderr,
    Trace,
    /// The exit status, sent after the whole trace.
    Ended,
    /// The recording has begun.
    Ready,
}

impl Kind {
    fn from_byte(number: u8) -> Option<Self> {
        use Kind::*;
        let from_host = [Heartbeat, Start, Stdin, Signal, StdoutClosed, Kept];
        let from_agent = [Started, StdinTaken, Stdout, Stderr, Trace, Ended, Ready];
        from_host.into_iter().chain(from_agent).find(|&kind| kind as u8 == number)
    }
}

pub type Message = (Kind, Vec<u8>);

#[derive(Clone)]
pub struct Sender(Arc<Mutex<dyn Write + Send>>);

impl Sender {
    pub fn send(&self, kind: Kind, bytes: &[u8]) -> io::Result<()> {
        let message = [&[kind as u8][..], &(bytes.len() as u32).to_le_bytes(), bytes].concat();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&message)
    }
}

pub struct Channel {
    pub sender: Sender,
    received: mpsc::Receiver<Result<Message>>,
    max_silence: Duration,
}

impl Channel {
    pub fn open(
        mut input: impl Read + Send + 'static,
        output: impl Write + Send + 'static,
    ) -> Self {
        let sender = Sender(Arc::new(Mutex::new(output)));
        let (inbox, received) = mpsc::sync_channel(16);
        thread::spawn(move || while inbox.send(read(&mut input)).is_ok() {});
        let heartbeats = sender.clone();
        thread::spawn(move || {
            while heartbeats.send(Kind::Heartbeat, &[]).is_ok() {
                thread::sleep(HEARTBEAT);
            }
        });
        Self { sender, received, max_silence: MAX_SILENCE }
    }

    /// An error means that the link is lost.
    pub fn receive(&self) -> Result<Message> {
        loop {
            match self.received.recv_timeout(self.max_silence) {
                Ok(Ok((Kind::Heartbeat, _))) => {}
                Ok(message) => return message,
                Err(_) => bail!("the link was silent for {} s", self.max_silence.as_secs()),
            }
        }
    }
}

pub fn read(input: &mut impl Read) -> Result<Message> {
    let mut fill =
        |buffer: &mut [u8]| input.read_exact(buffer).or_else(|_| bail!("the link dropped"));
    let mut head = [0; 5];
    fill(&mut head)?;
    let [number, length @ ..] = head;
    let (Some(kind), length @ ..=MAX_MESSAGE_BYTES) =
        (Kind::from_byte(number), u32::from_le_bytes(length))
    else {
        bail!("the link garbled a message");
    };
    let mut bytes = vec![0; length as usize];
    fill(&mut bytes)?;
    Ok((kind, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_counts_as_a_lost_link() {
        let (input, mut other_end) = io::pipe().unwrap();
        let mut channel = Channel::open(input, io::sink());
        other_end.write_all(&[Kind::Ended as u8, 1, 0, 0, 0, 7]).unwrap();
        assert_eq!(channel.receive().unwrap(), (Kind::Ended, vec![7]));
        channel.max_silence = Duration::from_millis(10);
        assert!(channel.receive().unwrap_err().to_string().contains("silent"));
    }

    #[test]
    fn stray_or_truncated_bytes_are_rejected() {
        for bytes in [&b"Welcome!\n"[..], &[1, 255, 255, 255, 255], &[1, 2, 0, 0, 0, 7]] {
            assert!(read(&mut &*bytes).is_err(), "{bytes:?}");
        }
    }
}
