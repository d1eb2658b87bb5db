//! Makes the total's working sets at least those of its phases.
//!
//! Each is estimated from its own spans, so a phase's upper bound can exceed the total's lower one.

use super::{Bound, Measures, Report, WorkingSetMethod};

/// The method for a figure whose only known bound is the size of the files.
const WHOLE_FILE: &str = "whole-file";

pub fn cover_phases(report: &mut Report) {
    let model_bytes = report.model_bytes();
    let (total, rows) = (&mut report.total.row, report.phases.iter().map(|phase| &phase.row));
    cover(&mut total.measures, rows.clone().map(|row| &row.measures), model_bytes);
    let mut parts = vec![Vec::new(); report.files.len()];
    rows.clone().flat_map(|row| &row.files).for_each(|file| parts[file.index].push(&file.measures));
    for file in &mut total.files {
        cover(
            &mut file.measures,
            parts[file.index].iter().copied(),
            report.files[file.index].size_bytes,
        );
    }
    let largest = rows.filter_map(|row| row.weights_in_use).max();
    if let Some((whole, part)) =
        total.weights_in_use.as_mut().zip(largest).filter(|(whole, part)| whole.0 < part.0)
    {
        *whole = covering(part, model_bytes);
    }
}

fn cover<'a>(
    whole: &mut Measures,
    parts: impl Iterator<Item = &'a Measures>,
    size_bytes: Option<u64>,
) {
    let known = parts.filter_map(|part| part.working_set_bytes.zip(part.working_set_method));
    let Some((bytes, how)) = known.max_by_key(|&(bytes, _)| bytes) else { return };
    if whole.working_set_bytes.is_some_and(|own| own < bytes) {
        let (bytes, bound) = covering((bytes, how.bound), size_bytes);
        let method = if bound == Bound::Upper { WHOLE_FILE } else { how.method };
        (whole.working_set_bytes, whole.working_set_method) =
            (Some(bytes), Some(WorkingSetMethod { method, bound }));
    }
}

/// A part's upper bound says nothing about the whole, so fall back to the size of the files.
fn covering((bytes, bound): (u64, Bound), size_bytes: Option<u64>) -> (u64, Bound) {
    match bound {
        Bound::Upper => (size_bytes.unwrap_or(0).max(bytes), Bound::Upper),
        Bound::Exact | Bound::Lower => (bytes, Bound::Lower),
    }
}
