//! `cargo xtask dist`: static binaries, named so that `--adb` and `--ssh` find the device's build.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use object::{Architecture, File, Object, elf::PT_INTERP, read::elf::ProgramHeader};
use sha2::{Digest, Sha256};
use xshell::Shell;

use crate::cross;

const ARCHITECTURES: [(&str, Architecture); 2] =
    [("x86_64", Architecture::X86_64), ("aarch64", Architecture::Aarch64)];
const FOLDER: &str = "target/dist";

pub fn run(sh: &Shell) -> Result<()> {
    let (mut built, mut checksums) = (Vec::new(), String::new());
    for (arch, machine) in ARCHITECTURES {
        let cargo = cross::static_cargo(sh, "build", arch)?;
        cargo.args(["--release", "-p", "faultscope", "--target-dir", "target"]).run()?;
        let path = format!("target/{arch}-unknown-linux-gnu/release/faultscope");
        let bytes = sh.read_binary_file(&path)?;
        verify(&bytes, machine).with_context(|| format!("{path} cannot be shipped"))?;
        let name = format!("faultscope-{arch}");
        checksums += &format!("{:x}  {name}\n", Sha256::digest(&bytes));
        built.push((path, name));
    }
    // The folder is replaced only after both builds, so that a failure leaves no mix of versions.
    let folder = Path::new(FOLDER);
    sh.remove_path(folder)?;
    sh.write_file(folder.join("SHA256SUMS"), &checksums)?;
    for (path, name) in built {
        sh.copy_file(path, folder.join(name))?;
    }
    print!("In {FOLDER}:\n{checksums}");
    Ok(())
}

fn verify(bytes: &[u8], machine: Architecture) -> Result<()> {
    let File::Elf64(elf) = File::parse(bytes)? else { bail!("it is not a 64-bit ELF file") };
    let found = elf.architecture();
    ensure!(found == machine, "it is built for {found:?}, not {machine:?}");
    ensure!(
        elf.elf_program_headers().iter().all(|header| header.p_type(elf.endian()) != PT_INTERP),
        "it is linked dynamically; unset CARGO_ENCODED_RUSTFLAGS, which overrides the task's flags"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_dynamic_or_foreign_binary_is_refused() {
        let myself = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        for (arch, machine) in super::ARCHITECTURES {
            let cause = if arch == std::env::consts::ARCH { "dynamically" } else { "built for" };
            let error = super::verify(&myself, machine).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
