//! A model was read into the engine's own memory.

use faultscope_text::units::Bytes;

use super::{
    MIB, cache_rebuilt,
    remedies::{self, Remedy, with_setting},
    thrashing,
};
use crate::measure::{Access, FileSet, Finding, Report};

pub fn find(report: &Report) -> Option<Finding> {
    // A model that was read only to be packed or copied into a file is not what the engine computes from.
    let is_copied = report.written_files.iter().any(|made| cache_rebuilt::is_copy(report, made));
    if is_copied || cache_rebuilt::find(report).is_some() || thrashing::is_by_own_reads(report) {
        return None;
    }
    let (sets, rows) = (report.file_sets(), &report.total.row.files);
    // No setting maps an adapter, or a file that its engine always reads.
    let is_always_read = |set: &FileSet| {
        set.files().all(|file| file.is_adapter)
            || report.engines.iter().any(|own| own.never_maps.matches(set.name()))
    };
    let copied = sets.iter().filter(|set| !is_always_read(set)).filter_map(|set| {
        let read =
            Vec::from_iter(rows.iter().filter(|row| set.contains(row.index)).filter_map(|row| {
                let file = &report.files[row.index];
                let call = match file.access? {
                    Access::Mmap => return None,
                    Access::Read => "read()",
                    Access::Direct => "direct reads",
                };
                let used = row.measures.working_set_bytes.unwrap_or(0);
                Some((file.seen_in_use_bytes.max(used), call))
            }));
        let bytes = read.iter().map(|&(bytes, _)| bytes).fold(0, u64::saturating_add);
        // A program may only have looked at the header, or have passed the weights on to a device.
        let uploaded = set.sum(|file| file.device_bytes.or(Some(0)))?;
        let is_most = bytes.saturating_sub(uploaded) >= MIB.max(set.size_bytes()? / 2);
        is_most.then_some((bytes, read.first()?.1, set))
    });
    let (bytes, call, set) = copied.max_by_key(|(bytes, ..)| *bytes)?;
    let copied_bytes = set.sum(|file| file.copied_bytes);
    let heap = report.total.row.heap_bytes();
    let mut message =
        format!("{} of {} was taken in by {call}, not mapped", Bytes(bytes), set.name());
    message += &match copied_bytes {
        Some(0) => ", though no copy of it was found to stay".to_owned(),
        Some(kept) if set.is_copy_inferred() => {
            format!(", and about {} of it is inferred to stay in the heap", Bytes(kept))
        }
        Some(kept) => format!(", and {} of it stays in the heap", Bytes(kept)),
        None => String::new(),
    };
    message += &heap.map_or(String::new(), |heap| format!("; the heap reached {}", Bytes(heap)));
    message += ". Short of memory, the kernel can only swap that or kill the engine.";
    let advice = match remedies::setting(report, Remedy::Map).is_some() {
        true => with_setting(report, "Map it", Remedy::Map),
        false => "Map it if the engine has a way to. Otherwise count its whole size as RAM, or use a smaller quantization.".to_owned(),
    };
    Some(
        Finding::new("not-mapped", message, advice)
            .with("read_bytes", bytes)
            .with("copied_bytes", copied_bytes)
            .with("anonymous_bytes", heap),
    )
}
