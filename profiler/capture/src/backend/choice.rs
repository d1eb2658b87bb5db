//! Picks the back end by trying each, best first.

use anyhow::{Context, Result, bail};
use faultscope_host::options::BackendKind;

use super::{Backend, Ebpf, Perf, proc_only::ProcOnly};

pub struct Choice {
    pub backend: Box<dyn Backend>,
    /// What it cannot see that a better one would, and how to get that.
    pub shortfall: Option<String>,
}

pub fn choose(wanted: Option<BackendKind>) -> Result<Choice> {
    let (backend, obstacle): (Box<dyn Backend>, _) = match wanted {
        Some(BackendKind::Ebpf) => (Box::new(Ebpf::load()?), None),
        Some(BackendKind::Perf) => {
            (Box::new(Perf::open().context("the perf back end cannot start")?), None)
        }
        Some(BackendKind::Proc) => (Box::new(ProcOnly::default()), None),
        None => match Ebpf::load() {
            Ok(ebpf) => (Box::new(ebpf), None),
            Err(no_ebpf) => match Perf::open() {
                Ok(perf) => (Box::new(perf), Some(no_ebpf)),
                Err(no_perf) => (Box::new(ProcOnly::default()), Some(no_perf)),
            },
        },
    };
    Ok(Choice::of(backend, obstacle))
}

impl Choice {
    /// For `--passive`. The perf back end sees a call only by stopping the target.
    pub fn passive(wanted: Option<BackendKind>) -> Result<Self> {
        let load = || {
            let mut ebpf = Box::new(Ebpf::load()?);
            ebpf.watch_calls();
            anyhow::Ok(ebpf)
        };
        Ok(match wanted {
            Some(BackendKind::Ebpf) => Self::of(load()?, None),
            Some(BackendKind::Perf) => {
                bail!("the perf back end stops the target; use --passive with ebpf or proc")
            }
            Some(BackendKind::Proc) => Self::of(Box::new(ProcOnly::default()), None),
            None => match load() {
                Ok(ebpf) => Self::of(ebpf, None),
                Err(no_ebpf) => Self::of(Box::new(ProcOnly::default()), Some(no_ebpf)),
            },
        })
    }

    fn of(backend: Box<dyn Backend>, obstacle: Option<anyhow::Error>) -> Self {
        const POLLS: &str =
            "polls the page cache, so it misses pages that come and go between polls";
        let loss = if !backend.capabilities().sees_faults {
            Some(format!("times no fault, and {POLLS}"))
        } else if backend.page_cache_events().is_none() {
            Some(POLLS.to_owned())
        } else {
            let sees_no_calls = backend.kind() == BackendKind::Perf;
            sees_no_calls
                .then(|| "sees system calls only by stopping the target at them".to_owned())
        };
        let name = backend.kind().name();
        let remedy = obstacle.map_or(String::new(), |obstacle| format!("; {obstacle}"));
        Self { backend, shortfall: loss.map(|loss| format!("the {name} back end {loss}{remedy}")) }
    }
}
