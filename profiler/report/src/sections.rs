//! The tables that the terminal, Markdown and HTML reports share.

use faultscope_analysis::{Measures, Pattern, Report, Request, Row, TensorRow};

use super::{
    grid::{
        Cells, Column, NOT_MEASURED, figure, major_faults, mebibytes, minor_faults, number,
        pattern, time, time_of_day, weights_in_use, working_set,
    },
    notes::file_labels,
};

pub const TOP_REQUESTS: usize = 5;

pub const PHASE_COLUMNS: [Column<Row>; 13] = [
    ("\ntime", |row| time(Some(row.time_account.busy_ns()))),
    ("\ntokens", |row| number(row.tokens)),
    ("working\nset MiB", weights_in_use),
    ("peak heap\nMiB", |row| mebibytes(row.heap_bytes())),
    ("loaded\nMiB", |row| mebibytes(row.measures.counts.loaded_bytes)),
    ("re-read\nMiB", |row| mebibytes(row.measures.counts.reloaded_bytes)),
    ("evicted\nMiB", |row| mebibytes(row.measures.counts.evicted_bytes)),
    ("\npattern", |row| pattern(&row.measures)),
    ("major\nfaults", major_faults),
    ("minor\nfaults", minor_faults),
    ("major\np50", |row| time(row.measures.major_latency_ns.map(|l| l.p50))),
    ("major\np99", |row| time(row.measures.major_latency_ns.map(|l| l.p99))),
    ("\nstall", |row| time(row.measures.counts.stall_ns)),
];

const ENERGY_COLUMNS: [Column<Row>; 8] = [
    ("\njoules", |row| figure(row.measures.energy_joules)),
    ("above\nidle", |row| figure(row.energy.energy_above_idle_joules)),
    ("mean\nW", |row| figure(row.energy.mean_watts)),
    ("peak\nW", |row| figure(row.energy.peak_watts)),
    ("J per\ntoken", |row| figure(row.energy.joules_per_token)),
    ("above\nidle", |row| figure(row.energy.joules_per_token_above_idle)),
    ("tokens\nper J", |row| figure(row.energy.tokens_per_joule)),
    ("\nflags", |row| row.energy.energy_flags.join(" ")),
];

const USE_ORDER: Column<Row> = ("order\nof use", |row| {
    row.measures.use_pattern.map_or(NOT_MEASURED.to_owned(), Pattern::name)
});

const STEPS: Column<Row> = ("\nsteps", |row| number(row.counted_steps));

const IDLE: Column<Row> = ("and\nidle", |row| time(Some(row.time_account.idle_ns)));

const RATE: Column<Row> = ("tokens\na second", |row| figure(row.tokens_per_second));

const DEVICE_WAIT: Column<Row> = ("device\nwait", |row| time(row.device_wait_ns));

/// Adds the idle time, the rate, the order of use and the device wait, if there are any.
/// The scan sees no tokens, so its steps take their place.
pub fn phases<'a>(report: &Report, columns: impl IntoIterator<Item = &'a Column<Row>>) -> Cells {
    let rows = match &report.phases[..] {
        [_] if report.phase_source == "none" => vec![("whole run".to_owned(), &report.total.row)],
        _ => report.rows().map(|(name, row)| (name.to_owned(), row)).collect(),
    };
    let has_order = report.rows().any(|(_, row)| row.measures.use_pattern.is_some());
    let has_waited = report.rows().any(|(_, row)| row.device_wait_ns > Some(row.duration_ns / 100));
    let has_idled = report.total.row.time_account.idle_ns > 0;
    let has_rate = report.rows().any(|(_, row)| row.tokens_per_second.is_some());
    let columns = columns.into_iter().flat_map(|column @ (heading, _)| {
        let idle = (has_idled && *heading == "\ntime").then_some(&IDLE);
        let rate = (has_rate && *heading == "\ntokens").then_some(&RATE);
        let order = (has_order && heading.ends_with("pattern")).then_some(&USE_ORDER);
        let wait = (has_waited && heading.ends_with("stall")).then_some(&DEVICE_WAIT);
        let column =
            if report.phase_source == "scan" && *heading == "\ntokens" { &STEPS } else { column };
        [Some(column), idle, rate, order, wait].into_iter().flatten()
    });
    Cells::of("\nphase", columns, &rows)
}

/// The legend for the signs that occur in the phase table.
pub fn key(report: &Report) -> Option<String> {
    let cells = phases(report, &PHASE_COLUMNS);
    let signs = [
        ("≤", "≤ means at most."),
        ("≥", "≥ means at least."),
        ("≈", "≈ is an upper bound added to a lower one."),
        (NOT_MEASURED, "– means that nothing was measured."),
        ("loop ×", "loop ×N means that the same bytes were loaded N times over."),
        ("evicted", "evicted means that weights left memory in that phase."),
    ];
    let used = signs.iter().filter(|(sign, _)| cells.contains(sign));
    let sentences = used.map(|(_, meaning)| (*meaning).to_owned()).chain(time_in_steps(report));
    Some(Vec::from_iter(sentences).join(" ")).filter(|key| !key.is_empty())
}

/// Explains a rate that is higher than a phase's tokens over its time.
fn time_in_steps(report: &Report) -> Option<String> {
    let phase = report.steady_phase()?;
    let in_steps_ns = (phase.row.tokens? as f64 / phase.row.tokens_per_second? * 1e9) as u64;
    let busy_ns = phase.row.time_account.busy_ns();
    (in_steps_ns < busy_ns - busy_ns / 20).then(|| {
        format!(
            "A rate counts only the time inside steps, which was {} of {}'s {}.",
            time(Some(in_steps_ns)),
            phase.name,
            time(Some(busy_ns))
        )
    })
}

/// Empty if the run has one file. A phase has rows only for the files that it used or loaded.
pub fn files_by_phase(report: &Report) -> Cells {
    const COLUMNS: [Column<Measures>; 5] = [
        ("used\nMiB", working_set),
        ("\nstall", |row| time(row.counts.stall_ns)),
        ("loaded\nMiB", |row| mebibytes(row.counts.loaded_bytes)),
        ("re-read\nMiB", |row| mebibytes(row.counts.reloaded_bytes)),
        ("\npattern", pattern),
    ];
    let labels = file_labels(report);
    let rows = report.phases.iter().filter(|_| labels.len() > 1).flat_map(|phase| {
        let busy = phase.row.files.iter().filter(|file| {
            file.measures.working_set_bytes.max(file.measures.counts.loaded_bytes) > Some(0)
        });
        busy.map(|file| (format!("{}: {}", phase.name, labels[file.index]), &file.measures))
    });
    Cells::of("phase\nand file", &COLUMNS, &Vec::from_iter(rows))
}

/// Empty if no power rail was counted.
pub fn energy(report: &Report) -> Cells {
    let mut cells = phases(report, &ENERGY_COLUMNS);
    if !report.power.iter().flat_map(|power| &power.rails).any(|rail| rail.counted) {
        cells.rows.clear();
    }
    if report.files.is_empty() { cells.without_empty_columns() } else { cells }
}

/// With `--experts`.
pub fn experts(report: &Report) -> Cells {
    let mut cells = Cells { headings: vec!["experts in decode", ""], rows: Vec::new() };
    let Some((whole, layers)) = report.expert_use.as_ref().zip(report.routing.as_ref()) else {
        return cells;
    };
    let uses = Vec::from_iter(layers.iter().flat_map(|layer| &layer.uses));
    let used = uses.iter().filter(|&&&tokens| tokens > 0).count();
    let in_layer = layers.iter().map(|layer| layer.experts).max().unwrap_or(0);
    let a_token = |bytes: Option<u64>| mebibytes(bytes.map(|bytes| bytes / whole.tokens.max(1)));
    let rows = [
        (
            "chosen by a token, in each layer",
            format!("{:.0} of {in_layer}", whole.experts_per_token),
        ),
        ("chosen by any token", format!("{used} of {}", uses.len())),
        ("uses of the busiest quarter", format!("{:.0}%", 100.0 * whole.busiest_quarter_share)),
        ("hits", number(whole.hits)),
        ("misses", number(whole.misses)),
        ("MiB a token: used", mebibytes(Some(whole.used_bytes_per_token))),
        ("MiB a token: loaded and needed", a_token(whole.needed_bytes)),
        ("MiB a token: loaded and not needed", a_token(whole.wasted_bytes)),
    ];
    cells.rows.extend(rows.map(|(name, figure)| vec![name.to_owned(), figure]));
    cells
}

/// The longest time to first token comes first. Empty for one request, which the phases cover.
pub fn slowest_requests(report: &Report, limit: usize) -> Cells {
    const COLUMNS: [Column<Request>; 9] = [
        ("started\nUTC", |row| time_of_day(row.started.as_deref()).to_owned()),
        ("\ntime", |row| time(Some(row.duration_ns))),
        ("prompt\ntokens", |row| number(row.prompt_tokens)),
        ("answer\ntokens", |row| number(row.generated_tokens)),
        ("first\ntoken", |row| time(row.time_to_first_token_ns)),
        ("\nstall", |row| time(row.stall_ns)),
        ("loaded\nMiB", |row| mebibytes(row.loaded_bytes)),
        ("re-read\nMiB", |row| mebibytes(row.reloaded_bytes)),
        ("shared\nsteps", |row| if row.overlaps { "yes" } else { "no" }.to_owned()),
    ];
    let mut requests = Vec::from_iter(report.requests.iter().filter(|_| report.requests.len() > 1));
    requests.sort_by_key(|row| {
        std::cmp::Reverse(row.time_to_first_token_ns.unwrap_or(row.duration_ns))
    });
    let named = Vec::from_iter(requests.into_iter().take(limit).map(|row| (row.id.clone(), row)));
    Cells::of("slowest\nrequests", &COLUMNS, &named)
}

/// With `--working-set pages`: the tensors with the most bytes unused in the steady phase.
pub fn least_used_tensors(report: &Report, limit: usize) -> Cells {
    const COLUMNS: [Column<TensorRow>; 3] = [
        ("size\nMiB", |row| mebibytes(Some(row.size_bytes))),
        ("used\nMiB", |row| working_set(&row.measures)),
        ("experts\nused", |row| {
            row.experts_used().map_or(String::new(), |(used, all)| format!("≤{used} of {all}"))
        }),
    ];
    let unused = |row: &TensorRow| {
        row.measures.working_set_bytes.map_or(0, |used| row.size_bytes.saturating_sub(used))
    };
    let row = report.steady_phase().map_or(&report.total.row, |phase| &phase.row);
    let mut tensors = Vec::from_iter(row.tensors.iter().filter(|row| unused(row) > 0));
    tensors.sort_by_key(|row| std::cmp::Reverse(unused(row)));
    let named = Vec::from_iter(tensors.into_iter().take(limit).map(|row| (row.name.clone(), row)));
    let has_experts = named.iter().any(|(_, row)| row.experts.is_some());
    Cells::of("least used\ntensors", &COLUMNS[..2 + usize::from(has_experts)], &named)
}
