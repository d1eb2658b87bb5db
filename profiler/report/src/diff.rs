//! Two runs side by side, for a terminal or a pull request.

use faultscope_analysis::{
    CpuShare, Metric, Unit,
    gate::{
        cpu_changes::CpuChange,
        diff::{Change, Compared, Diff},
    },
};
use faultscope_text::{terminal::printable, units::Nanos};

use super::{
    escape,
    grid::{Cells, NOT_MEASURED},
};

/// A change below this share would be shown as 0%, and is left out.
const NO_CHANGE: f64 = 0.005;
const SAME: &str = "No figure differs by 0.5% or more.";
/// The metrics that the tables show. The JSON has them all.
const SHOWN: [Metric; 18] = [
    Metric::Duration,
    Metric::TokensPerSecond,
    Metric::WeightRate,
    Metric::WorkingSet,
    Metric::CopiedWorkingSet,
    Metric::Copied,
    Metric::AnonymousMemory,
    Metric::Loaded,
    Metric::Reloaded,
    Metric::MajorFaults,
    Metric::MinorFaults,
    Metric::Stall,
    Metric::SwapStall,
    Metric::CpuWait,
    Metric::Energy,
    Metric::MeanPower,
    Metric::JoulesPerToken,
    Metric::JoulesPerTokenAboveIdle,
];

pub fn table(diff: &Diff, top_tensors: usize) -> String {
    let warnings = String::from_iter(
        diff.warnings.iter().map(|warning| format!("warning: {}\n", printable(warning))),
    );
    let parts = tables(diff, top_tensors, Cells::aligned).into_iter().chain([warnings]);
    Vec::from_iter(parts.filter(|part| !part.is_empty())).join("\n\n").trim_end().to_owned() + "\n"
}

pub fn markdown(diff: &Diff, top_tensors: usize) -> String {
    let warnings =
        diff.warnings.iter().map(|warning| format!("Warning: {}\n", escape::markdown(warning)));
    Vec::from_iter(tables(diff, top_tensors, Cells::markdown).into_iter().chain(warnings))
        .join("\n")
}

fn tables(diff: &Diff, top_tensors: usize, form: fn(Cells) -> String) -> Vec<String> {
    let phases = diff.phases.iter().chain([&diff.total]).flat_map(rows);
    let tensors = diff.tensors.iter().take(top_tensors).flat_map(rows);
    let cpu = diff.cpu.iter().filter(|change| change.is_significant).take(top_tensors).map(cpu_row);
    let table = |subject, rows| {
        form(Cells { headings: vec![subject, "measure", "A", "B", "change", ""], rows })
    };
    let mut tables = vec![
        table("phase", phases.collect()),
        table("tensor", tensors.collect()),
        table("computing on", cpu.collect()),
    ];
    tables.retain(|table| !table.is_empty());
    if tables.is_empty() { vec![SAME.to_owned()] } else { tables }
}

fn cpu_row(CpuChange { phase, name, per_step, a, b, .. }: &CpuChange) -> Vec<String> {
    let show = |time: &CpuShare| format!("{} ±{}", Nanos(time.cpu_ns), Nanos(time.cpu_error_ns));
    let measure = format!("{phase} cpu_ns{}", if *per_step { " a step" } else { "" });
    let [by, share] =
        difference(Unit::Nanos, Some(a.cpu_ns as f64), Some(b.cpu_ns as f64 - a.cpu_ns as f64));
    vec![name.clone(), measure, show(a), show(b), by, share]
}

/// One row per metric. Only the first row has the phase's or tensor's name.
fn rows(compared: &Compared) -> Vec<Vec<String>> {
    let is_shown = |change: &&Change| {
        let is_same =
            change.a.zip(change.b).is_some_and(|(a, b)| (b.0 - a.0).abs() <= a.0 * NO_CHANGE);
        SHOWN.contains(&change.metric) && !is_same
    };
    let mut rows = Vec::from_iter(compared.measures.iter().filter(is_shown).map(row));
    if compared.pattern[0] != compared.pattern[1] {
        let [a, b] =
            compared.pattern.each_ref().map(|name| name.as_deref().unwrap_or(NOT_MEASURED));
        rows.push(["", Metric::Pattern.key(), a, b, "", ""].map(str::to_owned).into());
    }
    if let Some(first) = rows.first_mut() {
        first[0] = compared.name.clone()
            + &compared
                .only_in
                .map_or(String::new(), |side| format!(" (only {})", side.to_uppercase()));
    }
    rows
}

fn row(change: &Change) -> Vec<String> {
    let unit = change.metric.unit();
    let [a, b, by] = [change.a, change.b, change.change].map(|number| Some(number?.0));
    let [by, share] = difference(unit, a, by);
    vec![String::new(), change.metric.key().to_owned(), show(unit, a), show(unit, b), by, share]
}

fn show(unit: Unit, value: Option<f64>) -> String {
    value.map_or(NOT_MEASURED.to_owned(), |value| unit.show(value))
}

/// A change from `a`, as an amount and as a share.
fn difference(unit: Unit, a: Option<f64>, by: Option<f64>) -> [String; 2] {
    let sign = match by {
        Some(0.0) | None => "",
        Some(..0.0) => "-",
        Some(_) => "+",
    };
    let share =
        by.zip(a).filter(|&(_, a)| a > 0.0).map(|(by, a)| format!("{:+.0}%", 100.0 * by / a));
    [sign.to_owned() + &show(unit, by.map(f64::abs)), share.unwrap_or_default()]
}
