//! What llama-bench prints, in any of its forms, as a table with a sweep's columns.

use anyhow::{Context, Result, ensure};
use faultscope_text::input::table::{Kind, Table};
use regex_lite::Regex;
use serde_json::{Map, Value};

pub const NAME: &str = "llama-bench";
/// The columns of its CSV and JSON by which two tests of the same lengths can differ.
const SETTINGS: [&str; 12] = [
    "model_filename",
    "build_commit",
    "n_depth",
    "n_threads",
    "n_batch",
    "n_ubatch",
    "n_gpu_layers",
    "n_cpu_moe",
    "type_k",
    "type_v",
    "flash_attn",
    "use_mmap",
];
const FIGURES: [&str; 3] = ["n_prompt", "n_gen", "avg_ns"];

/// Prompt tokens, generated tokens and seconds.
type Test = [Option<f64>; 3];

/// The table, and how many of its first columns are settings; `None` for any other text. A test
/// that generates nothing gets no time.
pub fn read(text: &str) -> Result<Option<(Table, usize)>> {
    let has = |names: &[&str], cells: &[String]| {
        names.iter().all(|name| cells.iter().any(|cell| cell == name))
    };
    let as_csv = || Table::find(text, |cells| has(&["nprompt", "ngen", "avgns"], cells));
    if let Some(mut table) = of_json(text)?.or_else(as_csv) {
        table.drop_units()?;
        table.drop_summaries();
        let tests = of_figures(&table)?;
        return Ok(Some(bench(&table, |heading| SETTINGS.contains(&heading), &tests)));
    }
    let Some(mut table) = Table::find(text, |cells| has(&["test", "ts"], cells)) else {
        return Ok(None);
    };
    table.drop_summaries();
    let tests = of_markdown(&mut table)?;
    Ok(Some(bench(&table, |heading| !["", "test", "t/s"].contains(&heading), &tests)))
}

fn bench(table: &Table, is_setting: impl Fn(&str) -> bool, tests: &[Test]) -> (Table, usize) {
    let settings =
        Vec::from_iter((0..table.headings.len()).filter(|&at| is_setting(&table.headings[at])));
    let of = |cells: &[String]| {
        Vec::from_iter(settings.iter().map(|&at| cells.get(at).cloned().unwrap_or_default()))
    };
    let rows = table.rows.iter().zip(tests).map(|((line, cells), &[input, output, seconds])| {
        let figures = [input, output, seconds.filter(|_| output > Some(0.0))];
        let figures =
            figures.map(|figure| figure.map_or(String::new(), |figure| figure.to_string()));
        (*line, [of(cells), figures.to_vec()].concat())
    });
    let headings =
        [of(&table.headings), ["input", "output", "Time (s)"].map(String::from).to_vec()];
    (Table::new(headings.concat(), rows.collect()), settings.len())
}

fn of_figures(table: &Table) -> Result<Vec<Test>> {
    let column = |name: &str, kind| {
        let (column, _) = table.column(&[&name.replace('_', "")]).context("a column is missing")?;
        table.numbers(column, kind, None)
    };
    let [prompts, answers, times] = FIGURES.map(|name| column(name, Kind::Count));
    let tests = prompts?.into_iter().zip(answers?).zip(times?);
    let tests = tests.zip(&table.rows).map(|(((input, output), ns), (line, _))| {
        ensure!(input.and(output).is_some(), not_a_test(*line));
        Ok([input, output, ns.map(|ns| ns / 1e9)])
    });
    tests.collect()
}

fn not_a_test(line: u64) -> String {
    format!("line {line} is not a llama-bench test; correct or remove it")
}

/// A list of tests, or one on each line, perhaps after lines of its log.
fn of_json(text: &str) -> Result<Option<Table>> {
    let start = Regex::new(r#"(?m)^\s*(\[\s*)?\{\s*""#)?
        .find(text)
        .filter(|_| text.contains(r#""avg_ns""#));
    let Some(start) = start else { return Ok(None) };
    let mut tests: Vec<Map<String, Value>> = Vec::new();
    for value in serde_json::Deserializer::from_str(&text[start.start()..]).into_iter() {
        match value.context("its JSON is cut or damaged; let llama-bench finish")? {
            Value::Object(test) => tests.push(test),
            list => tests.extend(serde_json::from_value::<Vec<_>>(list)?),
        }
    }
    let headings = Vec::from_iter(SETTINGS.iter().chain(&FIGURES).map(|&name| name.to_owned()));
    let cell = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let row = |test: &Map<_, _>| {
        headings.iter().map(|name| test.get(name).map(cell).unwrap_or_default()).collect()
    };
    let rows = (1..).zip(tests.iter().map(row)).collect();
    Ok(Some(Table::new(headings, rows)))
}

/// A test is named as in `pp512+tg128 @ d64`, and its speed counts both kinds of token. The depth
/// becomes a column.
fn of_markdown(table: &mut Table) -> Result<Vec<Test>> {
    let [name, speed] =
        ["test", "ts"].map(|heading| table.column(&[heading]).map_or(0, |(at, _)| at));
    let width = table.headings.len();
    table.rows.retain(|(_, cells)| {
        cells.get(name).is_some_and(|cell| !cell.is_empty() && !cell.contains("--"))
    });
    table.headings.push("depth".to_owned());
    let named = Regex::new(r"^(?:pp ?(\d+))?\+?(?:tg ?(\d+))?(?: ?@ ?d(\d+))?$")?;
    let test = |(line, cells): &mut (u64, Vec<String>)| {
        cells.resize(width, String::new());
        let wrong = || not_a_test(*line);
        let parts = named.captures(&cells[name]).with_context(wrong)?;
        let [input, output, depth] =
            [1, 2, 3].map(|part| parts.get(part).map_or("0", |digits| digits.as_str()));
        let (input, output, depth) =
            (input.parse::<f64>()?, output.parse::<f64>()?, depth.to_owned());
        let rate = cells[speed].split_whitespace().next().and_then(|rate| rate.parse::<f64>().ok());
        let rate = rate.with_context(wrong)?;
        ensure!(rate > 0.0, wrong());
        cells.push(depth);
        Ok([input, output, (input + output) / rate].map(Some))
    };
    table.rows.iter_mut().map(test).collect()
}
