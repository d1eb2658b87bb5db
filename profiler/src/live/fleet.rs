//! The processes that are being watched, as they come and go.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use faultscope_analysis::{live::frame::Frame, running::Totals};
use faultscope_host::options::PowerOptions;
use faultscope_sys::proc;
use nix::unistd::geteuid;

use super::{discovery::Discovery, watcher::Watcher};

const SCAN_EVERY: Duration = Duration::from_secs(2);
/// How long an exited process is kept, so that Prometheus can scrape its final counts.
const LINGER: Duration = Duration::from_secs(120);
/// Each watcher takes about 10 MiB.
const MAX_WATCHED: usize = 16;
const REFUSED: &str = "other users' processes cannot be inspected; use sudo";

struct Watched {
    watcher: Watcher,
    ended: Option<Instant>,
    /// The error that ended the watcher before the process exited.
    failure: Option<String>,
}

pub struct Fleet {
    /// With `--pid`: only this process and its descendants are watched.
    root: Option<u32>,
    power: PowerOptions,
    keeps_traces: bool,
    discovery: Discovery,
    last_scan: Option<Instant>,
    watched: BTreeMap<u32, Watched>,
}

impl Fleet {
    pub fn new(root: Option<u32>, power: PowerOptions, keeps_traces: bool) -> Result<Self> {
        if let Some(pid) = root {
            let process = proc::status_number(pid, "Tgid");
            let process = process.with_context(|| {
                format!("there is no process {pid}; check the number with `ps`")
            })?;
            ensure!(process == pid, "{pid} is a thread; give its process with --pid {process}");
            proc::text(pid, "maps")
                .with_context(|| format!("cannot inspect process {pid}; use sudo"))?;
        }
        Ok(Self {
            root,
            power,
            keeps_traces,
            discovery: Discovery::default(),
            last_scan: None,
            watched: BTreeMap::new(),
        })
    }

    /// Called about once a second.
    pub fn update(&mut self) {
        for watched in self.watched.values_mut() {
            if let Some(end) = watched.watcher.take_end() {
                (watched.ended, watched.failure) =
                    (Some(Instant::now()), end.err().map(|error| format!("{error:#}")));
            }
        }
        self.watched.retain(|_, watched| watched.ended.is_none_or(|at| at.elapsed() < LINGER));
        while self.watched.len() > 2 * MAX_WATCHED {
            let ended =
                self.watched.iter().filter_map(|(&pid, watched)| Some((watched.ended?, pid)));
            let Some((_, oldest)) = ended.min() else { break };
            self.watched.remove(&oldest);
        }
        if self.last_scan.is_some_and(|at| at.elapsed() < SCAN_EVERY) {
            return;
        }
        self.last_scan = Some(Instant::now());
        let root = self.root;
        for found in self
            .discovery
            .scan(|pid| root.is_none_or(|root| proc::ancestry(pid).any(|one| one == root)))
        {
            // A watcher also covers its process's descendants.
            let is_covered = proc::ancestry(found.pid).any(|pid| self.watched.contains_key(&pid));
            if !is_covered && self.running().count() < MAX_WATCHED {
                let pid = found.pid;
                let watcher = Watcher::start(found, self.power.clone(), self.keeps_traces);
                self.watched.insert(pid, Watched { watcher, ended: None, failure: None });
            }
        }
    }

    /// Whether the process that `--pid` named has ended.
    pub fn is_over(&self) -> bool {
        self.root.is_some_and(|pid| proc::live_thread(pid).is_none())
    }

    pub fn frame(&self) -> Frame {
        let failures = self.watched.iter().filter(|&(&pid, _)| proc::path(pid, "").exists());
        let failures = failures.filter_map(|(pid, watched)| {
            Some(format!("process {pid} is not watched: {}", watched.failure.as_ref()?))
        });
        let would_sudo_help =
            self.discovery.was_refused && self.root.is_none() && !geteuid().is_root();
        let refused = would_sudo_help.then(|| REFUSED.to_owned());
        let full = (self.running().count() == MAX_WATCHED).then(|| {
            format!("no more than {MAX_WATCHED} processes are watched; choose with --pid")
        });
        Frame {
            time: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            processes: self.running().filter_map(Watcher::process).collect(),
            warnings: failures.chain(refused).chain(full).collect(),
        }
    }

    /// By pid, including processes that exited recently.
    pub fn totals(&self) -> Vec<(u32, Totals)> {
        self.watched
            .iter()
            .filter_map(|(&pid, watched)| Some((pid, watched.watcher.totals()?)))
            .collect()
    }

    pub fn trace(&self, pid: u32) -> Result<Vec<u8>> {
        self.watched.get(&pid).context("that process is no longer watched")?.watcher.trace()
    }

    fn running(&self) -> impl Iterator<Item = &Watcher> {
        self.watched
            .values()
            .filter(|watched| watched.ended.is_none())
            .map(|watched| &watched.watcher)
    }
}
