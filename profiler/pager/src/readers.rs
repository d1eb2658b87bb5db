//! Threads that read parts of the models into the page cache, several at a time and in order.

use std::{
    collections::VecDeque,
    ops::Range,
    ptr,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError},
    thread::Scope,
};

use faultscope_sys::scheduling;

use crate::mapping::Mapping;

/// Enough to keep flash storage busy, even where each request costs much CPU time.
pub const READERS: usize = 4;

/// An engine that loads in another order waits behind whatever the storage has been asked for. So
/// a preload has only this many small requests out, which is just enough to leave no gap.
const PRELOADERS: usize = 2;

type Job<'a> = (&'a Mapping, Range<u64>);
type Read = fn(&Mapping, &Range<u64>);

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
    preloads: VecDeque<Job<'a>>,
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

    /// Reads after all else, and leaves the engine its turn at the storage.
    pub fn preload(&self, mapping: &'a Mapping, bytes: Range<u64>) {
        self.0.state().preloads.push_back((mapping, bytes));
        self.0.changed.notify_one();
    }

    pub fn cancel_preload(&self, mapping: &Mapping) {
        self.0.state().preloads.retain(|(other, _)| !ptr::eq(*other, mapping));
    }

    pub fn is_idle(&self) -> bool {
        let State { urgent, waiting, preloads, running, .. } = &*self.0.state();
        urgent.is_empty() && waiting.is_empty() && preloads.is_empty() && *running == 0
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
            let Some(((mapping, bytes), read)) = state.take() else {
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.running += 1;
            drop(state);
            if !mapping.is_cached(&bytes) {
                read(mapping, &bytes);
            }
            state = self.state();
            state.running -= 1;
        }
    }

    fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a> State<'a> {
    fn take(&mut self) -> Option<(Job<'a>, Read)> {
        match self.urgent.pop_front().or_else(|| self.waiting.pop_front()) {
            Some(job) => Some((job, Mapping::cache_at_once)),
            None if self.running >= PRELOADERS => None,
            None => Some((self.preloads.pop_front()?, Mapping::cache_in_pieces)),
        }
    }
}
