//! Finds what this device allows by trying each feature, since version numbers do not show it.

use std::{
    fs::File,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, ensure};
use faultscope_host::package::Package;
use faultscope_import::android::tools::{Perfetto, Simpleperf};
use faultscope_sys::{cgroup::MemoryLimit, is_android, proc, ptrace};
use faultscope_trace::System;
use serde::Serialize;

use super::{
    backend::{self, Ebpf, Perf},
    power, preparation,
    probes::{Mechanism, UprobeTrial},
    sampler::page_tables::{PageTables, ProcPageTables},
};

#[derive(Serialize)]
pub struct Diagnosis {
    pub system: System,
    pub uid: u32,
    pub root: bool,
    pub capabilities: Vec<Capability>,
    /// The back end that `--backend auto` picks.
    pub backend: &'static str,
    /// What that back end cannot see.
    pub shortfall: Option<String>,
    /// Why there would be no energy figures. A sensor is hardware, which no command unlocks.
    pub without_energy: Option<String>,
}

#[derive(Serialize)]
pub struct Capability {
    pub id: &'static str,
    pub gives: &'static str,
    pub available: bool,
    pub reason: Option<String>,
    /// The command that would make it available, if one would.
    pub unlock: Option<String>,
}

pub fn diagnose(package: Option<&Package>) -> Result<Diagnosis> {
    let uid = nix::unistd::geteuid();
    let as_root = (!uid.is_root()).then(|| match is_android() {
        true => "su -c 'faultscope doctor'",
        false => "sudo faultscope doctor",
    });
    let check = |id, gives, tried: Result<()>, unlock: Option<&str>| Capability {
        id,
        gives,
        available: tried.is_ok(),
        unlock: unlock.filter(|_| tried.is_err()).map(str::to_owned),
        reason: tried.err().map(|error| format!("{error:#}")),
    };
    let follows = try_ptrace();
    let choice = backend::choose(None)?;
    let perf = Perf::open();
    let sees_page_cache =
        perf.as_ref().is_ok_and(|perf| backend::Backend::page_cache_events(perf).is_some());
    let page_cache =
        sees_page_cache.then_some(()).context("the filemap tracepoints cannot be opened");
    // If perf events work and breakpoints do not, the hardware lacks them.
    let unlock_breakpoints = as_root.filter(|_| perf.is_err()).map(|_| Perf::unlock());
    let mut capabilities = vec![
        check("ebpf", "every event, at the least cost", Ebpf::load().map(drop), as_root),
        check("perf-faults", "each fault, timed", perf.map(drop), as_root.map(|_| Perf::unlock())),
        check("page-cache-events", "each page loaded and evicted", page_cache, as_root),
        check(
            "uprobes",
            "phases of unmodified engines",
            UprobeTrial::make().map(drop).map_err(Into::into),
            as_root,
        ),
        check(
            "breakpoints",
            "the same, without root",
            Mechanism::try_breakpoints().map(drop).map_err(Into::into),
            unlock_breakpoints,
        ),
        check("ptrace", "exact working sets, reads and copies", follows, as_root),
        check("working-set", "the bytes that a warm phase uses", try_sampling(), None),
        check("memory-limit", "--memory-limit", MemoryLimit::try_out(), as_root),
    ];
    if let Some(package) = package {
        let attaches = package.find_process().map(drop);
        let needs_tools = attaches.is_err() && Perfetto::is_for_this_user();
        capabilities.push(check("app-attach", "all of the above, for the app", attaches, None));
        if needs_tools {
            let gives = "else its loads, evictions and ATrace phases";
            capabilities.push(check("app-perfetto", gives, Perfetto::try_out(), None));
            let (gives, tried) = ("and its faults in each phase", try_simpleperf(package));
            capabilities.push(check("app-simpleperf", gives, tried, None));
        }
    }
    Ok(Diagnosis {
        system: preparation::system()?,
        uid: uid.as_raw(),
        root: uid.is_root(),
        capabilities,
        backend: choice.backend.kind().name(),
        shortfall: choice.shortfall,
        without_energy: power::try_out().err().map(|error| error.to_string()),
    })
}

fn try_simpleperf(package: &Package) -> Result<()> {
    ensure!(!package.processes().is_empty(), "it can be tried only while the app runs");
    Simpleperf::try_out(package.app()).context("the app may not be profileable")
}

/// Attaches to a child faultscope that is blocked writing its help text to a full pipe.
fn try_ptrace() -> Result<()> {
    let (_reader, mut full) = std::io::pipe()?;
    let capacity = nix::fcntl::fcntl(&full, nix::fcntl::FcntlArg::F_GETPIPE_SZ)?;
    std::io::Write::write_all(&mut full, &vec![0; capacity as usize])?;
    let mut child =
        Command::new("/proc/self/exe").arg("--help").stdin(Stdio::null()).stdout(full).spawn()?;
    let pid = child.id();
    // Ending the thread detaches, so that the child can die without stopping on its way out.
    let seized =
        std::thread::spawn(move || ptrace::seize(pid).map_err(|error| ptrace::refusal(pid, error)))
            .join();
    child.kill()?;
    child.wait()?;
    seized.map_err(|_| anyhow!("the attempt failed"))?
}

fn try_sampling() -> Result<()> {
    let pid = std::process::id();
    ProcPageTables.clear(pid).context("clear_refs")?;
    proc::detailed_maps(pid, |_| true).context("smaps")?;
    File::open(proc::path(pid, "pagemap")).map(drop).context("pagemap")
}
