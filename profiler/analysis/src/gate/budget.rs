//! Reads a budget: `[total]`, `[phase.NAME]` and `[requests]` tables of limits, by JSON key.

use anyhow::{Result, ensure};
use faultscope_text::{
    input::{number::with_point, settings, suggestion},
    units::{Bytes, parse_duration},
};
use toml::{Table, Value};

use super::{Gate, Limit, Measure, Per, RequestMeasure, Rule, TensorLimit, baseline, origin};
use crate::measure::{Bound, Metric, Pattern, Unit};

const TABLES: [&str; 4] = ["total", "phase", "requests", "system"];

pub fn parse(text: &str) -> Result<Gate> {
    let patterns = Pattern::ALL.map(Pattern::name);
    let of_keys = Metric::comparable_keys().flat_map(|key| key.split(['_', '.']));
    let mut words = Vec::from_iter(of_keys.chain(["pattern"]));
    words.extend(patterns.iter().map(String::as_str));
    let (tables, repairs) = settings::parse(text, &words)?;
    let warnings = repairs.iter().map(|repair| format!("the budget's {repair}")).collect();
    let mut gate = Gate { warnings, ..Gate::default() };
    for (name, value) in tables {
        match (name.to_lowercase().as_str(), value) {
            ("total", Value::Table(limits)) => gate.add(None, &limits)?,
            ("phase", Value::Table(phases)) => {
                for (phase, limits) in phases {
                    match limits {
                        Value::Table(limits) => gate.add(Some(phase), &limits)?,
                        _ => gate.refuse(
                            format!("phase.{phase}"),
                            "unknown key; a phase's limits go under [phase.NAME]",
                        ),
                    }
                }
            }
            ("requests", Value::Table(limits)) => gate.add_for_requests(&limits)?,
            ("system", Value::Table(facts)) => {
                for (key, value) in facts {
                    let key = key.to_lowercase();
                    match origin::KEYS.contains(&key.as_str()) {
                        true => gate.origin.push((key, text_of(&value))),
                        false => gate.refuse(
                            format!("system.{key}"),
                            format!("unknown key{}", suggestion(&key, origin::KEYS)),
                        ),
                    }
                }
            }
            (lower, _) => {
                let hint = suggestion(lower, TABLES);
                gate.refuse(
                    name,
                    format!("unknown key; limits go under [total] or [phase.NAME]{hint}"),
                );
            }
        }
    }
    ensure!(!gate.limits.is_empty(), "it sets no limit; write one with `faultscope budget TRACE…`");
    Ok(gate)
}

impl Gate {
    fn add(&mut self, phase: Option<String>, limits: &Table) -> Result<()> {
        let entries = flattened("", limits);
        let place = phase.as_ref().map_or("[total]".to_owned(), |name| format!("[phase.{name}]"));
        ensure!(!entries.is_empty(), "{place} sets no limit; add one, or remove the table");
        for (key, value) in entries {
            let rule =
                rule(&key, value).map_err(|error| anyhow::anyhow!("{place} {key}: {error}"))?;
            self.limits.push(Limit { phase: phase.clone(), rule });
        }
        Ok(())
    }

    fn add_for_requests(&mut self, limits: &Table) -> Result<()> {
        ensure!(!limits.is_empty(), "[requests] sets no limit; add one, or remove the table");
        for (key, value) in flattened("", limits) {
            match RequestMeasure::named(&key) {
                Ok(measure) => {
                    let limit = amount(&text_of(value), measure.unit());
                    let limit =
                        limit.map_err(|error| anyhow::anyhow!("[requests] {key}: {error}"))?;
                    let rule = Rule::OfRequests(measure, limit);
                    self.limits.push(Limit { phase: Some("requests".to_owned()), rule });
                }
                Err(reason) => self.refuse(format!("requests.{key}"), reason),
            }
        }
        Ok(())
    }

    pub(super) fn refuse(&mut self, key: impl Into<String>, reason: impl Into<String>) {
        let rule = Rule::Broken { key: key.into(), reason: reason.into() };
        self.limits.push(Limit { phase: None, rule });
    }
}

/// The entries of nested tables, by dotted key in lower case.
fn flattened<'a>(prefix: &str, table: &'a Table) -> Vec<(String, &'a Value)> {
    let entries = table.iter().flat_map(|(key, value)| {
        match (format!("{prefix}{}", key.to_lowercase()), value) {
            (key, Value::Table(inner)) if !inner.is_empty() => flattened(&format!("{key}."), inner),
            entry => vec![entry],
        }
    });
    entries.collect()
}

fn rule(name: &str, value: &Value) -> Result<Rule, String> {
    if name == Metric::Pattern.key() {
        let named = |value: &Value| {
            let pattern = Pattern::ALL
                .into_iter()
                .find(|pattern| pattern.name().eq_ignore_ascii_case(&text_of(value)));
            pattern.ok_or_else(|| {
                format!("expected one of {}", Pattern::ALL.map(Pattern::name).join(", "))
            })
        };
        let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        return values.iter().map(named).collect::<Result<_, _>>().map(Rule::Pattern);
    }
    let (is_least, rest) = name.strip_prefix("min.").map_or((false, name), |rest| (true, rest));
    let per = [Per::Token, Per::Step]
        .into_iter()
        .find_map(|per| Some((per, rest.strip_prefix(&per.prefix())?)));
    let bare = per.map_or(rest, |(_, bare)| bare);
    let side = if is_least { Bound::Lower } else { Bound::Upper };
    if let Some(limit) = TensorLimit::named(bare, per.map(|(per, _)| per)) {
        let amount = match text_of(value) {
            text if limit.unit() == Unit::Plain && text.ends_with('%') => baseline::share(&text)?,
            text => amount(&text, limit.unit())?,
        };
        if limit.unit() == Unit::Plain && amount > 1.0 {
            return Err("expected a share, such as \"30%\" or 0.3".to_owned());
        }
        return Ok(Rule::OfTensors(limit, side, amount));
    }
    let broken = |reason| Ok(Rule::Broken { key: name.to_owned(), reason });
    let Some(metric) = Metric::named(bare) else {
        return broken(format!("unknown key{}", suggestion(bare, Metric::comparable_keys())));
    };
    if per.is_some() && !metric.adds_up() {
        return broken(format!("unknown key; {bare} is not a sum, so drop the per_ prefix"));
    }
    if metric.more_is_better() && !is_least {
        return broken(format!("an upper limit on this would pass a regression; write min.{bare}"));
    }
    let measure = Measure { metric, per: per.map(|(per, _)| per) };
    Ok(Rule::Bounded(measure, side, amount(&text_of(value), metric.unit())?))
}

/// A bare number is in the key's own unit.
pub fn amount(text: &str, unit: Unit) -> Result<f64, String> {
    let text = with_point(text)?;
    let number = |text: &str| {
        text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
    };
    let (read, example) = match unit {
        Unit::Bytes => {
            (text.parse().ok().map(|Bytes(bytes)| bytes as f64), "a size, such as \"10MiB\"")
        }
        Unit::Nanos if text.trim_end_matches(char::is_alphabetic) == "0" => (Some(0.0), ""),
        Unit::Nanos => (
            parse_duration(&text.replace(['µ', 'μ'], "u")).ok().map(|time| time.as_nanos() as f64),
            "a time, such as \"5ms\"",
        ),
        Unit::Count | Unit::Plain => {
            (number(text.trim_end_matches(['J', 'W'])), "a number that is not negative")
        }
    };
    number(&text).or(read).ok_or_else(|| format!("expected {example}"))
}

fn text_of(value: &Value) -> String {
    match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(truth) => truth.to_string(),
        other => other.type_str().to_owned(),
    }
}
