//! What the kernel says that an engine holds in RAM, read beside the tracer and not through it.

use std::{
    fs,
    sync::mpsc,
    thread::{self, JoinHandle},
    time::Duration,
};

const READ_EVERY: Duration = Duration::from_millis(100);
/// The last second, in which the engine is decoding or has just done so.
const KEPT_READINGS: usize = 10;

pub struct ResidentWatch {
    stop: mpsc::Sender<()>,
    readings: JoinHandle<Vec<u64>>,
}

impl ResidentWatch {
    /// The engine is the first child of `tracer`.
    pub fn start(tracer: u32) -> Self {
        let (stop, stopped) = mpsc::channel();
        let readings = thread::spawn(move || {
            let mut readings = Vec::new();
            while stopped.recv_timeout(READ_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                readings.extend(of_child(tracer));
            }
            readings
        });
        Self { stop, readings }
    }

    /// The median of the last readings, since the very last may be of the engine's exit.
    pub fn finish(self) -> Option<u64> {
        drop(self.stop);
        let readings = self.readings.join().expect("reading does not panic");
        let mut last = readings.rchunks(KEPT_READINGS).next()?.to_vec();
        last.sort_unstable();
        Some(last[last.len() / 2])
    }
}

fn of_child(parent: u32) -> Option<u64> {
    let processes = fs::read_dir("/proc").ok()?.flatten();
    let statuses =
        processes.filter_map(|entry| fs::read_to_string(entry.path().join("status")).ok());
    let figure = |status: &str, key| {
        status.split_once(key)?.1.split_whitespace().next()?.parse::<u64>().ok()
    };
    let mut children = statuses.filter(|status| figure(status, "\nPPid:") == Some(parent.into()));
    Some(figure(&children.next()?, "\nVmRSS:")? << 10)
}
