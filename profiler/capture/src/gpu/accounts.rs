//! The RAM that a process holds through a GPU, from whichever account its driver keeps.

use std::{collections::HashMap, fs, path::Path};

use aya::maps::{self, Map, MapData};
use faultscope_sys::proc;

/// Needs root and debugfs.
const NVMAP_CLIENTS: &str = "sys/kernel/debug/nvmap/iovmm/clients";
const KGSL_PROCESSES: &str = "sys/class/kgsl/kgsl/proc";
/// Arm's driver has no account by process. Google's and MediaTek's builds of it add these.
const MALI_PROCESSES: &str = "sys/class/misc/mali0/device/kprcs";
const MALI_CONTEXTS: &str = "proc/mtk_mali/gpu_memory";
/// Android's BPF map of the latest `gpu_mem_total` tracepoint values, by GPU and process.
const GPU_MEM_MAP: &str = "sys/fs/bpf/map_gpuMem_gpu_mem_total_map";
/// Name prefixes of the DRM regions that are a graphics card's own memory, or a carve-out.
const REGIONS_OUTSIDE_RAM: [&str; 6] = ["vram", "local", "stolen", "gds", "gws", "oa"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Account {
    pub bytes: u64,
    /// The part that the process may also hold as dma-bufs.
    shared_bytes: u64,
    /// Whether the kernel counts a mapping of it as shared memory, rather than as a file's pages.
    pub is_shmem: bool,
}

/// `None` where no account can be read. `root` is `/`, except in tests.
pub fn read(root: &Path, pid: u32) -> Option<Account> {
    let descriptors = descriptors(root, pid);
    let drivers = [nvmap, kgsl, pixel_mali, mediatek_mali, gpu_mem];
    let own = drivers.iter().find_map(|read| read(root, pid)).or_else(|| drm(&descriptors))?;
    let others = dma_buf_bytes(&descriptors).saturating_sub(own.shared_bytes);
    Some(Account { bytes: own.bytes + others, ..own })
}

/// The `fdinfo` of each descriptor that is a DRM client or a dma-buf.
fn descriptors(root: &Path, pid: u32) -> Vec<String> {
    let process = root.join(format!("proc/{pid}"));
    let links = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    let wanted = links.filter(|link| {
        let target = link.path().read_link().unwrap_or_default();
        target.starts_with("/dev/dri") || target.to_string_lossy().contains("dmabuf")
    });
    wanted.filter_map(|link| text(&process.join("fdinfo").join(link.file_name()))).collect()
}

/// Its lines are `CLIENT PROCESS PID SIZE`, and a process's name may hold spaces.
fn nvmap(root: &Path, pid: u32) -> Option<Account> {
    let clients = text(&root.join(NVMAP_CLIENTS))?;
    let sizes = clients.lines().filter_map(|line| {
        let mut words = line.split_whitespace().rev();
        let kibibytes: u64 = words.next()?.strip_suffix('K')?.parse().ok()?;
        (words.next()?.parse() == Ok(pid)).then_some(kibibytes << 10)
    });
    // NvMap hands its own buffers out as dma-bufs.
    let bytes = sizes.reduce(u64::saturating_add)?;
    Some(Account { bytes, shared_bytes: bytes, is_shmem: false })
}

fn kgsl(root: &Path, pid: u32) -> Option<Account> {
    let figure = |name| number(&root.join(format!("{KGSL_PROCESSES}/{pid}/{name}")));
    let bytes = figure("gpumem_mapped")? + figure("gpumem_unmapped")?;
    Some(Account { bytes, ..Account::default() })
}

fn pixel_mali(root: &Path, pid: u32) -> Option<Account> {
    let figure = |name| number(&root.join(format!("{MALI_PROCESSES}/{pid}/{name}")));
    let (bytes, shared_bytes) = (figure("total_gpu_mem")?, figure("dma_buf_gpu_mem")?);
    Some(Account { bytes, shared_bytes, is_shmem: false })
}

/// A context's line is `kctx-ADDRESS PAGES PID`.
fn mediatek_mali(root: &Path, pid: u32) -> Option<Account> {
    let contexts = text(&root.join(MALI_CONTEXTS))?;
    let pages = contexts.lines().filter_map(|line| {
        let mut words = line.trim_start().strip_prefix("kctx")?.split_whitespace().skip(1);
        let pages: u64 = words.next()?.parse().ok()?;
        (words.next()?.parse() == Ok(pid)).then_some(pages)
    });
    let bytes = pages.reduce(u64::saturating_add)? * procfs::page_size();
    Some(Account { bytes, ..Account::default() })
}

/// The key has the GPU's number in its upper half, and the total includes imported dma-bufs.
fn gpu_mem(root: &Path, pid: u32) -> Option<Account> {
    let pinned = Some(root.join(GPU_MEM_MAP)).filter(|path| path.exists())?;
    let map = Map::HashMap(MapData::from_pin(pinned).ok()?);
    let totals = maps::HashMap::<_, u64, u64>::try_from(map).ok()?;
    let own = totals.iter().flatten().filter(|(key, _)| *key as u32 == pid);
    let bytes = own.map(|(_, bytes)| bytes).reduce(u64::saturating_add)?;
    Some(Account { bytes, shared_bytes: bytes, is_shmem: false })
}

/// Several descriptors may refer to one client. Older drivers say `memory` for `resident`.
fn drm(descriptors: &[String]) -> Option<Account> {
    let clients = descriptors.iter().filter_map(|info| {
        let client = (proc::field(info, "drm-pdev"), proc::field(info, "drm-client-id")?);
        let bytes = ["drm-resident-", "drm-memory-"].iter().find_map(|key| in_ram(info, key))?;
        Some((client, (bytes, in_ram(info, "drm-shared-").unwrap_or(0))))
    });
    let clients = HashMap::<_, _>::from_iter(clients).into_values();
    let (bytes, shared_bytes) = clients.reduce(|all, one| (all.0 + one.0, all.1 + one.1))?;
    Some(Account { bytes, shared_bytes, is_shmem: true })
}

/// The sum of the lines `KEY<region>: <size>`, over the regions in RAM.
fn in_ram(info: &str, key: &str) -> Option<u64> {
    let sizes = info.lines().filter_map(|line| {
        let (region, size) = line.strip_prefix(key)?.split_once(':')?;
        let (digits, unit) = size.trim().split_once(' ').unwrap_or((size.trim(), ""));
        let shift = 10 * ["", "KiB", "MiB"].iter().position(|known| *known == unit)?;
        let is_ram = !REGIONS_OUTSIDE_RAM.iter().any(|name| region.starts_with(name));
        Some(if is_ram { digits.parse::<u64>().ok()? << shift } else { 0 })
    });
    sizes.reduce(u64::saturating_add)
}

/// Several descriptors may refer to one buffer. Before Linux 5.14, `fdinfo` does not show that.
fn dma_buf_bytes(descriptors: &[String]) -> u64 {
    let buffers = descriptors.iter().enumerate().filter_map(|(place, info)| {
        proc::field(info, "exp_name")?;
        let identity = proc::field(info, "ino").ok_or(place);
        Some((identity, proc::field(info, "size")?.parse::<u64>().ok()?))
    });
    HashMap::<_, _>::from_iter(buffers).into_values().sum()
}

fn text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}

fn number(path: &Path) -> Option<u64> {
    text(path)?.trim().parse().ok()
}

/// The files are constructed, in the layouts that the drivers' sources print.
#[cfg(test)]
mod tests {
    use nix::{
        mount::{MsFlags, mount},
        sched::{CloneFlags, unshare},
    };

    use super::*;

    const MIB: u64 = 1 << 20;
    const BUFFER: (&str, &str) = ("/dmabuf:", "ino:\t9\nsize:\t4194304\nexp_name:\tsystem\n");

    /// The mebibytes of process 7, on a machine with these files and these of its descriptors.
    fn mebibytes(files: &[(&str, &str)], descriptors: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        let place = |name: &str| {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            path
        };
        files.iter().for_each(|(name, text)| fs::write(place(name), text).unwrap());
        for (fd, (target, info)) in descriptors.iter().enumerate() {
            std::os::unix::fs::symlink(target, place(&format!("proc/7/fd/{fd}"))).unwrap();
            fs::write(place(&format!("proc/7/fdinfo/{fd}")), info).unwrap();
        }
        read(root.path(), 7).map(|account| account.bytes / MIB)
    }

    #[test]
    fn nvmap_counts_each_client_of_the_process_and_no_buffer_twice() {
        let clients = "CLIENT  PROCESS  PID  SIZE\nuser  my engine  7  102400K\n\
                       user  Xorg  70  9216K\nuser  my engine  7  2048K\ntotal  113664K\n";
        assert_eq!(mebibytes(&[(NVMAP_CLIENTS, clients)], &[BUFFER]), Some(102));
    }

    #[test]
    fn kgsl_leaves_out_imported_buffers_and_pixels_mali_does_not() {
        let kgsl = [
            ("sys/class/kgsl/kgsl/proc/7/gpumem_mapped", "1048576\n"),
            ("sys/class/kgsl/kgsl/proc/7/gpumem_unmapped", "9437184\n"),
        ];
        assert_eq!(mebibytes(&kgsl, &[BUFFER, BUFFER]), Some(14));
        let mali = [
            ("sys/class/misc/mali0/device/kprcs/7/total_gpu_mem", "10485760\n"),
            ("sys/class/misc/mali0/device/kprcs/7/dma_buf_gpu_mem", "4194304\n"),
        ];
        assert_eq!(mebibytes(&mali, &[BUFFER]), Some(10));
    }

    #[test]
    fn mediateks_mali_counts_pages() {
        let pages = 8 * MIB / procfs::page_size();
        let contexts = format!("mali0  9999\n  kctx-0xab {pages} 7\n  kctx-0xcd 5000 8\n");
        assert_eq!(mebibytes(&[(MALI_CONTEXTS, &contexts)], &[]), Some(8));
    }

    #[test]
    fn drm_counts_a_client_once_and_no_memory_of_a_graphics_card() {
        let client = "drm-client-id:\t3\ndrm-total-gtt:\t90 MiB\ndrm-resident-gtt:\t20480 KiB\n\
                      drm-memory-gtt:\t20480 KiB\ndrm-shared-gtt:\t4 MiB\ndrm-resident-cpu:\t0\n\
                      drm-resident-vram:\t500 MiB\n";
        let render = ("/dev/dri/renderD128", client);
        assert_eq!(mebibytes(&[], &[render, render, BUFFER]), Some(20));
    }

    #[test]
    #[ignore = "needs root"]
    fn androids_map_has_a_total_for_each_gpu_and_process() {
        let root = tempfile::tempdir().unwrap();
        let pinned = root.path().join(GPU_MEM_MAP);
        let folder = pinned.parent().unwrap();
        fs::create_dir_all(folder).unwrap();
        // The mount is the thread's alone, and goes with it.
        let read_with_map = || {
            let nothing = None::<&str>;
            unshare(CloneFlags::CLONE_NEWNS).unwrap();
            mount(nothing, "/", nothing, MsFlags::MS_REC | MsFlags::MS_PRIVATE, nothing).unwrap();
            mount(Some("bpf"), folder, Some("bpf"), MsFlags::empty(), nothing).unwrap();
            let mut totals = maps::HashMap::<_, u64, u64>::create(8, 0).unwrap();
            for (key, mebibytes) in [(0, 900), (7, 30), (1 << 32 | 7, 2), (8, 50)] {
                totals.insert(key, mebibytes * MIB, 0).unwrap();
            }
            totals.pin(&pinned).unwrap();
            read(root.path(), 7).map(|account| account.bytes)
        };
        let bytes = std::thread::scope(|scope| scope.spawn(read_with_map).join().unwrap());
        assert_eq!(bytes, Some(32 * MIB));
    }

    #[test]
    fn without_a_drivers_account_nothing_is_known() {
        let others = [(NVMAP_CLIENTS, "user  Xorg  70  9216K\n")];
        assert_eq!(mebibytes(&others, &[("/dev/dri/renderD128", "pos:\t0\n"), BUFFER]), None);
    }
}
