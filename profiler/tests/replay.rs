//! Real recordings from `traces/`, replayed without a kernel, a model or privileges.

use std::{fs, process::Command};

use faultscope_analysis::{Limit, Listing, advice};
use faultscope_text::units::Bytes;
use serde_json::Value;

const TRACES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../traces");
/// These grow with the model or the run, so a snapshot keeps one entry of each.
const LONG_LISTS: [&str; 5] = ["tensors", "files", "spans", "steps", "latency_histogram"];

fn report(name: &str, format: &str) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_faultscope"))
        .args(["report", &format!("{TRACES}/{name}.trace"), "--format", format])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn json(name: &str) -> Value {
    serde_json::from_str(&report(name, "json")).unwrap()
}

fn trace_names() -> Vec<String> {
    let files = fs::read_dir(TRACES).unwrap().map(|entry| entry.unwrap().file_name());
    let names = files.filter_map(|file| Some(file.to_str()?.strip_suffix(".trace")?.to_owned()));
    let names: Vec<_> = names.collect();
    assert!(!names.is_empty());
    names
}

fn shorten(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(shorten),
        Value::Object(object) => {
            for key in LONG_LISTS {
                if let Some(Value::Array(items)) = object.get_mut(key) {
                    items.truncate(1);
                }
            }
            object.values_mut().for_each(shorten);
        }
        _ => {}
    }
}

fn phase<'a>(report: &'a Value, name: &str) -> &'a Value {
    report["phases"].as_array().unwrap().iter().find(|phase| phase["name"] == name).unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

/// The size of the tensors whose names contain `part`.
fn tensor_bytes(report: &Value, part: &str) -> f64 {
    let tensors = report["total"]["tensors"].as_array().unwrap().iter();
    let named = tensors.filter(|tensor| tensor["name"].as_str().unwrap().contains(part));
    named.map(|tensor| number(&tensor["size_bytes"])).sum()
}

#[track_caller]
fn assert_within(percent: f64, value: &Value, expected: f64) {
    let error = (number(value) - expected).abs();
    assert!(error <= expected * percent / 100.0, "{value} is not within {percent}% of {expected}");
}

#[test]
fn reports_match_their_snapshots() {
    for name in trace_names() {
        let mut json = json(&name);
        shorten(&mut json["phases"]);
        shorten(&mut json["total"]);
        json.get_mut("routing")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|layers| layers.truncate(1));
        json.sort_all_objects();
        insta::with_settings!({
            snapshot_path => TRACES,
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, {
            insta::assert_snapshot!(format!("{name}.table"), report(&name, "table"));
            insta::assert_snapshot!(format!("{name}.json"), format!("{json:#}"));
        });
    }
}

#[test]
fn a_report_opens_with_speed_cause_ram_and_advice_and_its_ram_is_fits() {
    let table = report("llama-today", "table");
    let places = [
        "tokens a second in decode",
        "thrashing: ",
        "It needs about",
        "→ ",
        "should save",
        "waiting for storage",
        "where the memory is",
        "peak heap",
    ]
    .map(|part| table.replace('\n', " ").find(part).expect(part));
    assert!(places.is_sorted(), "{table}");
    for name in trace_names() {
        let report =
            advice::load(format!("{TRACES}/{name}.trace").as_ref(), Listing::FULL).unwrap();
        let needed = Bytes(advice::fit::predict(&report, &[], None).unwrap().ram_needed_bytes);
        let table = self::report(&name, "table");
        assert!(table.contains(&format!("It needs about {needed} of RAM")), "{name}: {needed}");
    }
}

#[test]
fn short_of_memory_each_token_reads_most_of_the_model_again() {
    let report = json("llama-limited");
    let (decode, total) = (phase(&report, "decode"), &report["total"]);
    assert_eq!((&decode["pattern"], &decode["tokens"]), (&"loop".into(), &15.into()));
    let share = number(&decode["reloaded_bytes"]) / 15.0 / tensor_bytes(&report, "");
    assert!((0.75..1.01).contains(&share), "{share}");
    assert_within(0.1, &total["loaded_bytes"], number(&total["rusage"]["read_bytes"]));
    assert_eq!(total["major_faults"], total["rusage"]["major_faults"]);
}

#[test]
fn fit_leaves_room_for_repacked_weights_that_stay_mapped() {
    let name = "field/llama-f5e6915-repacked";
    let fit = Command::new(env!("CARGO_BIN_EXE_faultscope"))
        .args(["fit", &format!("{TRACES}/{name}.trace"), "--no-calibrate", "--json", "-"])
        .output()
        .unwrap();
    let fit: Value = serde_json::from_slice(&fit.stdout).unwrap();
    let report = json(name);
    let heap = number(&report["memory_breakdown"]["peak_heap_bytes"]);
    assert_within(8.0, &fit["ram_needed_bytes"], heap + tensor_bytes(&report, ""));
}

#[test]
fn a_warm_run_uses_every_tensor_and_loads_none() {
    let report = json("llama-warm");
    assert_eq!(report["total"]["loaded_bytes"], 0);
    assert_eq!(phase(&report, "decode")["pattern"], "resident");
    assert_within(0.1, &phase(&report, "decode")["working_set_bytes"], tensor_bytes(&report, ""));
}

#[test]
fn a_model_that_is_read_has_no_working_set_after_loading() {
    let report = json("whisper-cpp");
    assert_eq!(report["files"][0]["access"], "read");
    assert_eq!(phase(&report, "load")["loaded_bytes"], report["files"][0]["size_bytes"]);
    assert!(phase(&report, "decode")["working_set_bytes"].is_null());
    assert!(phase(&report, "decode")["unmeasured"]["working_set_bytes"].is_string());
}

#[test]
fn each_of_the_loaders_phases_uses_its_own_part_of_the_model() {
    for (trace, name, parts) in [
        ("loader-text", "decode", &[""][..]),
        ("loader-vision", "image-encode", &["vision_model", "connector"]),
        ("loader-audio", "audio-encode", &["model.encoder."]),
        ("loader-audio", "decode", &["model.decoder."]),
    ] {
        let report = json(trace);
        let needed = parts.iter().map(|part| tensor_bytes(&report, part)).sum();
        assert_within(2.0, &phase(&report, name)["working_set_bytes"], needed);
    }
    let report = json("loader-image");
    let (denoise, unet) = (phase(&report, "denoise"), &report["files"][1]);
    assert_eq!(denoise["steps"], 4);
    assert_within(2.0, &denoise["working_set_bytes"], number(&unet["size_bytes"]));
}

#[test]
fn every_layer_of_a_mixture_routes_each_token_to_eight_experts() {
    let report = json("granite-experts");
    let (layers, tokens) =
        (report["routing"].as_array().unwrap(), &phase(&report, "decode")["tokens"]);
    assert_eq!(layers.len(), 24);
    for layer in layers {
        let uses: f64 = layer["uses"].as_array().unwrap().iter().map(number).sum();
        assert_eq!((&layer["tokens"], uses), (tokens, 8.0 * number(tokens)));
        assert_eq!(number(&layer["expert_bytes"]) * 32.0 * 24.0, tensor_bytes(&report, "_exps"));
    }
}

#[test]
fn an_output_whose_format_differs_from_its_suffix_gets_a_warning() {
    let (folder, trace) = (tempfile::tempdir().unwrap(), format!("{TRACES}/llama-warm.trace"));
    let run = |words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_faultscope"));
        let words = words.split(' ').map(|word| if word == "TRACE" { &trace } else { word });
        String::from_utf8(command.args(words).current_dir(&folder).output().unwrap().stderr)
            .unwrap()
    };
    for (words, warning) in [
        ("report TRACE -o r.HTM", ""),
        ("report TRACE -o r.txt", ""),
        ("report TRACE -o r.speedscope.json", ""),
        ("report TRACE --format d3 -o flamegraph.json", ""),
        ("report TRACE -o r.hmtl", "names no format"),
        ("report TRACE --format csv -o r.html", "r.html will hold CSV"),
        ("report TRACE -o flamegraph.json", "--format d3"),
        ("diff TRACE TRACE -o d.html", "names no format"),
        ("trace -o r.html -- ./missing", "r.html will hold a trace"),
        ("fit TRACE --at 80", "512M or 80%"),
    ] {
        let said = run(words);
        assert!(said.contains(warning) && said.is_empty() == warning.is_empty(), "{words}: {said}");
    }
    assert!(fs::read_to_string(folder.path().join("r.HTM")).unwrap().starts_with("<!doctype"));
}

#[test]
fn similar_tensors_are_ranked_together_and_share_the_stall() {
    let table = report("llama-limited", "table");
    let ranked = Vec::from_iter(table.split("\ncostliest").nth(1).unwrap().lines().skip(2).take(4));
    assert_eq!(ranked.len(), 4);
    assert!(
        ranked.iter().all(|row| row.starts_with("token_embd") || row.starts_with("blk.*.ffn_")),
        "{ranked:?}"
    );
    assert!(table.contains("\n\nthrashing: ") && !table.contains("The kernel counted"));
}

/// Every stored trace, those of the field rows too.
#[test]
fn no_finding_is_contradicted_by_a_figure_of_its_report() {
    let field =
        fs::read_dir(format!("{TRACES}/field")).unwrap().map(|entry| entry.unwrap().file_name());
    let field =
        field.filter_map(|file| Some(format!("field/{}", file.to_str()?.strip_suffix(".trace")?)));
    for name in trace_names().into_iter().chain(field) {
        let report =
            advice::load(format!("{TRACES}/{name}.trace").as_ref(), Listing::SUMMARY).unwrap();
        let (total, model_bytes) = (&report.total.row, report.model_bytes().unwrap());
        let (account, reloaded) =
            (&total.time_account, total.measures.counts.reloaded_bytes.unwrap_or(0));
        for (phase, row) in report.rows() {
            assert_eq!(
                row.time_account.busy_ns() + row.time_account.idle_ns,
                row.duration_ns,
                "{name} {phase}"
            );
        }
        let costs = Vec::from_iter(report.findings.iter().map(|finding| finding.cost_ns));
        assert!(report.failure().is_some() || costs.is_sorted_by(|a, b| a >= b), "{name}");
        let pools = total.cgroup_memory.iter().chain(&total.system_memory);
        let is_short = report.memory_limit_bytes.is_some()
            || pools.clone().any(|pool| pool.free_bytes < pool.total_bytes / 4);
        for finding in &report.findings {
            assert!(finding.cost_ns.max(finding.gain_ns) <= Some(account.busy_ns()), "{name}");
            let says =
                |phrase: &str| finding.message.contains(phrase) || finding.advice.contains(phrase);
            let claims = [
                ("weights stay in memory", reloaded <= model_bytes / 50),
                ("do not fit", is_short && reloaded > 0),
                ("was not seen to be short", !is_short),
                ("was evicted", total.measures.counts.evicted_bytes > Some(0)),
                ("Paging is not the limit", account.storage_ns < Some(account.busy_ns() / 2)),
                ("Storage is not the cause", account.storage_ns < Some(account.busy_ns() / 2)),
                ("waited for a CPU", total.cpu_wait_ns > Some(0)),
                ("not mapped", report.files.iter().any(|file| file.is_read())),
                ("copied from its mapping", report.copied_bytes() > 0),
                (
                    "Only a smaller model",
                    report
                        .phases
                        .iter()
                        .any(|phase| phase.row.limited_by == Some(Limit::MemorySpeed)),
                ),
                ("was killed", report.killed_for_memory == Some(true)),
            ];
            for (phrase, is_true) in claims {
                assert!(is_true || !says(phrase), "{name} says `{phrase}`");
            }
            let mut options =
                finding.advice.split([' ', '.', ',']).filter(|word| word.starts_with("--no-"));
            assert!(
                says("drop")
                    || !options.any(|option| report.command.iter().any(|word| word == option)),
                "{name}"
            );
        }
    }
}

#[test]
fn a_budget_limits_speed_and_a_failed_check_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let run = |words: &str| {
        let words = words.replace('@', &format!("{TRACES}/"));
        let mut command = Command::new(env!("CARGO_BIN_EXE_faultscope"));
        let output = command.args(words.split(' ')).current_dir(&folder).output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    run("budget @field/llama-f5e6915-completion.trace -o budget.toml");
    assert!(
        run("check @field/llama-f5e6915-completion.trace --budget budget.toml").contains("passed")
    );
    let failed = run("check @llama-today.trace --budget budget.toml");
    assert!(failed.starts_with("finding: thrashing: "), "{failed}");
    assert!(failed.contains("FAIL decode min.tokens_per_second: 4.48 is under"), "{failed}");
    assert!(run("budget @llama-warm.trace").contains("does not limit speed"));
    let compared = run("check @llama-today.trace --baseline @field/llama-f5e6915-completion.trace");
    assert!(compared.contains("decode fell from 63.5 to 4.5 tokens a second"), "{compared}");
}

#[test]
fn advice_gains_within_a_third_of_what_was_promised() {
    // A reload's cost is its loading alone. Those two runs' decode differs too, by 0.8 s.
    for (name, only) in [("context", None), ("prompt-cache", None), ("reloading", Some("load"))] {
        let [before, after] =
            ["", "-advised"].map(|end| json(&format!("field/verdict-{name}{end}")));
        let time_ns = |report: &Value| {
            number(&only.map_or(&report["total"], |name| phase(report, name))["duration_ns"])
        };
        let gained_ns = time_ns(&before) - time_ns(&after);
        assert_within(100.0 / 3.0, &gained_ns.into(), number(&before["findings"][0]["gain_ns"]));
    }
}
