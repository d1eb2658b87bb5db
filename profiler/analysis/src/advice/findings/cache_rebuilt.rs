//! The engine wrote a file of about its model's size, and then mapped that.

use faultscope_text::units::{Bytes, Nanos};

use faultscope_trace::WrittenFile;

use super::file_name;
use crate::measure::{File, Finding, Report};

/// How far the size of packed weights can be from that of their source, either way.
const MAX_RATIO: u64 = 4;

pub fn find(report: &Report) -> Option<Finding> {
    let written = &report.written_files;
    // A model that was itself just written was downloaded or unpacked, not packed from another.
    let sources =
        report.files.iter().filter(|file| written.iter().all(|made| made.path != file.path));
    let is_known_cache = |file: &File| report.engines.is_cache(&file.path, file.format.as_deref());
    // An engine may page each weight out once it is packed, so little is seen in use at a time.
    let bytes_read = |file: &File| match report.files.iter().any(is_known_cache) {
        true => file.size_bytes.unwrap_or(0),
        false => file.seen_in_use_bytes,
    };
    let source_bytes = sources.map(bytes_read).fold(0, u64::saturating_add);
    let is_alike =
        |bytes: u64| bytes / MAX_RATIO <= source_bytes && source_bytes / MAX_RATIO <= bytes;
    let made = written.iter().filter(|made| is_alike(made.bytes) && !is_copy(report, made));
    let packed = made.max_by_key(|made| made.bytes)?;
    let message = format!(
        "This start went through {} of weights, spent {} writing {} to {}, and mapped that: \
         most likely a cache of packed weights.",
        Bytes(source_bytes),
        Nanos(packed.duration_ns),
        Bytes(packed.bytes),
        file_name(&packed.path),
    );
    let advice = "A first start has to. If a second trace says this too, the cache is not being \
                  reused: keep it at one path that outlasts the run.";
    let finding = Finding::new("cache-rebuilt", message, advice)
        .costing(packed.duration_ns)
        .gaining(packed.duration_ns)
        .with("written_bytes", packed.bytes)
        .with("duration_ns", packed.duration_ns);
    Some(finding)
}

/// Whether the file is a model with the size and the format of another.
pub fn is_copy(report: &Report, made: &WrittenFile) -> bool {
    let (copies, others): (Vec<_>, Vec<_>) =
        report.files.iter().partition(|file| file.path == made.path);
    let is_like = |copy: &&File, other: &&File| {
        (copy.size_bytes, &copy.format) == (other.size_bytes, &other.format)
    };
    copies
        .iter()
        .any(|copy| copy.format.is_some() && others.iter().any(|other| is_like(copy, other)))
}
