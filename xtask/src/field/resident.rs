//! Polls an engine's `VmRSS` independently of faultscope, to check the report's memory figures.

use std::{
    fs,
    sync::mpsc,
    thread::{self, JoinHandle},
    time::Duration,
};

const READ_EVERY: Duration = Duration::from_millis(100);
/// The last six seconds, which cover the engine's decoding but not its loading.
const KEPT_READINGS: usize = 60;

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

    /// The highest of the last readings, because a report gives a phase's peak.
    pub fn finish(self) -> Option<u64> {
        drop(self.stop);
        let readings = self.readings.join().expect("reading does not panic");
        readings.into_iter().rev().take(KEPT_READINGS).max()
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
