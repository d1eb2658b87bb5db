//! One process's known functions, and the traps that follow from what it has done so far.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::File,
    io,
};

use faultscope_engines::recipe::{Call, Effect, Recipe};
use faultscope_phases::{Cue, Function, Interpreter, PhaseRole, Transfer, most_useful_first};
use faultscope_sys::proc;

use super::{
    Caller, Mechanism,
    catalog::{CodePlace, Purpose},
    thread_traps::ThreadTraps,
    trap::{ProcessTraps, Trap},
};
use crate::{
    backend::{Backend, Observation, ProbeKind, Registers},
    sections::SectionFunction,
};

/// As many breakpoints as x86-64 has, which the recipes must make do with anyway.
const SLOTS_FOR_RECIPES: usize = 4;
/// A wait holds its thread, so that its return can be probed in time, for this many steps: a
/// warm-up, a prompt and the first tokens. By then the places that waits return to are known.
const STEPS_WITH_HELD_WAITS: u32 = 4;

/// What decides a process's traps, besides its own past.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub recipes: &'a [Recipe],
    pub mechanism: Option<Mechanism>,
    pub backend: &'a dyn Backend,
    pub lone_step_tokens: Option<u64>,
    pub wants_routes: bool,
    /// Whether there is a GPU or another device to wait for.
    pub has_device: bool,
    /// Whether ptrace follows the threads, so that a trap of their own can hold them.
    pub is_following: bool,
}

impl Setting<'_> {
    /// The mechanism, if it needs traps of its own on each thread.
    fn per_thread(&self) -> Option<Mechanism> {
        let has_program = self.backend.uprobe_program(ProbeKind::Hold).is_some();
        self.mechanism.filter(|&mechanism| mechanism != Mechanism::Uprobes || !has_program)
    }

    fn slots(&self) -> Option<usize> {
        match self.mechanism? {
            Mechanism::Uprobes => None,
            Mechanism::Breakpoints { slots } => Some(slots),
        }
    }
}

#[derive(Default)]
pub struct ProcessProbes {
    /// By purpose and address, so in the recipes' order.
    functions: BTreeMap<(Purpose, u64), CodePlace>,
    interpreter: Interpreter,
    /// Where step functions return to. A plain probe there leaves the stack alone, which a
    /// uretprobe would not.
    returns: BTreeMap<u64, Trap>,
    /// The functions that every thread is watched at, the most useful first.
    watched: Vec<Trap>,
    /// The uprobes of libraries that were unloaded, which stay until the next step. One that is
    /// being closed fires for a while yet, so a library that came back would have each hit twice.
    unloaded: Vec<Trap>,
    pub is_guarded: bool,
    steps_since_load: u32,
    /// From the opening of a model to the next step, which copies its inputs by the same functions.
    expects_copies: bool,
    /// What the last hit is about to copy.
    transfer: Option<Transfer>,
    guard_traps: ProcessTraps,
    function_traps: ProcessTraps,
    /// The threads that may call the engine, and their traps once there is something to watch.
    threads: HashMap<u32, Option<ThreadTraps>>,
    /// Threads that a step made. They only compute, and some engines make new ones for each step.
    workers: HashSet<u32>,
    /// The threads that need a breakpoint on `munmap`, because their calls go unseen for now.
    unseen_threads: HashSet<u32>,
    /// By thread, where its last step returned to.
    last_returns: HashMap<u32, u64>,
}

impl ProcessProbes {
    /// The state of a child that this process has just forked.
    pub fn for_child(&self) -> Self {
        Self { functions: self.functions.clone(), ..Self::default() }
    }

    pub fn add_function(&mut self, purpose: Purpose, address: u64, place: CodePlace) {
        self.functions.insert((purpose, address), place);
    }

    /// Keeps the functions whose addresses pass the test.
    pub fn retain_functions(&mut self, is_still_there: impl Fn(u64) -> bool) {
        self.functions.retain(|&(_, address), _| is_still_there(address));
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

    pub fn note_birth(&mut self, creator: u32, tid: u32) {
        if self.interpreter.depth(creator) > 0 && !self.threads.contains_key(&tid) {
            self.workers.insert(tid);
        }
    }

    pub fn remove_thread(&mut self, tid: u32) {
        self.threads.remove(&tid);
        self.workers.remove(&tid);
        self.unseen_threads.remove(&tid);
        self.last_returns.remove(&tid);
        self.interpreter.forget_thread(tid);
    }

    pub fn thread_traps(&mut self, tid: u32) -> Option<&mut ThreadTraps> {
        self.threads.get_mut(&tid)?.as_mut()
    }

    /// Gives how many hits were lost.
    pub fn drain(&mut self, hits: &mut Vec<Observation>) -> u64 {
        self.threads.values_mut().flatten().map(|traps| traps.drain(hits)).sum()
    }

    pub fn expect_copies(&mut self) {
        (self.expects_copies, self.steps_since_load) = (true, 0);
    }

    pub fn take_transfer(&mut self) -> Option<Transfer> {
        self.transfer.take()
    }

    pub fn has_function(&self, purpose: Purpose, address: u64) -> bool {
        self.functions.contains_key(&(purpose, address))
    }

    pub fn section_function(&self, address: u64) -> Option<SectionFunction> {
        self.section_functions().find(|&(_, own)| own == address).map(|(function, _)| function)
    }

    pub fn interpreter(&self) -> &Interpreter {
        &self.interpreter
    }

    pub fn is_watched(&self) -> bool {
        !self.watched.is_empty()
    }

    /// Has a kernel program hold the process before it unmaps a model, and before it exits.
    pub fn guard(&mut self, pid: u32, backend: &dyn Backend) {
        self.is_guarded = true;
        let functions = self.functions.range((Purpose::Unmap, 0)..);
        let traps = Vec::from_iter(functions.map(|(&(purpose, address), place)| Trap {
            address,
            place: Some(place.clone()),
            kind: match purpose {
                Purpose::Unmap => ProbeKind::HoldIfUnmappingModel,
                _ => ProbeKind::Hold,
            },
        }));
        // Without them, the report says that the model left unsampled.
        let _ = self.guard_traps.set(pid, &traps, backend);
    }

    /// Places the thread's breakpoint on `munmap`, or gives its slot back.
    pub fn set_unseen(&mut self, caller: Caller, is_unseen: bool, slots: usize) -> io::Result<()> {
        let tid = caller.tid;
        let has_changed = match is_unseen {
            true => self.unseen_threads.insert(tid),
            false => self.unseen_threads.remove(&tid),
        };
        if has_changed && self.threads.contains_key(&tid) {
            self.update_thread(caller, Mechanism::Breakpoints { slots }, true)?;
        }
        Ok(())
    }

    /// Whether the opening of a model is the only sign that this engine is loading.
    pub fn loads_unseen(&self, recipes: &[Recipe]) -> bool {
        let functions = self.recipe_functions(recipes);
        let mut loaders = functions.iter().filter(|function| is_loader(function.recipe)).peekable();
        let is_watched = |address| self.watched.iter().any(|trap| trap.address == address);
        self.is_watched()
            && functions.iter().any(|function| function.recipe.engine.is_some())
            && !self.interpreter.is_any_thread_in_step()
            && !(loaders.peek().is_some() && loaders.all(|loader| is_watched(loader.address)))
    }

    /// What a hit means. Also gives the recipe that applied to it, if one did.
    pub fn hit<'a>(
        &mut self,
        tid: u32,
        registers: &Registers,
        is_held: bool,
        recipes: &'a [Recipe],
    ) -> (Option<&'a Recipe>, Vec<Cue>) {
        let Registers { address, stack_pointer, arguments, .. } = *registers;
        if self.interpreter.awaited_returns(tid).any(|awaited| awaited == address) {
            return (None, self.interpreter.returned(tid, address, stack_pointer));
        }
        let functions = self.recipe_functions(recipes);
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
        let call = Call {
            tid,
            function: address,
            stack_pointer,
            return_address: (has_return && can_move_traps)
                .then(|| return_address(tid, registers))
                .flatten(),
            arguments,
            read: &|address, buffer| registers.read(tid, address, buffer),
        };
        let Some((recipe, mut cues)) = self.interpreter.called(recipes.into_iter(), &call) else {
            return (None, Vec::new());
        };
        if matches!(recipe.effect, Effect::Step(_)) {
            self.expects_copies = false;
            self.unloaded.clear();
            self.steps_since_load = self.steps_since_load.saturating_add(1);
        }
        // A thread that was not held may return before the probe for that is placed.
        let is_return_probed = call.return_address.is_some_and(|to| self.returns.contains_key(&to));
        cues.retain(|cue| *cue != Cue::WaitBegan || is_held || is_return_probed);
        self.transfer = Transfer::of(recipe, &call).filter(|_| can_move_traps);
        (Some(recipe), cues)
    }

    /// Brings the traps up to date. `tid` is the thread whose call or birth is the occasion.
    pub fn update(&mut self, pid: u32, tid: u32, setting: Setting) -> io::Result<()> {
        if self.is_guarded {
            self.guard(pid, setting.backend);
        }
        let watched = self.functions_to_watch(setting);
        let has_changed = watched.len() != self.watched.len()
            || watched.iter().any(|trap| !self.watched.contains(trap));
        self.watched = watched;
        self.learn_return(tid, setting);
        let outcome = match setting.per_thread() {
            Some(mechanism) => {
                let affected = Vec::from_iter(
                    self.threads.keys().copied().filter(|&own| has_changed || own == tid),
                );
                // Every thread is updated, whichever of them fails.
                let outcomes = Vec::from_iter(affected.into_iter().map(|tid| {
                    self.update_thread(Caller { pid, tid }, mechanism, setting.is_following)
                }));
                outcomes.into_iter().try_for_each(unless_gone)
            }
            None => {
                let traps =
                    Vec::from_iter(self.watched.iter().cloned().chain(self.other_uprobes()));
                unless_gone(self.function_traps.set(pid, &traps, setting.backend))
            }
        };
        outcome.inspect_err(|_| self.interpreter.forget_thread(tid))
    }

    pub fn stop_holding(&mut self) {
        self.unseen_threads.clear();
        self.threads.values_mut().flatten().for_each(ThreadTraps::stop_holding);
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
        self.last_returns.extend(self.interpreter.awaited_returns(tid).last().map(|to| (tid, to)));
        // A thread that is not held would often return before the slot could be borrowed again.
        let kept = self.last_returns.get(&tid).copied().filter(|_| !holds);
        match (mechanism, self.interpreter.awaited_returns(tid).next().or(kept)) {
            (Mechanism::Uprobes, _) => traps.extend(self.other_uprobes()),
            // The return holds, so that the borrowed slot is back before the thread goes on.
            (Mechanism::Breakpoints { slots }, Some(address)) => {
                traps.truncate(slots - 1);
                traps.push(Trap { address, place: None, kind: ProbeKind::Hold });
            }
            (Mechanism::Breakpoints { slots }, None) => {
                if let Some(unmap) = self.unmap_breakpoint(tid, slots) {
                    traps.truncate(slots - 1);
                    traps.push(unmap);
                }
            }
        }
        match self.threads.entry(tid).or_default() {
            Some(placed) => placed.set(&traps),
            None if traps.is_empty() => Ok(()),
            none => none.insert(ThreadTraps::new(tid, tid == pid, mechanism, holds)?).set(&traps),
        }
    }

    /// For a thread whose calls go unseen, if the last slot is free or can be spared.
    fn unmap_breakpoint(&self, tid: u32, slots: usize) -> Option<Trap> {
        // A section often ends straight after a step, which is when the slot would be missing.
        let has_slot = self.watched.get(slots - 1).is_none_or(|last| {
            slots > SLOTS_FOR_RECIPES && self.section_function(last.address).is_none()
        });
        let (&(_, address), _) =
            self.functions.range((Purpose::Unmap, 0)..(Purpose::Exit, 0)).next()?;
        let trap = Trap { address, place: None, kind: ProbeKind::Hold };
        (has_slot && self.unseen_threads.contains(&tid)).then_some(trap)
    }

    fn functions_to_watch(&self, setting: Setting) -> Vec<Trap> {
        if setting.mechanism.is_none() {
            return Vec::new();
        }
        let mut functions = self.recipe_functions(setting.recipes);
        // Calls go unseen for a moment after an arm64 breakpoint, and a loader's first calls open
        // the model. That opening begins `load` instead.
        functions.retain(|function| setting.slots().is_none() || !is_loader(function.recipe));
        functions.retain(|function| self.expects_copies || !function.recipe.copies());
        let mut waits_left = self.most_watched_waits(setting);
        functions.retain(|function| {
            let is_surplus = function.recipe.waits() && waits_left == 0;
            waits_left = waits_left.saturating_sub(function.recipe.waits().into());
            !is_surplus
        });
        let holds_waits =
            setting.per_thread().is_some() || self.steps_since_load <= STEPS_WITH_HELD_WAITS;
        let holds = |recipe: &Recipe| recipe.holds() && (holds_waits || !recipe.waits());
        let mut ranked = most_useful_first(&functions, &self.interpreter, setting.lone_step_tokens);
        if setting.wants_routes {
            let routing = self.functions.range((Purpose::Route, 0)..(Purpose::Unmap, 0));
            ranked.splice(0..0, routing.map(|(&(_, address), _)| address).take(1));
        }
        let slots = setting.slots().unwrap_or(usize::MAX);
        let upload =
            functions.iter().find(|function| setting.has_device && function.recipe.copies());
        // What goes to a device cannot be inferred, as a copy in the heap can.
        if let Some(upload) = upload.filter(|_| ranked.len() > slots) {
            ranked.retain(|&address| address != upload.address);
            ranked.insert(slots - 1, upload.address);
        }
        ranked.truncate(slots);
        let sections = Vec::from_iter(self.section_functions());
        for pair in sections.chunk_by(|one, next| one.0.pair == next.0.pair) {
            // A beginning is of no use without its end.
            if ranked.len() + pair.len() <= slots {
                ranked.extend(pair.iter().map(|&(_, address)| address));
            }
        }
        let trap = |address: u64| {
            let holds = self.has_function(Purpose::Route, address)
                || self.section_function(address).is_some()
                || functions.iter().any(|own| own.address == address && holds(own.recipe));
            let place = self.functions.iter().find(|((_, own), _)| *own == address);
            let kind = if holds { ProbeKind::Hold } else { ProbeKind::Pass };
            Trap { address, place: place.map(|(_, place)| place.clone()), kind }
        };
        ranked.into_iter().map(trap).collect()
    }

    /// An engine waits dozens of times a step, mostly for nothing. Where each hit holds the thread,
    /// only the outermost function is watched, and a breakpoint only until the results are in.
    fn most_watched_waits(&self, setting: Setting) -> usize {
        match setting.per_thread() {
            _ if !setting.has_device => 0,
            None => usize::MAX,
            Some(Mechanism::Uprobes) => 1,
            // A wait follows its step at once, so only a thread that is held gets the slot in time.
            Some(Mechanism::Breakpoints { .. }) => {
                (setting.is_following && self.interpreter.awaits_results()).into()
            }
        }
    }

    /// Adds a uprobe for where the thread's step or wait will return to.
    fn learn_return(&mut self, tid: u32, setting: Setting) {
        let awaited =
            self.interpreter.awaited_returns(tid).next().filter(|_| setting.slots().is_none());
        let Some(address) = awaited.filter(|address| !self.returns.contains_key(address)) else {
            return;
        };
        let Some(place) = code_at(tid, address) else { return self.interpreter.forget_thread(tid) };
        // The return from a step inside another is a phase boundary. And where calls are seen by
        // stopping at them, a thread that was let run through its step must be caught again.
        let holds = self.interpreter.depth(tid) > 1 || !setting.backend.capabilities().sees_calls;
        let kind = if holds { ProbeKind::Hold } else { ProbeKind::Pass };
        self.returns.insert(address, Trap { address, place: Some(place), kind });
    }

    fn section_functions(&self) -> impl Iterator<Item = (SectionFunction, u64)> {
        let first = Purpose::Section(SectionFunction { pair: 0, ends: false });
        self.functions.range((first, 0)..).map_while(|(&(purpose, address), _)| match purpose {
            Purpose::Section(function) => Some((function, address)),
            _ => None,
        })
    }

    fn recipe_functions<'a>(&self, recipes: &'a [Recipe]) -> Vec<Function<'a>> {
        let functions = self.functions.keys().filter_map(|&(purpose, address)| match purpose {
            Purpose::Recipe { recipe, .. } => Some(Function { address, recipe: &recipes[recipe] }),
            Purpose::Section(_) | Purpose::Route | Purpose::Unmap | Purpose::Exit => None,
        });
        functions.collect()
    }
}

fn is_loader(recipe: &Recipe) -> bool {
    matches!(&recipe.effect, Effect::Enter(phase) if PhaseRole::of(phase) == PhaseRole::Loading)
}

fn unless_gone(outcome: io::Result<()>) -> io::Result<()> {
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
    let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&address))?;
    let file = File::open(proc::mapped_file(tid, map)?).ok()?;
    Some(CodePlace { file: file.into(), offset: address - map.address.0 + map.offset })
}
