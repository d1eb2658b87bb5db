//! What a sweep runs: from options, a TOML file, or both.

use anyhow::{Context, Result, anyhow, bail, ensure};
use faultscope_text::{
    input::{settings, suggestion},
    units::SizeOrShare,
};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use toml::Value;

use super::{figures::FIGURES, template};

const MEMORY_LIMIT: &str = "memory_limit";
/// Axes that give token counts, so a single value is useful even if the command does not name it.
const COUNTING_AXES: [&str; 3] = ["input", "output", "batch"];
const KEYS: [&str; 7] = ["command", "setup", "trace", "repeats", "warmup", "axes", "capture"];
const MAX_POINTS: usize = 10_000;

#[derive(Default)]
pub struct SweepPlan {
    pub work: Work,
    /// Each axis's name and values. The first axis changes least often.
    pub axes: Vec<(String, Vec<String>)>,
    pub repeats: Option<u32>,
    pub warmup: Option<u32>,
    /// Warnings about lines of the plan file that had to be corrected to parse.
    pub repairs: Vec<String>,
}

/// What must stay the same for a sweep to be resumed.
#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    pub command: Vec<String>,
    pub setup: Vec<String>,
    /// Options of `faultscope trace`.
    pub trace: Vec<String>,
    /// Each captured figure's name, and the regex whose first group matches its value.
    pub captures: Vec<(String, String)>,
}

/// A value on each axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Point(pub Vec<(String, String)>);

impl Point {
    pub fn value(&self, axis: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == axis).map(|(_, value)| value.as_str())
    }

    pub fn label(&self) -> String {
        Vec::from_iter(self.0.iter().map(|(name, value)| format!("{name}={value}"))).join(" ")
    }

    /// The same for any order of the axes.
    pub fn identity(&self) -> Vec<(String, String)> {
        let mut sorted = self.0.clone();
        sorted.sort();
        sorted
    }

    pub fn memory_limit(&self) -> Option<&str> {
        self.value(MEMORY_LIMIT).filter(|limit| !limit.eq_ignore_ascii_case("none"))
    }
}

pub fn axis_name(typed: &str) -> String {
    typed.trim().to_lowercase().replace('-', "_")
}

pub fn words(line: &str) -> Result<Vec<String>> {
    shlex::split(line).with_context(|| format!("`{line}` has a quote that is not closed"))
}

impl SweepPlan {
    pub fn parse(text: &str) -> Result<Self> {
        let (settings, repairs) = settings::parse(text, &KEYS)?;
        let mut plan = Self { repairs, ..Self::default() };
        for (key, value) in settings {
            let key = key.to_lowercase();
            let command = || value.as_str().map_or_else(|| list(&value), words);
            let number = || {
                value
                    .as_integer()
                    .and_then(|number| u32::try_from(number).ok())
                    .context("expected a whole number")
            };
            let table = || value.as_table().with_context(|| format!("expected a table, [{key}]"));
            let read = match key.as_str() {
                "command" => command().map(|words| plan.work.command = words),
                "setup" => command().map(|words| plan.work.setup = words),
                "trace" => command().map(|words| plan.work.trace = words),
                "repeats" => number().map(|count| plan.repeats = Some(count)),
                "warmup" => number().map(|count| plan.warmup = Some(count)),
                "axes" => table()?.iter().try_for_each(|(name, values)| {
                    axis_values(name, values).map(|values| plan.set_axis(name, values))
                }),
                "capture" => table()?.iter().try_for_each(|(name, pattern)| {
                    scalar(pattern).map(|pattern| plan.set_capture(name, pattern))
                }),
                _ => Err(anyhow!("unknown key{}", suggestion(&key, KEYS))),
            };
            read.with_context(|| key.clone())?;
        }
        Ok(plan)
    }

    pub fn set_axis(&mut self, name: &str, values: Vec<String>) {
        set(&mut self.axes, axis_name(name), values);
    }

    pub fn set_capture(&mut self, name: &str, pattern: String) {
        set(&mut self.work.captures, axis_name(name), pattern);
    }

    /// Every combination of axis values. Also rejects a plan that would fail at every point.
    pub fn points(&self) -> Result<Vec<Point>> {
        let Work { command, setup, trace, captures } = &self.work;
        ensure!(!command.is_empty(), "there is no command; give one after --, or in a plan file");
        ensure!(self.repeats != Some(0), "repeats must be at least 1");
        let is_column = |name: &str| ["status", "runs", "notes"].contains(&name);
        if let Some((name, _)) = captures.iter().find(|(name, _)| is_column(name)) {
            bail!("{name} is the name of a column; rename the capture");
        }
        let used = [command, setup, trace].map(|words| template::axes_in(words)).concat();
        let mut points = vec![Point(Vec::new())];
        for (name, values) in &self.axes {
            ensure!(
                used.contains(name)
                    || name == MEMORY_LIMIT
                    || (values.len() == 1 && COUNTING_AXES.contains(&name.as_str())),
                "the axis {name} changes nothing; put {{{name}}} in the command"
            );
            let is_taken = FIGURES.contains(&name.as_str()) || is_column(name);
            ensure!(
                !is_taken && captures.iter().all(|(capture, _)| capture != name),
                "{name} is the name of a figure; rename the axis"
            );
            ensure!(
                !values.is_empty() && values.iter().all(|value| !value.is_empty()),
                "the axis {name} has an empty value"
            );
            ensure!(
                points.len() * values.len() <= MAX_POINTS,
                "that is over {MAX_POINTS} points; use fewer values"
            );
            let distinct = std::collections::HashSet::<_>::from_iter(values);
            ensure!(
                distinct.len() == values.len(),
                "the axis {name} has a value twice; use --repeats for that"
            );
            let extended = |point: &Point, value: &String| {
                Point([&point.0[..], &[(name.clone(), value.clone())]].concat())
            };
            points = points
                .iter()
                .flat_map(|point| values.iter().map(|value| extended(point, value)))
                .collect();
        }
        for limit in points.iter().filter_map(Point::memory_limit) {
            if let Err(hint) = limit.parse::<SizeOrShare>() {
                bail!("{MEMORY_LIMIT}={limit}: {hint}, or `none`");
            }
        }
        [command, setup, trace]
            .into_iter()
            .try_for_each(|words| template::expand(words, &points[0]).map(drop))?;
        self.patterns()?;
        Ok(points)
    }

    pub fn patterns(&self) -> Result<Vec<(&str, Regex)>> {
        let compiled = self.work.captures.iter().map(|(name, pattern)| {
            let pattern = Regex::new(pattern).with_context(|| format!("the capture {name}"))?;
            ensure!(
                pattern.captures_len() > 1,
                "the capture {name} has no group; put the number in parentheses, as in ([0-9.]+)"
            );
            Ok((name.as_str(), pattern))
        });
        compiled.collect()
    }
}

fn set<T>(list: &mut Vec<(String, T)>, name: String, value: T) {
    match list.iter_mut().find(|(known, _)| *known == name) {
        Some(entry) => entry.1 = value,
        None => list.push((name, value)),
    }
}

fn axis_values(name: &str, value: &Value) -> Result<Vec<String>> {
    if let Some(text) = value.as_str().filter(|text| text.contains(',')) {
        bail!("{name} = {text} may be one value or several; write it in brackets, as in [16, 64]");
    }
    list(value)
}

fn list(value: &Value) -> Result<Vec<String>> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(scalar).collect()
}

fn scalar(value: &Value) -> Result<String> {
    Ok(match value {
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(truth) => truth.to_string(),
        other => bail!("expected text or a number, not {}", other.type_str()),
    })
}
