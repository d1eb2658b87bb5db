//! Reading figures from faultscope's JSON reports.

use anyhow::{Context, Result};
use serde_json::Value;

pub const MIB: f64 = (1 << 20) as f64;

pub fn number(value: &Value) -> Result<f64> {
    value.as_f64().with_context(|| format!("{value} is not a number"))
}

/// Empty for a value that is not an array.
pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Null if the report has no such phase.
pub fn phase<'a>(report: &'a Value, name: &str) -> &'a Value {
    items(&report["phases"]).find(|phase| phase["name"] == name).unwrap_or(&Value::Null)
}
