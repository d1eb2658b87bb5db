//! Uprobes without BPF. The kernel cannot hand one down to new threads, so each covers one thread.
//!
//! A hit holds the thread by the event's own I/O signal. That is SIGURG, which is ignored by
//! default, because these events can outlive the lifeline of a faultscope that is killed.

use std::{collections::HashMap, fs::File, io};

use super::samples::{Kind, Sample, stamp, word};
use crate::{
    capture::backend::{ProbeKind, Registers, Seen},
    sys::{
        perf_event::{Event, PerfEvent, Ring, close_in_background},
        proc,
    },
};

const RING_BYTES: usize = 64 << 10;

/// The kernel's numbers for the instruction pointer, the stack pointer, the link register (on
/// x86-64 a stand-in) and the six argument registers.
#[cfg(target_arch = "x86_64")]
const REGISTERS: [u32; 9] = [8, 7, 0, 5, 4, 3, 2, 16, 17];
#[cfg(target_arch = "aarch64")]
const REGISTERS: [u32; 9] = [32, 31, 30, 0, 1, 2, 3, 4, 5];

struct Uprobe {
    ring: Ring,
    _event: PerfEvent,
    holds: bool,
}

#[derive(Default)]
pub struct Uprobes(HashMap<u32, Vec<Uprobe>>);

impl Uprobes {
    pub fn place(&mut self, code: &File, offset: u64, tid: u32, kind: ProbeKind) -> io::Result<()> {
        let holds = match kind {
            ProbeKind::Hold if proc::lists_signal(tid, "SigBlk", libc::SIGURG) => {
                return Err(io::Error::other("its thread blocks SIGURG"));
            }
            ProbeKind::HoldIfUnmappingModel => return Err(io::ErrorKind::Unsupported.into()),
            kind => kind == ProbeKind::Hold,
        };
        let event = Event::uprobe(code, offset)?.stamped().with_registers(mask()).on_thread(tid)?;
        let ring = event.ring(RING_BYTES)?;
        if holds {
            event.signal_each_hit(tid, libc::SIGURG)?;
        }
        self.0.entry(tid).or_default().push(Uprobe { ring, _event: event.enabled()?, holds });
        Ok(())
    }

    pub fn remove(&mut self, tid: u32) {
        close_in_background(self.0.remove(&tid).unwrap_or_default());
    }

    pub fn drain(&mut self, samples: &mut Vec<Sample>) {
        for probe in self.0.values_mut().flatten() {
            probe.ring.drain(|record| {
                samples.extend(record.sample().and_then(|body| parse(body, probe.holds)))
            });
        }
    }
}

fn mask() -> u64 {
    REGISTERS.iter().fold(0, |mask, number| mask | 1 << number)
}

/// After the stamp come the ABI and the registers, in order of their numbers.
fn parse(body: &[u8], held: bool) -> Option<Sample> {
    let (_, tid, time_ns, mut rest) = stamp(body)?;
    let values: Vec<u64> = std::iter::from_fn(|| word(&mut rest)).skip(1).collect();
    let value = |number: u32| {
        values.get((mask() & ((1 << number) - 1)).count_ones() as usize).copied().unwrap_or(0)
    };
    let [address, stack_pointer, link_register, arguments @ ..] = REGISTERS.map(value);
    let seen = Seen::Probe(Registers { address, stack_pointer, link_register, arguments });
    Some(Sample { time_ns, tid, kind: Kind::Whole { seen, held } })
}
