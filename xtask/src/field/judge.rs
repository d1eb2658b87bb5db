//! Sets a report against what its row and its engine say.

use serde_json::Value;

use super::{own_counts::OwnCount, row::Row};

const MAPPED_TOLERANCE: f64 = 0.02;
/// The kernel counts accessed bytes by mapping, and a copy may share one with other memory.
const COPIED_TOLERANCE: f64 = 0.05;

/// What is wrong, a sentence each.
pub fn faults(row: &Row, own_counts: &[OwnCount], report: &Value) -> Vec<String> {
    let mut faults = Vec::new();
    for (key, wanted) in [
        ("engine", Value::from(row.engine_name)),
        ("phase_source", row.phase_source.into()),
        ("complete", true.into()),
        ("lost_events", 0.into()),
    ] {
        if report[key] != wanted {
            faults.push(format!("{key} is {}, not {wanted}", report[key]));
        }
    }
    let names = items(&report["phases"]).filter_map(|phase| phase["name"].as_str());
    let names = Vec::from_iter(names.filter(|&name| name != "idle"));
    if names != row.phases {
        faults.push(format!("the phases are {names:?}, not {:?}", row.phases));
    }
    for own in own_counts {
        let ours = match (&own.phase, own.request) {
            (Some(name), _) => {
                phase(report, name).pointer(&format!("/{}", own.key)).and_then(Value::as_u64)
            }
            (None, Some(place)) => report["requests"][place][&own.key].as_u64(),
            (None, None) => items(&report["files"]).map(|file| file[&own.key].as_u64()).sum(),
        };
        if ours.is_none_or(|ours| ours.abs_diff(own.count) > own.slack) {
            faults.push(format!("the engine counted {own}, and the report has {ours:?}"));
        }
    }
    faults.extend(working_set_fault(row.use_all_weights, report));
    faults.extend(finding_faults(row, report));
    faults.extend(super::letters::faults(row, report));
    faults
}

fn working_set_fault(names: &[&str], report: &Value) -> Option<String> {
    let sizes = items(&report["total"]["tensors"]).filter(|tensor| !tensor["type"].is_null());
    let weights: f64 = sizes.filter_map(|tensor| tensor["size_bytes"].as_f64()).sum();
    let [mapped, copied] = ["working_set_bytes", "copied_working_set_bytes"]
        .map(|key| names.iter().map(|name| phase(report, name)[key].as_f64()).sum::<Option<f64>>());
    let is_right = mapped.zip(copied).is_some_and(|(mapped, copied)| {
        let tolerance = if copied > 0.0 { COPIED_TOLERANCE } else { MAPPED_TOLERANCE };
        ((mapped + copied) / weights - 1.0).abs() <= tolerance
    });
    (!names.is_empty() && !is_right).then(|| {
        format!("{names:?} use {mapped:?} bytes mapped and {copied:?} copied, of {weights}")
    })
}

fn finding_faults(row: &Row, report: &Value) -> Vec<String> {
    let text = |finding: &Value, key: &str| finding[key].as_str().unwrap_or_default().to_owned();
    let given = Vec::from_iter(
        items(&report["findings"]).map(|finding| (text(finding, "id"), text(finding, "advice"))),
    );
    let is_given = |wanted: &str, part: &str| {
        given.iter().any(|(id, advice)| id == wanted && advice.contains(part))
    };
    let missing = row.findings.iter().filter(|(id, part)| !is_given(id, part));
    let wrong = row.forbidden_findings.iter().filter(|id| is_given(id, ""));
    let misleading =
        row.forbidden_advice.iter().filter(|part| given.iter().any(|(id, _)| is_given(id, part)));
    (missing
        .map(|(id, part)| format!("there is no `{id}` with `{part}` in its advice, but {given:?}")))
    .chain(wrong.map(|id| format!("it gives `{id}`")))
    .chain(misleading.map(|part| format!("it advises `{part}`")))
    .collect()
}

fn phase<'a>(report: &'a Value, name: &str) -> &'a Value {
    items(&report["phases"]).find(|phase| phase["name"] == name).unwrap_or(&Value::Null)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
