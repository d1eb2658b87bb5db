//! `--stacks`: turns a fault's raw stack into function names, and writes each distinct one once.

mod code;

use std::{collections::HashMap, rc::Rc};

use faultscope_sys::{
    proc,
    stat::{StatKey, stat_key},
};
use faultscope_trace::Fact;
use framehop::{
    CacheNative, FrameAddress, MayAllocateDuringUnwind, UnwindRegsNative, Unwinder, UnwinderNative,
};
use procfs::process::MMPermissions;
use rangemap::RangeMap;

use self::code::{Code, Section};
use super::{backend::RawStack, recorder::Recorder};

/// A placeholder for the callers whose frames lie beyond the copied part of the stack.
const CUT_OFF: u64 = u64::MAX;
const MAX_FRAMES: usize = 128;
/// Bounds the memory that a target with endless distinct stacks can take.
const MAX_STACKS: usize = 1 << 14;

/// By file, and offset of the mapping.
type CodeFiles = HashMap<(StatKey, u64), Option<Rc<Code>>>;

#[derive(Default)]
struct Process {
    unwinder: UnwinderNative<Section, MayAllocateDuringUnwind>,
    /// Each file of code, with its load bias.
    code: Vec<(Rc<Code>, u64)>,
    code_at: RangeMap<u64, usize>,
    ids: HashMap<Vec<u64>, u32>,
}

#[derive(Default)]
pub struct Stacks {
    files: CodeFiles,
    processes: HashMap<u32, Process>,
    rules: CacheNative<MayAllocateDuringUnwind>,
    ids: HashMap<Vec<String>, u32>,
    /// Blocking faults that came without a stack.
    pub missed: u64,
}

impl Stacks {
    pub fn identify(
        &mut self,
        pid: u32,
        tid: u32,
        raw: Option<Box<RawStack>>,
        recorder: &mut Recorder,
    ) -> Option<u32> {
        let id = raw.and_then(|raw| self.id_of(pid, tid, *raw, recorder));
        self.missed += u64::from(id.is_none());
        id
    }

    /// The process has ended, or mapped other code.
    pub fn forget(&mut self, pid: u32) {
        self.processes.remove(&pid);
    }

    fn id_of(&mut self, pid: u32, tid: u32, raw: RawStack, recorder: &mut Recorder) -> Option<u32> {
        let process =
            self.processes.entry(pid).or_insert_with(|| Process::of(tid, &mut self.files));
        let addresses = process.unwind(raw, &mut self.rules);
        // A fault that the kernel took on the thread's behalf begins in no code of the process.
        process.code_at.get(addresses.first()?)?;
        if let Some(&id) = process.ids.get(&addresses) {
            return Some(id);
        }
        if process.ids.len() == MAX_STACKS {
            return None;
        }
        let mut frames =
            Vec::from_iter(addresses.iter().rev().map(|&address| process.name(address)));
        // Several frames of a stripped library tell no more than one.
        frames.dedup_by(|inner, outer| inner == outer && inner.starts_with('['));
        let next = self.ids.len() as u32;
        let id = *self.ids.entry(frames).or_insert_with_key(|frames| {
            recorder.fact(Fact::Stack { id: next, frames: frames.clone() });
            next
        });
        process.ids.insert(addresses, id);
        Some(id)
    }
}

impl Process {
    fn of(tid: u32, files: &mut CodeFiles) -> Self {
        let mut process = Self::default();
        let maps = proc::memory_maps(tid).unwrap_or_default();
        for map in maps.iter().filter(|map| map.perms.contains(MMPermissions::EXECUTE)) {
            let addresses = map.address.0..map.address.1;
            let found = proc::mapped_file(tid, map).and_then(|link| {
                let key = stat_key(&link.metadata().ok()?);
                let code = files
                    .entry((key, map.offset))
                    .or_insert_with(|| Code::open(&link, map.offset).map(Rc::new))
                    .clone()?;
                let bias = addresses.start.wrapping_sub(code.address_of(map.offset)?);
                Some((code, bias))
            });
            if let Some((code, bias)) = found {
                process.unwinder.add_module(code.module(addresses.clone(), bias));
                process.code_at.insert(addresses, process.code.len());
                process.code.push((code, bias));
            }
        }
        process
    }

    /// Addresses inside the calling instructions; the innermost comes first.
    fn unwind(&self, raw: RawStack, rules: &mut CacheNative<MayAllocateDuringUnwind>) -> Vec<u64> {
        match raw {
            RawStack::Walked(addresses) => {
                let inside =
                    addresses.into_iter().enumerate().map(|(depth, at)| at - u64::from(depth > 0));
                inside.take_while(|at| self.code_at.contains_key(at)).collect()
            }
            RawStack::Copied {
                address,
                stack_pointer,
                frame_pointer,
                link_register,
                start,
                memory,
            } => {
                let mut ran_out = false;
                let mut read = |at: u64| {
                    let rest = memory.get(at.wrapping_sub(start) as usize..);
                    ran_out |= rest.is_none() && at > start;
                    rest.and_then(<[u8]>::first_chunk)
                        .map(|word| u64::from_ne_bytes(*word))
                        .ok_or(())
                };
                let registers =
                    self.registers([address, link_register], stack_pointer, frame_pointer);
                let mut frames = self.unwinder.iter_frames(address, registers, rules, &mut read);
                let found = std::iter::from_fn(|| frames.next().ok()?).take(MAX_FRAMES);
                let mut addresses = Vec::from_iter(found.map(FrameAddress::address_for_lookup));
                addresses.extend(ran_out.then_some(CUT_OFF));
                addresses
            }
        }
    }

    #[cfg(target_arch = "x86_64")]
    fn registers(&self, [address, _]: [u64; 2], stack: u64, frame: u64) -> UnwindRegsNative {
        UnwindRegsNative::new(address, stack, frame)
    }

    #[cfg(target_arch = "aarch64")]
    fn registers(&self, [_, link]: [u64; 2], stack: u64, frame: u64) -> UnwindRegsNative {
        let highest = self.unwinder.max_known_code_address();
        let mask = framehop::aarch64::PtrAuthMask::from_max_known_address(highest);
        UnwindRegsNative::new_with_ptr_auth_mask(mask, link, stack, frame)
    }

    fn name(&self, address: u64) -> String {
        let Some((code, bias)) = self.code_at.get(&address).map(|&index| &self.code[index]) else {
            return if address == CUT_OFF { "[outer frames]" } else { "[unknown]" }.to_owned();
        };
        code.function_at(address.wrapping_sub(*bias))
    }
}
