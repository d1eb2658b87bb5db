//! Two runs side by side, for a terminal or a pull request.

use faultscope_analysis::{
    Metric,
    gate::diff::{Change, Compared, Diff},
};
use faultscope_text::terminal::printable;

use super::{
    escape,
    grid::{Cells, NOT_MEASURED},
};

/// A change below this share would be shown as 0%, and is left out.
const NO_CHANGE: f64 = 0.005;
const SAME: &str = "No figure differs by 0.5% or more.";
/// The metrics that the tables show. The JSON has them all.
const SHOWN: [Metric; 17] = [
    Metric::Duration,
    Metric::TokensPerSecond,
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

fn tables(diff: &Diff, top_tensors: usize, form: fn(Cells) -> String) -> [String; 2] {
    let phases = diff.phases.iter().chain([&diff.total]).flat_map(rows);
    let tensors = diff.tensors.iter().take(top_tensors).flat_map(rows);
    let table = |subject, rows| {
        form(Cells { headings: vec![subject, "measure", "A", "B", "change", ""], rows })
    };
    match [table("phase", phases.collect()), table("tensor", tensors.collect())] {
        [phases, tensors] if phases.is_empty() && tensors.is_empty() => [SAME.to_owned(), tensors],
        tables => tables,
    }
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
    let show = |value: Option<f64>| value.map_or(NOT_MEASURED.to_owned(), |value| unit.show(value));
    let [a, b, by] = [change.a, change.b, change.change].map(|number| Some(number?.0));
    let sign = match by {
        Some(0.0) | None => "",
        Some(..0.0) => "-",
        Some(_) => "+",
    };
    let share =
        by.zip(a).filter(|&(_, a)| a > 0.0).map(|(by, a)| format!("{:+.0}%", 100.0 * by / a));
    let difference = sign.to_owned() + &show(by.map(f64::abs));
    vec![
        String::new(),
        change.metric.key().to_owned(),
        show(a),
        show(b),
        difference,
        share.unwrap_or_default(),
    ]
}
