//! Real arm64 kernels under QEMU, and `cargo xtask vm`, which runs the end-to-end tests on them.

mod image;

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{cross, toolchain};

pub struct Guest {
    name: &'static str,
    suite: &'static str,
    /// A pattern for the kernel's package; the newest match is taken.
    package: &'static str,
    page_size: u32,
    /// Whether it also runs the tests of an ordinary user.
    as_user: bool,
}

const GUESTS: [Guest; 3] = [
    Guest {
        name: "5.10",
        suite: "bullseye",
        package: r"^linux-image-5\.10\.0-[0-9]+-cloud-arm64$",
        page_size: 4096,
        as_user: true,
    },
    Guest {
        name: "6.1",
        suite: "bookworm",
        package: r"^linux-image-6\.1\.0-[0-9]+-cloud-arm64$",
        page_size: 4096,
        as_user: false,
    },
    Guest {
        name: "6.12",
        suite: "bookworm-backports",
        package: r"^linux-image-6\.12\..*-arm64-16k$",
        page_size: 16384,
        as_user: false,
    },
];

const PROGRAMS: &[(&str, &str)] = &[
    ("qemu-system-aarch64", "qemu-system-arm"),
    ("mkfs.ext4", "e2fsprogs"),
    ("cpio", "cpio"),
    ("depmod", "kmod"),
    ("xz", "xz-utils"),
    ("/usr/share/keyrings/debian-archive-keyring.gpg", "debian-archive-keyring"),
];
/// What `init.sh` prints last when all is well.
const PASSED: &str = "the guest's job is done";
const TIME_LIMIT_SECONDS: &str = "2400";

#[derive(clap::Args, Default)]
pub struct Args {
    /// Boot only this kernel
    #[arg(long, value_parser = GUESTS.map(|guest| guest.name))]
    kernel: Option<String>,
    /// Run the tests whose names contain this, instead of the usual set
    filter: Option<String>,
    /// Only install and build what the guests need
    #[arg(long)]
    build_only: bool,
}

pub fn run(sh: &Shell, args: &Args) -> Result<()> {
    toolchain::debian_packages(sh, PROGRAMS)?;
    let work = sh.create_dir("target/vm")?;
    stage_programs(sh, &work.join("disk"))?;
    if args.build_only {
        return Ok(());
    }
    sh.write_file(work.join("disk/job.sh"), include_str!("tests.sh"))?;
    sh.write_file(work.join("disk/filter"), args.filter.as_deref().unwrap_or_default())?;
    let mut boots = Vec::new();
    for guest in
        GUESTS.iter().filter(|guest| args.kernel.as_ref().is_none_or(|name| name == guest.name))
    {
        boots.push((guest, image::assemble(sh, guest, &work)?));
    }
    // Emulation is slow and the guests wait a lot, so they run side by side.
    let results: Vec<_> = std::thread::scope(|scope| {
        let running: Vec<_> =
            boots.iter().map(|(guest, image)| scope.spawn(|| boot(guest, image))).collect();
        running.into_iter().map(|guest| guest.join().expect("booting does not panic")).collect()
    });
    boots.iter().try_for_each(|(_, image)| sh.remove_path(&image.disk))?;
    results.into_iter().collect()
}

/// Runs a shell script as root on one kernel. Its /var/tmp has our programs in `bin`, and whatever
/// `fill` adds. Gives a copy of the /var/tmp/results that it leaves.
pub fn run_job(
    sh: &Shell,
    name: &str,
    kernel: &str,
    script: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let guest = GUESTS.iter().find(|guest| guest.name == kernel).context("no such guest")?;
    toolchain::debian_packages(sh, PROGRAMS)?;
    let work = sh.create_dir(format!("target/vm/{name}"))?;
    let (contents, results) = (work.join("disk"), work.join("results"));
    stage_programs(sh, &contents)?;
    sh.write_file(contents.join("job.sh"), script)?;
    fill(&contents)?;
    let image = image::assemble(sh, guest, &work)?;
    sh.remove_path(&results)?;
    let outcome = boot(guest, &image).and_then(|()| image.copy_out("results", &work));
    sh.remove_path(&image.disk)?;
    sh.remove_path(&contents)?;
    outcome.map(|()| results)
}

/// Lays the programs out as in a target folder, which is where the tests look for them.
fn stage_programs(sh: &Shell, disk: &Path) -> Result<()> {
    let packages = [
        "-p",
        "faultscope",
        "-p",
        "faultscope-tests",
        "--bins",
        "--test",
        "e2e",
        "--features=guest",
    ];
    let build = cross::static_cargo(sh, "build", "aarch64")?
        .args(packages)
        .env("CARGO_PROFILE_DEV_DEBUG", "false");
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    sh.remove_path(disk)?;
    sh.create_dir(disk.join("bin/deps"))?;
    for message in messages.lines() {
        let message: serde_json::Value = serde_json::from_str(message)?;
        if let Some((program, name)) =
            message["executable"].as_str().zip(message["target"]["name"].as_str())
        {
            sh.copy_file(
                program,
                disk.join(if name == "e2e" { "bin/deps" } else { "bin" }).join(name),
            )?;
        }
    }
    Ok(())
}

fn boot(guest: &Guest, image: &image::Image) -> Result<()> {
    let sh = Shell::new()?;
    let (kernel, initramfs, disk) = (&image.kernel, &image.initramfs, &image.disk);
    let command_line = format!(
        "console=ttyAMA0 quiet panic=-1 PAGE_SIZE={} AS_USER={}",
        guest.page_size, guest.as_user
    );
    // With a thread for each CPU, QEMU 7.2 misses about one in 500 of the code patches that turn a
    // tracepoint on, and that tracepoint then never fires.
    let qemu = cmd!(
        sh,
        "timeout --foreground {TIME_LIMIT_SECONDS} qemu-system-aarch64 -accel tcg,thread=single
         -M virt -cpu neoverse-n1 -smp 2 -m 1024
         -display none -monitor none -serial stdio -nic none -no-reboot
         -kernel {kernel} -initrd {initramfs} -append {command_line}
         -drive file={disk},if=none,id=disk,format=raw,cache=unsafe -device virtio-blk-device,drive=disk"
    );
    let mut qemu = Command::from(qemu).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let mut passed = false;
    for line in BufReader::new(qemu.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        passed |= line == PASSED;
        println!("[{}] {line}", guest.name);
    }
    let status = qemu.wait()?;
    ensure!(passed && status.success(), "the job failed on Linux {} (QEMU: {status})", guest.name);
    Ok(())
}
