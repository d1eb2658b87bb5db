//! A model was read into the engine's own memory.

use super::{MIB, file_name};
use crate::{
    analysis::{Access, Finding, Report},
    units::Bytes,
};

pub fn find(report: &Report) -> Option<Finding> {
    let copied = report.total.row.files.iter().filter_map(|row| {
        let file = report.files.iter().find(|file| file.path == row.path)?;
        let call = match file.access? {
            Access::Mmap => return None,
            Access::Read => "read()",
            Access::Direct => "direct reads",
        };
        let bytes = row.measures.working_set_bytes.or(row.measures.counts.loaded_bytes)?;
        // A program may only have looked at the header.
        (bytes >= MIB.max(file.size_bytes? / 2)).then_some((bytes, call, &file.path))
    });
    let (bytes, call, path) = copied.max()?;
    let heap = report.total.row.memory.map(|memory| memory.anonymous_bytes);
    let mut message =
        format!("{} of {} was copied by {call}, not mapped", Bytes(bytes), file_name(path));
    message += &heap.map_or(String::new(), |heap| format!("; the heap reached {}", Bytes(heap)));
    message += ". Short of memory, the kernel can only swap that or kill the engine.";
    let advice = "Map it where the engine can: drop --no-mmap or -dio (in newer llama.cpp, use \
                  --load-mode mmap). Otherwise count its whole size as RAM.";
    Some(
        Finding::new("not-mapped", message, advice)
            .with("read_bytes", bytes)
            .with("anonymous_bytes", heap),
    )
}
