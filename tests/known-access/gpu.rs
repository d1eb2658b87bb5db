//! A fake GPU that keeps computing after the step function returns, and the call that waits for it.

use std::{
    hint::{black_box, spin_loop},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

/// When the work that was queued will be done.
static DONE_AT: Mutex<Option<Instant>> = Mutex::new(None);

/// A real GPU costs the process no CPU time, and a software one computes on a thread of it.
pub fn queue(work: Duration, is_software: bool) {
    let mut done_at = DONE_AT.lock().unwrap();
    let start = done_at.unwrap_or(Instant::now()).max(Instant::now());
    let end = *done_at.insert(start + work);
    if is_software {
        thread::spawn(move || {
            while Instant::now() < end {
                spin_loop();
            }
        });
    }
}

/// As llama.cpp does, it waits several times, and each wait goes through two known functions.
pub fn fetch_results() {
    for _ in 0..3 {
        black_box(ggml_backend_sched_synchronize as extern "C" fn())();
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn ggml_backend_sched_synchronize() {
    black_box(ggml_backend_synchronize as extern "C" fn())();
    black_box("scheduler");
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn ggml_backend_synchronize() {
    if let Some(done_at) = DONE_AT.lock().unwrap().take() {
        thread::sleep(done_at.saturating_duration_since(Instant::now()));
    }
}
