//! Filesystems whose page-cache events have a different device or inode number than `stat` gives.

use std::{fs, path::PathBuf, process::Command};

use crate::{counts, patterns, support::*, working_set};

/// Made in a mount namespace of the test's thread, so nothing outlives it.
pub struct Mount(PathBuf);

impl Mount {
    pub fn new(scratch: &Scratch, arguments: &str) -> Self {
        // SAFETY: the call takes a plain number.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
        run(Command::new("mount").args(["--make-rprivate", "/"]));
        fs::create_dir(scratch.path("mount")).unwrap();
        run(scratch.command("mount").args(words(arguments)).arg("mount"));
        Self(scratch.path("mount"))
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg(&self.0).status();
    }
}

fn write_models(scratch: &Scratch, folder: &str) {
    write_gguf(&scratch.path(folder).join("model"), 256);
    write_gguf(&scratch.path(folder).join("short"), 64);
}

fn run_common_checks(scratch: &Scratch, filesystem: &str) {
    for actions in ["scatter:800:1", "scatter:800:8", "fork scatter:800:2"] {
        counts::cold_pages_are_counted_exactly(scratch, "mount/model", actions);
    }
    counts::every_way_of_loading_shows_the_whole_file(scratch, "mount/model", 256);
    working_set::warm_scans_are_measured(scratch, "mount/model");
    patterns::scans_are_named(scratch, "mount/short");

    // Found without `--model` and fully cached, so no load event has revealed its inode.
    scratch.trace("", "open:mount/model read");
    let report = scratch.trace("", "open:mount/model map evict");
    assert_eq!(report.json["files"][0]["filesystem"], filesystem);
    assert_within(1.0, &report.total()["evicted_bytes"], 256 * MIB);
    assert!(!report.warns_of("identified"));
}

#[test]
fn overlayfs() {
    let scratch = Scratch::new();
    for folder in ["lower", "upper", "work"] {
        fs::create_dir(scratch.path(folder)).unwrap();
    }
    write_models(&scratch, "lower");
    let _mount =
        Mount::new(&scratch, "-t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay");
    run_common_checks(&scratch, "overlay");

    // A copied-up file keeps the lower file's inode number.
    fs::File::options().append(true).open(scratch.path("mount/model")).unwrap();
    counts::cold_pages_are_counted_exactly(&scratch, "mount/model", "scatter:800:1");
}

#[test]
fn btrfs() {
    let scratch = Scratch::new();
    fs::File::create(scratch.path("disk")).unwrap().set_len(1024 * MIB).unwrap();
    run(scratch.command("mkfs.btrfs").args(["--quiet", "disk"]));
    let _mount = Mount::new(&scratch, "-o loop disk");
    write_models(&scratch, "mount");
    run_common_checks(&scratch, "btrfs");
}

#[test]
fn a_model_on_fuse_is_traced_and_not_called_cold() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("lower")).unwrap();
    write_gguf(&scratch.path("lower/model"), 16);
    let _mount = Mount::new(&scratch, "-t fuse.bindfs lower");
    let report = scratch.trace("--cold --model mount/model", "open:mount/model map scan:0:16");
    assert_within(1.0, &report.total()["loaded_bytes"], 16 * MIB);
    assert_within(2.0, &report.total()["working_set_bytes"], 16 * MIB);
    assert!(report.warns_of("on FUSE") && !report.warns_of("another process"));
}

#[test]
fn a_model_in_memory_cannot_be_made_cold() {
    let scratch = Scratch::new();
    let _mount = Mount::new(&scratch, "-t tmpfs tmpfs");
    write_gguf(&scratch.path("mount/model"), 4);
    let report = scratch.trace("--cold --model mount/model", "open:mount/model map scan:0:4");
    assert!(report.warns_of("4 MiB stayed cached") && report.warns_of("lives in memory"));
}
