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
    ("\ntime", |row| time(Some(row.duration_ns))),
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

const DEVICE_WAIT: Column<Row> = ("device\nwait", |row| time(row.device_wait_ns));

/// Adds the order of use after the pattern, and the device wait after the stall, if there are any.
/// The scan sees no tokens, so its steps take their place.
pub fn phases<'a>(report: &Report, columns: impl IntoIterator<Item = &'a Column<Row>>) -> Cells {
    let rows = match &report.phases[..] {
        [_] if report.phase_source == "none" => vec![("whole run".to_owned(), &report.total.row)],
        _ => report.rows().map(|(name, row)| (name.to_owned(), row)).collect(),
    };
    let has_order = report.rows().any(|(_, row)| row.measures.use_pattern.is_some());
    let has_waited = report.rows().any(|(_, row)| row.device_wait_ns > Some(row.duration_ns / 100));
    let columns = columns.into_iter().flat_map(|column @ (heading, _)| {
        let order = (has_order && heading.ends_with("pattern")).then_some(&USE_ORDER);
        let wait = (has_waited && heading.ends_with("stall")).then_some(&DEVICE_WAIT);
        let column =
            if report.phase_source == "scan" && *heading == "\ntokens" { &STEPS } else { column };
        [column].into_iter().chain(order).chain(wait)
    });
    Cells::of("\nphase", columns, &rows)
}

/// The legend for the signs that occur in the phase table.
pub fn key(report: &Report) -> Option<String> {
    let cells = phases(report, &PHASE_COLUMNS);
    let signs = [
        ("≤", "≤ at most"),
        ("≥", "≥ at least"),
        ("≈", "≈ an upper bound added to a lower one"),
        (NOT_MEASURED, "– not measured, or none to measure"),
        ("loop ×", "loop ×N: the same bytes were loaded N times over"),
        (
            "evicted",
            "evicted: weights left memory in that phase, which did not itself load them again",
        ),
    ];
    let used = Vec::from_iter(
        signs.iter().filter(|(sign, _)| cells.contains(sign)).map(|(_, meaning)| *meaning),
    );
    (!used.is_empty()).then(|| used.join("; ") + ".")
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

/// What was not measured is left out, as is a device or swap that holds nothing.
pub fn memory(report: &Report) -> Cells {
    let mut cells = Cells { headings: vec!["where the memory is", "MiB"], rows: Vec::new() };
    let Some(memory) = &report.memory_breakdown else { return cells };
    let is_inferred = report.files.iter().any(|file| file.is_copy_inferred());
    let if_any = |bytes: Option<u64>| bytes.filter(|&bytes| bytes > 0);
    let used = match memory.phase.as_str() {
        "total" => "weights mapped and used".to_owned(),
        phase => format!("weights mapped, used in {phase}"),
    };
    let context_tokens = report.context.as_ref().map_or(0, |context| context.tokens);
    let is_sampled = memory.mapped_used_bytes.or(memory.mapped_unknown_bytes).is_some();
    let others = if is_sampled { "code and other mappings" } else { "mapped files" };
    let is_floor = memory.mapped_unknown_bytes.is_some();
    let used = if is_floor { format!("{used}, at least") } else { used };
    let rows = [
        (used.as_str(), memory.mapped_used_bytes),
        ("weights mapped and idle", memory.mapped_idle_bytes),
        ("weights mapped, perhaps idle", memory.mapped_unknown_bytes),
        (
            if is_inferred { "weights copied (inferred)" } else { "weights copied" },
            memory.copied_bytes,
        ),
        ("weights on a device", if_any(memory.device_bytes)),
        ("rest of the device's RAM", if_any(memory.other_device_bytes)),
        ("weights swapped", if_any(memory.swapped_bytes)),
        (&format!("context of {context_tokens} tokens"), if_any(memory.context_bytes)),
        ("rest of the heap", Some(memory.other_heap_bytes)),
        ("shared memory", Some(memory.shared_bytes).filter(|&bytes| bytes >= 1 << 20)),
        (others, Some(memory.other_mapped_bytes)),
        ("in all, each at its peak", Some(memory.kernel_bytes)),
        (&format!("peak heap, in {}", memory.peak_heap_phase), Some(memory.peak_heap_bytes)),
    ];
    let measured = rows.into_iter().filter(|(_, bytes)| bytes.is_some());
    cells.rows.extend(measured.map(|(name, bytes)| vec![name.to_owned(), mebibytes(bytes)]));
    cells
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
