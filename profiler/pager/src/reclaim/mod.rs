//! Removes weights from the engine's page table and from the page cache: directly as root, and
//! otherwise through an agent inside the engine.

mod agent;
mod planting;

use std::{
    io,
    ops::Range,
    os::fd::AsFd,
    sync::{Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use agent::Agent;
use anyhow::Result;

use crate::{
    engine::{self, Engine},
    mapping::Mapping,
};

/// Each failed try to borrow a thread, as while a tracer has them all, adds this to the next pause.
const RETRY_PAUSE: Duration = Duration::from_millis(20);
const HOPEFUL_ATTEMPTS: u32 = 6;

/// Bytes of a file, given by its index.
pub type Extent = (usize, Range<u64>);

pub struct Reclaimer {
    /// `None` where the pager may page out another process's memory itself.
    inside: Option<Mutex<Inside>>,
}

enum Inside {
    Absent { attempts: u32, since: Instant },
    Planting { pid: u32, attempts: u32, planter: JoinHandle<Result<Option<Agent>>> },
    Serving { pid: u32, agent: Agent },
    Refused { pid: u32 },
}

impl Reclaimer {
    pub fn for_engine(pid: u32) -> Self {
        Self { inside: engine::try_page_out(pid).is_err().then(|| Inside::absent(0).into()) }
    }

    /// For an app that has started this process, and is its own agent on our stdout and stdin.
    pub fn for_app(pid: u32) -> io::Result<Self> {
        let requests = io::stdout().as_fd().try_clone_to_owned()?;
        let agent = Agent::new(requests, io::stdin().as_fd().try_clone_to_owned()?);
        Ok(Self { inside: Some(Inside::Serving { pid, agent }.into()) })
    }

    /// Whether it is ready, or should be in a moment.
    pub fn is_near(&self) -> bool {
        self.unless_busy().is_none_or(|inside| match *inside {
            Inside::Absent { attempts, .. } | Inside::Planting { attempts, .. } => {
                attempts < HOPEFUL_ATTEMPTS
            }
            Inside::Serving { .. } => true,
            Inside::Refused { .. } => false,
        })
    }

    pub fn is_ready(&self) -> bool {
        self.unless_busy().is_none_or(|inside| matches!(*inside, Inside::Serving { .. }))
    }

    /// Works toward being ready, without waiting. It fails at most once for each process.
    pub fn prepare(&self, pid: u32) -> Result<()> {
        let Some(mut inside) = self.unless_busy() else { return Ok(()) };
        *inside = match std::mem::replace(&mut *inside, Inside::Refused { pid }) {
            Inside::Absent { attempts, since }
                if since.elapsed() >= RETRY_PAUSE * attempts.min(50) =>
            {
                let planter = thread::spawn(move || planting::plant(pid, attempts as usize));
                Inside::Planting { pid, attempts, planter }
            }
            Inside::Planting { pid, attempts, planter } if planter.is_finished() => {
                *inside = Inside::Refused { pid };
                let planted =
                    planter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                planted?
                    .map_or(Inside::absent(attempts + 1), |agent| Inside::Serving { pid, agent })
            }
            // An agent serves only its own process.
            Inside::Serving { pid: other, .. } | Inside::Refused { pid: other } if other != pid => {
                Inside::absent(0)
            }
            unchanged => unchanged,
        };
        Ok(())
    }

    /// Releases whole pages only, since a partial page at either end may hold a neighbour's bytes.
    pub fn release(&self, engine: &Engine, mappings: &[Mapping], extents: &[Extent]) {
        let whole = |(file, bytes): &Extent| (*file, mappings[*file].whole_pages(bytes));
        let extents = Vec::from_iter(extents.iter().map(whole).filter(|(_, own)| !own.is_empty()));
        // `MADV_PAGEOUT` skips pages that several processes map, so ours are unmapped first.
        extents.iter().for_each(|(file, bytes)| mappings[*file].unmap(bytes));
        let addresses = extents.iter().flat_map(|(file, bytes)| engine.addresses(*file, bytes));
        let addresses = Vec::from_iter(addresses);
        match self.inside() {
            None => addresses.iter().for_each(|range| engine.page_out(range)),
            Some(mut inside) => _ = inside.advise(&addresses, libc::MADV_PAGEOUT),
        }
        // This drops what the engine had not mapped, and the parts of a folio that was split.
        extents.iter().for_each(|(file, bytes)| mappings[*file].evict(bytes));
    }

    /// Without root the pager cannot count on running before the engine, whose faults would then read
    /// ahead into experts that it does not need. So the agent turns that readahead off, or on again.
    /// Returns false if it has to be tried again.
    pub fn set_readahead(&self, engine: &Engine, files: &[Extent], is_on: bool) -> bool {
        let addresses = files.iter().flat_map(|(file, bytes)| engine.addresses(*file, bytes));
        let advice = if is_on { libc::MADV_NORMAL } else { libc::MADV_RANDOM };
        self.inside().is_none_or(|mut inside| inside.advise(&Vec::from_iter(addresses), advice))
    }

    /// `None` too while another thread is talking to the agent, which shows that there is one.
    fn unless_busy(&self) -> Option<MutexGuard<'_, Inside>> {
        self.inside.as_ref()?.try_lock().ok()
    }

    fn inside(&self) -> Option<MutexGuard<'_, Inside>> {
        Some(self.inside.as_ref()?.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Inside {
    /// Returns whether the advice was given.
    fn advise(&mut self, addresses: &[Range<u64>], advice: libc::c_int) -> bool {
        let Self::Serving { agent, .. } = self else { return false };
        let outcome = if addresses.is_empty() { Ok(true) } else { agent.advise(addresses, advice) };
        // An exec ends the agent.
        outcome.inspect_err(|_| *self = Self::absent(0)).unwrap_or(false)
    }

    fn absent(attempts: u32) -> Self {
        Self::Absent { attempts, since: Instant::now() }
    }
}
