//! Decides what a thread was working on, from its registers. No value of theirs leaves this module.

use std::collections::HashMap;

use faultscope_sys::{perf_event::GeneralRegisters, spinning};
use faultscope_trace::{Place, Work};

use super::{heap::Heap, timers::RawSample};
use crate::{copies, models::Models};

/// Each map of a process is emptied when it has this many entries.
const MAX_REMEMBERED: usize = 1 << 12;

#[derive(Default)]
struct Process {
    heap: Heap,
    /// By thread: its registers at its last sample.
    last: HashMap<u32, GeneralRegisters>,
    /// By the address of an instruction.
    is_spinning: HashMap<u64, bool>,
}

#[derive(Default)]
pub struct Placer(HashMap<u32, Process>);

impl Placer {
    /// With `is_late`, no fault will show which memory is new, so all of the heap may hold copies.
    pub fn watch(&mut self, pid: u32, is_late: bool, models: &Models) {
        let process = self.0.entry(pid).or_insert_with(|| {
            let addresses = is_late.then(|| copies::heap_addresses(pid).ok()).flatten();
            Process {
                heap: Heap::with_addresses(addresses.unwrap_or_default()),
                ..Process::default()
            }
        });
        process.heap.model_bytes = models.total_bytes();
    }

    pub fn forked(&mut self, parent: u32, child: u32) {
        let heap = self.0.get(&parent).map(|parent| parent.heap.clone());
        self.0.extend(heap.map(|heap| (child, Process { heap, ..Process::default() })));
    }

    pub fn forget_program(&mut self, pid: u32) {
        self.0.remove(&pid);
    }

    /// The process has touched new memory while it loads.
    pub fn note_fault(&mut self, pid: u32, address: u64) {
        self.0.get_mut(&pid).into_iter().for_each(|process| process.heap.note_fault(address));
    }

    /// Called as soon as a sample is read, while its process is most likely to be alive.
    pub fn preview(&mut self, RawSample { pid, tid, registers, .. }: &RawSample) {
        let Some(process) = self.0.get_mut(pid) else { return };
        process.heap.count(&registers.values);
        if process.is_spinning.len() >= MAX_REMEMBERED {
            process.is_spinning.retain(|_, is_spinning| *is_spinning);
        }
        if !process.is_spinning.contains_key(&registers.address) {
            let found = spinning::is_at(*tid, registers.address);
            process.is_spinning.extend(found.map(|is_spinning| (registers.address, is_spinning)));
        }
    }

    /// `known_place` looks an address up in the process's mappings and known copies.
    pub fn work_of(
        &mut self,
        sample: &RawSample,
        known_place: impl Fn(u64) -> Option<Place>,
    ) -> Work {
        let Some(process) = self.0.get_mut(&sample.pid) else { return Work::Other };
        if process.last.len() >= MAX_REMEMBERED {
            process.last.clear();
        }
        let last = process.last.insert(sample.tid, sample.registers).unwrap_or_default();
        // A waiting thread still has the pointers of its last work.
        if process.is_spinning.get(&sample.registers.address) == Some(&true) {
            return Work::Spinning;
        }
        // A pointer that is in use has moved on by the next sample.
        let moving =
            sample.registers.values.into_iter().filter(|value| !last.values.contains(value));
        // Offset 0 is where a program keeps hold of its mapping.
        let mut places =
            Vec::from_iter(moving.clone().filter_map(known_place).filter(|place| place.offset > 0));
        places.sort_unstable_by_key(|place| (place.file, place.offset));
        // The highest may be a loop's end, which is the start of the next tensor.
        match places.get(places.len().saturating_sub(1) / 2) {
            Some(&place) => Work::Weights(place),
            None => process
                .heap
                .quietest_block(moving)
                .map_or(Work::Other, |block| Work::Heap { block }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAPPING: u64 = 0x7000_0000_0000;
    const HEAP: u64 = 0x6000_0000_0000;

    fn works(samples: &[[u64; 3]]) -> Vec<Work> {
        let mut placer = Placer::default();
        placer.0.entry(0).or_default().heap.model_bytes = 1 << 30;
        (0..64).for_each(|zone| placer.note_fault(0, HEAP + (zone << 21)));
        let samples = Vec::from_iter(samples.iter().map(|values| {
            let mut registers = GeneralRegisters::default();
            registers.values[..3].copy_from_slice(values);
            RawSample { time_ns: 0, pid: 0, tid: 0, timer: 0, period_ns: 1, registers }
        }));
        samples.iter().for_each(|sample| placer.preview(sample));
        let place = |address: u64| Some(Place { file: 0, offset: address.checked_sub(MAPPING)? });
        samples.iter().map(|sample| placer.work_of(sample, place)).collect()
    }

    #[test]
    fn a_pointer_that_stays_where_it_was_is_stale() {
        let at = |offset| Work::Weights(Place { file: 0, offset });
        let samples = [
            [MAPPING, MAPPING + 64, 0],
            [MAPPING, MAPPING + 64, 1],
            [MAPPING + 64, MAPPING + 900, 2],
        ];
        assert_eq!(works(&samples), [at(64), Work::Other, at(900)]);
    }

    #[test]
    fn in_the_heap_the_weights_are_told_from_the_busy_activations_and_no_address_is_kept() {
        let mut samples =
            Vec::from_iter((1..=20).map(|turn| [HEAP + 8 * turn, HEAP + (turn << 20), turn]));
        samples.push([HEAP + 999, 5 << 40, 0]);
        let found = works(&samples);
        assert_eq!(found[..2], [1 << 40, (1 << 40) + 16].map(|block| Work::Heap { block }));
        assert_eq!(found[20], Work::Other);
    }
}
