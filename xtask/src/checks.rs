//! `cargo xtask lint` and `cargo xtask test`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{
    debian, ebpf,
    engines::{LLAMA_F5E6915, Release},
    field, models,
    python_package::PYTEST,
    toolchain, tools, vm,
};

const LINTERS: &[&str] = &["ruff==0.17.8", "mypy==2.5.0", "numpy==2.4.6", PYTEST];
/// What the tests run, as program and Debian package.
const TEST_PROGRAMS: &[(&str, &str)] = &[
    ("cc", "gcc"),
    ("gdb", "gdb"),
    ("chromium", "chromium"),
    ("/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf", "fonts-dejavu-core"),
    ("script", "bsdutils"),
    ("mkfs.btrfs", "btrfs-progs"),
    ("mkfs.ext4", "e2fsprogs"),
    ("bindfs", "bindfs"),
    ("/sbin/mount.fuse", "fuse3"),
    ("setpriv", "util-linux"),
    ("zip", "zip"),
    ("curl", "curl"),
    ("tmux", "tmux"),
    ("ip", "iproute2"),
    ("ssh", "openssh-client"),
    ("sudo", "sudo"),
    ("/usr/share/keyrings/debian-archive-keyring.gpg", "debian-archive-keyring"),
];
/// What the tests' devices are made of, with the libraries that a base system lacks.
const DEVICE_PACKAGES: &[&str] = &[
    "openssh-server",
    "libwrap0",
    "libnsl2",
    "tcsh",
    "mksh",
    "toybox",
    "libbrotli1",
    "libprotobuf32",
    "libusb-1.0-0",
];
const ADB_PACKAGES: &[&str] = &[
    "adb",
    "adbd",
    "android-libbase",
    "android-libboringssl",
    "android-libcutils",
    "android-liblog",
    "android-libziparchive",
];
/// Only Debian's unstable suite has Perfetto, which needs that suite's own libraries.
const PERFETTO_PACKAGES: &[&str] = &["perfetto", "libc6", "libgcc-s1", "libstdc++6", "zlib1g"];
/// The tests that inject causes of slowness. Other work on the machine would be one cause more.
const NEEDING_QUIET: &str = "causes::";

#[derive(clap::Args)]
pub struct TestArgs {
    /// Run only the tests whose names contain this, and no lints
    filter: Option<String>,
    /// Then run `vm` too
    #[arg(long, conflicts_with = "filter")]
    vm: bool,
}

pub fn lint(sh: &Shell) -> Result<()> {
    ebpf::check_current(sh)?;
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets --features faultscope-tests/guest,faultscope-fuzz/targets -- -D warnings").run()?;
    ebpf::clippy(sh)?;
    let for_mac = cmd!(sh, "cargo clippy --locked -p faultscope --target aarch64-apple-darwin");
    toolchain::building_std(sh, for_mac, "std")?.args(["--", "-D", "warnings"]).run()?;
    tools::node_packages(sh)?;
    cmd!(sh, "npm run --silent lint").run()?;
    let linters = tools::python_env("lint", LINTERS)?.join("bin");
    cmd!(sh, "{linters}/ruff check").run()?;
    cmd!(sh, "{linters}/ruff format --check").run()?;
    Ok(cmd!(sh, "{linters}/mypy").run()?)
}

/// Builds as the caller and runs each test program as root. Nothing is skipped.
pub fn test(sh: &Shell, args: &TestArgs) -> Result<()> {
    toolchain::debian_packages(sh, TEST_PROGRAMS)?;
    let xtask = std::env::current_exe()?;
    models::run(&models::Args { all: false })?;
    debian::unpack_native("device", "bookworm", DEVICE_PACKAGES)?;
    debian::unpack_native("adb", "bookworm-backports", ADB_PACKAGES)?;
    debian::unpack_native("perfetto", "sid", PERFETTO_PACKAGES)?;
    debian::unpack_native("prometheus", "bookworm", &["prometheus"])?;
    let llama_prefix = LLAMA_F5E6915.install(Release::Pinned, "llama-completion")?.prefix;
    let _llama = sh.push_env("FAULTSCOPE_TEST_LLAMA", llama_prefix.join("bin"));
    let _cache = sh.push_env("FAULTSCOPE_DEV_CACHE", tools::cache_dir()?);
    let runner =
        toolchain::sudo(sh)?.map(|sudo| format!("--config=target.'cfg(all())'.runner='{sudo} -E'"));
    let runner = &runner;
    // One at a time: the kernel tests count pages, and others' memory pressure would move them.
    let run_tests = |selection: &[&str]| {
        let tests = cmd!(
            sh,
            "cargo test --locked --workspace {runner...} -- --include-ignored --test-threads=1 {selection...}"
        );
        tests.run().context("the tests failed")
    };
    if let Some(filter) = &args.filter {
        return run_tests(&[filter]);
    }
    tools::node_packages(sh)?;
    cmd!(sh, "cargo test --locked --workspace --no-run").run()?;
    let chores: &[&[&str]] =
        if args.vm { &[&["lint"], &["vm", "--build-only"]] } else { &[&["lint"]] };
    std::thread::scope(|scope| {
        let chores = scope.spawn(|| chores.iter().try_for_each(|task| run_when_idle(&xtask, task)));
        run_tests(&["--skip", NEEDING_QUIET])?;
        field::replay(sh, &sh.current_dir().join("target/debug/faultscope"))?;
        cmd!(sh, "npm test --silent").run().context("the browser tests failed")?;
        chores.join().expect("running a task does not panic")
    })?;
    run_tests(&[NEEDING_QUIET])?;
    if args.vm { vm::run(sh, &vm::Args::default()) } else { Ok(()) }
}

/// Runs a task on the CPU time that the tests leave, which is much, since they mostly wait. Its
/// output is shown when it has ended.
fn run_when_idle(xtask: &Path, task: &[&str]) -> Result<()> {
    let sh = Shell::new()?;
    let output = cmd!(sh, "chrt --idle 0 {xtask} {task...}").ignore_status().output()?;
    eprint!("{}", String::from_utf8_lossy(&[output.stderr, output.stdout].concat()));
    ensure!(output.status.success(), "`cargo xtask {}` failed", task.join(" "));
    Ok(())
}
