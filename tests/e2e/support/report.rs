//! A finished run, and checks on its JSON.

use std::process::Output;

use serde_json::Value;

use super::text;

pub struct Report {
    pub json: Value,
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Report {
    pub fn new(json: Value, output: &Output) -> Self {
        assert_nulls_have_reasons(&json);
        Self {
            json,
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    pub fn total(&self) -> &Value {
        &self.json["total"]
    }

    pub fn phase(&self, name: &str) -> &Value {
        named(&self.json["phases"], name)
    }

    pub fn phase_names(&self) -> Vec<&str> {
        items(&self.json["phases"]).iter().map(|phase| phase["name"].as_str().unwrap()).collect()
    }

    /// On a busy machine any gap between two calls can be long enough to count as `idle`.
    pub fn working_phases(&self) -> Vec<&str> {
        self.phase_names().into_iter().filter(|name| *name != "idle").collect()
    }

    /// Over all the phase's spans.
    pub fn steps(&self, phase: &str) -> Vec<&Value> {
        items(&self.phase(phase)["spans"]).iter().flat_map(|span| items(&span["steps"])).collect()
    }

    pub fn file_names(&self) -> Vec<&str> {
        let paths = items(&self.json["files"]).iter().map(|file| file["path"].as_str().unwrap());
        paths.map(|path| path.rsplit('/').next().unwrap()).collect()
    }

    pub fn per_request(&self, key: &str) -> Vec<u64> {
        items(&self.json["requests"]).iter().map(|request| number(&request[key])).collect()
    }

    pub fn finding_ids(&self) -> Vec<&str> {
        items(&self.json["findings"])
            .iter()
            .map(|finding| finding["id"].as_str().unwrap())
            .collect()
    }

    pub fn warns_of(&self, phrase: &str) -> bool {
        items(&self.json["warnings"])
            .iter()
            .any(|warning| warning.as_str().unwrap().contains(phrase))
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

pub fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).iter().find(|item| item["name"] == name).unwrap_or_else(|| panic!("no {name}"))
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is not a count"))
}

#[track_caller]
pub fn real(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
pub fn assert_within(percent: f64, measured: &Value, expected: u64) {
    let off = (number(measured) as f64 / expected as f64 - 1.0).abs() * 100.0;
    assert!(off <= percent, "{measured} is {off:.2}% from {expected}");
}

/// Keys whose null means "there is none", not "it was not measured".
const OPTIONAL: [&str; 7] = [
    "attached_pid",
    "memory_limit_bytes",
    "pinning",
    "signal",
    "type",
    "layer",
    "working_set_method",
];

fn assert_nulls_have_reasons(value: &Value) {
    if let Some(object) = value.as_object() {
        for (key, inner) in object {
            let explained =
                OPTIONAL.contains(&key.as_str()) || value["unmeasured"][key].is_string();
            assert!(!inner.is_null() || explained, "{key} is null with no reason");
            match key.as_str() {
                "kernel_counts" if inner.is_object() => assert_eq!(
                    inner["read_bytes"].is_null(),
                    value["unmeasured"]["kernel_counts.read_bytes"].is_string()
                ),
                _ => assert_nulls_have_reasons(inner),
            }
        }
    }
    value.as_array().into_iter().flatten().for_each(assert_nulls_have_reasons);
}
