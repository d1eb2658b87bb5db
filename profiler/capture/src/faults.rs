//! Attributes each fault to a model, a copy in swap, or neither, and finds its call stack.

use std::collections::HashMap;

use faultscope_sys::proc;
use faultscope_text::units::count;
use faultscope_trace::{Fact, Fault, Signal, StackUse};
use procfs::{Current, Meminfo, process::MMapPath};
use rangemap::RangeMap;

use crate::{backend::RawStack, copies::Copies, recorder::Recorder, scene::Scene, stacks::Stacks};

const NESTED: &str = "a process is in a nested pid namespace, so its faults have no tensors; use \
                      --backend perf, or run faultscope outside the container";
const TOTALS_ONLY: &str =
    "the proc back end sees no single fault; `kernel_counts` has the processes' totals";

pub struct FaultExplainer {
    pub stacks: Option<Stacks>,
    /// By process; `None` on a machine without swap.
    swap: Option<HashMap<u32, Swap>>,
}

impl FaultExplainer {
    /// Records which details of faults this back end cannot provide.
    pub fn new(wants_stacks: bool, Scene { backend, recorder, .. }: &mut Scene) -> Self {
        let stacks = (wants_stacks && backend.record_stacks()).then(Stacks::default);
        if wants_stacks && stacks.is_none() {
            recorder.warn("--stacks needs the ebpf or perf back end; use sudo".to_owned());
        }
        if backend.page_cache_events().is_none() {
            // A poll finds a fault's pages after the fault, so the two cannot be matched.
            recorder.fact(Fact::WholeRequests);
        }
        if !backend.capabilities().sees_faults {
            recorder.missing(Signal::Faults, TOTALS_ONLY);
        }
        Self { stacks, swap: Swap::exists().then(HashMap::new) }
    }

    /// Fills in where the fault was, what it loaded, and its call stack.
    pub fn explain(
        &mut self,
        fault: &mut Fault,
        start_ns: Option<u64>,
        address: u64,
        stack: Option<Box<RawStack>>,
        copies: &Copies,
        Scene { table, recorder, .. }: &mut Scene,
    ) {
        let tid = fault.tid;
        if tid == 0 {
            recorder.warn(NESTED.to_owned());
        }
        let Some(pid) = table.pid_of(tid) else { return };
        let loaded_bytes = table.take_insertions(tid, start_ns);
        fault.blocked |= loaded_bytes.is_some();
        fault.place = table.place_fault(tid, address);
        if fault.place.is_none() {
            let swap = self.swap.as_mut().filter(|_| fault.major);
            fault.swapped =
                swap.is_some_and(|swap| swap.entry(pid).or_default().backs(tid, address));
            fault.copy_of = fault.swapped.then(|| copies.place(pid, address)).flatten();
        } else if let Some(stacks) = self.stacks.as_mut().filter(|_| fault.major || fault.blocked) {
            let id = stacks.identify(pid, tid, stack, recorder);
            fault.stack = id.map(|id| StackUse { id, loaded_bytes: loaded_bytes.unwrap_or(0) });
        }
    }

    pub fn forget_program(&mut self, pid: u32) {
        self.stacks.iter_mut().for_each(|stacks| stacks.forget(pid));
        self.swap.iter_mut().for_each(|swap| drop(swap.remove(&pid)));
    }

    pub fn finish(&self, recorder: &mut Recorder) {
        if let Some(missed @ 1..) = self.stacks.as_ref().map(|stacks| stacks.missed) {
            let faults = count(missed, "blocking fault");
            recorder.warn(format!("--stacks: no stack was taken of {faults}"));
        }
    }
}

/// Which of a process's addresses are backed by swap, rather than by a file.
#[derive(Default)]
struct Swap(RangeMap<u64, bool>);

impl Swap {
    fn exists() -> bool {
        !Meminfo::current().is_ok_and(|info| info.swap_total == 0)
    }

    fn backs(&mut self, tid: u32, address: u64) -> bool {
        if !self.0.contains_key(&address) {
            let maps = proc::memory_maps(tid).unwrap_or_default().into_iter();
            let in_memory = |name: &std::path::Path| {
                let name = name.to_string_lossy();
                ["/dev/zero", "/dev/shm/", "/dev/ashmem", "/memfd:"]
                    .iter()
                    .any(|start| name.starts_with(start))
            };
            self.0 = maps
                .map(|map| {
                    let is_file = matches!(&map.pathname, MMapPath::Path(name) if !in_memory(name));
                    (proc::range_of(&map), !is_file)
                })
                .collect();
        }
        // A mapping that is gone already was most likely a buffer.
        self.0.get(&address).copied().unwrap_or(true)
    }
}
