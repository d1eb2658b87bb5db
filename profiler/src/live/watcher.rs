//! The thread that watches one process, and its latest figures.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use faultscope_analysis::{
    live::{frame::Process, history::History},
    running::{Running, Totals},
};
use faultscope_host::options::PowerOptions;
use faultscope_sys::clock::now_ns;
use faultscope_trace::{Event, EventSink, Fact, Header, Outcome, Window, append_fact};
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::discovery::Found;

/// Limits on the recent events that `top` can save as a trace. They are kept in memory, so a run
/// that thrashes reaches the byte limit first.
const SAVED_NS: u64 = 300_000_000_000;
const SAVED_BYTES: u64 = 4 << 20;

#[derive(Default)]
struct Shared {
    latest: Mutex<Option<(Process, Totals)>>,
    window: Mutex<Option<Window>>,
}

pub struct Watcher {
    shared: Arc<Shared>,
    /// `None` once `take_end` has joined it.
    thread: Option<JoinHandle<Result<()>>>,
}

struct Sink {
    pid: u32,
    program: String,
    origin_ns: u64,
    running: Running,
    history: History,
    shared: Arc<Shared>,
}

impl Watcher {
    pub fn start(
        Found { pid, read_models }: Found,
        power: PowerOptions,
        keeps_trace: bool,
    ) -> Self {
        let shared = Arc::<Shared>::default();
        let for_sink = shared.clone();
        let sink_for = move |header: &Header| {
            if keeps_trace {
                let (file, renew) = (in_memory(&|_| Ok(()))?, Box::new(in_memory));
                let window = Window::begin(file, renew, header.clone(), SAVED_NS, SAVED_BYTES)?;
                *lock(&for_sink.window) = Some(window);
            }
            let command = header.masked().command;
            let program =
                command.first().and_then(|word| Path::new(word).file_name()).unwrap_or_default();
            let (program, origin_ns) =
                (program.to_string_lossy().into_owned(), header.clock.monotonic_ns);
            Ok(Sink {
                pid,
                program,
                origin_ns,
                running: Running::new(header),
                history: History::default(),
                shared: for_sink,
            })
        };
        let thread =
            thread::spawn(move || faultscope_capture::watch(pid, read_models, power, sink_for));
        Self { shared, thread: Some(thread) }
    }

    pub fn process(&self) -> Option<Process> {
        lock(&self.shared.latest).as_ref().map(|(process, _)| process.clone())
    }

    pub fn totals(&self) -> Option<Totals> {
        lock(&self.shared.latest).as_ref().map(|(_, totals)| totals.clone())
    }

    /// The thread's result, returned only by the first call after it has finished.
    pub fn take_end(&mut self) -> Option<Result<()>> {
        let ended = self.thread.take_if(|thread| thread.is_finished())?.join();
        Some(ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }

    /// The events of the last few minutes, as the bytes of a trace file.
    pub fn trace(&self) -> Result<Vec<u8>> {
        let mut window = lock(&self.shared.window);
        let window = window.as_mut().context("nothing has been kept")?;
        window.trim()?;
        let mut bytes = vec![0; window.file().metadata()?.len() as usize];
        window.file().read_exact_at(&mut bytes, 0)?;
        let outcome =
            Outcome { on_request: true, killed_for_memory: Some(false), ..Outcome::default() };
        append_fact(&mut bytes, Fact::End(outcome))?;
        Ok(bytes)
    }
}

impl EventSink for Sink {
    fn write(&mut self, event: &Event) -> io::Result<()> {
        self.running.add(event);
        lock(&self.shared.window).as_mut().map_or(Ok(()), |window| window.write(event))
    }

    fn flush(&mut self) -> io::Result<()> {
        let time_ns = now_ns() - self.origin_ns;
        let (totals, parts) = self.running.take(time_ns);
        self.history.add(time_ns, &totals);
        let process = self.history.describe(self.pid, &self.program, &totals, parts);
        *lock(&self.shared.latest) = Some((process, totals));
        lock(&self.shared.window).as_mut().map_or(Ok(()), EventSink::flush)
    }
}

fn in_memory(fill: &dyn Fn(&File) -> io::Result<()>) -> io::Result<File> {
    let file = File::from(memfd_create("faultscope", MFdFlags::MFD_CLOEXEC)?);
    fill(&file).map(|()| file)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
