//! How faultscope gets at the target's threads.
//!
//! A thread that ptrace is attached to can tell: it is woken by the signals that it ignores, which
//! cuts a blocking write short, it gains no privilege at an exec, and no debugger can attach to it.
//! So by default ptrace is attached only for a moment, or only while none of that can happen.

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
    /// Kernel programs see the calls, and have a thread stopped for as long as one is looked into.
    Catching(Catcher),
    /// ptrace stops every thread at its calls: to the end, or until the escort says to let go.
    Following(Option<Escort>),
    /// Calls are not seen. A thread is stopped only just after it has begun a phase.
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
                .with_context(|| format!("cannot look into process {root}; use sudo"))?;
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
        // A process that runs already may be in the middle of any call.
        let is_escorted = is_launched && ptrace::seize(root).is_ok();
        Ok(if is_escorted { Self::Following(Some(Escort::new(now_ns()))) } else { Self::Trailing })
    }

    pub fn is_following(&self) -> bool {
        matches!(self, Self::Following(_))
    }

    pub fn is_passive(&self) -> bool {
        matches!(self, Self::Passive)
    }

    /// Whether a thread waits after a call that matters, until faultscope has looked into that.
    pub fn keeps_up(&self) -> bool {
        matches!(self, Self::Catching(_) | Self::Following(_))
    }

    pub fn escort(&mut self) -> Option<&mut Escort> {
        match self {
            Self::Following(escort) => escort.as_mut(),
            _ => None,
        }
    }
}
