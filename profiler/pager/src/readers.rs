//! Threads that read parts of the models into the page cache, several at a time and in order.

use std::{
    collections::VecDeque,
    ops::Range,
    ptr,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread::Scope,
    time::{Duration, Instant},
};

use faultscope_sys::scheduling;

use crate::mapping::Mapping;

/// Enough to keep flash storage busy, even where each request costs much CPU time.
pub const READERS: usize = 4;

/// Storage that gives this much to ordinary readahead leaves large requests little to gain, and their
/// large folios can cost more than that, as where a virtual machine's host has to supply them.
const FAST_BYTES_PER_SECOND: f64 = 1e9;
/// The first requests are small, so the rate is not judged on less than this.
const TRIAL_BYTES: u64 = 64 << 20;

type Job<'a> = (&'a Mapping, Range<u64>);

/// The threads exit when this is dropped.
pub struct Readers<'a>(Arc<Shared<'a>>);

#[derive(Default)]
struct Shared<'a> {
    state: Mutex<State<'a>>,
    changed: Condvar,
}

#[derive(Default)]
struct State<'a> {
    urgent: VecDeque<Job<'a>>,
    waiting: VecDeque<Job<'a>>,
    /// Read by one thread at a time, while that is fast. Each also has its mapping for `waiting`.
    sequence: VecDeque<(&'a Mapping, Job<'a>)>,
    is_in_sequence: bool,
    sequence_bytes: u64,
    sequence_time: Duration,
    running: usize,
    is_closed: bool,
}

impl<'a> Readers<'a> {
    pub fn start<'scope>(scope: &'scope Scope<'scope, '_>) -> Self
    where
        'a: 'scope,
    {
        let shared = Arc::<Shared>::default();
        for shared in std::iter::repeat_n(shared.clone(), READERS) {
            scope.spawn(move || shared.serve());
        }
        Self(shared)
    }

    /// What is cached by its turn is skipped.
    pub fn read(&self, mapping: &'a Mapping, bytes: Range<u64>) {
        self.0.state().waiting.push_back((mapping, bytes));
        self.0.changed.notify_one();
    }

    /// The same, ahead of all that `read` was given.
    pub fn read_soon(&self, mapping: &'a Mapping, bytes: Range<u64>) {
        self.0.state().urgent.push_back((mapping, bytes));
        self.0.changed.notify_one();
    }

    /// Reads through `in_sequence` as long as the storage proves fast, and otherwise as `read` does.
    pub fn read_adaptively(
        &self,
        in_sequence: &'a Mapping,
        mapping: &'a Mapping,
        bytes: Range<u64>,
    ) {
        self.0.state().sequence.push_back((in_sequence, (mapping, bytes)));
        self.0.changed.notify_one();
    }

    pub fn cancel(&self, mapping: &Mapping) {
        let mut state = self.0.state();
        state.waiting.retain(|(other, _)| !ptr::eq(*other, mapping));
        state.sequence.retain(|(_, (other, _))| !ptr::eq(*other, mapping));
    }

    pub fn is_idle(&self) -> bool {
        let State { urgent, waiting, sequence, running, .. } = &*self.0.state();
        urgent.is_empty() && waiting.is_empty() && sequence.is_empty() && *running == 0
    }
}

impl Drop for Readers<'_> {
    fn drop(&mut self) {
        self.0.state().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl<'a> Shared<'a> {
    fn serve(&self) {
        scheduling::hasten_this_thread();
        let mut state = self.state();
        while !state.is_closed {
            let Some(((mapping, bytes), is_of_sequence)) = state.take() else {
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.running += 1;
            drop(state);
            let (began, is_missing) = (Instant::now(), !mapping.is_cached(&bytes));
            if is_missing {
                mapping.fetch(&bytes);
                mapping.unmap(&bytes);
            }
            state = self.state();
            state.running -= 1;
            state.is_in_sequence &= !is_of_sequence;
            if is_of_sequence
                && is_missing
                && state.proves_slow(bytes.end - bytes.start, began.elapsed())
            {
                let State { waiting, sequence, .. } = &mut *state;
                waiting.extend(sequence.drain(..).map(|(_, job)| job));
                self.changed.notify_all();
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a> State<'a> {
    /// The next job, and whether it is the sequence's.
    fn take(&mut self) -> Option<(Job<'a>, bool)> {
        if let Some(job) = self.urgent.pop_front().or_else(|| self.waiting.pop_front()) {
            return Some((job, false));
        }
        let (in_sequence, (_, bytes)) = self.sequence.pop_front_if(|_| !self.is_in_sequence)?;
        self.is_in_sequence = true;
        Some(((in_sequence, bytes), true))
    }

    fn proves_slow(&mut self, bytes: u64, time: Duration) -> bool {
        self.sequence_bytes += bytes;
        self.sequence_time += time;
        self.sequence_time.as_secs_f64() * FAST_BYTES_PER_SECOND
            > self.sequence_bytes.max(TRIAL_BYTES) as f64
    }
}
