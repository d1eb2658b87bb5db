//! System packages and the parts of the Rust toolchain that a stable install lacks.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::tools;

const STD_SOURCES: &str = "lib/rustlib/src/rust/library";

/// Installs the Debian package of each `(program, package)` whose program is missing.
pub fn debian_packages(sh: &Shell, needs: &[(&str, &str)]) -> Result<()> {
    let missing = needs.iter().filter(|(program, _)| !is_installed(program));
    let packages: Vec<_> = missing.map(|(_, package)| *package).collect();
    if packages.is_empty() { Ok(()) } else { install_packages(sh, &packages) }
}

pub fn install_packages(sh: &Shell, packages: &[&str]) -> Result<()> {
    let sudo = sudo(sh)?;
    let apt = || cmd!(sh, "env {sudo...} env DEBIAN_FRONTEND=noninteractive apt-get -qq");
    // One unreachable source fails the update and does not matter.
    apt().arg("update").ignore_status().run()?;
    let install = apt().args(["install", "-y", "--no-install-recommends"]).args(packages);
    install.run().with_context(|| format!("install these, then try again: {}", packages.join(" ")))
}

fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(["/usr/sbin".into()]).any(|folder| folder.join(program).exists())
}

/// `sudo`, unless this is root already.
pub fn sudo(sh: &Shell) -> Result<Option<&'static str>> {
    Ok((cmd!(sh, "id -u").read()? != "0").then_some("sudo"))
}

/// `$PATH` with `folder` first.
pub fn path_with(folder: &Path) -> Result<OsString> {
    let path = env::var_os("PATH").unwrap_or_default();
    Ok(env::join_paths([folder.to_owned()].into_iter().chain(env::split_paths(&path)))?)
}

/// Makes a cargo command build these standard crates from source, for a target with none installed.
pub fn building_std<'a>(sh: &Shell, cargo: Cmd<'a>, crates: &str) -> Result<Cmd<'a>> {
    let cargo = cargo.arg(format!("-Zbuild-std={crates}")).env("RUSTC_BOOTSTRAP", "1");
    Ok(cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", std_sources(sh)?))
}

/// The standard library's sources: the toolchain's if installed, else from conda-forge or rustup.
fn std_sources(sh: &Shell) -> Result<PathBuf> {
    let installed = Path::new(&cmd!(sh, "rustc --print sysroot").read()?).join(STD_SOURCES);
    let version = cmd!(sh, "rustc --version").read()?;
    let version = version.split(' ').nth(1).context("rustc gave no version")?;
    let (name, package) = (format!("rust-src-{version}"), format!("rust-src={version}"));
    if installed.exists() {
        return Ok(installed);
    }
    let from_conda = || Ok(tools::conda_env(&name, &["--no-deps", &package])?.join(STD_SOURCES));
    if is_installed("micromamba") {
        return from_conda();
    }
    cmd!(sh, "rustup component add rust-src").run().map(|()| installed).or_else(|_| from_conda())
}
