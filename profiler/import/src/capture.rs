//! What a reader has found in a capture, whatever its format.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Result, ensure};
use faultscope_phases::{Cue, marks::Mark};

use super::{
    Inode, Options,
    fault_samples::FaultSamples,
    record::{Folio, Item, Position, Record},
    sorter::{BATCH_RECORDS, Sorter},
};

const MAX_FILES: usize = 100_000;
const MAX_CUES: usize = 1 << 20;
const MAX_THREAD_STARTS: usize = 1 << 20;
/// A higher order is corrupt: the kernel's largest folio has 2^13 pages.
pub const MAX_ORDER: u8 = 16;

pub struct SeenFile {
    pub inode: Inode,
    /// An estimate, which only ranks the files.
    pub inserted_pages: u64,
    last_index: u64,
}

impl SeenFile {
    fn count(&mut self, folio: &Folio) {
        self.inserted_pages += match (folio.order, folio.position) {
            (None, Position::Page(index)) => {
                let stride = index.abs_diff(std::mem::replace(&mut self.last_index, index));
                stride.clamp(1, 1 << folio.frame_alignment.min(MAX_ORDER))
            }
            (order, _) => 1 << order.unwrap_or(0),
        };
    }
}

pub struct ThreadStart {
    pub time_ns: u64,
    pub creator: u32,
    pub tid: u32,
}

pub struct Capture<'a> {
    options: &'a Options,
    pub backend: &'static str,
    /// The records of the chosen files only.
    pub records: Sorter,
    pub files: Vec<SeenFile>,
    file_indices: HashMap<Inode, u32>,
    pub cues: Vec<Cue>,
    pub slices: u64,
    pub phase_pids: BTreeSet<u32>,
    thread_starts: Vec<ThreadStart>,
    /// The first and the last time of any event.
    pub times_ns: Option<(u64, u64)>,
    pub kernel: Option<String>,
    pub arch: Option<String>,
    pub page_size: Option<u64>,
    /// Whether each tracepoint is known to have been enabled.
    pub has_insertions: bool,
    pub has_evictions: bool,
    pub lost: BTreeMap<&'static str, u64>,
    pub warnings: Vec<String>,
    pub is_cut: bool,
    /// The app that was recorded, if one was.
    pub command: Vec<String>,
    pub faults: Option<FaultSamples>,
}

impl<'a> Capture<'a> {
    pub fn new(backend: &'static str, options: &'a Options) -> Self {
        Self {
            options,
            backend,
            records: Sorter::new(BATCH_RECORDS),
            files: Vec::new(),
            file_indices: HashMap::new(),
            cues: Vec::new(),
            slices: 0,
            phase_pids: BTreeSet::new(),
            thread_starts: Vec::new(),
            times_ns: None,
            kernel: None,
            arch: None,
            page_size: None,
            has_insertions: false,
            has_evictions: false,
            lost: BTreeMap::new(),
            warnings: Vec::new(),
            is_cut: false,
            command: Vec::new(),
            faults: None,
        }
    }

    /// Extends the capture's time range. Call it for every event, whatever its kind.
    pub fn saw(&mut self, time_ns: u64) {
        let (first, last) = self.times_ns.unwrap_or((time_ns, time_ns));
        self.times_ns = Some((first.min(time_ns), last.max(time_ns)));
    }

    pub fn thread_started(&mut self, start: ThreadStart) {
        if self.thread_starts.len() < MAX_THREAD_STARTS {
            self.thread_starts.push(start);
        }
    }

    /// Adds the threads that any of `threads` started, and those that they started in turn.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    pub fn add_started_threads(&mut self, threads: &mut HashSet<u32>) {
        // The events come one CPU at a time.
        self.thread_starts.sort_by_key(|start| start.time_ns);
        for start in &self.thread_starts {
            if threads.contains(&start.creator) {
                threads.insert(start.tid);
            }
        }
    }

    pub fn folio(&mut self, time_ns: u64, tid: u32, inode: Inode, folio: Folio) -> Result<()> {
        *(if folio.evicted { &mut self.has_evictions } else { &mut self.has_insertions }) = true;
        let choices = &self.options.files;
        let is_chosen =
            choices.is_empty() || choices.iter().any(|choice| choice.inode.covers(&inode));
        let index = match self.file_indices.get(&inode) {
            Some(&index) => index,
            // Other files serve only as suggestions, and must leave room for the chosen ones.
            None if !is_chosen && self.files.len() >= MAX_FILES / 2 => return Ok(()),
            None => self.add_file(inode)?,
        };
        if !folio.evicted {
            self.files[index as usize].count(&folio);
        }
        if !is_chosen {
            return Ok(());
        }
        self.records.push(Record { time_ns, tid, item: Item::Folio(index, folio) })
    }

    /// Takes what a program wrote to trace_marker.
    pub fn mark(&mut self, time_ns: u64, tid: u32, text: &str) -> Result<()> {
        let item = match self.options.rules.read(text) {
            None => return Ok(()),
            Some(Mark::Marker(cue)) => Item::Marker(self.add_cue(cue)?),
            Some(Mark::SliceEnd) => Item::SliceEnd,
            Some(Mark::SliceBegin { pid, cue }) => {
                self.slices += 1;
                self.phase_pids.extend(cue.as_ref().and_then(Cue::phase).and(Some(pid)));
                Item::SliceBegin(cue.map(|cue| self.add_cue(cue)).transpose()?)
            }
        };
        self.records.push(Record { time_ns, tid, item })
    }

    pub fn lose(&mut self, cause: &'static str, count: u64) {
        if count > 0 {
            let total = self.lost.entry(cause).or_default();
            *total = total.saturating_add(count);
        }
    }

    /// Notes that the capture cannot be read beyond this point.
    pub fn cut(&mut self, error: &std::io::Error) {
        self.is_cut = true;
        self.warnings.push(format!("the capture is cut or damaged ({error}); copy it again"));
    }

    fn add_file(&mut self, inode: Inode) -> Result<u32> {
        ensure!(
            self.files.len() < MAX_FILES,
            "it has events of over {MAX_FILES} files; choose some with --inode or --model"
        );
        let index = self.files.len() as u32;
        self.file_indices.insert(inode, index);
        self.files.push(SeenFile { inode, inserted_pages: 0, last_index: 0 });
        Ok(index)
    }

    fn add_cue(&mut self, cue: Cue) -> Result<u32> {
        ensure!(
            self.cues.len() < MAX_CUES,
            "it has over {MAX_CUES} phases and steps; narrow them with --pid, or record less"
        );
        self.cues.push(cue);
        Ok(self.cues.len() as u32 - 1)
    }
}
