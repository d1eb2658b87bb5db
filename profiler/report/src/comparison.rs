//! Several runs of one text model, side by side.

use faultscope_analysis::{Report, Row};
use faultscope_engines::name::{DECODE, LOAD};

use super::grid::{
    Cells, Column, NOT_MEASURED, major_faults, mebibytes, pattern, time, working_set,
};

const COLUMNS: [Column<Report>; 8] = [
    ("first\ntoken", |run| time(first_token_ns(run))),
    ("decode\ntokens/s", |run| in_decode(run, rate)),
    ("working\nset MiB", |run| in_decode(run, |row| working_set(&row.measures))),
    ("re-read\nMiB/token", |run| mebibytes(reloaded_per_token(run))),
    ("decode\npattern", |run| in_decode(run, |row| pattern(&row.measures))),
    ("loaded\nMiB", |run| mebibytes(run.total.row.measures.counts.loaded_bytes)),
    ("major\nfaults", |run| major_faults(&run.total.row)),
    ("\nstall", |run| time(run.total.row.measures.counts.stall_ns)),
];

pub fn table(runs: &[(String, &Report)]) -> String {
    Cells::of("\nrun", &COLUMNS, runs).aligned()
}

pub fn tokens_per_second(run: &Report) -> Option<f64> {
    run.phase(DECODE)?.row.tokens_per_second
}

pub fn reloaded_per_token(run: &Report) -> Option<u64> {
    let decode = &run.phase(DECODE)?.row;
    decode.measures.counts.reloaded_bytes?.checked_div(decode.tokens?)
}

fn first_token_ns(run: &Report) -> Option<u64> {
    run.phase(DECODE)?.start_ns.checked_sub(run.phase(LOAD)?.start_ns)
}

fn in_decode(run: &Report, cell: fn(&Row) -> String) -> String {
    run.phase(DECODE).map_or(NOT_MEASURED.to_owned(), |decode| cell(&decode.row))
}

fn rate(row: &Row) -> String {
    row.tokens_per_second.map_or(NOT_MEASURED.to_owned(), |rate| format!("{rate:.1}"))
}
