//! A guest's kernel, initramfs and disk. Like a phone, it has no C library, passwd file or /tmp.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use super::Guest;
use crate::debian;

/// The modules that a kernel lacks are built into it.
const MODULES: [&str; 7] =
    ["virtio_mmio", "virtio_blk", "crc32c_generic", "ext4", "overlay", "lzo_rle", "zram"];

pub struct Image {
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    pub disk: PathBuf,
}

impl Image {
    /// Copies a folder at the top of the disk into `to`.
    pub fn copy_out(&self, folder: &str, to: &Path) -> Result<()> {
        let (sh, disk, request) = (Shell::new()?, &self.disk, format!("rdump /{folder} ."));
        sh.change_dir(to);
        let tools = crate::toolchain::path_with("/usr/sbin".as_ref())?;
        Ok(cmd!(sh, "debugfs -R {request} {disk}")
            .env("PATH", tools)
            .quiet()
            .ignore_stderr()
            .run()?)
    }
}

pub fn assemble(sh: &Shell, guest: &Guest, work: &Path) -> Result<Image> {
    let package = debian::unpack(&format!("linux-{}", guest.name), guest.suite, guest.package)?;
    let busybox = debian::unpack("busybox-arm64", "bookworm", "^busybox-static$")?;
    let version = sh
        .read_dir(package.join("boot"))?
        .into_iter()
        .find_map(|path| Some(path.file_name()?.to_str()?.strip_prefix("vmlinuz-")?.to_owned()));
    let version = version.context("the kernel package holds no kernel")?;

    let root = work.join(guest.name);
    sh.remove_path(&root)?;
    sh.copy_file(busybox.join("bin/busybox"), sh.create_dir(root.join("bin"))?)?;
    sh.write_file(root.join("init"), include_str!("init.sh"))?;
    let mut loaded = Vec::new();
    for module in modules_in_load_order(sh, &package, &version)? {
        if !loaded.contains(&module) {
            // xz passes a module that is not compressed through unchanged.
            let contents =
                cmd!(sh, "xz --decompress --force --stdout {module}").quiet().output()?.stdout;
            sh.write_file(root.join(format!("modules/{:02}.ko", loaded.len())), contents)?;
            loaded.push(module);
        }
    }
    let [initramfs, disk] =
        ["cpio", "img"].map(|suffix| work.join(format!("{}.{suffix}", guest.name)));
    let _in_root = sh.push_dir(&root);
    cmd!(sh, "chmod +x init").quiet().run()?;
    let files = cmd!(sh, "find .").read()?;
    cmd!(sh, "cpio --quiet --create --format=newc --owner=0:0 -O {initramfs}")
        .stdin(files)
        .quiet()
        .run()?;
    sh.remove_path(&disk)?;
    let (tools, contents) = (crate::toolchain::path_with("/usr/sbin".as_ref())?, work.join("disk"));
    cmd!(sh, "mkfs.ext4 -q -b 4096 -d {contents} {disk} 2G")
        .env("PATH", tools)
        .quiet()
        .ignore_stdout()
        .run()?;
    Ok(Image { kernel: package.join(format!("boot/vmlinuz-{version}")), initramfs, disk })
}

fn modules_in_load_order(sh: &Shell, package: &Path, version: &str) -> Result<Vec<String>> {
    let _tools = sh.push_env("PATH", crate::toolchain::path_with("/usr/sbin".as_ref())?);
    // Newer packages keep their modules under /usr.
    let base =
        if package.join("lib/modules").exists() { package.to_owned() } else { package.join("usr") };
    if !base.join(format!("lib/modules/{version}/modules.dep")).exists() {
        cmd!(sh, "depmod --basedir {base} {version}").run()?;
    }
    let show =
        cmd!(sh, "modprobe --dirname {base} --set-version {version} --show-depends --all --quiet");
    let steps = show.args(MODULES).ignore_status().read()?;
    Ok(steps
        .lines()
        .filter_map(|step| Some(step.strip_prefix("insmod ")?.trim().to_owned()))
        .collect())
}
