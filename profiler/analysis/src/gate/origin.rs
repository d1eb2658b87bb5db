//! The properties of a run's machine and setup that affect its counts.

use crate::measure::Report;

pub const KEYS: [&str; 6] =
    ["kernel", "arch", "page_size", "backend", "cold", "memory_limit_bytes"];

/// The value of each of [`KEYS`], as text.
pub fn of(report: &Report) -> Vec<(String, String)> {
    let system = &report.system;
    let values = [
        system.kernel.clone(),
        system.arch.clone(),
        system.page_size.map(|bytes| bytes.to_string()),
        Some(report.backend.clone()),
        report.cold.map(|cold| cold.to_string()),
        Some(report.memory_limit_bytes.map_or("none".to_owned(), |bytes| bytes.to_string())),
    ];
    let values = values.map(|value| value.unwrap_or("unknown".to_owned()));
    KEYS.map(str::to_owned).into_iter().zip(values).collect()
}

/// `source` is what `origin` describes, such as "the baseline".
pub fn warnings(source: &str, origin: &[(String, String)], report: &Report) -> Vec<String> {
    let differences = of(report).into_iter().filter_map(|(key, own)| {
        let is_other = |value: &str| !value.eq_ignore_ascii_case(&own);
        let (_, theirs) = origin.iter().find(|(name, value)| *name == key && is_other(value))?;
        let what = key.replace('_', " ").replace("backend", "back end");
        Some(match key.as_str() {
            "cold" | "memory_limit_bytes" => format!(
                "{source} has {key} = {theirs} and this trace {own}; give `trace` the same --cold and --memory-limit"
            ),
            _ => format!(
                "{source} is from {what} {theirs} and this trace from {own}; fault counts differ with that, so rely on bytes or record it again"
            ),
        })
    });
    differences.collect()
}
