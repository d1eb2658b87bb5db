//! A Perfetto trace's config and statistics: which events it asked for, and how many it lost.

use prost::bytes::Bytes;

use super::messages::Packet;
use crate::{Capture, EVICTION, INSERTION};

const START_OF_TRACE: i32 = 1;
const EVENTS: [&str; 2] = [INSERTION, EVICTION];

#[derive(Default)]
pub struct Health {
    /// `requested` and `refused` have a flag for each of `EVENTS`.
    requested: [bool; 2],
    refused: [bool; 2],
    /// The kernel's counters do not start at zero.
    overruns_at_start: u64,
    overruns: u64,
    gaps: u64,
    lost_chunks: u64,
    pub bad_messages: u64,
}

impl Health {
    pub fn note(&mut self, packet: &Packet) {
        self.gaps += u64::from(packet.bundle.as_ref().is_some_and(|bundle| bundle.follows_loss));
        let sources = packet.config.iter().flat_map(|config| &config.sources);
        for ftrace in sources.filter_map(|source| source.config.as_ref()?.ftrace.as_ref()) {
            flag_named(&mut self.requested, &ftrace.events);
        }
        if let Some(stats) = &packet.ftrace_stats {
            flag_named(&mut self.refused, &stats.unknown_events);
            flag_named(&mut self.refused, &stats.failed_events);
            let cpus = stats.cpus.iter();
            self.overruns =
                sum(cpus.flat_map(|cpu| [cpu.overrun, cpu.commit_overrun, cpu.dropped]));
            if stats.phase == START_OF_TRACE {
                self.overruns_at_start = self.overruns;
            }
        }
        if let Some(stats) = &packet.trace_stats {
            self.lost_chunks = sum((stats.buffers.iter()).flat_map(|buffer| {
                [buffer.chunks_overwritten, buffer.chunks_discarded, buffer.writer_losses]
            }));
        }
    }

    pub fn report(&self, capture: &mut Capture) {
        let [insertions, evictions] = [0, 1].map(|at| self.requested[at] && !self.refused[at]);
        capture.has_insertions |= insertions;
        capture.has_evictions |= evictions;
        for (event, _) in EVENTS.iter().zip(self.refused).filter(|&(_, refused)| refused) {
            capture.warnings.push(format!("the device would not enable {event}"));
        }
        match self.overruns.saturating_sub(self.overruns_at_start) {
            0 => capture.lose("at least; the kernel's buffer was full, so enlarge it", self.gaps),
            count => capture.lose("the kernel's buffer was full; raise buffer_size_kb", count),
        }
        capture.lose("at least; Perfetto's buffer was full, so raise size_kb", self.lost_chunks);
        capture.lose("at least; parts of the capture are damaged", self.bad_messages);
    }
}

fn flag_named(flags: &mut [bool; 2], names: &[Bytes]) {
    for name in names.iter().map(|name| name.strip_prefix(b"filemap/").unwrap_or(name)) {
        for (flag, event) in flags.iter_mut().zip(EVENTS) {
            *flag |= name == b"*" || name == event.as_bytes();
        }
    }
}

fn sum(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}
