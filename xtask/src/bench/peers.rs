//! The tools that are compared, each told to record the same faults.

use anyhow::{Context, Result};

use super::Bench;

/// bpftrace keeps only a histogram of latencies, with no offsets.
const HISTOGRAM: &str = "software:page-faults:1 /pid == cpid/ { @start[tid] = nsecs; } \
    software:minor-faults:1,software:major-faults:1 /@start[tid]/ { @ns = hist(nsecs - @start[tid]); delete(@start[tid]); }";
pub const PERF_FAULTS: &str = "-e page-faults,minor-faults,major-faults -d -c1";
pub const PERF_PAGE_CACHE: &str =
    "-e filemap:mm_filemap_add_to_page_cache,filemap:mm_filemap_delete_from_page_cache";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    Untraced,
    Faultscope,
    Perf,
    Bpftrace,
}

impl Tool {
    pub const ALL: [Self; 4] = [Self::Untraced, Self::Faultscope, Self::Perf, Self::Bpftrace];

    /// The command line that runs `command` under this tool. bpftrace cannot parse quotes in it.
    pub fn wrap(self, command: &str) -> String {
        match self {
            Self::Untraced => command.to_owned(),
            Self::Faultscope => format!("faultscope trace -o run.trace -- {command}"),
            Self::Perf => format!("perf record -q -o perf.data {PERF_FAULTS} -- {command}"),
            Self::Bpftrace => format!("bpftrace -e '{HISTOGRAM}' -c '{command}'"),
        }
    }
}

impl Bench {
    /// Each tool's figures, by round. The order rotates, so that no tool always follows another.
    pub fn in_turn(
        &self,
        rounds: u32,
        mut measure: impl FnMut(Tool) -> Result<f64>,
    ) -> Result<[Vec<f64>; 4]> {
        let mut figures: [Vec<f64>; 4] = Default::default();
        for index in (0..rounds as usize).flat_map(|round| (round..round + 4).map(|turn| turn % 4))
        {
            let tool = Tool::ALL[index];
            figures[index].push(measure(tool).with_context(|| format!("with {tool:?}"))?);
        }
        Ok(figures)
    }

    pub fn file_bytes(&self, name: &str) -> Result<f64> {
        Ok(self.workbench.path(name).metadata()?.len() as f64)
    }

    /// bpftrace needs a program's absolute path.
    pub fn which(&self, program: &str) -> Result<String> {
        Ok(self.workbench.output(&format!("which {program}"))?.0.trim().to_owned())
    }
}
