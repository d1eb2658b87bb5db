//! Memory looks full because models fill the page cache, and something needed it free.

use super::file_name;
use crate::{
    analysis::{Finding, Report},
    units::Bytes,
};

const LITTLE_FREE: u64 = 10;
const MAX_NAMED_FILES: usize = 3;

pub fn find(report: &Report) -> Option<Finding> {
    let total = &report.total.row;
    let system = total.system_memory?;
    let cached = report.rows().filter_map(|(_, row)| row.cached_bytes).max()?;
    // A full cache is the kernel working as it should, until an allocator looks only at what is free.
    let matters = report.gpu_device.is_some() || report.failure().is_some();
    if !matters
        || system.free_bytes > system.total_bytes / LITTLE_FREE
        || system.available_bytes < system.free_bytes.saturating_mul(2)
        || cached < system.free_bytes
    {
        return None;
    }
    let mut files = Vec::from_iter(&report.files);
    files.sort_by_key(|file| std::cmp::Reverse(file.size_bytes));
    let names =
        Vec::from_iter(files.iter().take(MAX_NAMED_FILES).map(|file| file_name(&file.path)));
    let message = format!(
        "Only {} was free, though {} was available: {} of the page cache held {}. A GPU's \
         allocator that looks at free memory finds too little.",
        Bytes(system.free_bytes),
        Bytes(system.available_bytes),
        Bytes(cached),
        names.join(", "),
    );
    let advice = "Evict a model that is not in use with `dd if=MODEL iflag=nocache count=0`, or load \
                  with direct I/O (-dio; in newer llama.cpp, --load-mode dio).";
    let finding = Finding::new("cache-hides-memory", message, advice)
        .with("free_bytes", system.free_bytes)
        .with("available_bytes", system.available_bytes)
        .with("cached_bytes", cached);
    Some(finding)
}
