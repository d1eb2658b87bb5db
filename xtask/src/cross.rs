//! Static builds, for this machine's architecture or the other.

use std::{env::consts::ARCH, path::Path};

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

use crate::toolchain;

/// `cargo VERB` for a static `x86_64` or `aarch64` binary, with whatever that needs installed.
pub fn static_cargo<'a>(sh: &'a Shell, verb: &str, arch: &str) -> Result<Cmd<'a>> {
    let target = format!("{arch}-unknown-linux-gnu");
    let mut cargo = cmd!(sh, "cargo {verb} --locked --target {target}")
        .env("RUSTFLAGS", "-C target-feature=+crt-static");
    if arch != ARCH {
        let linker = format!("{arch}-linux-gnu-gcc");
        let compiler = format!("gcc-{}-linux-gnu", arch.replace('_', "-"));
        let library =
            format!("libc6-dev-{}-cross", if arch == "x86_64" { "amd64" } else { "arm64" });
        let archive = format!("/usr/{arch}-linux-gnu/lib/libc.a");
        toolchain::debian_packages(sh, &[(&linker, &compiler), (&archive, &library)])?;
        cargo = cargo.env(
            format!("CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_")),
            linker,
        );
    }
    let has_std =
        Path::new(&cmd!(sh, "rustc --print target-libdir --target {target}").read()?).exists();
    if has_std { Ok(cargo) } else { toolchain::building_std(sh, cargo, "std") }
}
