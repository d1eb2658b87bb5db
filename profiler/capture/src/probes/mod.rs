//! Finds the phases of engines that send no markers. Whenever a traced process maps code, the
//! functions that the recipes name are probed in it, so libraries that load late are covered too.

mod catalog;
mod engine;
pub mod inspection;
mod mechanism;
mod plan;
mod process;
mod thread_traps;
mod trap;

use std::{collections::HashMap, ops::Range, path::Path};

use catalog::{Catalog, Purpose};
use engine::EngineGuess;
use faultscope_engines::recipe::Recipes;
use faultscope_phases::{Cue, Tracker, Transfer};
use faultscope_sys::proc;
use faultscope_trace::{Fact, PhaseSource};
pub use mechanism::{Mechanism, UprobeTrial};
use plan::Setting;
use process::ProcessProbes;
use procfs::process::{MMPermissions, MemoryMap};

use super::{
    backend::{Backend, Observation, ProbeKind, Registers},
    recorder::Recorder,
    scene::Scene,
    sections::SectionFunction,
};

const BLOCKS_SIGNAL: &str = "a thread that calls the engine blocks SIGURG, so it cannot be held: \
                             its phases begin late and may lack tokens; use the ebpf back end";

const REPLACED: &str = "the engine's process ended and another took over; a phase that both ran \
                        shows their summed figures, and the larger of their heaps";

/// A thread, and the process that it belongs to.
#[derive(Clone, Copy)]
pub struct Caller {
    pub pid: u32,
    pub tid: u32,
}

/// What a probed call turned out to be.
pub enum Hit {
    Unmap,
    Exit,
    /// A layer has chosen its experts.
    Route,
    Section(SectionFunction),
    Copy(Transfer),
    Cues(Vec<Cue>),
}

#[derive(Default)]
pub struct Probes {
    recipes: Recipes,
    mechanism: Option<Mechanism>,
    wants_routes: bool,
    catalog: Catalog,
    processes: HashMap<u32, ProcessProbes>,
    pub engine: EngineGuess,
    lost_hits: u64,
    /// Stops are still handled after `finish`, and must not place new traps.
    is_finished: bool,
    is_following: bool,
}

impl Probes {
    /// Without a mechanism, engines are still recognised.
    pub fn new(
        recipes: Recipes,
        mechanism: Option<Mechanism>,
        wants_routes: bool,
        is_following: bool,
    ) -> Self {
        Self { recipes, mechanism, wants_routes, is_following, ..Self::default() }
    }

    pub fn source(&self) -> Option<PhaseSource> {
        self.mechanism.map(Mechanism::source)
    }

    /// Whether a known engine is running, can be probed, and has not yet taken a step.
    pub fn awaits_first_step(&self) -> bool {
        self.mechanism.is_some() && self.engine.awaits_first_step()
    }

    /// Whether a wait for a device is seen only while its thread can be held.
    pub fn sees_waits_only_by_holding(&self) -> bool {
        matches!(self.mechanism, Some(Mechanism::Breakpoints { .. }))
    }

    pub fn add_thread(&mut self, Caller { pid, tid }: Caller) {
        self.processes.entry(pid).or_default().add_thread(tid);
    }

    pub fn note_clone(&mut self, creator: Caller, tid: u32) {
        self.processes.entry(creator.pid).or_default().note_clone(creator.tid, tid);
    }

    pub fn remove_thread(&mut self, Caller { pid, tid }: Caller) {
        if let Some(process) = self.processes.get_mut(&pid) {
            process.remove_thread(tid);
        }
    }

    pub fn forked(&mut self, parent: u32, child: u32) {
        let mut process =
            self.processes.get(&parent).map(ProcessProbes::for_child).unwrap_or_default();
        process.add_thread(child);
        self.processes.insert(child, process);
    }

    /// For a process that has ended, or has replaced its program.
    pub fn remove_process(&mut self, pid: u32) {
        self.processes.remove(&pid);
        self.engine.process_ended(pid);
    }

    /// Checks whether the process's program name is that of a known engine.
    pub fn note_program(&mut self, pid: u32) {
        let path = proc::path(pid, "exe").read_link().unwrap_or_default();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if let Some(program) = self.recipes.program(&name) {
            self.engine.program_ran(&program.engine);
        }
    }

    /// The process has mapped the file behind `link` as code, from `offset` on. Returns whether that
    /// has any function but the C library's.
    pub fn code_mapped(
        &mut self,
        pid: u32,
        link: &Path,
        addresses: &Range<u64>,
        offset: u64,
    ) -> bool {
        let process = self.processes.entry(pid).or_default();
        let functions = self.catalog.functions_in(link, offset, &self.recipes.functions);
        let maps = (!functions.is_empty()).then(|| proc::memory_maps(pid).ok()).flatten();
        let maps = maps.filter(|maps| !maps.is_empty());
        let is_code = |address: u64, map: &MemoryMap| {
            map.perms.contains(MMPermissions::EXECUTE) && proc::range_of(map).contains(&address)
        };
        // An engine may load each of its CPU-specific builds to test it, and then unload it. But
        // the code of a process that has exited meanwhile only seems gone: its last hits need it.
        if proc::live_thread(pid).is_some() {
            process.retain_functions(|address| {
                !addresses.contains(&address)
                    && maps.as_ref().is_none_or(|maps| maps.iter().any(|map| is_code(address, map)))
            });
        }
        for (purpose, place) in functions {
            let inside = place.offset.checked_sub(offset);
            let address = inside.and_then(|inside| addresses.start.checked_add(inside));
            let Some(address) = address.filter(|address| addresses.contains(address)) else {
                continue;
            };
            process.plan.functions.insert((*purpose, address), place.clone());
            if let &Purpose::Recipe { recipe, .. } = purpose {
                self.engine.function_found(&self.recipes.functions[recipe]);
            }
        }
        functions.iter().any(|(purpose, _)| !matches!(purpose, Purpose::Unmap | Purpose::Exit))
    }

    /// Places the uprobes that hold the process before it unmaps a model or exits. Returns whether
    /// it had none yet.
    pub fn trap_teardown(&mut self, pid: u32, backend: &dyn Backend) -> bool {
        let process = self.processes.entry(pid).or_default();
        (!process.has_teardown_traps()).then(|| process.trap_teardown(pid, backend)).is_some()
    }

    /// Whether the opening of a model by this process should begin `load`.
    pub fn loads_unseen(&self, pid: u32) -> bool {
        self.processes
            .get(&pid)
            .is_some_and(|process| process.loads_unseen(&self.recipes.functions))
    }

    /// Whether the thread is in a step whose return is watched.
    pub fn is_in_step(&self, Caller { pid, tid }: Caller) -> bool {
        self.processes.get(&pid).is_some_and(|process| process.plan.interpreter.is_in_step(tid))
    }

    /// Whether any of the process's threads is in such a step.
    pub fn is_any_thread_in_step(&self, pid: u32) -> bool {
        self.processes
            .get(&pid)
            .is_some_and(|process| process.plan.interpreter.is_any_thread_in_step())
    }

    /// The hits that no back end reports, oldest first.
    pub fn take_hits(&mut self) -> Vec<Observation> {
        let mut hits = Vec::new();
        self.lost_hits +=
            self.processes.values_mut().map(|process| process.drain(&mut hits)).sum::<u64>();
        hits.sort_by_key(|hit| hit.time_ns);
        hits
    }

    /// Those of one thread.
    pub fn take_hits_of(&mut self, Caller { pid, tid }: Caller) -> Vec<Observation> {
        let mut hits = Vec::new();
        let traps = self.processes.get_mut(&pid).and_then(|own| own.thread_traps(tid));
        self.lost_hits += traps.map_or(0, |traps| traps.drain(&mut hits));
        hits
    }

    pub fn hit(
        &mut self,
        Caller { pid, tid }: Caller,
        registers: &Registers,
        is_held: bool,
        recorder: &mut Recorder,
    ) -> Hit {
        let Some(process) = self.processes.get_mut(&pid) else { return Hit::Cues(Vec::new()) };
        let (recipe, hit) = process.hit(tid, registers, is_held, &self.recipes.functions);
        recipe.into_iter().for_each(|recipe| self.engine.function_called(recipe));
        let is_step = |cue: &Cue| matches!(cue, Cue::Step { .. });
        if matches!(&hit, Hit::Cues(cues) if cues.iter().any(is_step))
            && self.engine.takes_over(pid)
        {
            recorder.warn(REPLACED.to_owned());
        }
        hit
    }

    /// The process has opened a model, so its copying functions are worth watching.
    pub fn expect_copies(&mut self, pid: u32) {
        self.processes.entry(pid).or_default().plan.note_model_opened();
    }

    /// Places and moves traps to match the plan, before the caller resumes.
    pub fn update(
        &mut self,
        caller: Caller,
        tracker: &Tracker,
        has_device: bool,
        Scene { backend, recorder, .. }: &mut Scene,
    ) {
        let process = self.processes.entry(caller.pid).or_default();
        let mechanism = self.mechanism.filter(|_| !self.is_finished);
        let has_program = backend.uprobe_program(ProbeKind::Hold).is_some();
        let setting = Setting {
            recipes: &self.recipes.functions,
            mechanism,
            per_thread: mechanism.filter(|&own| own != Mechanism::Uprobes || !has_program),
            lone_step_tokens: tracker.lone_step_tokens(),
            wants_routes: self.wants_routes,
            has_device,
            is_following: self.is_following,
        };
        match process.update(caller, setting, &**backend) {
            Ok(()) if process.is_watched() => self.engine.function_probed(),
            Ok(()) => {}
            Err(error) => recorder.warn(format!(
                "some of the engine's functions could not be probed ({error}), so phases may be \
                 missing; `faultscope doctor` says what is allowed here"
            )),
        }
        if process.thread_traps(caller.tid).is_some_and(|traps| traps.cannot_be_held()) {
            recorder.warn(BLOCKS_SIGNAL.to_owned());
        }
        self.engine.take_unrecorded().into_iter().for_each(|fact| recorder.fact(fact));
    }

    /// Called before ptrace detaches: from now on a hit only wakes faultscope. Each process then
    /// needs an `update`.
    pub fn stop_holding(&mut self) {
        self.is_following = false;
        self.processes.values_mut().for_each(ProcessProbes::stop_holding);
    }

    /// Makes a thread that has traps of its own stop once it has run for a moment.
    pub fn stop_soon(&mut self, Caller { pid, tid }: Caller) {
        if let Some(traps) = self.processes.get_mut(&pid).and_then(|own| own.thread_traps(tid)) {
            // Without the timer, the thread's next hit or the next phase stops it.
            let _ = traps.stop_soon();
        }
    }

    /// The thread is about to get this signal.
    pub fn note_signal(&mut self, Caller { pid, tid }: Caller, signal: i32) {
        if let Some(traps) = self.processes.get_mut(&pid).and_then(|own| own.thread_traps(tid)) {
            traps.note_signal(signal);
        }
    }

    /// While a thread's calls go unseen, a breakpoint holds it before it unmaps anything.
    pub fn set_unseen(&mut self, caller: Caller, is_unseen: bool) {
        if let Some(Mechanism::Breakpoints { slots }) = self.mechanism
            && let Some(process) = self.processes.get_mut(&caller.pid)
        {
            // Without the breakpoint, the report says that the model left unsampled.
            let _ = process.set_unseen(caller, is_unseen, slots);
        }
    }

    /// Removes every trap, and says what the probes missed.
    pub fn finish(&mut self, recorder: &mut Recorder) {
        self.processes.clear();
        self.is_finished = true;
        if self.lost_hits > 0 {
            let cause = "calls of the engine: ring full".to_owned();
            recorder.fact(Fact::Lost { cause, count: self.lost_hits });
        }
        self.engine.fallback_warning().into_iter().for_each(|warning| recorder.warn(warning));
        for (index, recipe) in self.recipes.functions.iter().enumerate() {
            let Some(origin) = &recipe.origin else { continue };
            if !self.catalog.has_matched(index) {
                recorder.warn(format!(
                    "{origin}: no code that the target mapped has that function; check it with \
                     `nm -C`, or use --phase-on"
                ));
            } else if self.mechanism.is_none() {
                recorder.warn(format!(
                    "{origin}: functions cannot be probed here; see `faultscope doctor`"
                ));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{catalog::CodePlace, *};

    #[test]
    fn unreadable_code_replaces_functions_only_while_the_process_lives() {
        let place = CodePlace { file: tempfile::tempfile().unwrap().into(), offset: 0 };
        let are_kept = [std::process::id(), i32::MAX as u32].map(|pid| {
            let mut probes = Probes::default();
            let functions = &mut probes.processes.entry(pid).or_default().plan.functions;
            functions.insert((Purpose::Route, 100), place.clone());
            probes.code_mapped(pid, &proc::path(pid, "map_files/0-1000"), &(0..0x1000), 0);
            probes.processes[&pid].plan.has_function(Purpose::Route, 100)
        });
        assert_eq!(are_kept, [false, true]);
    }
}
