//! Measures how fast threads can read from RAM.
//!
//! The usual way is a buffer many times the size of the CPU's caches, but on a phone that could
//! evict the model. This one is small, and is flushed from the caches before each round.

use std::{
    fs, io,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
    time::{Duration, Instant},
};

use memmap2::MmapMut;

const BUFFER_BYTES: usize = 6 << 20;
/// Threads take chunks as they finish, so that a slow core does not hold the others back.
const CHUNK_BYTES: usize = 128 << 10;
const CHUNKS: usize = BUFFER_BYTES / CHUNK_BYTES;
const LINE_BYTES: usize = 64;
/// The earlier rounds give an idle CPU time to raise its clock, and do not count.
const ROUNDS: usize = 24;
const COUNTED_ROUNDS: usize = 15;
/// Where rounds are slow, as on a busy machine, they stop after this long.
const TIME_LIMIT: Duration = Duration::from_millis(100);

#[cfg(target_arch = "x86_64")]
type Vector = std::arch::x86_64::__m128i;
#[cfg(target_arch = "aarch64")]
type Vector = std::arch::aarch64::uint8x16_t;

pub struct Gauge(MmapMut);

/// What the threads of one measurement share. The counters run on from round to round.
#[derive(Default)]
struct Progress {
    ready_threads: AtomicUsize,
    is_over: AtomicBool,
    /// How many chunks may be taken.
    offered: AtomicUsize,
    taken: AtomicUsize,
    finished: AtomicUsize,
}

impl Gauge {
    pub fn new() -> io::Result<Self> {
        let mut buffer = MmapMut::map_anon(BUFFER_BYTES)?;
        buffer.fill(1);
        Ok(Self(buffer))
    }

    /// The bytes a second of each round, slowest first.
    pub fn rounds(&self, threads: usize) -> io::Result<Vec<u64>> {
        let progress = &Progress::default();
        let help = move || {
            progress.ready_threads.fetch_add(1, SeqCst);
            while !progress.is_over.load(SeqCst) {
                self.read_offered(progress);
                std::hint::spin_loop();
            }
        };
        thread::scope(|scope| {
            let spawned = (1..threads)
                .try_for_each(|_| thread::Builder::new().spawn_scoped(scope, help).map(drop));
            let speeds = spawned.map(|()| self.lead(threads - 1, progress));
            progress.is_over.store(true, SeqCst);
            speeds
        })
    }

    fn lead(&self, helpers: usize, progress: &Progress) -> Vec<u64> {
        while progress.ready_threads.load(SeqCst) < helpers {
            thread::yield_now();
        }
        let (began, mut speeds) = (Instant::now(), Vec::new());
        while speeds.is_empty() || (speeds.len() < ROUNDS && began.elapsed() < TIME_LIMIT) {
            flush(&self.0);
            let round_began = Instant::now();
            let offered = progress.offered.fetch_add(CHUNKS, SeqCst) + CHUNKS;
            self.read_offered(progress);
            while progress.finished.load(SeqCst) < offered {
                std::hint::spin_loop();
            }
            speeds.push((BUFFER_BYTES as f64 / round_began.elapsed().as_secs_f64()) as u64);
        }
        speeds.drain(..speeds.len().saturating_sub(COUNTED_ROUNDS));
        speeds.sort_unstable();
        speeds
    }

    fn read_offered(&self, progress: &Progress) {
        let take_next = |taken| (taken < progress.offered.load(SeqCst)).then_some(taken + 1);
        while let Ok(number) = progress.taken.fetch_update(SeqCst, SeqCst, take_next) {
            let chunk = &self.0[number % CHUNKS * CHUNK_BYTES..][..CHUNK_BYTES];
            // One byte of each line would be 40% faster than any loop that uses them all.
            // SAFETY: any bytes make a vector, and each reference is to one in the buffer.
            unsafe {
                for vector in chunk.align_to::<Vector>().1 {
                    std::ptr::read_volatile(vector);
                }
            }
            progress.finished.fetch_add(1, SeqCst);
        }
    }
}

/// The size of the first CPU's largest cache. Many Arm boards do not tell it.
pub fn cache_bytes() -> Option<u64> {
    let caches = fs::read_dir("/sys/devices/system/cpu/cpu0/cache").ok()?.flatten();
    let sizes = caches.filter_map(|cache| fs::read_to_string(cache.path().join("size")).ok());
    sizes
        .filter_map(|size| size.trim().strip_suffix('K')?.parse::<u64>().ok())
        .max()
        .map(|kibibytes| kibibytes << 10)
}

#[cfg(target_arch = "x86_64")]
fn flush(buffer: &[u8]) {
    use std::arch::{asm, x86_64};
    const CLFLUSHOPT: u32 = 1 << 23;
    // `clflush` waits for each line, which takes ten times as long.
    let has_fast_flush = x86_64::__cpuid_count(7, 0).ebx & CLFLUSHOPT != 0;
    // SAFETY: each address is in the buffer, flushing changes no data, and the CPU has the instruction.
    unsafe {
        for line in buffer.chunks(LINE_BYTES).map(<[u8]>::as_ptr) {
            match has_fast_flush {
                true => asm!("clflushopt [{}]", in(reg) line, options(nostack, preserves_flags)),
                false => x86_64::_mm_clflush(line),
            }
        }
        x86_64::_mm_mfence();
    }
}

#[cfg(target_arch = "aarch64")]
fn flush(buffer: &[u8]) {
    use std::arch::asm;
    // SAFETY: each address is in the buffer, and flushing changes no data. Linux lets a program do so.
    unsafe {
        for line in buffer.chunks(LINE_BYTES).map(<[u8]>::as_ptr) {
            asm!("dc civac, {}", in(reg) line, options(nostack, preserves_flags));
        }
        asm!("dsb sy", options(nostack, preserves_flags));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With more helpers than CPUs, some are always about to take a chunk when the rounds end.
    #[test]
    fn a_measurement_ends_wherever_its_helpers_are() {
        let gauge = Gauge::new().unwrap();
        for _ in 0..10 {
            let speeds = gauge.rounds(8).unwrap();
            assert!(speeds[0] > 0 && speeds.is_sorted());
        }
    }
}
