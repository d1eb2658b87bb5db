//! Finds the device's power and thermal sensors, and reads them while the target runs.

mod battery;
mod ina3221;
mod nvidia;
mod odpm;
mod rapl;
mod sysfs;
#[cfg(test)]
mod tests;
mod thermal;

use std::{
    path::Path,
    sync::mpsc::{self, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::Duration,
};

use faultscope_host::options::PowerOptions;
use faultscope_sys::clock::now_ns;
use faultscope_trace::{
    Fact,
    power::{RailLog, Reading, Sensors},
};

use super::recorder::SideFacts;

const IDLE_FOR: Duration = Duration::from_millis(400);
const MIN_INTERVAL: Duration = Duration::from_millis(1);

/// Adds its values to a reading, numbering its own rails from 0.
type Read = Box<dyn FnMut(&mut Reading) + Send>;

struct Source {
    sensors: Sensors,
    read: Read,
}

/// Every source that was found, with their rails in one list.
#[derive(Default)]
struct Board {
    sensors: Sensors,
    /// Each source's reader, with the number of its first rail.
    readers: Vec<(usize, Read)>,
}

impl Board {
    /// Sources overlap, so only the first group with rails is used. A GPU card adds to RAPL.
    fn find(root: &Path, interval: Duration) -> Self {
        let interval_ns = interval.as_nanos() as u64;
        let mut board = Self::default();
        let groups: [&dyn Fn() -> Vec<Option<Source>>; 4] = [
            &|| vec![ina3221::find(root, interval_ns)],
            &|| vec![odpm::find(root, interval_ns)],
            &|| vec![rapl::find(root, interval_ns), nvidia::find(root, interval_ns)],
            &|| vec![battery::find(root, interval_ns)],
        ];
        for group in groups {
            if board.sensors.rails.is_empty() {
                group().into_iter().flatten().for_each(|source| board.add(source));
            }
        }
        // If the CPU's counter cannot be read, a card's power alone must not pass for the total.
        if board.sensors.absence.is_some() {
            board
                .sensors
                .rails
                .iter_mut()
                .filter(|rail| rail.source == "nvidia")
                .for_each(|rail| rail.counted = false);
        }
        thermal::find(root).into_iter().for_each(|source| board.add(source));
        board
    }

    fn add(&mut self, Source { sensors, read }: Source) {
        if !sensors.rails.is_empty() || sensors.absence.is_none() {
            self.readers.push((self.sensors.rails.len(), read));
        }
        self.sensors.rails.extend(sensors.rails);
        self.sensors.absence = sensors.absence.or(self.sensors.absence.take());
        self.sensors.power_mode = sensors.power_mode.or(self.sensors.power_mode.take());
    }

    fn read(&mut self) -> Reading {
        let mut reading = Reading::default();
        for (first, read) in &mut self.readers {
            let known = reading.rails.len();
            read(&mut reading);
            reading.rails[known..].iter_mut().for_each(|(rail, _)| *rail += *first);
        }
        reading
    }

    fn idle_watts(&mut self, interval: Duration) -> Option<f64> {
        self.sensors.rails.iter().find(|rail| rail.counted)?;
        let (mut readings, start_ns) = (RailLog::new(&self.sensors.rails), now_ns());
        loop {
            let (reading, time_ns) = (self.read(), now_ns() - start_ns);
            if reading.external_power {
                return None;
            }
            readings.add(time_ns, &reading);
            if time_ns >= IDLE_FOR.as_nanos() as u64 {
                let curve = readings.total()?;
                return curve.mean_watts(curve.0.first()?.time.start..time_ns);
            }
            thread::sleep(interval.min(IDLE_FOR));
        }
    }
}

pub struct Meter {
    board: Board,
    interval: Duration,
    running: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Meter {
    /// Called before time 0 of the trace, while a launched command is still waiting to start.
    pub fn prepare(options: &PowerOptions, is_launched: bool) -> Self {
        let interval = options.power_interval.max(MIN_INTERVAL);
        let mut board = Board::default();
        if options.no_power {
            board.sensors.absence = Some("--no-power was given".to_owned());
        } else {
            board = Board::find(&options.sensor_root, interval);
            board.sensors.absence.get_or_insert_with(|| "no power sensor was found".to_owned());
            board.sensors.idle_watts =
                options.idle_watts.or_else(|| is_launched.then(|| board.idle_watts(interval))?);
        }
        Self { board, interval, running: None }
    }

    pub fn start(&mut self, facts: SideFacts) {
        let mut board = std::mem::take(&mut self.board);
        let _ = facts.send((now_ns(), Fact::Sensors(board.sensors.clone())));
        if board.readers.is_empty() {
            return;
        }
        let interval =
            if board.sensors.rails.is_empty() { thermal::INTERVAL } else { self.interval };
        let mut sample = move || {
            let reading = board.read();
            if reading != Reading::default() {
                let _ = facts.send((now_ns(), Fact::Reading(reading)));
            }
        };
        let (stop, stopped) = mpsc::channel();
        // The first reading must precede the target, however late the thread starts.
        sample();
        let reader = thread::spawn(move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                sample();
            }
            sample();
        });
        self.running = Some((stop, reader));
    }

    /// Called once the target has ended, before the trace does.
    pub fn stop(self) {
        if let Some((stop, reader)) = self.running {
            drop(stop);
            let _ = reader.join();
        }
    }
}

/// For `doctor`: why there would be no energy figure.
pub fn try_out() -> anyhow::Result<()> {
    let Sensors { rails, absence, .. } = Board::find("/".as_ref(), thermal::INTERVAL).sensors;
    anyhow::ensure!(
        rails.iter().any(|rail| rail.counted),
        absence.unwrap_or("no power sensor was found".into())
    );
    Ok(())
}
