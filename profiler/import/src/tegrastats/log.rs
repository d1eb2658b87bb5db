//! The samples of a whole log.

use std::io::BufRead;

use anyhow::{Result, ensure};
use faultscope_trace::power::Reading;

use super::line::{self, Line};
use crate::{lines::Lines, source::is_damage};

const MAX_LINE_BYTES: usize = 16 << 10;
/// A day at 100 ms.
const MAX_SAMPLES: usize = 1 << 20;
const MAX_RAILS: usize = 32;

#[derive(Default)]
pub struct Log {
    pub names: Vec<String>,
    pub seconds: Vec<Option<u64>>,
    pub readings: Vec<Reading>,
    pub is_cut: bool,
}

impl Log {
    pub fn read(input: impl BufRead) -> Result<Self> {
        let (mut log, mut lines) = (Self::default(), Lines::new(input));
        loop {
            let text = match lines.next_line() {
                Ok(Some((_, text))) => text,
                Ok(None) => break,
                Err(error) if is_damage(&error) => break log.is_cut = true,
                Err(error) => return Err(error.into()),
            };
            ensure!(
                text.len() < MAX_LINE_BYTES,
                "it has a line of over 16 KiB; save it with one sample a line"
            );
            line::parse(&text).map_or(Ok(()), |line| log.add(line))?;
        }
        ensure!(
            log.readings.len() >= 2,
            "it has fewer than two samples; let tegrastats run for longer"
        );
        Ok(log)
    }

    fn add(&mut self, Line { second, watts, mut reading }: Line) -> Result<()> {
        for (name, _) in &watts {
            if !self.names.contains(name) {
                self.names.push(name.clone());
            }
            ensure!(
                self.names.len() <= MAX_RAILS,
                "it names over {MAX_RAILS} rails, so it is not a tegrastats log"
            );
        }
        ensure!(
            self.readings.len() < MAX_SAMPLES,
            "it has over {MAX_SAMPLES} samples; cut it to the time of the run"
        );
        let value = |name| watts.iter().find(|(own, _)| own == name).map(|&(_, watts)| watts);
        reading.rails = self.names.iter().map(value).enumerate().collect();
        self.seconds.push(second);
        self.readings.push(reading);
        Ok(())
    }
}
