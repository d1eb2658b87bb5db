//! Flattens slices, which nest within each thread, into cues for one phase after another.

use std::collections::HashMap;

use faultscope_engines::name;

use super::Cue;

/// Beyond this many, the oldest open slice is assumed to have lost its end event.
const MAX_OPEN_SLICES: usize = 256;

struct OpenSlice {
    tid: u32,
    depth: u64,
    cue: Cue,
}

#[derive(Default)]
pub struct Slices {
    /// How many slices of any kind each thread has open.
    depths: HashMap<u32, u64>,
    /// The open slices that are phases or steps, the latest last.
    open: Vec<OpenSlice>,
    /// The phase of the last plain marker, to which the end of a slice returns.
    marked: Option<String>,
}

impl Slices {
    pub fn marker(&mut self, cue: &Cue) -> Cue {
        if let Some(name) = cue.phase() {
            self.marked = Some(name.to_owned());
            self.open.clear();
        }
        cue.clone()
    }

    /// `cue` is `None` for a slice that is neither a phase nor a step.
    pub fn begin(&mut self, tid: u32, cue: Option<&Cue>) -> Option<Cue> {
        let in_phase = self.current_phase().is_some();
        let depth = self.depths.entry(tid).or_default();
        *depth += 1;
        // Outside every phase, a slice named "step" is some other program's.
        let cue = cue.filter(|cue| cue.phase().is_some() || in_phase)?;
        if self.open.len() == MAX_OPEN_SLICES {
            self.open.remove(0);
        }
        self.open.push(OpenSlice { tid, depth: *depth, cue: cue.clone() });
        Some(cue.clone())
    }

    pub fn end(&mut self, tid: u32) -> Option<Cue> {
        let depth = self.depths.remove(&tid)?;
        if depth > 1 {
            self.depths.insert(tid, depth - 1);
        }
        let index = self.open.iter().rposition(|open| (open.tid, open.depth) == (tid, depth))?;
        let ended = self.open.remove(index).cue;
        let is_overtaken = self.open[index..].iter().any(|later| later.cue.phase().is_some());
        match ended.phase() {
            _ if is_overtaken => None,
            None => Some(Cue::StepEnded),
            Some(_) => {
                let name = self.current_phase().unwrap_or(name::IDLE).to_owned();
                Some(Cue::Begin { name, tokens: None })
            }
        }
    }

    fn current_phase(&self) -> Option<&str> {
        self.open.iter().rev().find_map(|open| open.cue.phase()).or(self.marked.as_deref())
    }
}
