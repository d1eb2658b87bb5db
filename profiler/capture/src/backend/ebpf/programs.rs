//! Loads the embedded kernel programs.

use std::{
    fs,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
};

use anyhow::{Context, Result, bail, ensure};
use aya::{EbpfLoader, include_bytes_aligned, maps::Map, programs::Program};
use faultscope_ebpf::control::{USUAL_DEVICE_OFFSET, USUAL_ORDER_OFFSET, USUAL_WORD_OFFSETS};
use nix::{
    sched::{CloneFlags, unshare},
    sys::{
        resource::{Resource, getrlimit, setrlimit},
        stat::{major, minor},
    },
    unistd::chroot,
};

use super::btf;
use crate::backend::tracefs::FolioLayout;

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = include_bytes_aligned!("../../../objects/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = include_bytes_aligned!("../../../objects/aarch64.o");

const INITIAL_PID_NAMESPACE_INODE: u64 = 0xEFFF_FFFC;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON_AND_BPF: u64 = 1 << 38 | 1 << 39;

pub struct Programs {
    object: aya::Ebpf,
}

pub fn check_privileges() -> Result<()> {
    let held = procfs::process::Process::myself()?.status()?.capeff;
    ensure!(
        held & CAP_SYS_ADMIN != 0 || held & CAP_PERFMON_AND_BPF == CAP_PERFMON_AND_BPF,
        "the ebpf back end needs root, or CAP_BPF and CAP_PERFMON; run it again with sudo"
    );
    Ok(())
}

impl Programs {
    /// Also attaches the raw tracepoints, which do nothing until a process is watched.
    pub fn load(layout: &FolioLayout) -> Result<Self> {
        allow_locked_maps();
        let (namespace_device, namespace_inode) = pid_namespace();
        let order = layout.order.unwrap_or(0);
        let is_usual = u8::from(
            [layout.inode, layout.index].iter().all(|offset| USUAL_WORD_OFFSETS.contains(offset))
                && layout.device == USUAL_DEVICE_OFFSET
                && [0, USUAL_ORDER_OFFSET].contains(&order),
        );
        let offsets: [u32; 9] = zerocopy::transmute!(btf::file_offsets().unwrap_or_default());
        let mut object = loader_without_btf()
            .override_global("FILE_OFFSETS", &offsets, true)
            .override_global("USUAL_LAYOUT", &is_usual, true)
            .override_global("INODE_OFFSET", &layout.inode, true)
            .override_global("DEVICE_OFFSET", &layout.device, true)
            .override_global("INDEX_OFFSET", &layout.index, true)
            .override_global("ORDER_OFFSET", &order, true)
            .override_global("PID_NAMESPACE_DEVICE", &namespace_device, true)
            .override_global("PID_NAMESPACE_INODE", &namespace_inode, true)
            .load(OBJECT)?;
        // The verifier takes most of the start-up time, and can work on all of them at once.
        std::thread::scope(|scope| {
            let loading = Vec::from_iter(
                object
                    .programs_mut()
                    .map(|(name, program)| scope.spawn(|| load_one(name, program))),
            );
            loading
                .into_iter()
                .try_for_each(|thread| thread.join().expect("loading does not panic"))
        })?;
        Ok(Self { object })
    }

    pub fn fd(&self, name: &str) -> BorrowedFd<'_> {
        let loaded = self.object.program(name).and_then(|program| program.fd().ok());
        loaded.expect("the embedded object has this program, and it is loaded").as_fd()
    }

    pub fn take_map(&mut self, name: &str) -> Result<Map> {
        self.object.take_map(name).with_context(|| format!("the kernel programs have no {name}"))
    }

    /// How often the kernel skipped a program. Linux counts that for tracepoints from 6.7 on.
    pub fn skips(&self, name: &str) -> u64 {
        let path = format!("/proc/self/fdinfo/{}", self.fd(name).as_raw_fd());
        let info = fs::read_to_string(path).unwrap_or_default();
        let count = |line: &str| line.strip_prefix("recursion_misses:")?.trim().parse().ok();
        info.lines().find_map(count).unwrap_or(0)
    }
}

fn load_one(name: &str, program: &mut Program) -> Result<()> {
    match program {
        Program::PerfEvent(program) => program.load(),
        Program::TracePoint(program) => program.load(),
        Program::UProbe(program) => program.load(),
        // These programs are named after their tracepoints.
        Program::RawTracePoint(program) => {
            program.load().and_then(|()| program.attach(name).map(drop))
        }
        _ => bail!("program {name} is of an unexpected kind"),
    }
    .with_context(|| format!("program {name}"))
}

/// aya parses the kernel's BTF wherever it finds it, at the cost of most of the start-up time and
/// memory. It has nothing to relocate, so the loader is made on a thread that cannot see /sys.
fn loader_without_btf<'a>() -> EbpfLoader<'a> {
    let make = || {
        let _ = unshare(CloneFlags::CLONE_FS).and_then(|()| chroot("/proc"));
        EbpfLoader::new()
    };
    let mut loader = std::thread::scope(|scope| scope.spawn(make).join()).unwrap_or_default();
    loader.btf(None);
    loader
}

/// Before Linux 5.11 maps count as locked memory. Later kernels need none, so a refusal is fine.
fn allow_locked_maps() {
    if setrlimit(Resource::RLIMIT_MEMLOCK, u64::MAX, u64::MAX).is_err()
        && let Ok((_, hard)) = getrlimit(Resource::RLIMIT_MEMLOCK)
    {
        let _ = setrlimit(Resource::RLIMIT_MEMLOCK, hard, hard);
    }
}

/// Whether the kernel programs can get this thread's id. From the initial pid namespace they can
/// for every thread; from any other, only for the threads in it.
pub fn can_name(tid: u32) -> bool {
    let (_, own) = pid_namespace();
    own == 0
        || fs::metadata(format!("/proc/{tid}/ns/pid")).map_or(true, |theirs| theirs.ino() == own)
}

/// The device and inode of our pid namespace, or zeros for the initial one.
fn pid_namespace() -> (u64, u64) {
    match fs::metadata("/proc/self/ns/pid") {
        Ok(namespace) if namespace.ino() != INITIAL_PID_NAMESPACE_INODE => {
            (major(namespace.dev()) << 20 | minor(namespace.dev()), namespace.ino())
        }
        // Android kernels are built without pid namespaces.
        _ => (0, 0),
    }
}
