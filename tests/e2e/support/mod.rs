//! A scratch folder with generated model files, and ways to trace in it.

mod files;
mod report;
mod server;

use std::{
    env, fs,
    io::{BufRead, BufReader},
    os::{
        fd::AsRawFd,
        unix::{fs::PermissionsExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    time::{Duration, Instant},
};

pub use files::*;
pub use report::*;
pub use server::*;

pub const MIB: u64 = 1 << 20;
pub const NOBODY: u32 = 65534;

/// Cargo's binaries are one folder above the test binary, on the host and in a guest alike.
pub fn program(name: &str) -> PathBuf {
    env::current_exe().unwrap().parent().unwrap().with_file_name(name)
}

/// A file of the repository, which a guest does not have.
pub fn in_repository(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name)
}

pub fn page_size() -> u64 {
    // SAFETY: the call takes a plain number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub fn words(text: &str) -> Vec<&str> {
    text.split_whitespace().collect()
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", text(&output.stderr));
}

pub fn signal(pid: u32, signal: i32) {
    // SAFETY: the call takes plain numbers.
    assert_eq!(unsafe { libc::kill(pid as i32, signal) }, 0);
}

/// Waits for something that must happen; the limit only keeps a failure from hanging.
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_done() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

pub fn status_field(pid: u32, key: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status
        .lines()
        .find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned()))
}

/// The folder of a process's memory cgroup.
pub fn memory_cgroup(pid: u32) -> Option<String> {
    let lines = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let find = |mark, root| {
        lines.lines().find_map(|line| Some(format!("{root}{}", line.split_once(mark)?.1)))
    };
    let folder =
        find(":memory:", "/sys/fs/cgroup/memory").or_else(|| find("0::", "/sys/fs/cgroup"))?;
    (folder.contains("faultscope-") && std::path::Path::new(&folder).exists()).then_some(folder)
}

/// Asserts that a busy process uses another 50 ms of CPU time, and is not stopped afterwards.
#[track_caller]
pub fn assert_runs_on(pid: u32) {
    let ticks = || {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let user_and_system = &words(stat.rsplit_once(')').unwrap().1)[11..13];
        user_and_system.iter().map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
    };
    let before = ticks();
    wait_until("the target runs", || ticks() > before + 5);
    assert!(!status_field(pid, "State").unwrap().starts_with(['T', 't']));
}

/// Starts `command` with pipes, and waits for its first line of output.
pub fn start(command: &mut Command) -> (Child, String) {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, line)
}

pub struct Scratch(tempfile::TempDir);

impl Scratch {
    /// A world-writable folder in /var/tmp, because /tmp may be a tmpfs, which cannot be evicted.
    pub fn new() -> Self {
        let folder =
            tempfile::Builder::new().prefix("faultscope-test-").tempdir_in("/var/tmp").unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    /// With a generated GGUF file named `model`.
    pub fn with_model(mebibytes: u64) -> Self {
        let scratch = Self::new();
        write_gguf(&scratch.path("model"), mebibytes);
        scratch
    }

    /// Drops a file from the page cache.
    pub fn evict(&self, name: &str) {
        let file = fs::File::open(self.path(name)).unwrap();
        // SAFETY: the call takes plain numbers.
        unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    }

    /// How much of a file is in the page cache, by `mincore`.
    pub fn cached_mebibytes(&self, name: &str) -> u64 {
        let file = fs::File::open(self.path(name)).unwrap();
        let map = memmap2::MmapOptions::new().map_raw_read_only(&file).unwrap();
        let mut states = vec![0u8; map.len().div_ceil(page_size() as usize)];
        // SAFETY: `states` has a byte for each page of the mapping.
        unsafe { libc::mincore(map.as_mut_ptr().cast(), map.len(), states.as_mut_ptr()) };
        states.iter().filter(|&state| state & 1 != 0).count() as u64 * page_size() / MIB
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// Starts `known-access` or `known-engine` untraced, and waits for its first line of output.
    pub fn start(&self, name: &str, actions: &str) -> (Child, String) {
        start(self.command(program(name)).args(words(actions)))
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_remove("SUDO_UID").stdin(Stdio::null());
        // A shell starts a background job with SIGINT ignored, and every descendant inherits that.
        // SAFETY: `signal` may be called between fork and exec, and installs no handler here.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        command
    }

    /// With the machine's C compiler, which a guest does not have.
    pub fn compile(&self, source: &str, options: &str) {
        self.write("source.c", source);
        run(self.command("cc").arg("source.c").args(words(options)));
    }

    pub fn faultscope(&self, arguments: &str) -> Command {
        let mut command = self.command(program("faultscope"));
        command.args(words(arguments));
        command
    }

    /// `faultscope trace`, to which the caller appends the command. `FAULTSCOPE_TEST_BACKEND`
    /// selects the back end unless `options` does.
    pub fn tracer(&self, options: &str) -> Command {
        let backend =
            env::var("FAULTSCOPE_TEST_BACKEND").ok().filter(|_| !options.contains("--backend"));
        let backend = backend.map_or(String::new(), |name| format!("--backend {name}"));
        self.faultscope(&format!("trace --json run.json {backend} {options}"))
    }

    /// Traces the known-access program.
    pub fn trace(&self, options: &str, actions: &str) -> Report {
        self.traced(
            self.tracer(options).arg("--").arg(program("known-access")).args(words(actions)),
        )
    }

    /// Traces the known-access program that has llama.cpp's functions.
    pub fn trace_engine(&self, options: &str, actions: &str) -> Report {
        self.traced(
            self.tracer(options).arg("--").arg(program("known-engine")).args(words(actions)),
        )
    }

    /// Runs a `tracer` whose command must succeed, and whose trace must be complete and lossless.
    pub fn traced(&self, tracer: &mut Command) -> Report {
        let report = self.report(&tracer.output().unwrap());
        assert_eq!(report.status, Some(0), "{}", report.stderr);
        assert_eq!(
            (&report.json["complete"], &report.json["lost_events"]),
            (&true.into(), &0.into()),
            "{}",
            report.stderr
        );
        report
    }

    /// Runs a faultscope command that may fail.
    pub fn output(&self, arguments: &str) -> Output {
        self.faultscope(arguments).output().unwrap()
    }

    /// The stdout of a faultscope command that must succeed.
    #[track_caller]
    pub fn printed(&self, arguments: &str) -> String {
        let output = self.output(arguments);
        assert!(
            output.status.success(),
            "{arguments}: {}{}",
            text(&output.stdout),
            text(&output.stderr)
        );
        text(&output.stdout)
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    pub fn replay(&self, trace: &str) -> Report {
        let output = self.output(&format!("report {trace} --format json"));
        Report::new(serde_json::from_slice(&output.stdout).unwrap(), &output)
    }

    /// Closes a running tracer's stdin, and waits for its report.
    pub fn finish(&self, tracer: Child) -> Report {
        self.report(&tracer.wait_with_output().unwrap())
    }

    pub fn report(&self, output: &Output) -> Report {
        let stderr = text(&output.stderr);
        let json =
            fs::read(self.path("run.json")).unwrap_or_else(|_| panic!("no report:\n{stderr}"));
        // Shown when the test fails.
        println!("{}", stderr.rsplit_once(" on Linux").map_or(&*stderr, |(_, table)| table));
        Report::new(serde_json::from_slice(&json).unwrap(), output)
    }
}
