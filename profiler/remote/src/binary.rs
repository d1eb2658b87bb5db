//! Chooses the faultscope binary that the device can run.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use object::{Architecture, File, Object, elf::PT_INTERP, read::elf::ProgramHeader};

pub struct Binary {
    pub path: PathBuf,
    pub bytes: Vec<u8>,
    architecture: String,
    is_static: bool,
}

impl Binary {
    /// Reads the `--device-binary`, which need not be static.
    pub fn given(path: &Path) -> Result<Self> {
        Self::read(path).with_context(|| format!("--device-binary {}", path.display()))
    }

    /// `machine` is the output of `uname -m`.
    pub fn for_machine(machine: &str, given: Option<Self>) -> Result<Self> {
        let wanted = match machine {
            "x86_64" => "x86_64",
            // A 64-bit kernel reports armv8l to a 32-bit shell.
            "aarch64" | "arm64" | "armv8l" => "aarch64",
            _ => bail!("the device is {machine}; faultscope needs a 64-bit Arm or x86 kernel"),
        };
        let binary = match given {
            Some(binary) => binary,
            None => Self::installed(&env::current_exe()?.canonicalize()?, wanted)?,
        };
        ensure!(
            binary.architecture == wanted,
            "{} is built for {}, but the device is {wanted}; {}",
            binary.path.display(),
            binary.architecture,
            how_to_build(wanted)
        );
        Ok(binary)
    }

    fn installed(myself: &Path, wanted: &str) -> Result<Self> {
        // On a Mac this program is not an ELF file.
        let own = Self::read(myself).ok();
        if let Some(own) = own.filter(|own| own.is_static && own.architecture == wanted) {
            return Ok(own);
        }
        let beside = myself.with_file_name(format!("faultscope-{wanted}"));
        ensure!(
            beside.exists(),
            "the device needs a static {wanted} binary, and there is no {}; {}",
            beside.display(),
            how_to_build(wanted)
        );
        Self::read(&beside).with_context(|| format!("cannot use {}", beside.display()))
    }

    fn read(path: &Path) -> Result<Self> {
        const NOT_ELF: &str = "it is not a Linux program; name one that `cargo xtask dist` built";
        ensure!(path.metadata()?.is_file(), NOT_ELF);
        // Check the magic first, so that a model named by mistake is not read into memory.
        let mut magic = [0; 4];
        let read = std::io::Read::read_exact(&mut fs::File::open(path)?, &mut magic);
        ensure!(read.is_ok() && magic == *b"\x7fELF", NOT_ELF);
        let bytes = fs::read(path)?;
        let file = File::parse(&*bytes).ok().context(NOT_ELF)?;
        let architecture = match file.architecture() {
            Architecture::X86_64 => "x86_64".to_owned(),
            Architecture::Aarch64 => "aarch64".to_owned(),
            other => format!("{other:?}").to_lowercase(),
        };
        let is_static = matches!(&file, File::Elf64(elf)
            if elf.elf_program_headers().iter().all(|header| header.p_type(elf.endian()) != PT_INTERP));
        Ok(Self { path: path.to_owned(), bytes, architecture, is_static })
    }

    /// Changes when the contents do.
    pub fn id(&self) -> String {
        format!("{}-{:08x}", self.bytes.len(), crc32fast::hash(&self.bytes))
    }
}

fn how_to_build(architecture: &str) -> String {
    format!(
        "build one on Linux with `cargo xtask dist`, and pass --device-binary \
         target/dist/faultscope-{architecture}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const X86_64: u16 = 62;
    const AARCH64: u16 = 183;

    /// An ELF header and one program header.
    fn write_elf(path: &Path, machine: u16, is_static: bool) {
        let mut bytes = [0; 120];
        bytes[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        bytes[18..20].copy_from_slice(&machine.to_le_bytes());
        (bytes[32], bytes[54], bytes[56]) = (64, 56, 1);
        bytes[64] = if is_static { 1 } else { 3 };
        fs::write(path, bytes).unwrap();
    }

    #[test]
    fn the_running_binary_is_chosen_only_when_static_and_matching() {
        let folder = tempfile::tempdir().unwrap();
        let [myself, arm] =
            ["faultscope", "faultscope-aarch64"].map(|name| folder.path().join(name));
        write_elf(&myself, X86_64, true);
        write_elf(&arm, AARCH64, true);
        assert_eq!(Binary::installed(&myself, "x86_64").unwrap().path, myself);
        assert_eq!(Binary::installed(&myself, "aarch64").unwrap().path, arm);

        write_elf(&myself, X86_64, false);
        let error = Binary::installed(&myself, "x86_64").err().unwrap().to_string();
        assert!(error.contains("cargo xtask dist"), "{error}");
    }
}
