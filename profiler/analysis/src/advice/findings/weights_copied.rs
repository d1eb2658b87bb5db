//! Mapped weights were copied to the heap, where the kernel cannot drop them.

use faultscope_text::units::Bytes;

use super::{
    MIB, file_name,
    remedies::{Remedy, with_setting},
};
use crate::measure::{Access, File, Finding, Report};

const MIN_BYTES: u64 = 16 * MIB;

pub fn find(report: &Report) -> Option<Finding> {
    let copied = bytes(report)?;
    let files = Vec::from_iter(copied_files(report));
    let source = match files[..] {
        [file] => file_name(&file.path).to_owned(),
        _ => format!("{} files", files.len()),
    };
    let mut message = match files.iter().any(|file| file.is_copy_inferred()) {
        false => format!("{} of {source} was copied from its mapping to the heap", Bytes(copied)),
        true => format!(
            "About {} of {source} was copied to the heap, as is inferred from memory that grew \
             while it was loaded and was then used in its place",
            Bytes(copied)
        ),
    };
    let in_heap = report.total.row.copied_bytes;
    if let Some(bytes) =
        in_heap.filter(|&bytes| bytes / 3 * 2 > copied && files.len() == report.files.len())
    {
        message += &format!("; there it takes up to {}", Bytes(bytes));
    }
    message += ". Short of memory, the kernel can only swap that or kill the engine.";
    let advice = "The copy may compute faster. To need less RAM, compute from the mapping";
    let finding =
        Finding::new("weights-copied", message, with_setting(report, advice, Remedy::StopCopying));
    Some(finding.with("copied_bytes", copied).with("heap_bytes", in_heap))
}

/// What was copied out of mappings, if that is a tenth of the models.
pub fn bytes(report: &Report) -> Option<u64> {
    let copied =
        copied_files(report).filter_map(|file| file.copied_bytes).fold(0, u64::saturating_add);
    (copied >= MIN_BYTES.max(report.model_bytes()? / 10)).then_some(copied)
}

fn copied_files(report: &Report) -> impl Iterator<Item = &File> {
    let mapped = report.files.iter().filter(|file| file.access == Some(Access::Mmap));
    mapped.filter(|file| file.copied_bytes > Some(0))
}
