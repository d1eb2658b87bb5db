//! A model is on a slow filesystem or device.

use faultscope_text::units::{Bytes, Nanos};

use super::{
    MIB,
    burden::{NOTABLE_SHARE, is_share},
    per_second, small_requests,
};
use crate::measure::{FileRow, FileSet, Finding, Pattern, Report};

/// Name prefixes of the filesystems that go through a daemon or a network.
const INDIRECT: [&str; 7] = ["fuse", "sdcardfs", "nfs", "cifs", "smb", "9p", "vboxsf"];
/// Where Android mounts what its apps share, such as Downloads.
const SHARED_STORAGE: [&str; 3] = ["/sdcard/", "/storage/", "/mnt/user/"];
/// Below any phone's built-in flash.
const SLOW_BYTES_PER_SECOND: u64 = 30 * MIB;
/// What such flash gives. A filesystem that is as fast is not to blame, however it gets there.
const USUAL_BYTES_PER_SECOND: u64 = 200 * MIB;

pub fn find(report: &Report) -> Option<Finding> {
    report.file_sets().iter().find_map(|set| of_set(report, set))
}

fn of_set(report: &Report, set: &FileSet) -> Option<Finding> {
    let rows = Vec::from_iter(report.total.row.files.iter().filter(|row| set.contains(row.index)));
    let sum = |figure: fn(&FileRow) -> Option<u64>| {
        rows.iter().try_fold(0, |sum: u64, row| Some(sum.saturating_add(figure(row)?)))
    };
    // What cannot be summed is taken from the file that loaded most.
    let row = rows.iter().max_by_key(|row| row.measures.counts.loaded_bytes)?;
    let filesystem = report.files[row.index].filesystem.as_deref();
    let counts = &row.measures.counts;
    let latency = row.measures.major_latency_ns.filter(|_| rows.len() == 1);
    let loaded = sum(|row| row.measures.counts.loaded_bytes).filter(|&bytes| bytes >= MIB)?;
    let stall_ns = sum(|row| row.measures.counts.stall_ns);
    let speed = stall_ns.and_then(|stall_ns| per_second(loaded, stall_ns));
    let is_indirect =
        filesystem.is_some_and(|kind| INDIRECT.iter().any(|prefix| kind.starts_with(prefix)));
    // Small or scattered reads are slow on any storage, and a warm read's stall is copying.
    let is_slow = speed.is_some_and(|speed| speed < SLOW_BYTES_PER_SECOND)
        && loaded / rows.len() as u64 >= MIB
        && small_requests::bytes_each(report, counts).is_none()
        && !matches!(row.measures.pattern, Some(Pattern::Random | Pattern::Resident));
    let usual_ns = (loaded as f64 * 1e9 / USUAL_BYTES_PER_SECOND as f64) as u64;
    let account = &report.total.row.time_account;
    let cost_ns = stall_ns.min(account.storage_ns).map(|ns| ns.saturating_sub(usual_ns));
    let is_costly =
        cost_ns.map_or(is_indirect, |ns| is_share(ns, account.busy_ns(), NOTABLE_SHARE));
    if !is_costly || !(is_indirect || is_slow) {
        return None;
    }
    let kind = filesystem.unwrap_or("an unknown filesystem");
    let mut message =
        format!("{} is on {kind}, from which {} was loaded", set.name(), Bytes(loaded));
    message += &speed.map_or(String::new(), |speed| format!(" at {}/s", Bytes(speed)));
    message += &latency.map_or(String::new(), |latency| {
        format!("; the median major fault took {}", Nanos(latency.p50))
    });
    let advice = match is_indirect {
        true if SHARED_STORAGE.iter().any(|folder| set.path.starts_with(folder)) => {
            "Copy the model to the app's own files folder or to /data/local/tmp."
        }
        true => "Copy the model to a filesystem on a local disk.",
        false => {
            "Put the model on faster storage, such as an SSD or built-in flash, not an SD card."
        }
    };
    let finding = Finding::new("slow-filesystem", message + ".", advice)
        .costing(cost_ns)
        .with("loaded_bytes", loaded)
        .with("storage_bytes_per_second", speed)
        .with("major_latency_p50_ns", latency.map(|latency| latency.p50));
    Some(finding)
}
