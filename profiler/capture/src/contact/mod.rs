//! The ways in which faultscope uses ptrace on the target's threads.
//!
//! A tracee can tell that it is traced: signals that it ignores wake it, which cuts a blocking
//! write short; it gains no privileges at exec; and no debugger can attach to it. So by default
//! ptrace is attached only briefly, or only while none of that can happen.

mod catcher;
mod departure;
mod escort;
mod fragile;
mod holds;
mod late_hold;
mod syscall_stops;
mod tether;
pub mod waits;

use anyhow::{Context, Result};
pub use catcher::Catcher;
pub use escort::Escort;
pub use fragile::Hazard;
use fragile::hazard_of;
pub use late_hold::LateHold;
pub use syscall_stops::EnteredCall;
pub use tether::Tether;

use faultscope_host::options::WorkingSet;
use faultscope_sys::{clock::now_ns, proc, ptrace};

use super::{Request, Target, backend::Backend, probes::Mechanism};

pub enum Contact {
    /// Kernel programs see the syscalls. A thread is attached and stopped only for each hold.
    Catching(Catcher),
    /// ptrace stops every thread at its syscalls: to the end, or until the escort says to detach.
    Following(Option<Escort>),
    /// Syscalls are not seen. A thread is stopped only just after it has begun a phase.
    Trailing,
    /// No thread is ever stopped.
    Passive,
}

impl Contact {
    /// Attaches to `root` if the choice is to follow it.
    pub fn choose(
        request: &Request,
        root: u32,
        mechanism: Option<Mechanism>,
        backend: &mut dyn Backend,
    ) -> Result<Self> {
        let must_follow = request.follows || request.working_set == WorkingSet::Pages;
        let is_launched = matches!(request.target, Target::Command(_));
        if !must_follow && !is_launched {
            proc::text(root, "maps")
                .with_context(|| format!("cannot read the mappings of process {root}; use sudo"))?;
        }
        if request.is_passive {
            return Ok(Self::Passive);
        }
        // A breakpoint belongs to one thread, so each new one must be stopped to get its own.
        let can_catch = !must_follow && !matches!(mechanism, Some(Mechanism::Breakpoints { .. }));
        if let Some(catcher) = can_catch.then(|| Catcher::start(backend.doorbells())).flatten() {
            backend.watch_calls();
            return Ok(Self::Catching(catcher));
        }
        if must_follow || request.experts {
            ptrace::seize(root).map_err(|error| ptrace::refusal(root, error))?;
            return Ok(Self::Following(None));
        }
        // A running process may be in the middle of any syscall, so it is not followed by default.
        let is_escorted = is_launched && ptrace::seize(root).is_ok();
        Ok(if is_escorted { Self::Following(Some(Escort::new(now_ns()))) } else { Self::Trailing })
    }

    pub fn is_following(&self) -> bool {
        matches!(self, Self::Following(_))
    }

    pub fn is_passive(&self) -> bool {
        matches!(self, Self::Passive)
    }

    /// Whether a thread is stopped after each relevant syscall, until faultscope has handled it.
    pub fn stops_at_calls(&self) -> bool {
        matches!(self, Self::Catching(_) | Self::Following(_))
    }

    pub fn escort(&mut self) -> Option<&mut Escort> {
        match self {
            Self::Following(escort) => escort.as_mut(),
            _ => None,
        }
    }
}
