//! An app's faults, as `simpleperf report-sample` prints them. They have times and no addresses.

use std::{collections::HashSet, io::BufRead};

use anyhow::{Context, Result, ensure};
use faultscope_trace::KernelCounts;

#[derive(Default)]
pub struct FaultSamples {
    /// Both lists are sorted.
    major_times_ns: Vec<u64>,
    minor_times_ns: Vec<u64>,
    pub threads: HashSet<u32>,
}

impl FaultSamples {
    /// Fails if any sample was lost, since an undercount would look like an exact count.
    pub fn read(text: impl BufRead) -> Result<Self> {
        let (mut samples, mut is_major, mut lost) = (Self::default(), false, None);
        for line in text.split(b'\n') {
            let line = line?;
            let line = String::from_utf8_lossy(&line);
            let Some((key, value)) = line.trim().split_once(": ") else { continue };
            match key {
                "event_type" => is_major = value.starts_with("major-faults"),
                "time" if is_major => samples.major_times_ns.push(value.parse()?),
                "time" => samples.minor_times_ns.push(value.parse()?),
                "thread_id" => samples.threads.extend(value.parse::<u32>()),
                "lost_count" => lost = Some(value.parse::<u64>()?),
                _ => {}
            }
        }
        let lost = lost.context("its report is cut")?;
        ensure!(lost == 0, "it lost {lost} samples");
        samples.major_times_ns.sort_unstable();
        samples.minor_times_ns.sort_unstable();
        Ok(samples)
    }

    pub fn until(&self, time_ns: u64) -> KernelCounts {
        let count = |times: &[u64]| times.partition_point(|&own| own <= time_ns) as u64;
        KernelCounts {
            major_faults: count(&self.major_times_ns),
            minor_faults: count(&self.minor_times_ns),
            read_bytes: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = "meta_info:\n  event_type: major-faults:u\n  event_type: minor-faults:u\n\
        sample:\n  event_type: minor-faults:u\n  time: 30\n  event_count: 1\n  thread_id: 7\n\
        sample:\r\n  event_type: major-faults:u\r\n  time: 10\r\n  thread_id: 8\r\n  symbol: a: b\r\n\
        sample:\n  event_type: minor-faults:u\n  time: 20\n  thread_id: 7\n\
        lost_situation:\n  sample_count: 3\n  lost_count: 0\n";

    #[test]
    fn faults_are_counted_up_to_a_time_unless_some_are_missing() {
        let samples = FaultSamples::read(REPORT.as_bytes()).unwrap();
        let counts = [9, 25, 30].map(|ns| samples.until(ns));
        assert_eq!(
            counts.map(|own| (own.major_faults, own.minor_faults)),
            [(0, 0), (1, 1), (1, 2)]
        );
        assert_eq!(samples.threads, HashSet::from([7, 8]));
        let refusal = |text: &str| FaultSamples::read(text.as_bytes()).err().unwrap().to_string();
        assert!(refusal(&REPORT.replace("lost_count: 0", "lost_count: 4")).contains("lost 4"));
        assert!(refusal(REPORT.split("lost_").next().unwrap()).contains("cut"));
    }
}
