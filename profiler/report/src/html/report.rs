//! The report as a page. Every list in its data has a limit, so no trace makes it large.

use std::io::{BufRead, Seek};

use anyhow::Result;
use faultscope_analysis::{
    Report, Step, TensorRow,
    advice::fit,
    detail::{self, Detail},
};
use faultscope_text::terminal::printable;
use faultscope_trace::Reader;
use serde_json::{Value, json};

use super::{answer, fill, list, page, table};
use crate::{
    Grouping, Weight, accounts, cpu,
    escape::markup,
    flame::Flame,
    notes,
    sections::{self, PHASE_COLUMNS},
};

const SCRIPTS: [&str; 8] = [
    include_str!("../../web/scan-paint.js"),
    include_str!("../../web/scan-view.js"),
    include_str!("../../web/scan-input.js"),
    include_str!("../../web/scan.js"),
    include_str!("../../web/flame.js"),
    include_str!("../../web/experts.js"),
    include_str!("../../web/plots.js"),
    include_str!("../../web/report.js"),
];
const MAX_POINTS: usize = 1500;
const MAX_SPANS: usize = 2000;
const MAX_MARKED_STEPS: usize = 5000;
const MAX_FILE_ROWS: usize = 500;
const MAX_TENSORS: usize = 6000;
const MAX_TENSOR_ROWS: usize = 8000;
const MAX_NAME_CHARACTERS: usize = 120;
const MAX_REQUESTS: usize = 2000;
const MAX_EXPERTS: u64 = 1 << 16;
const MAX_KINDS: usize = 12;
const MAX_PHASES: usize = 100;
/// A flamegraph frame under 1/`FLAME_PARTS` of the whole is left out.
const FLAME_PARTS: u64 = 1500;

pub fn render(report: &Report, trace: &mut Reader<impl BufRead + Seek>) -> Result<String> {
    let detail = detail::of(report, trace)?;
    let sizes = |needed: u64| {
        Vec::from_iter((8..=44).map(|fortieths| needed / 40 * fortieths).chain([needed]))
    };
    let fit = fit::predict(report, &[], None)
        .and_then(|fit| fit::predict(report, &sizes(fit.ram_needed_bytes), None));
    let fit_notes = match &fit {
        Ok(fit) => [crate::fit::headline(fit)]
            .into_iter()
            .chain(fit.warnings.clone())
            .chain(
                fit.unmeasured.0.get("calibration").map(|reason| format!("No speeds: {reason}.")),
            )
            .collect(),
        Err(error) => vec![format!("No prediction: {error:#}.")],
    };
    // A phone shows only the first few columns.
    let mut columns = Vec::from_iter(&PHASE_COLUMNS);
    columns[1..].sort_by_key(|(heading, _)| !["\nstall", "re-read\nMiB"].contains(heading));
    let mut files = sections::files_by_phase(report);
    files.rows.truncate(MAX_FILE_ROWS);
    let [phases, time, energy] =
        [sections::phases(report, columns), accounts::time(report), sections::energy(report)].map(
            |mut cells| {
                let total = cells.rows.len().saturating_sub(1);
                cells.rows.drain(total.min(MAX_PHASES)..total);
                table(&cells)
            },
        );
    let parts = [
        ("answer", &*answer::render(report)),
        ("key", &list(sections::key(report).into_iter().chain(empty_columns(report)))),
        ("files", &table(&files)),
        ("setting", &list(notes::files(report).into_iter().chain([notes::setting(report)]))),
        ("warnings", &list(report.all_warnings())),
        ("time", &time),
        ("phases", &phases),
        ("requests", &table(&sections::slowest_requests(report, MAX_REQUESTS))),
        ("cpu", &cpu_section(report)),
        ("experts", &table(&sections::experts(report))),
        ("energy", &energy),
        ("fit", &list(fit_notes)),
        ("remarks", &list(notes::remarks(report, false))),
    ];
    let body = fill(include_str!("../../web/report.html"), &parts);
    let name =
        report.files.first().map_or("report", |file| faultscope_analysis::file_name(&file.path));
    page(&format!("faultscope: {name}"), &body, &data(report, &detail, fit.ok()), &SCRIPTS)
}

fn cpu_section(report: &Report) -> String {
    let tables = cpu::tables(report, MAX_KINDS).into_iter().take(MAX_PHASES);
    let tables = String::from_iter(
        tables.map(|(caption, cells)| format!("<p>{}</p>{}", markup(&caption), table(&cells))),
    );
    match tables.is_empty() {
        true => tables,
        false => format!(
            r#"<section id="cpu"><h2>Where the CPU time went</h2><ul>{}</ul>{tables}</section>"#,
            list(cpu::speeds(report))
        ),
    }
}

/// The reason for each column of the phase table that is entirely unmeasured.
fn empty_columns(report: &Report) -> impl Iterator<Item = String> {
    let keys = [
        ("Tokens", "tokens"),
        ("Peak heap", "memory"),
        ("Loaded and re-read", "loaded_bytes"),
        ("Evicted", "evicted_bytes"),
        ("Faults on the models", "major_faults"),
        ("Latency", "major_latency_ns"),
        ("Stall", "stall_ns"),
    ];
    let reasons = &report.total.row.measures.unmeasured.0;
    keys.into_iter().filter_map(|(column, key)| Some(format!("{column}: {}.", reasons.get(key)?)))
}

/// The steps to mark in the picture, as start, duration and label. If too many, the slowest.
fn marked_steps(report: &Report) -> Vec<(u64, u64, String)> {
    let steps = report.phases.iter().flat_map(|phase| {
        let own = (1u64..).zip(phase.steps());
        own.map(move |(number, step)| (phase, number, step))
    });
    // Merged steps have no single place in time.
    let mut steps = Vec::from_iter(steps.filter(|(.., step)| step.merged_steps.is_none()));
    keep_most(&mut steps, MAX_MARKED_STEPS, |(.., step)| step.duration_ns);
    steps.sort_by_key(|(.., step)| step.start_ns);
    let marked = steps.into_iter().map(|(phase, number, step)| {
        let unit = if step.tokens == Some(1) { "token" } else { "step" };
        (step.start_ns, step.duration_ns, format!("{} {unit} {number}", short(&phase.name)))
    });
    marked.collect()
}

fn data(report: &Report, detail: &Detail, fit: Option<fit::Fit>) -> Value {
    let total = &report.total.row;
    let spans = report.phases.iter().flat_map(|phase| {
        let single = phase.spans.iter().filter(|span| span.merged_spans.is_none());
        single.map(|span| (short(&phase.name), span.start_ns, span.duration_ns))
    });
    let mut tensors = Vec::from_iter(&total.tensors);
    keep_most(&mut tensors, MAX_TENSORS, |tensor| tensor.size_bytes);
    let start = |file: usize| detail.file_starts.get(file).copied().unwrap_or(0);
    let placed = tensors.iter().map(|tensor| {
        (short(&tensor.name), start(tensor.file) + tensor.offset, tensor.size_bytes, tensor.layer)
    });
    let mut spans = Vec::from_iter(spans);
    keep_most(&mut spans, MAX_SPANS, |span| span.2);
    let moments = thinned(&detail.moments).map(|group| &group[group.len() - 1]);
    let cached = total
        .cached_bytes
        .map(|_| Vec::from_iter(moments.map(|moment| (moment.time_ns, moment.cached_bytes))));
    let watts = report.power.as_ref().map(|power| {
        let edge =
            |part: usize| (total.duration_ns as f64 * part as f64 / MAX_POINTS as f64) as u64;
        Vec::from_iter(
            (0..MAX_POINTS)
                .map(|part| (edge(part), power.curve.mean_watts(edge(part)..edge(part + 1)))),
        )
    });
    let files = notes::file_labels(report).into_iter().enumerate().take(MAX_SPANS);
    let reasons = total.tensors.first().map(|tensor| &tensor.measures.unmeasured);
    json!({
        "durationNs": total.duration_ns,
        "totalBytes": detail.total_bytes,
        "files": Vec::from_iter(files.map(|(index, file)| (short(file), start(index)))),
        "spans": spans,
        "markedSteps": marked_steps(report),
        "showsUse": total.working_set_resolution_bytes.is_some(),
        "hasSamples": total.cpu_profile.as_ref().is_some_and(|profile| profile.weights.cpu_ns > 0),
        "tensorsUnmeasured": reasons,
        "tensors": Vec::from_iter(placed),
        "picture": detail.picture,
        "cached": cached,
        "watts": watts,
        "steps": steps(report),
        "histogram": total.latency_histogram,
        "tensorRows": Vec::from_iter(tensor_rows(report)),
        "flames": flames(report),
        "routing": report.routing.as_ref().filter(|layers| {
            layers.iter().map(|layer| layer.experts).sum::<u64>() <= MAX_EXPERTS
        }),
        "fit": fit,
        "unmeasured": total.measures.unmeasured,
    })
}

/// The steps of the steady phase. Many steps are shown as the means of neighbours.
fn steps(report: &Report) -> Option<Value> {
    let phase = report.steady_phase()?;
    let all = Vec::from_iter(phase.steps());
    let count = |group: &[&Step]| group.iter().map(|step| step.count()).sum::<u64>();
    let mean = |group: &[&Step], of: fn(&Step) -> Option<u64>| {
        Some(
            group.iter().map(|step| of(step).map(|figure| figure as f64)).sum::<Option<f64>>()?
                / count(group) as f64,
        )
    };
    let bars = thinned(&all).map(|group| {
        (
            count(group),
            mean(group, |step| Some(step.duration_ns)),
            mean(group, |step| step.counts.stall_ns),
        )
    });
    Some(json!({ "phase": short(&phase.name), "bars": Vec::from_iter(bars) }))
}

/// The total's tensors come first. Each phase has an equal part of the limit.
fn tensor_rows(report: &Report) -> impl Iterator<Item = Value> {
    let phases =
        report.phases.iter().take(MAX_PHASES).map(|phase| (phase.name.as_str(), &phase.row));
    let each = MAX_TENSOR_ROWS / (phases.len() + 1);
    [("total", &report.total.row)].into_iter().chain(phases).map(move |(name, row)| {
        let mut tensors = Vec::from_iter(&row.tensors);
        keep_most(&mut tensors, each, |tensor| {
            let counts = &tensor.measures.counts;
            (
                counts.stall_ns.max(Weight::Cpu.of_tensor(tensor)),
                counts.loaded_bytes,
                tensor.size_bytes,
            )
        });
        let count = row.tensors.len() as u64 + row.unlisted_tensors.unwrap_or(0);
        let rows = Vec::from_iter(tensors.into_iter().map(tensor_row));
        json!({ "phase": short(name), "count": count, "rows": rows })
    })
}

fn tensor_row(tensor: &TensorRow) -> Value {
    let counts = &tensor.measures.counts;
    json!([
        short(&tensor.name),
        tensor.file,
        counts.stall_ns,
        counts.reloaded_bytes,
        counts.loaded_bytes,
        tensor.size_bytes,
        tensor.measures.working_set_bytes,
        counts.major_faults,
        counts.minor_faults,
        tensor.cpu.map(|time| time.cpu_ns),
        tensor.cpu.map(|time| time.cpu_error_ns),
    ])
}

fn flames(report: &Report) -> Vec<Flame> {
    let kinds = [Grouping::Tensor, Grouping::Stack]
        .into_iter()
        .flat_map(|by| Weight::ALL.map(|weight| (weight, by)));
    let mut flames =
        Vec::from_iter(kinds.filter_map(|(weight, by)| Flame::of(report, Some(weight), by).ok()));
    for root in flames.iter_mut().map(|flame| &mut flame.root) {
        root.prune(root.value / FLAME_PARTS);
    }
    // The page opens with the first, which should show where most of the time went.
    let [cpu_ns, stall_ns] =
        [Weight::Cpu, Weight::Stall].map(|weight| weight.of_row(&report.total.row));
    flames.sort_by_key(|flame| (flame.weight == Weight::Cpu) != (cpu_ns > stall_ns));
    flames
}

fn thinned<T>(all: &[T]) -> impl Iterator<Item = &[T]> {
    all.chunks(all.len().div_ceil(MAX_POINTS).max(1))
}

/// Keeps the `limit` heaviest items. A list within the limit keeps its order.
fn keep_most<T, K: Ord>(list: &mut Vec<T>, limit: usize, weight: impl Fn(&T) -> K) {
    if list.len() > limit {
        list.sort_by_key(|item| std::cmp::Reverse(weight(item)));
        list.truncate(limit);
    }
}

/// Keeps the end, where names differ.
fn short(name: &str) -> String {
    let name = printable(name);
    name.chars().skip(name.chars().count().saturating_sub(MAX_NAME_CHARACTERS)).collect()
}
