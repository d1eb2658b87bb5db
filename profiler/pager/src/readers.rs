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

/// The threads exit when this is dropped.
pub struct Readers<'a>(Arc<Shared<'a>>);

#[derive(Default)]
struct Shared<'a> {
    state: Mutex<State<'a>>,
    changed: Condvar,
}

#[derive(Default)]
struct State<'a> {
    urgent: VecDeque<(&'a Mapping, Range<u64>)>,
    waiting: VecDeque<(&'a Mapping, Range<u64>)>,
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

    pub fn cancel(&self, mapping: &Mapping) {
        self.0.state().waiting.retain(|(other, _)| !ptr::eq(*other, mapping));
    }

    pub fn is_idle(&self) -> bool {
        let state = self.0.state();
        state.urgent.is_empty() && state.waiting.is_empty() && state.running == 0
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
            let Some((mapping, bytes)) =
                state.urgent.pop_front().or_else(|| state.waiting.pop_front())
            else {
                state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.running += 1;
            drop(state);
            if !mapping.is_cached(&bytes) {
                mapping.fetch(&bytes);
                mapping.unmap(&bytes);
            }
            state = self.state();
            state.running -= 1;
        }
    }

    fn state(&self) -> MutexGuard<'_, State<'a>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
