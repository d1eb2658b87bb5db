//! Reads samples from a sweep's CSV, a benchmark's output, or any table of lengths and costs.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use faultscope_text::input::{
    number::Decimal,
    table::{Kind, Table, plain},
};

use super::{Measurement, Target, llama_bench};

const INPUT: [&str; 3] = ["inputlength", "input", "inputtokens"];
const OUTPUT: [&str; 3] = ["outputlength", "output", "outputtokens"];
const REQUESTS: [&str; 3] = ["numberofrequests", "requests", "batch"];
/// Each with its unit in joules or seconds. They are totals over the requests.
const ENERGY: [(&str, f64); 5] = [
    ("energykj", 1e3),
    ("energyj", 1.0),
    ("energyjoules", 1.0),
    ("energywh", 3.6e3),
    ("energykwh", 3.6e6),
];
const TIME: [(&str, f64); 6] = [
    ("latencyseconds", 1.0),
    ("latencys", 1.0),
    ("times", 1.0),
    ("timeseconds", 1.0),
    ("durations", 1.0),
    ("timems", 1e-3),
];

pub struct Data<'a> {
    target: Target,
    /// Keep the rows in which each of these columns has this value.
    filters: &'a [(String, String)],
    /// From `--column`: a standard heading, and the file's own heading for that column.
    columns: &'a [(String, String)],
    decimal: Option<Decimal>,
    samples: Vec<Measurement>,
    /// Rows that had no figure.
    pub skipped: u64,
    /// The value of each setting other than the lengths, which all rows must share.
    series: BTreeMap<String, String>,
}

impl<'a> Data<'a> {
    pub fn new(target: Target, filters: &'a [(String, String)], decimal: Option<Decimal>) -> Self {
        let (samples, series) = Default::default();
        Self { target, filters, columns: &[], decimal, samples, skipped: 0, series }
    }

    pub fn with_columns(self, columns: &'a [(String, String)]) -> Result<Self> {
        for (name, _) in columns {
            ensure!(
                !names_like(name).is_empty(),
                "--column {name}: expected input, output, requests, time_s, time_ms, energy_j, energy_kj or energy_wh"
            );
        }
        Ok(Self { columns, ..self })
    }

    pub fn add(&mut self, text: &str) -> Result<()> {
        let (mut table, settings) = self.table_of(&console::strip_ansi_codes(text))?;
        for (name, wanted) in self.filters {
            let (column, _) = table
                .column(&[&plain(name)])
                .with_context(|| format!("--where {name}: there is no such column"))?;
            table.rows.retain(|(_, cells)| {
                cells.get(column).is_some_and(|cell| cell.eq_ignore_ascii_case(wanted.trim()))
            });
        }
        self.check_one_series(&table, settings)?;
        let (units, example) = match self.target {
            Target::Energy => (
                &ENERGY[..],
                "`Energy (KJ)` or `Energy (J)`; to fit time instead, give --target time",
            ),
            Target::Time => (&TIME[..], "`Time (s)` or `Time (ms)`"),
        };
        let names = Vec::from_iter(units.iter().map(|(name, _)| *name));
        let (column, unit) =
            table.column(&names).with_context(|| format!("it has no column such as {example}"))?;
        let totals = table.numbers(column, Kind::Amount, self.decimal)?;
        let counts = |names: &[&str]| {
            let column = table.column(names);
            column.map(|(column, _)| table.numbers(column, Kind::Count, self.decimal)).transpose()
        };
        let inputs = counts(&INPUT)?.unwrap_or_default();
        let outputs = counts(&OUTPUT)?.unwrap_or_default();
        let requests = counts(&REQUESTS)?.unwrap_or(vec![Some(1.0); totals.len()]);
        for (row, (line, _)) in table.rows.iter().enumerate() {
            let Some(total) = totals[row] else {
                self.skipped += 1;
                continue;
            };
            let (Some(input @ 0.0..1e9), Some(output @ 1.0..1e9), Some(requests @ 1.0..1e12)) =
                (inputs[row], outputs[row], requests[row])
            else {
                bail!(
                    "line {line} lacks a length or a number of requests above 0; correct or remove it"
                );
            };
            ensure!(
                total > 0.0,
                "line {line}: {} is not above 0; correct or remove it",
                table.headings[column]
            );
            let cost = total * units[unit].1 / requests / output;
            self.samples.push(Measurement { input, output, cost });
        }
        Ok(())
    }

    pub fn samples(self) -> Result<Vec<Measurement>> {
        match (self.samples.len(), self.skipped, self.target) {
            (0, 0, _) if !self.filters.is_empty() => {
                bail!("no row has the values of --where; check them")
            }
            (0, 1.., Target::Energy) => {
                bail!("no row has an energy: it was not measured; give --target time")
            }
            (0, ..) => bail!("no row has a figure; check that the file is whole"),
            _ => Ok(self.samples),
        }
    }

    /// Also returns how many of its first columns are settings.
    fn table_of(&self, text: &str) -> Result<(Table, usize)> {
        if let Some(bench) = llama_bench::read(text)? {
            return Ok(bench);
        }
        let known_as = |heading: &str| {
            let renamed = self.columns.iter().find(|(_, own)| plain(own) == plain(heading));
            renamed.map(|(known, _)| known.clone())
        };
        let is_header = |cells: &[String]| {
            let cells = Vec::from_iter(
                cells.iter().map(|cell| known_as(cell).map_or(cell.clone(), |known| plain(&known))),
            );
            [INPUT, OUTPUT]
                .iter()
                .all(|names| cells.iter().any(|cell| names.contains(&cell.as_str())))
        };
        let mut table = Table::find(text, is_header).with_context(|| {
            format!(
                "it has no header with `Input Length` and `Output Length`, a sweep's or {}'s; \
                 name its columns, as in --column input=prompt --column output=answer",
                llama_bench::NAME
            )
        })?;
        table.drop_units()?;
        table.drop_summaries();
        for (known, own) in self.columns {
            let (column, _) = table
                .column(&[&plain(own)])
                .with_context(|| format!("--column {known}={own}: there is no such column"))?;
            // A column named with `--column` overrides any that already has an equivalent heading.
            let rivals = names_like(known);
            table
                .headings
                .iter_mut()
                .filter(|heading| rivals.contains(&plain(heading).as_str()))
                .for_each(String::clear);
            table.headings[column].clone_from(known);
        }
        // A sweep's axes come before its `status`.
        let status = table.column(&["status"]).filter(|_| table.column(&["runs"]).is_some());
        Ok((table, status.map_or(0, |(column, _)| column)))
    }

    /// One curve cannot be fitted across two models.
    fn check_one_series(&mut self, table: &Table, settings: usize) -> Result<()> {
        for column in (0..settings).chain(table.column(&["model"]).map(|(column, _)| column)) {
            let name = &table.headings[column];
            let is_length = INPUT.iter().chain(&OUTPUT).any(|length| *length == plain(name));
            let rows = table.rows.iter().filter(|_| !is_length);
            for (line, value) in rows.filter_map(|(line, cells)| Some((line, cells.get(column)?))) {
                let first = self.series.entry(plain(name)).or_insert_with(|| value.clone());
                ensure!(
                    first == value,
                    "line {line} differs from earlier rows in {name}; remove it, or choose one value, as in --where {name}={first}"
                );
            }
        }
        Ok(())
    }
}

/// The headings that mean the same as this one.
fn names_like(heading: &str) -> Vec<&'static str> {
    let costs =
        [&ENERGY[..], &TIME].map(|units| Vec::from_iter(units.iter().map(|(name, _)| *name)));
    let kinds = [INPUT, OUTPUT, REQUESTS].map(Vec::from).into_iter().chain(costs);
    kinds.filter(|names| names.contains(&plain(heading).as_str())).flatten().collect()
}
