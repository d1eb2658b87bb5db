//! How the sampled CPU time of two runs differs, by kind of tensor.

use std::cmp::Reverse;

use serde::Serialize;

use crate::measure::{CpuProfile, CpuShare, Report, Row};

#[derive(Serialize)]
pub struct CpuChange {
    /// A working phase that both runs have, or `total` if they have none.
    pub phase: String,
    /// A kind of tensor, or another part of `cpu_profile` in brackets.
    pub name: String,
    /// Whether the times are for one step, as they are if both runs counted steps.
    pub per_step: bool,
    pub a: CpuShare,
    pub b: CpuShare,
    /// Whether they differ by more than chance explains.
    pub is_significant: bool,
}

/// The largest change first.
pub fn between([a, b]: [&Report; 2]) -> Vec<CpuChange> {
    let shared = a
        .working_phases()
        .filter_map(|phase| Some((phase.name.as_str(), [&phase.row, &b.phase(&phase.name)?.row])));
    let mut rows = Vec::from_iter(shared);
    if rows.is_empty() {
        rows.push(("total", [&a.total.row, &b.total.row]));
    }
    let mut changes =
        Vec::from_iter(rows.into_iter().filter_map(|(phase, rows)| of_rows(phase, rows)).flatten());
    changes.sort_by_key(|change| Reverse(change.a.cpu_ns.abs_diff(change.b.cpu_ns)));
    changes
}

fn of_rows(phase: &str, rows: [&Row; 2]) -> Option<Vec<CpuChange>> {
    let profiles = [rows[0].cpu_profile.as_ref()?, rows[1].cpu_profile.as_ref()?];
    // Time moves between tensors and the heap if only one run's copies have known places.
    let is_placed = |profile: &CpuProfile| profile.heap_copies.cpu_ns <= profile.weights.cpu_ns / 2;
    let kinds = profiles
        .iter()
        .flat_map(|profile| &profile.kinds)
        .filter(|_| profiles.into_iter().all(is_placed));
    let mut names = Vec::from_iter(kinds.map(|kind| kind.name.as_str()));
    names.sort_unstable();
    names.dedup();
    let of_kind = |name: &str, profile: &CpuProfile| {
        profile.time_of(
            profile
                .kinds
                .iter()
                .filter(|kind| kind.name == name)
                .map(|kind| kind.time.cpu_ns)
                .sum(),
        )
    };
    let parts = names
        .into_iter()
        .map(|name| (name, profiles.map(|profile| of_kind(name, profile))))
        .chain([
            ("[all weights]", profiles.map(|profile| profile.time_of(profile.on_weights_ns()))),
            ("[in no weight]", profiles.map(|profile| profile.other)),
            ("[waiting for other threads]", profiles.map(|profile| profile.spinning)),
        ]);
    let per_step = rows.iter().all(|row| row.counted_steps > Some(0));
    let changes = parts.map(|(name, times)| {
        let [a, b] = [0, 1].map(|side| {
            let steps = if per_step { rows[side].steps } else { 1 };
            CpuShare {
                cpu_ns: times[side].cpu_ns / steps,
                cpu_error_ns: times[side].cpu_error_ns / steps,
            }
        });
        let is_significant = a.cpu_ns.abs_diff(b.cpu_ns) > a.plus(b).cpu_error_ns;
        CpuChange { phase: phase.to_owned(), name: name.to_owned(), per_step, a, b, is_significant }
    });
    Some(changes.collect())
}
