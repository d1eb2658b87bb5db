//! Checks a report against its row's expectations and the engine's own counts.

use serde_json::Value;

use super::{
    own_counts::{CONTEXT, OwnCount, PASSES, REQUESTS, RESIDENT},
    own_times::{ANSWER, STEPS},
    row::Row,
};
use crate::{
    engines::Engine,
    json::{items, phase},
};

const MAPPED_TOLERANCE: f64 = 0.02;
/// The kernel counts accessed bytes by mapping, and a copy may share one with other memory.
const COPIED_TOLERANCE: f64 = 0.05;

/// Parts of warnings that mean the engine's recipe missed, even if a fallback found the phases.
const STALE_RECIPE: [&str; 3] =
    ["is stale", "never called a known step function", "busy outside the engine's known functions"];

/// One sentence for each check that the report fails.
pub fn problems(row: &Row, own_counts: &[OwnCount], report: &Value) -> Vec<String> {
    let mut problems = Vec::new();
    for (key, wanted) in [
        ("engine", Value::from(row.is_recognised.then_some(row.engine_name.as_str()))),
        ("phase_source", row.phase_source.as_str().into()),
        ("complete", true.into()),
        ("lost_events", 0.into()),
    ] {
        if report[key] != wanted {
            problems.push(format!("{key} is {}, not {wanted}", report[key]));
        }
    }
    let warnings = items(&report["warnings"]).filter_map(Value::as_str);
    let stale = warnings.filter(|warning| STALE_RECIPE.iter().any(|sign| warning.contains(sign)));
    problems.extend(stale.map(|warning| format!("its recipe is stale: {warning}")));
    let names = items(&report["phases"]).filter_map(|phase| phase["name"].as_str());
    let names = Vec::from_iter(names.filter(|&name| name != "idle"));
    if names != row.phases {
        problems.push(format!("the phases are {names:?}, not {:?}", row.phases));
    }
    for own in own_counts {
        let ours = figure(own, report);
        let is_near = |ours: u64| ours.abs_diff(own.count) <= own.slack;
        // The guests' kernels put the heap in huge pages, which blur a small model's use.
        let is_bound = |ours: u64| {
            matches!(row.engine, Engine::Arm64 { .. }) && is_upper(own, report) && ours > own.count
        };
        if !ours.is_some_and(|ours| is_near(ours) || is_bound(ours)) {
            problems.push(format!("the engine counted {own}, and the report has {ours:?}"));
        }
    }
    problems.extend(working_set_problem(&row.use_all_weights, report));
    problems.extend(account_problems(row, report));
    problems.extend(finding_problems(row, report));
    problems.extend(super::letters::problems(row, report));
    problems
}

/// Whether the engine escaped the OOM killer, and `decode` re-read under 1% of the models per step.
pub fn had_enough_memory(report: &Value) -> bool {
    let model_bytes: u64 =
        items(&report["files"]).filter_map(|file| file["size_bytes"].as_u64()).sum();
    let decode = phase(report, "decode");
    let reloaded = decode["reloaded_bytes"].as_u64().zip(decode["steps"].as_u64());
    report["killed_for_memory"] == false
        && reloaded.is_some_and(|(bytes, steps)| bytes < model_bytes / 100 * steps)
}

/// The report's figure for what the engine counted.
fn figure(own: &OwnCount, report: &Value) -> Option<u64> {
    match (&own.phase, own.request, own.key.as_str()) {
        (Some(name), _, key) if key.starts_with(STEPS) => {
            let count =
                key.split_once('/').map_or(Some(usize::MAX), |(_, count)| count.parse().ok())?;
            let steps = items(&phase(report, name)["spans"]).flat_map(|span| items(&span["steps"]));
            steps.take(count).map(|step| step["duration_ns"].as_u64()).sum()
        }
        (Some(name), _, key) => phase(report, name).pointer(&format!("/{key}"))?.as_u64(),
        (None, Some(index), ANSWER) => {
            let time = |key| report["requests"][index][key].as_u64();
            Some(time("duration_ns")? - time("time_to_first_token_ns")?)
        }
        // An engine's own time for a prompt begins when its model is loaded.
        (None, Some(index), key @ "time_to_first_token_ns") => Some(
            report["requests"][index][key].as_u64()?
                - report["requests"][index]["load_ns"].as_u64()?,
        ),
        (None, Some(index), key) => report["requests"][index][key].as_u64(),
        (None, None, REQUESTS) => Some(items(&report["requests"]).count() as u64),
        (None, None, PASSES) => report["total"]["steps"].as_u64(),
        (None, None, CONTEXT) => report["memory_breakdown"][CONTEXT].as_u64(),
        (None, None, RESIDENT) => resident_bytes(report),
        (None, None, key) => items(&report["files"]).map(|file| file[key].as_u64()).sum(),
    }
}

/// Whether the report gives its figure for a copy's use as "at most".
fn is_upper(own: &OwnCount, report: &Value) -> bool {
    let method = |name| &phase(report, name)["copied_working_set_method"];
    own.key == "copied_working_set_bytes"
        && own.phase.as_deref().is_some_and(|name| method(name)["bound"] == "upper")
}

/// The parts of the memory account together, which is the report's equivalent of `VmRSS`.
fn resident_bytes(report: &Value) -> Option<u64> {
    let parts = report["memory_breakdown"].as_object()?;
    let is_part =
        |key: &str| !["kernel_bytes", "peak_heap_bytes", "heap_growth_bytes"].contains(&key);
    Some(parts.iter().filter(|(key, _)| is_part(key)).filter_map(|(_, bytes)| bytes.as_u64()).sum())
}

fn account_problems(row: &Row, report: &Value) -> Vec<String> {
    let working =
        Vec::from_iter(items(&report["phases"]).filter(|phase| phase["role"] == "working"));
    let sum = |pointer: &str| {
        working.iter().filter_map(|phase| phase.pointer(pointer)?.as_f64()).sum::<f64>()
    };
    let share = sum("/time_account/unexplained_ns") / sum("/duration_ns");
    let unexplained = (share > row.most_unexplained)
        .then(|| format!("{:.0}% of the working time is unexplained", 100.0 * share));
    let (parts, kernel) = (
        resident_bytes(report).unwrap_or(0),
        report["memory_breakdown"]["kernel_bytes"].as_u64().unwrap_or(0),
    );
    let memory = (parts.abs_diff(kernel) > kernel / 20)
        .then(|| format!("the memory's parts add up to {parts} bytes of {kernel}"));
    unexplained.into_iter().chain(memory).collect()
}

fn working_set_problem(names: &[String], report: &Value) -> Option<String> {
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

fn finding_problems(row: &Row, report: &Value) -> Vec<String> {
    let text = |finding: &Value, key: &str| finding[key].as_str().unwrap_or_default().to_owned();
    let given = Vec::from_iter(
        items(&report["findings"]).map(|finding| (text(finding, "id"), text(finding, "advice"))),
    );
    let is_given = |wanted: &str, part: &str| {
        given.iter().any(|(id, advice)| id == wanted && advice.contains(part))
    };
    let is_said = |wanted: &str, part: &str| {
        items(&report["findings"]).any(|own| {
            own["id"] == wanted && own["message"].as_str().is_some_and(|text| text.contains(part))
        })
    };
    let missing =
        row.findings.iter().filter(|(id, part)| !is_given(id, part) && !is_said(id, part));
    let late = row
        .findings
        .first()
        .filter(|(id, _)| row.ranks_findings && is_given(id, "") && given[0].0 != *id);
    let wrong = row.forbidden_findings.iter().filter(|id| is_given(id, ""));
    let misleading =
        row.forbidden_advice.iter().filter(|part| given.iter().any(|(id, _)| is_given(id, part)));
    (missing.map(|(id, part)| format!("there is no `{id}` that says `{part}`, but {given:?}")))
        .chain(late.map(|(id, _)| format!("`{id}` does not lead {given:?}")))
        .chain(wrong.map(|id| format!("it gives `{id}`")))
        .chain(misleading.map(|part| format!("it advises `{part}`")))
        .collect()
}
