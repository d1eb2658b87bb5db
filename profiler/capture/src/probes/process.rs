//! The traps that carry out one process's plan, and what their hits mean.

use std::{
    cell::Cell,
    collections::{BTreeMap, HashMap, HashSet},
    fs::File,
    io,
};

use faultscope_engines::recipe::{Call, Effect, Recipe};
use faultscope_phases::{Cue, Transfer};
use faultscope_sys::proc;

use super::{
    Caller, Hit, Mechanism,
    catalog::{CodePlace, Purpose},
    plan::{Setting, TrapPlan},
    thread_traps::ThreadTraps,
    trap::{ProcessTraps, Trap},
};
use crate::backend::{Backend, Observation, ProbeKind, Registers};

/// As many breakpoints as x86-64 has, which the recipes must make do with anyway.
const SLOTS_FOR_RECIPES: usize = 4;

#[derive(Default)]
pub struct ProcessProbes {
    pub plan: TrapPlan,
    /// Where step functions return to. A plain probe there leaves the stack alone, which a
    /// uretprobe would not.
    returns: BTreeMap<u64, Trap>,
    /// The traps that every thread has, the most useful first.
    watched: Vec<Trap>,
    /// The uprobes of libraries that were unloaded, which stay until the next step. One that is
    /// being closed fires for a while yet, so a library that came back would have each hit twice.
    unloaded: Vec<Trap>,
    function_traps: ProcessTraps,
    /// On `munmap` and `_Exit`, once the process has a model.
    teardown_traps: Option<ProcessTraps>,
    /// The threads that may call the engine.
    threads: HashMap<u32, Thread>,
    /// Threads created inside a step. They only compute, and some engines create them at each step.
    workers: HashSet<u32>,
}

#[derive(Default)]
struct Thread {
    /// Made once there is something to watch.
    traps: Option<ThreadTraps>,
    /// Its calls go unseen for now, so it needs a breakpoint on `munmap`.
    is_unseen: bool,
    /// Where its last step returned to.
    last_return: Option<u64>,
}

impl ProcessProbes {
    /// The state of a child that this process has just forked.
    pub fn for_child(&self) -> Self {
        Self { plan: self.plan.for_child(), ..Self::default() }
    }

    /// Keeps the functions whose addresses pass the test.
    pub fn retain_functions(&mut self, is_still_there: impl Fn(u64) -> bool) {
        self.plan.functions.retain(|&(_, address), _| is_still_there(address));
        for gone in self.watched.iter().filter(|trap| !is_still_there(trap.address)) {
            if !self.unloaded.iter().any(|known| known.is_same_uprobe(gone)) {
                self.unloaded.push(gone.clone());
            }
        }
    }

    pub fn add_thread(&mut self, tid: u32) {
        if !self.workers.contains(&tid) {
            self.threads.entry(tid).or_default();
        }
    }

    pub fn note_clone(&mut self, creator: u32, tid: u32) {
        if self.plan.interpreter.depth(creator) > 0 && !self.threads.contains_key(&tid) {
            self.workers.insert(tid);
        }
    }

    pub fn remove_thread(&mut self, tid: u32) {
        self.threads.remove(&tid);
        self.workers.remove(&tid);
        self.plan.interpreter.forget_thread(tid);
    }

    pub fn thread_traps(&mut self, tid: u32) -> Option<&mut ThreadTraps> {
        self.threads.get_mut(&tid)?.traps.as_mut()
    }

    /// Returns how many hits were lost.
    pub fn drain(&mut self, hits: &mut Vec<Observation>) -> u64 {
        let traps = self.threads.values_mut().filter_map(|thread| thread.traps.as_mut());
        traps.map(|traps| traps.drain(hits)).sum()
    }

    pub fn is_watched(&self) -> bool {
        !self.watched.is_empty()
    }

    pub fn has_teardown_traps(&self) -> bool {
        self.teardown_traps.is_some()
    }

    /// Places the uprobes that hold the process before it unmaps a model or exits.
    pub fn trap_teardown(&mut self, pid: u32, backend: &dyn Backend) {
        // Without them, the report says that the model left unsampled.
        let _ = self.teardown_traps.get_or_insert_default().set(
            pid,
            &self.plan.teardown_traps(),
            backend,
        );
    }

    /// Places the thread's breakpoint on `munmap`, or gives its slot back.
    pub fn set_unseen(&mut self, caller: Caller, is_unseen: bool, slots: usize) -> io::Result<()> {
        let thread = self.threads.get_mut(&caller.tid);
        if thread.is_some_and(|own| std::mem::replace(&mut own.is_unseen, is_unseen) != is_unseen) {
            self.update_thread(caller, Mechanism::Breakpoints { slots }, true)?;
        }
        Ok(())
    }

    pub fn loads_unseen(&self, recipes: &[Recipe]) -> bool {
        self.plan.loads_unseen(&self.watched, recipes)
    }

    /// What a hit means. Also returns the recipe that applied to it, if one did.
    pub fn hit<'a>(
        &mut self,
        tid: u32,
        registers: &Registers,
        is_held: bool,
        recipes: &'a [Recipe],
    ) -> (Option<&'a Recipe>, Hit) {
        let Registers { address, stack_pointer, arguments, .. } = *registers;
        let own = [
            (Purpose::Unmap, Hit::Unmap),
            (Purpose::Exit, Hit::Exit),
            (Purpose::Route, Hit::Route),
        ];
        let own = own.into_iter().find(|&(purpose, _)| self.plan.has_function(purpose, address));
        let section = || self.plan.section_function(address).map(Hit::Section);
        if let Some(hit) = own.map(|(_, hit)| hit).or_else(section) {
            return (None, hit);
        }
        if self.plan.interpreter.awaited_returns(tid).any(|awaited| awaited == address) {
            return (None, Hit::Cues(self.plan.interpreter.returned(tid, address, stack_pointer)));
        }
        let functions = self.plan.recipe_functions(recipes);
        let recipes = functions.iter().filter(|function| function.address == address);
        let recipes = Vec::from_iter(recipes.map(|function| function.recipe));
        let mut can_move_traps = true;
        if let Some(traps) = self.thread_traps(tid) {
            can_move_traps = !traps.cannot_be_held();
            if recipes.iter().any(|recipe| !recipe.holds()) {
                traps.expect_many_hits();
            }
        }
        let has_return = (recipes.iter())
            .any(|recipe| matches!(recipe.effect, Effect::Step(_) | Effect::Hide | Effect::Wait));
        let has_failed_read = Cell::new(false);
        let call = Call {
            tid,
            function: address,
            stack_pointer,
            return_address: (has_return && can_move_traps)
                .then(|| return_address(tid, registers))
                .flatten(),
            arguments,
            read: &|address, buffer| {
                let length = registers.read(tid, address, buffer);
                has_failed_read.set(has_failed_read.get() || length == 0);
                length
            },
        };
        // If the process has ended since the hit, a condition fails only for lack of memory to read,
        // and the next recipe would put the step in the wrong phase.
        let is_too_late = |recipe: &Recipe| {
            !is_held
                && has_failed_read.get()
                && !std::ptr::eq(recipe, recipes[0])
                && proc::read_into(tid, stack_pointer, &mut [0]) == 0
        };
        let called = self.plan.interpreter.called(recipes.iter().copied(), &call);
        let Some((recipe, mut cues)) = called.filter(|(recipe, _)| !is_too_late(recipe)) else {
            return (None, Hit::Cues(Vec::new()));
        };
        if recipe.steps() {
            self.plan.note_step();
            self.unloaded.clear();
        }
        // A thread that was not held may return before the probe for that is placed.
        let is_return_probed = call.return_address.is_some_and(|to| self.returns.contains_key(&to));
        cues.retain(|cue| *cue != Cue::WaitBegan || is_held || is_return_probed);
        let transfer = Transfer::of(recipe, &call).filter(|_| can_move_traps);
        (Some(recipe), transfer.map_or(Hit::Cues(cues), Hit::Copy))
    }

    /// Brings the traps up to date. `tid` is the thread whose call or creation triggered this.
    pub fn update(
        &mut self,
        Caller { pid, tid }: Caller,
        setting: Setting,
        backend: &dyn Backend,
    ) -> io::Result<()> {
        if self.has_teardown_traps() {
            self.trap_teardown(pid, backend);
        }
        let watched = self.plan.traps(setting);
        let has_changed = watched.len() != self.watched.len()
            || watched.iter().any(|trap| !self.watched.contains(trap));
        self.watched = watched;
        if setting.slots().is_none() {
            self.learn_return(tid, backend.capabilities().sees_calls);
        }
        let outcome = match setting.per_thread {
            Some(mechanism) => {
                let affected = Vec::from_iter(
                    self.threads.keys().copied().filter(|&own| has_changed || own == tid),
                );
                // Every thread is updated, whichever of them fails.
                let outcomes = Vec::from_iter(affected.into_iter().map(|tid| {
                    self.update_thread(Caller { pid, tid }, mechanism, setting.is_following)
                }));
                outcomes.into_iter().try_for_each(ignore_exited)
            }
            None => {
                let traps =
                    Vec::from_iter(self.watched.iter().cloned().chain(self.other_uprobes()));
                ignore_exited(self.function_traps.set(pid, &traps, backend))
            }
        };
        outcome.inspect_err(|_| self.plan.interpreter.forget_thread(tid))
    }

    pub fn stop_holding(&mut self) {
        for thread in self.threads.values_mut() {
            thread.is_unseen = false;
            thread.traps.iter_mut().for_each(ThreadTraps::stop_holding);
        }
        // With this, the next update reaches every thread.
        self.watched.clear();
    }

    fn other_uprobes(&self) -> impl Iterator<Item = Trap> {
        self.returns.values().chain(&self.unloaded).cloned()
    }

    fn update_thread(
        &mut self,
        Caller { pid, tid }: Caller,
        mechanism: Mechanism,
        holds: bool,
    ) -> io::Result<()> {
        let mut traps = self.watched.clone();
        let thread = self.threads.entry(tid).or_default();
        thread.last_return =
            self.plan.interpreter.awaited_returns(tid).last().or(thread.last_return);
        // A thread that is not held would often return before the slot could be borrowed again.
        let (kept, is_unseen) = (thread.last_return.filter(|_| !holds), thread.is_unseen);
        match (mechanism, self.plan.interpreter.awaited_returns(tid).next().or(kept)) {
            (Mechanism::Uprobes, _) => traps.extend(self.other_uprobes()),
            // The return holds, so that the borrowed slot is back before the thread resumes.
            (Mechanism::Breakpoints { slots }, Some(address)) => {
                traps.truncate(slots - 1);
                traps.push(Trap { address, place: None, kind: ProbeKind::Hold });
            }
            (Mechanism::Breakpoints { slots }, None) => {
                if let Some(unmap) = is_unseen.then(|| self.unmap_breakpoint(slots)).flatten() {
                    traps.truncate(slots - 1);
                    traps.push(unmap);
                }
            }
        }
        match &mut self.threads.entry(tid).or_default().traps {
            Some(placed) => placed.set(&traps),
            None if traps.is_empty() => Ok(()),
            none => none.insert(ThreadTraps::new(tid, tid == pid, mechanism, holds)?).set(&traps),
        }
    }

    /// The `munmap` breakpoint for a thread without syscall stops, if it can have the last slot.
    fn unmap_breakpoint(&self, slots: usize) -> Option<Trap> {
        // A section often ends straight after a step, which is when the slot would be missing.
        let has_slot = self.watched.get(slots - 1).is_none_or(|last| {
            slots > SLOTS_FOR_RECIPES && self.plan.section_function(last.address).is_none()
        });
        let address = self.plan.first_function(Purpose::Unmap)?;
        has_slot.then_some(Trap { address, place: None, kind: ProbeKind::Hold })
    }

    /// Adds a uprobe for where the thread's step or wait will return to.
    fn learn_return(&mut self, tid: u32, sees_calls: bool) {
        let awaited = self.plan.interpreter.awaited_returns(tid).next();
        let Some(address) = awaited.filter(|address| !self.returns.contains_key(address)) else {
            return;
        };
        let Some(place) = code_at(tid, address) else {
            return self.plan.interpreter.forget_thread(tid);
        };
        // The return from a nested step is a phase boundary. And where syscalls are seen through
        // ptrace, a thread that was released for its step must be stopped again.
        let holds = self.plan.interpreter.depth(tid) > 1 || !sees_calls;
        let kind = if holds { ProbeKind::Hold } else { ProbeKind::Pass };
        self.returns.insert(address, Trap { address, place: Some(place), kind });
    }
}

fn ignore_exited(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(
        |error| if error.raw_os_error() == Some(libc::ESRCH) { Ok(()) } else { Err(error) },
    )
}

fn return_address(tid: u32, registers: &Registers) -> Option<u64> {
    if cfg!(target_arch = "aarch64") {
        return Some(registers.link_register);
    }
    let mut word = [0; 8];
    (registers.read(tid, registers.stack_pointer, &mut word) == 8).then(|| u64::from_ne_bytes(word))
}

fn code_at(tid: u32, address: u64) -> Option<CodePlace> {
    let maps = proc::memory_maps(tid).ok()?;
    let map = maps.iter().find(|map| proc::range_of(map).contains(&address))?;
    let file = File::open(proc::mapped_file(tid, map)?).ok()?;
    Some(CodePlace { file: file.into(), offset: address - map.address.0 + map.offset })
}

#[cfg(test)]
mod tests {
    use faultscope_engines::recipe::Recipes;

    use super::*;

    #[test]
    fn an_unreadable_condition_is_false_only_while_the_process_lives() {
        let text = "recipe = [
            { engine = 'e', symbols = 'step', step = 'decode', when = '[arg0] == 0' },
            { engine = 'e', symbols = 'step', step = 'prefill' },
        ]";
        let recipes = Recipes::parse(text, None).unwrap().functions;
        let place = CodePlace { file: tempfile::tempfile().unwrap().into(), offset: 0 };
        let (address, stack_pointer) = (1, &raw const place as u64);
        let registers = Registers {
            address,
            stack_pointer,
            link_register: 0,
            arguments: [0; 6],
            stack_top: None,
        };
        let steps = [std::process::id(), i32::MAX as u32].map(|tid| {
            let mut process = ProcessProbes::default();
            let key = |recipe| (Purpose::Recipe { recipe, symbol: 0 }, address);
            process.plan.functions.extend([0, 1].map(|recipe| (key(recipe), place.clone())));
            process.hit(tid, &registers, false, &recipes).0.is_some()
        });
        assert_eq!(steps, [true, false]);
    }
}
