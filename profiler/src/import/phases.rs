//! Flattens marks, which nest within each thread, into one phase after another.

use std::collections::HashMap;

use super::marks::Cue;
use crate::trace::{Fact, PhaseSource};

const IDLE: &str = "idle";
/// An older slice that is still open beyond these has lost its end.
const MAX_OPEN_SLICES: usize = 256;

struct OpenSlice<'a> {
    tid: u32,
    depth: u64,
    cue: &'a Cue,
}

#[derive(Default)]
pub struct Phases<'a> {
    /// How many slices of any kind each thread has open.
    depths: HashMap<u32, u64>,
    /// Those with a cue, the latest last.
    open: Vec<OpenSlice<'a>>,
    /// The phase of the last plain marker, to which the end of a slice returns.
    marked: Option<&'a str>,
}

impl<'a> Phases<'a> {
    pub fn marker(&mut self, cue: &'a Cue) -> Fact {
        if let Some(name) = &cue.phase {
            self.marked = Some(name);
            self.open.clear();
        }
        begin(cue)
    }

    pub fn slice_begin(&mut self, tid: u32, cue: Option<&'a Cue>) -> Option<Fact> {
        let in_phase = self.current().is_some();
        let depth = self.depths.entry(tid).or_default();
        *depth += 1;
        // Outside every phase, a slice named "step" is some other program's.
        let cue = cue.filter(|cue| cue.phase.is_some() || in_phase)?;
        if self.open.len() == MAX_OPEN_SLICES {
            self.open.remove(0);
        }
        self.open.push(OpenSlice { tid, depth: *depth, cue });
        Some(begin(cue))
    }

    pub fn slice_end(&mut self, tid: u32) -> Option<Fact> {
        let depth = self.depths.remove(&tid)?;
        if depth > 1 {
            self.depths.insert(tid, depth - 1);
        }
        let index = self.open.iter().rposition(|open| (open.tid, open.depth) == (tid, depth))?;
        let ended = self.open.remove(index).cue;
        let is_overtaken = self.open[index..].iter().any(|later| later.cue.phase.is_some());
        match ended.phase {
            _ if is_overtaken => None,
            None => Some(Fact::StepEnd),
            Some(_) => Some(phase(self.current().unwrap_or(IDLE), None)),
        }
    }

    fn current(&self) -> Option<&'a str> {
        self.open.iter().rev().find_map(|open| open.cue.phase.as_deref()).or(self.marked)
    }
}

fn begin(cue: &Cue) -> Fact {
    cue.phase.as_ref().map_or(Fact::Step { tokens: cue.tokens }, |name| phase(name, cue.tokens))
}

fn phase(name: &str, tokens: Option<u64>) -> Fact {
    Fact::Phase { name: name.to_owned(), source: PhaseSource::Markers, tokens }
}
