//! Passes over weights that take set times, as an engine's kernels would.

use std::{
    hint::{black_box, spin_loop},
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
};

use crate::system::cpu_ns;

const TENSOR_BYTES: usize = 1 << 20;
const ROW_BYTES: usize = 4096;
/// Reading the clock is a system call, whose time no sample sees, so it comes only after so many rows.
const ROWS_BETWEEN_READINGS: usize = 8;

/// Tensor `n` of a pass takes `1 + n % 4` tenths of the time of four.
fn tenths(tensor: usize) -> usize {
    1 + tensor % 4
}

/// Each thread works on its own part of each tensor, for `pass_us` of its CPU time in each pass.
/// They wait for each other between tensors.
pub fn run(weights: &[u8], order: &[usize], passes: usize, pass_us: usize, threads: usize) {
    let all_tenths: usize = order.iter().copied().map(tenths).sum();
    let arrived = &AtomicUsize::new(0);
    // A guest's clocks run on while the host gives it no time, so there the rows are counted.
    let row_ns = cfg!(feature = "guest").then(time_of_row_ns);
    let work = move |thread: usize| {
        let mut deadline_ns = cpu_ns();
        for (turn, &tensor) in order.iter().cycle().take(passes * order.len()).enumerate() {
            let part_bytes = TENSOR_BYTES / threads;
            let part = &weights[tensor * TENSOR_BYTES + thread * part_bytes..][..part_bytes];
            let time_ns = 1000 * pass_us * tenths(tensor) / all_tenths;
            deadline_ns += time_ns as i64;
            match row_ns {
                Some(row_ns) => digest_often(part, time_ns / row_ns),
                None => compute_until(deadline_ns, part),
            }
            arrived.fetch_add(1, SeqCst);
            let waited_from_ns = (threads > 1).then(cpu_ns);
            // There may be more threads than CPUs.
            while arrived.load(SeqCst) < (turn + 1) * threads {
                thread::yield_now();
            }
            deadline_ns += waited_from_ns.map_or(0, |from_ns| cpu_ns() - from_ns);
        }
    };
    thread::scope(|scope| {
        (1..threads).for_each(|thread| drop(scope.spawn(move || work(thread))));
        work(0);
    });
}

/// Works on rows in no order.
pub fn at_random(weights: &[u8], milliseconds: usize) {
    let (deadline_ns, mut state) = (cpu_ns() + 1_000_000 * milliseconds as i64, 1u64);
    while cpu_ns() < deadline_ns {
        for _ in 0..ROWS_BETWEEN_READINGS {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let row = (state >> 33) as usize % (weights.len() / ROW_BYTES);
            black_box(digest(&weights[row * ROW_BYTES..][..ROW_BYTES]));
        }
    }
}

/// Reads each tensor once, as fast as memory allows.
pub fn stream(weights: &[u8]) {
    for row in weights.chunks(ROW_BYTES) {
        // SAFETY: each reference is to a byte of the row.
        black_box(
            black_box(row)
                .iter()
                .step_by(64)
                .map(|byte| unsafe { std::ptr::read_volatile(byte) })
                .max(),
        );
    }
}

/// A fixed amount of arithmetic.
pub fn digest_often(weights: &[u8], rows: usize) {
    weights.chunks(ROW_BYTES).cycle().take(rows).for_each(|row| _ = black_box(digest(row)));
}

/// Waits as a worker does at a barrier, with a pointer to weights at hand.
pub fn spin_beside(weights: &[u8], milliseconds: usize) {
    let deadline_ns = cpu_ns() + 1_000_000 * milliseconds as i64;
    for row in weights.chunks(ROW_BYTES).cycle().take_while(|_| cpu_ns() < deadline_ns) {
        (0..10_000).for_each(|_| spin_loop());
        black_box(row.as_ptr());
    }
}

/// By the fastest of several trials, which nothing interrupted.
fn time_of_row_ns() -> usize {
    const ROWS: usize = 32;
    let trial = |_| {
        let began_ns = cpu_ns();
        digest_often(black_box(&[0; ROW_BYTES]), ROWS);
        (cpu_ns() - began_ns) as usize / ROWS
    };
    (0..20).map(trial).min().unwrap().max(1)
}

fn compute_until(deadline_ns: i64, part: &[u8]) {
    let mut rows = part.chunks(ROW_BYTES).cycle();
    while cpu_ns() < deadline_ns {
        rows.by_ref().take(ROWS_BETWEEN_READINGS).for_each(|row| _ = black_box(digest(row)));
    }
}

#[inline(never)]
fn digest(row: &[u8]) -> u64 {
    row.iter().fold(0, |sum: u64, &byte| sum.wrapping_mul(31) ^ u64::from(byte))
}
