//! `doctor --self-test`: traces a known access pattern, and compares the report with it.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    hint::black_box,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use faultscope_analysis::{Metric, Report};
use faultscope_capture::send_marker;
use faultscope_experiments::child_trace::{self, TracedRun, quoting};
use faultscope_text::units::Bytes;
use memmap2::Mmap;
use nix::sys::{
    resource::{UsageWho, getrusage},
    statfs::{TMPFS_MAGIC, statfs},
};
use serde::Serialize;
use tempfile::TempDir;

/// The hidden subcommand that makes the accesses.
pub const COMMAND: &str = "known-accesses";
const FILE_BYTES: usize = 32 << 20;
const REUSED_BYTES: usize = 8 << 20;
const CALLS: u64 = 5;
const BYTES_TOLERANCE: u64 = 256 << 10;
/// The program's own count includes faults on its code.
const FAULTS_TOLERANCE: u64 = 2;

#[derive(Serialize)]
pub struct SelfTest {
    pub faultscope: &'static str,
    pub filesystem: Option<String>,
    /// No figure was wrong.
    pub passed: bool,
    pub checks: Vec<Check>,
}

#[derive(Serialize)]
pub struct Check {
    pub what: &'static str,
    pub expected: String,
    pub measured: Option<String>,
    /// `None` if it was not measured.
    pub passed: Option<bool>,
    pub reason: Option<String>,
}

pub fn run() -> Result<SelfTest> {
    let folder = folder_on_a_disk()?;
    let (path, trace) = (folder.path().join("generated"), folder.path().join("run.trace"));
    let mut file = File::create(&path)?;
    // Incompressible data, since the filesystem may compress.
    let noise = (0..FILE_BYTES as u64 / 8).map(|word| word.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    file.write_all(&Vec::from_iter(noise.flat_map(u64::to_le_bytes)))?;
    file.sync_all()?;

    let options = ["--cold".as_ref(), "--model".as_ref(), path.as_os_str()];
    let TracedRun { report, stdout, .. } = traced(&options, Some(&path), &trace)?;
    let own_faults = stdout.trim().parse().context("the traced program printed no count")?;
    let bytes = |what, phase, metric, expected: usize| {
        let found = figure(&report, phase, metric);
        Check::new(what, expected as u64, found, BYTES_TOLERANCE, |bytes| Bytes(bytes).to_string())
    };
    let count = |what, expected, found, tolerance| {
        Check::new(what, expected, found, tolerance, |count| count.to_string())
    };
    let probed =
        traced(&["--probe".as_ref(), "call=faultscope_known_call".as_ref()], None, &trace)?;
    let calls = match probed.report.phase("call") {
        Some(phase) => Ok(phase.row.steps),
        None if probed.report.warnings.iter().any(|text| text.starts_with("--probe")) => {
            Err("functions cannot be probed here".to_owned())
        }
        None => Ok(0),
    };
    let checks = vec![
        bytes("loaded by a cold scan", "scan", Metric::Loaded, FILE_BYTES),
        count(
            "its major faults, by its own count",
            own_faults,
            figure(&report, "scan", Metric::MajorFaults),
            FAULTS_TOLERANCE,
        ),
        bytes("loaded by a warm pass", "reuse", Metric::Loaded, 0),
        bytes("used by that pass", "reuse", Metric::WorkingSet, REUSED_BYTES),
        count("calls of a probed function", CALLS, calls, 0),
    ];
    Ok(SelfTest {
        faultscope: env!("CARGO_PKG_VERSION"),
        filesystem: report.files.first().and_then(|file| file.filesystem.clone()),
        passed: checks.iter().all(|check| check.passed != Some(false)),
        checks,
    })
}

impl Check {
    fn new(
        what: &'static str,
        expected: u64,
        found: Result<u64, String>,
        tolerance: u64,
        show: fn(u64) -> String,
    ) -> Self {
        let measured = found.as_ref().ok().copied();
        Self {
            what,
            expected: show(expected),
            measured: measured.map(show),
            passed: measured.map(|measured| measured.abs_diff(expected) <= tolerance),
            reason: found.err(),
        }
    }
}

fn figure(report: &Report, phase: &str, metric: Metric) -> Result<u64, String> {
    let phase = report.phase(phase).ok_or("the program's markers were not received")?;
    metric.of(&phase.row).map(|figure| figure as u64).map_err(str::to_owned)
}

fn traced(options: &[&OsStr], file: Option<&Path>, trace: &Path) -> Result<TracedRun> {
    let myself = env::current_exe()?;
    let command =
        [myself.as_os_str(), COMMAND.as_ref()].into_iter().chain(file.map(Path::as_os_str));
    let run = child_trace::trace(options, &Vec::from_iter(command), trace)?;
    ensure!(
        run.report.exit_code == Some(0),
        quoting("the traced program failed".to_owned(), &run.stderr)
    );
    Ok(run)
}

/// A file on tmpfs cannot be evicted, so it is never cold. The folder is world-readable because
/// under sudo the traced program runs as the invoking user.
fn folder_on_a_disk() -> Result<TempDir> {
    let folders = ["/var/tmp", "/data/local/tmp", "."].map(PathBuf::from);
    let on_disk = folders
        .iter()
        .filter(|folder| statfs(*folder).is_ok_and(|stat| stat.filesystem_type() != TMPFS_MAGIC));
    let mut made = on_disk.filter_map(|folder| TempDir::with_prefix_in("faultscope-", folder).ok());
    let folder = made.next().context("--self-test must be run in a writable folder on a disk")?;
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755))?;
    Ok(folder)
}

/// The traced program. With a file, scans it and prints its own count of major faults. Without one,
/// calls `faultscope_known_call`.
pub fn make_accesses(file: Option<&Path>) -> Result<()> {
    let Some(file) = file else {
        (0..CALLS).for_each(|call| black_box(faultscope_known_call as extern "C" fn(u64))(call));
        return Ok(());
    };
    // SAFETY: the file was made for this run, and nothing writes to it.
    let map = unsafe { Mmap::map(&File::open(file)?) }?;
    let scan = |length: usize| black_box(map.iter().take(length).step_by(4096).copied().max());
    let major_faults = || getrusage(UsageWho::RUSAGE_SELF).map(|usage| usage.major_page_faults());
    send_marker("phase scan")?;
    let before = major_faults()?;
    scan(FILE_BYTES);
    println!("{}", major_faults()? - before);
    send_marker("phase reuse")?;
    scan(REUSED_BYTES);
    send_marker("phase idle")
}

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn faultscope_known_call(number: u64) {
    black_box(("known call", number));
    // An arm64 breakpoint misses calls for a moment after a hit.
    std::thread::sleep(std::time::Duration::from_millis(20));
}
