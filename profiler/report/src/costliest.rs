//! The tensors that cost most, with the same tensor of every layer in one row.

use std::{cmp::Reverse, collections::HashMap};

use faultscope_analysis::{FileSet, Report, TensorRow, kind_name};
use faultscope_text::terminal::printable;

use super::{
    grid::{Cells, Column, mebibytes, time},
    notes::file_labels,
};

const MAX_LABEL_CHARACTERS: usize = 28;

/// The same tensor of each layer, or a single tensor that has no counterparts.
struct Group<'a> {
    first: &'a TensorRow,
    members: u64,
    size_bytes: u64,
    loaded_bytes: u64,
    reloaded_bytes: Option<u64>,
    used_bytes: Option<u64>,
    stall_ns: Option<u64>,
}

pub fn tensors(report: &Report, limit: usize) -> Cells {
    let columns: [Column<Group>; 6] = [
        ("\ncount", |group| group.members.to_string()),
        ("size\nMiB", |group| mebibytes(Some(group.size_bytes))),
        ("loaded\nMiB", |group| mebibytes(Some(group.loaded_bytes))),
        ("re-read\nMiB", |group| mebibytes(group.reloaded_bytes)),
        ("share of\nstall", |group| time(group.stall_ns)),
        ("used\nMiB", |group| format!("≤{}", mebibytes(group.used_bytes))),
    ];
    let sets = report.file_sets();
    let mut groups = groups(report, &sets);
    groups.retain(|(_, group)| group.loaded_bytes > 0);
    groups.sort_by_key(|(_, group)| {
        (Reverse((group.stall_ns, group.loaded_bytes)), group.first.file, group.first.offset)
    });
    groups.truncate(limit);
    let named = groups.iter().map(|(kind, group)| {
        (if group.members > 1 { kind.clone() } else { group.first.name.clone() }, group)
    });
    let knows_use = groups.iter().all(|(_, group)| group.used_bytes.is_some());
    let columns = &columns[..5 + usize::from(knows_use)];
    let mut cells = Cells::of("costliest\ntensors", columns, &Vec::from_iter(named));
    let labels = file_labels(report);
    if sets.len() > 1 {
        cells.headings.push("\nfile");
        for (row, (_, group)) in cells.rows.iter_mut().zip(&groups) {
            let set =
                sets.iter().find(|set| set.members.len() > 1 && set.contains(group.first.file));
            row.push(shorten_label(set.map_or(labels[group.first.file], FileSet::name)));
        }
    }
    cells
}

/// Keeps the start, where labels differ.
fn shorten_label(label: &str) -> String {
    let label = printable(label);
    match label.char_indices().nth(MAX_LABEL_CHARACTERS) {
        Some((end, _)) => format!("{}…", &label[..end]),
        None => label,
    }
}

fn groups<'a>(report: &'a Report, sets: &[FileSet]) -> Vec<(String, Group<'a>)> {
    let set_of = HashMap::<_, _>::from_iter(
        sets.iter()
            .enumerate()
            .flat_map(|(place, set)| set.members.iter().map(move |&(file, _)| (file, place))),
    );
    let (total, mut groups) = (&report.total.row, HashMap::new());
    let files = HashMap::<_, _>::from_iter(
        total.files.iter().map(|file| (file.index, &file.measures.counts)),
    );
    for tensor in &total.tensors {
        // A group with members missing would look cheaper than it is.
        let is_groupable = tensor.dtype.is_some() && total.unlisted_tensors.is_none();
        let kind =
            if is_groupable { kind_name(&tensor.name, tensor.layer) } else { tensor.name.clone() };
        let group = groups.entry((set_of.get(&tensor.file), kind)).or_insert(Group {
            first: tensor,
            members: 0,
            size_bytes: 0,
            loaded_bytes: 0,
            reloaded_bytes: Some(0),
            used_bytes: Some(0),
            stall_ns: Some(0),
        });
        let plus = |sum: Option<u64>, more: Option<u64>| Some(sum?.saturating_add(more?));
        group.members += 1;
        group.size_bytes += tensor.size_bytes;
        group.loaded_bytes =
            group.loaded_bytes.saturating_add(tensor.measures.counts.loaded_bytes.unwrap_or(0));
        group.reloaded_bytes = plus(group.reloaded_bytes, tensor.measures.counts.reloaded_bytes);
        group.used_bytes = plus(group.used_bytes, tensor.measures.working_set_bytes);
        // Stall is split by bytes loaded, since a small tensor's fault waits for a whole window.
        let stall_ns = files.get(&tensor.file).and_then(|file| {
            let loaded_bytes = tensor.measures.counts.loaded_bytes.unwrap_or(0);
            let share = loaded_bytes as f64 / file.loaded_bytes?.max(1) as f64;
            Some((file.stall_ns? as f64 * share) as u64)
        });
        group.stall_ns = plus(group.stall_ns, stall_ns);
    }
    groups.into_iter().map(|((_, kind), group)| (kind, group)).collect()
}
