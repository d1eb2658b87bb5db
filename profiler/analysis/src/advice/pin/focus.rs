//! Which of several model files the current phase uses, judged by the engine's faults.
//!
//! A vision, audio or image model has a file for each phase, and memory is better spent on the one
//! in use. A file is out of use once the engine is well into a second pass without it.

use std::collections::HashMap;

use super::CHUNK_BYTES;

/// A smaller file may be wholly locked by chance, and then takes no faults though it is in use.
const MIN_FILE_BYTES: u64 = 32 * CHUNK_BYTES;
/// Faults on one chunk are one visit, unless this many other visits lie between them.
const NEARBY_VISITS: u64 = 32;
/// Even one pass revisits a few chunks, whose tensors are used far apart. When one visit in this
/// many is a revisit, another pass is under way.
const RETURN_DIVISOR: u64 = 4;

pub struct Focus {
    files: Vec<Absence>,
    visits: u64,
    /// By file and chunk.
    last_visits: HashMap<(usize, u64), u64>,
}

/// What has happened since a file's last fault.
struct Absence {
    is_small: bool,
    since_visit: u64,
    returns: u64,
    is_in_use: bool,
}

impl Focus {
    /// At first, every file is in use.
    pub fn new(sizes: &[u64]) -> Self {
        let absence = |&size: &u64| Absence {
            is_small: size < MIN_FILE_BYTES,
            since_visit: 0,
            returns: 0,
            is_in_use: true,
        };
        Self { files: sizes.iter().map(absence).collect(), visits: 0, last_visits: HashMap::new() }
    }

    pub fn fault(&mut self, file: usize, offset: u64) {
        let last = self.last_visits.get(&(file, offset / CHUNK_BYTES)).copied();
        if last.is_some_and(|last| self.visits - last < NEARBY_VISITS) {
            return;
        }
        self.visits += 1;
        self.last_visits.insert((file, offset / CHUNK_BYTES), self.visits);
        for (index, absence) in self.files.iter_mut().enumerate() {
            if index == file {
                (absence.since_visit, absence.returns, absence.is_in_use) = (self.visits, 0, true);
            } else if last > Some(absence.since_visit) && !absence.is_small {
                absence.returns += 1;
                let enough =
                    NEARBY_VISITS.max((self.visits - absence.since_visit) / RETURN_DIVISOR);
                absence.is_in_use &= absence.returns < enough;
            }
        }
    }

    /// Whether each file is in use.
    pub fn files(&self) -> Vec<bool> {
        self.files.iter().map(|absence| absence.is_in_use).collect()
    }
}
