//! `faultscope sweetspot`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use faultscope_analysis::sweetspot::{SweetSpot, Target, data::Data};
use faultscope_host::output;
use faultscope_text::{
    input::{self, number::Decimal},
    suffix,
    units::count,
};

const EXAMPLES: &str = "Examples:
  faultscope sweetspot measurements.csv --json model.json --html model.html
  faultscope sweetspot faultscope-sweep --target time --where model=q8_0.gguf
  llama-bench -m model.gguf -pg 128,128 … -o json | faultscope sweetspot - --target time";

/// Fit energy or time to input and output length, and find the output length that costs least per
/// token
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The measurements: a sweep's folder, llama-bench's output, a CSV file with the columns `Input
    /// Length`, `Output Length`, `Number of requests` and `Energy (KJ)`, or a folder of CSV files;
    /// `-` is stdin
    #[arg(required = true, value_name = "CSV")]
    data: Vec<PathBuf>,
    /// Which cost per output token to fit
    #[arg(long, value_enum, ignore_case = true, default_value = "energy")]
    target: Target,
    /// Use only the rows whose COLUMN has this value, such as model=q8_0.gguf; repeatable
    #[arg(long = "where", value_name = "COLUMN=VALUE", value_parser = faultscope_host::options::parse_pair)]
    filters: Vec<(String, String)>,
    /// Say what a column with a non-standard HEADING holds; MEANING is input, output, requests,
    /// time_s, time_ms, energy_j, energy_kj or energy_wh; repeatable
    #[arg(long = "column", value_name = "MEANING=HEADING", value_parser = faultscope_host::options::parse_pair)]
    columns: Vec<(String, String)>,
    /// Show the best output length for this input length; repeatable [default: each measured one]
    #[arg(long, value_name = "TOKENS")]
    input: Vec<u32>,
    /// The file's decimal separator, for numbers such as 1,234 that could be read either way
    #[arg(long, value_enum, ignore_case = true)]
    decimal: Option<Decimal>,
    /// Also write the fitted model as JSON to this file; `-` is stdout, instead of the table
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write an HTML page with the fit and its heat map to this file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut data =
        Data::new(args.target, &args.filters, args.decimal).with_columns(&args.columns)?;
    suffix::check(args.json.as_deref(), suffix::JSON);
    suffix::check(args.html.as_deref(), suffix::HTML);
    for path in args.data.iter().flat_map(|path| tables_at(path)) {
        output::spare_inputs(args.json.iter().chain(&args.html), [&path])?;
        let added = input::text(&path).and_then(|text| data.add(&text));
        added.with_context(|| format!("cannot use {}", path.display()))?;
    }
    let (skipped, samples) = (data.skipped, data.samples()?);
    let mut fit = SweetSpot::fit(
        samples,
        args.target,
        &Vec::from_iter(args.input.iter().map(|&tokens| f64::from(tokens))),
    )?;
    fit.warnings.extend(
        (skipped > 0).then(|| format!("left out {} with no figure", count(skipped, "row"))),
    );
    args.json.iter().try_for_each(|path| output::write_json(path, &fit))?;
    args.html.iter().try_for_each(|path| {
        output::write_text(Some(path), &faultscope_report::html::sweetspot(&fit)?)
    })?;
    if args.json.as_deref() != Some("-".as_ref()) {
        output::write_text(None, &faultscope_report::sweetspot::table(&fit))?;
    }
    Ok(())
}

fn tables_at(path: &Path) -> Vec<PathBuf> {
    let of_sweep = if path.ends_with("sweep.json") {
        path.with_extension("csv")
    } else {
        path.join("sweep.csv")
    };
    if of_sweep.is_file() {
        return vec![of_sweep];
    }
    let entries = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let mut tables = Vec::from_iter(entries.filter(|entry| {
        entry.extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("csv"))
    }));
    tables.sort();
    if tables.is_empty() { vec![path.to_owned()] } else { tables }
}
