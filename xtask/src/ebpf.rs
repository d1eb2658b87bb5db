//! `cargo xtask build-ebpf`: builds the checked-in eBPF objects, and a stamp of hashes that shows
//! whether they are up to date.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};
use xshell::{Cmd, Shell, cmd};

use crate::{toolchain, tools};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];
const OBJECTS: &str = "profiler/capture/objects";
const STAMP: &str = "profiler/capture/objects/stamp.sha256";
const LINKER_VERSION: &str = "0.13.0";
const LLVM_VERSION: &str = "22";

pub fn build(sh: &Shell) -> Result<()> {
    let path = toolchain::path_with(&linker(sh)?.join("bin"))?;
    for arch in ARCHITECTURES {
        cargo(sh, "build", arch)?.env("PATH", &path).run()?;
        let built = format!("target/ebpf-{arch}/bpfel-unknown-none/ebpf/programs");
        sh.write_file(format!("{OBJECTS}/{arch}.o"), sh.read_binary_file(built)?)?;
    }
    Ok(sh.write_file(STAMP, stamp(sh)?)?)
}

pub fn clippy(sh: &Shell) -> Result<()> {
    for arch in ARCHITECTURES {
        cargo(sh, "clippy", arch)?.args(["--", "-D", "warnings"]).run()?;
    }
    Ok(())
}

/// Needs no BPF toolchain, so every `cargo xtask test` runs it.
pub fn check_current(sh: &Shell) -> Result<()> {
    ensure!(
        sh.read_file(STAMP)? == stamp(sh)?,
        "the objects in {OBJECTS} are stale; run `cargo xtask build-ebpf` and commit the result"
    );
    Ok(())
}

fn cargo<'a>(sh: &'a Shell, verb: &str, arch: &str) -> Result<Cmd<'a>> {
    let command =
        cmd!(sh, "cargo {verb} --locked -p faultscope-ebpf --features programs --profile ebpf")
            .args([
                "--target",
                "bpfel-unknown-none",
                "--target-dir",
                &format!("target/ebpf-{arch}"),
            ])
            .env("RUSTFLAGS", format!("--cfg bpf_target_arch=\"{arch}\""));
    toolchain::building_std(sh, command, "core")
}

/// A digest of the programs' sources, of their libraries' versions, and of each object.
fn stamp(sh: &Shell) -> Result<String> {
    let mut inputs = Sha256::new();
    for file in files_below(&sh.current_dir().join("profiler-ebpf"))? {
        inputs.update(fs::read_to_string(file)?.replace("\r\n", "\n"));
    }
    let lock = sh.read_file("Cargo.lock")?.replace("\r\n", "\n");
    for package in lock.split("[[package]]\n") {
        if package.starts_with("name = \"aya-ebpf") {
            package.lines().take(2).for_each(|line| inputs.update(line));
        }
    }
    let mut stamp = format!("{:x}  inputs\n", inputs.finalize());
    for arch in ARCHITECTURES {
        let object = sh.read_binary_file(format!("{OBJECTS}/{arch}.o"))?;
        stamp += &format!("{:x}  {arch}.o\n", Sha256::digest(object));
    }
    Ok(stamp)
}

fn files_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            files.extend(files_below(&path)?);
        } else if path.extension().is_some_and(|suffix| suffix == "rs" || suffix == "toml") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn linker(sh: &Shell) -> Result<PathBuf> {
    tools::install_once(&format!("bpf-linker-{LINKER_VERSION}"), &[LLVM_VERSION], |_, prefix| {
        let config = format!("llvm-config-{LLVM_VERSION}");
        toolchain::debian_packages(sh, &[(&config, &format!("llvm-{LLVM_VERSION}-dev"))])?;
        let llvm = cmd!(sh, "{config} --bindir").read()?;
        cmd!(sh, "cargo install bpf-linker --locked --version {LINKER_VERSION} --root {prefix}")
            .args(["--no-default-features", "--features", &format!("llvm-{LLVM_VERSION}")])
            .env("PATH", toolchain::path_with(llvm.as_ref())?)
            .run()
            .context("could not build bpf-linker")
    })
}
