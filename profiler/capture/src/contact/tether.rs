//! The ptrace state of the target's threads, and the decisions made at each stop.

use faultscope_sys::{
    clock::now_ns,
    proc,
    ptrace::{self, Stop, Until},
};

use super::{
    Contact, EnteredCall, Escort, Hazard,
    departure::{Departure, is_in_timed_wait},
    hazard_of,
    holds::Holds,
    syscall_stops::{CallContext, Resume, SyscallStops},
    waits::Waits,
};
use crate::{
    phase_finder::PhaseFinder,
    probes::Caller,
    recorder::{Recorder, Totals},
    scene::Scene,
    target::privilege,
};

const NOT_HELD: &str = "a thread could not be held, as when a debugger is attached to it, so what it \
                        opened or mapped then was found late, and working sets may be lower bounds";

pub struct Tether {
    pub contact: Contact,
    pub holds: Holds,
    pub calls: SyscallStops,
    pub waits: Waits,
    pub departure: Departure,
}

impl Tether {
    pub fn new(contact: Contact) -> Self {
        let (holds, calls, waits, departure) = Default::default();
        Self { contact, holds, calls, waits, departure }
    }

    /// Handles a request for a hold. Returns whether the thread is stopped.
    pub fn begin_hold(&mut self, tid: u32, time_ns: u64, recorder: &mut Recorder) -> bool {
        let is_held = match &mut self.contact {
            Contact::Catching(catcher) => catcher.has_caught(tid, time_ns),
            contact => contact.is_following(),
        };
        if is_held {
            self.holds.begin(tid, time_ns);
        } else if self.contact.stops_at_calls() {
            recorder.warn(NOT_HELD.to_owned());
        }
        is_held
    }

    /// Ends a hold by detaching from the thread.
    pub fn release(&mut self, tid: u32, stop: Stop) {
        if let Contact::Catching(catcher) = &mut self.contact {
            catcher.release(tid, stop);
        }
        self.holds.end(tid, now_ns());
    }

    /// Stops the threads, since syscall stops can be turned on only for a stopped tracee.
    pub fn interrupt(&mut self, tids: Vec<u32>) {
        tids.into_iter().for_each(|tid| self.waits.interrupt(tid));
    }

    /// Whether the process is followed, and has made calls that were not stopped at.
    pub fn has_skipped_calls(&self, pid: u32) -> bool {
        self.contact.is_following() && self.calls.has_unseen_calls(pid)
    }

    /// The target has loaded code, handled a model or begun a phase, so it may still be starting.
    pub fn note_progress(&mut self) {
        self.contact.escort().into_iter().for_each(|escort| escort.note_progress(now_ns()));
    }

    /// Whether the target has finished starting, so that the escort may end.
    pub fn has_started(&mut self, phases: &PhaseFinder, scene: &Scene) -> bool {
        let Some(escort) = self.contact.escort() else { return false };
        let Totals { loaded_bytes, evicted_bytes, .. } = scene.recorder.totals;
        escort.note_cached(loaded_bytes.saturating_sub(evicted_bytes), now_ns());
        let is_asleep = || {
            !scene.table.pids().into_iter().any(|pid| phases.probes.is_any_thread_in_step(pid))
                && scene.table.tids().into_iter().all(|tid| proc::state(tid) == Some('S'))
        };
        !phases.probes.awaits_first_step()
            && escort.is_over(now_ns(), phases.is_starting(), is_asleep)
    }

    /// The hazard for which ptrace has to detach before the thread makes this call, if there is one.
    pub fn hazard_to_avoid(
        &mut self,
        tid: u32,
        call: &EnteredCall,
        recorder: &mut Recorder,
    ) -> Option<Hazard> {
        let hazard = hazard_of(tid, call.number, &call.arguments)?;
        let (must_detach, warning) = response_to(&hazard, self.contact.escort().as_deref());
        warning.into_iter().for_each(|warning| recorder.warn(warning));
        must_detach.then_some(hazard)
    }

    /// Handles a syscall entry. Returns whether to stay attached.
    pub fn enter_call(
        &mut self,
        tid: u32,
        call: EnteredCall,
        phases: &PhaseFinder,
        scene: &Scene,
    ) -> bool {
        let is_past_loading =
            |pid| scene.table.maps_models(pid) || phases.probes.is_any_thread_in_step(pid);
        let context = CallContext {
            is_past_loading: scene.table.pid_of(tid).is_some_and(is_past_loading),
            hears_markers: phases.tracker.hears_markers(),
            is_in_step: phases.is_in_step(tid, &scene.table),
        };
        self.waits.note_call(tid, &call);
        self.calls.enter(tid, call, context);
        // Only the threads of a known engine can be trusted to do nothing but compute.
        self.calls.should_stop(tid)
            || phases.probes.engine.is_probed()
            || self.contact.escort().is_none()
    }

    pub fn resume(
        &mut self,
        (tid, stop): (u32, Stop),
        owes_step: bool,
        phases: &mut PhaseFinder,
        scene: &Scene,
    ) {
        let is_in_step = phases.is_in_step(tid, &scene.table);
        let Resume { until, has_gap } =
            self.calls.resume(tid, is_in_step, self.waits.repeats.is_restarting(tid), owes_step);
        if let Some(pid) = scene.table.pid_of(tid) {
            // A loader unmaps often, and each breakpoint hit would hide the reads that follow it.
            let is_unseen = owes_step && self.calls.should_stop(tid) && !phases.is_loading();
            phases.probes.set_unseen(Caller { pid, tid }, is_unseen);
            if has_gap {
                phases.probes.stop_soon(Caller { pid, tid });
            }
        }
        ptrace::resume(tid, stop, until);
    }

    /// Detaches from a stopped tracee, unless its restarted wait has a deadline to enforce.
    pub fn detach_or_defer(&mut self, tid: u32, stop: Stop) {
        match self.waits.repeats.has_deadline(tid) {
            true => ptrace::resume(tid, stop, Until::NextSyscall),
            false => self.detach(tid, stop),
        }
    }

    pub fn detach(&mut self, tid: u32, stop: Stop) {
        if self.departure.try_detach(tid, stop) {
            self.waits.repeats.forget_thread(tid);
        }
    }

    /// Whether the thread is still attached, and can be expected to stop soon.
    pub fn will_stop_soon(&self, tid: u32) -> bool {
        self.departure.is_attached(tid)
            && !self.waits.repeats.has_deadline(tid)
            && !is_in_timed_wait(tid)
    }

    pub fn note_model_use(&mut self, tid: u32) {
        self.calls.note_model_use(tid);
        self.contact.escort().into_iter().for_each(|escort| escort.has_model = true);
    }

    pub fn forget_thread(&mut self, tid: u32) {
        if let Contact::Catching(catcher) = &mut self.contact {
            catcher.forget_thread(tid);
        }
        self.holds.cancel(tid);
        self.departure.forget_thread(tid);
        self.waits.repeats.forget_thread(tid);
        self.calls.forget_thread(tid);
    }
}

/// Whether to detach, and what to warn of. Without an escort the user asked for ptrace, so it stays
/// attached unless the target needs ptrace itself.
fn response_to(hazard: &Hazard, escort: Option<&Escort>) -> (bool, Option<String>) {
    match hazard {
        Hazard::ShortTransfer => (escort.is_some(), None),
        Hazard::OwnTracing => (true, None),
        Hazard::LostPrivilege(_) if escort.is_some() => (true, Some(privilege::UNSEEN.to_owned())),
        Hazard::LostPrivilege(program) => {
            let program = program.display();
            let warning = format!(
                "{program} ran without its privileges, which Linux withholds under ptrace; use sudo"
            );
            (false, Some(warning))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escort_ends_at_every_hazard_and_a_users_ptrace_only_for_a_debugger() {
        let hazards =
            [Hazard::ShortTransfer, Hazard::OwnTracing, Hazard::LostPrivilege("su".into())];
        assert!(hazards.iter().all(|hazard| response_to(hazard, Some(&Escort::new(0))).0));
        let [transfer, debugger, privilege] = hazards.map(|hazard| response_to(&hazard, None));
        assert_eq!([transfer.0, debugger.0, privilege.0], [false, true, false]);
        assert!(privilege.1.unwrap().starts_with("su ran without its privileges"));
    }
}
