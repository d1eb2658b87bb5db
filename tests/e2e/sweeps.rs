//! `sweep` and `sweetspot` on the known-access program, and the example plans on llama.cpp.

use std::{fs, process::Stdio};

use serde_json::Value;

use crate::{bad_input::assert_refused, energy::put_board, engines::cached, support::*};

fn sweep(scratch: &Scratch, options: &str, actions: &str) -> std::process::Command {
    let mut command = scratch.faultscope(&format!("sweep -o out --warmup 0 {options}"));
    command.arg("--").arg(program("known-access")).args(words(actions));
    command
}

fn median(row: &Value, figure: &str) -> f64 {
    real(&row["figures"][figure]["median"])
}

#[test]
fn a_point_that_fails_or_is_killed_is_recorded_and_the_rest_run() {
    let scratch = Scratch::with_model(8);
    let options = "--repeats 2 --axis code=3,0 --axis memory-limit=16M,none --capture score=score.([0-9.]+) --setup=./setup";
    scratch.write("setup", "#!/bin/sh\necho ran >> set-up.log\n");
    run(scratch.command("chmod").args(["+x", "setup"]));
    let actions = "open:model map phase:prefill step:20 allocate:32 sleep-ms:100 phase:decode step:10 sleep-ms:100 say:score=1 say:score=2.5 exit:{code}";
    let output = sweep(&scratch, options, actions).output().unwrap();
    assert!(output.status.success() && !output.stderr.contains(&b'\r'), "{}", text(&output.stderr));
    let summary = scratch.json("out/sweep.json");
    let rows = items(&summary["rows"]);
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| &row["status"])),
        ["killed", "failed", "killed", "ok"]
    );
    let good = &rows[3];
    assert_eq!(good["runs"], 2);
    assert_eq!(median(good, "score"), 2.5);
    assert_eq!(median(good, "output_tokens"), 10.0);
    assert!(
        median(good, "time_to_first_token_seconds") >= 0.1
            && median(good, "latency_seconds") >= 0.2
    );
    assert!(
        (median(good, "total_tokens_per_second") / median(good, "output_tokens_per_second") - 3.0)
            .abs()
            < 1e-9
    );
    assert!(
        median(good, "peak_memory_bytes") > 32e6 && good["unmeasured"]["energy_joules"].is_string()
    );
    assert_eq!(scratch.read("set-up.log"), "ran\n");
    assert_eq!(scratch.read("out/sweep.csv").lines().count(), 5);
}

#[test]
fn the_tracers_errors_are_told_from_the_commands_output() {
    let notes = |options: &str, command: &[&str]| {
        let scratch = Scratch::new();
        let mut sweep = scratch.faultscope(&format!("sweep -o out --warmup 0 {options} --"));
        assert_eq!(sweep.args(command).output().unwrap().status.code(), Some(2));
        scratch.json("out/sweep.json")["rows"][0]["notes"].to_string()
    };
    assert!(notes("", &["./missing"]).starts_with(r#"["cannot run ./missing"#));
    assert!(notes("--trace=--bogus", &["true"]).starts_with(r#"["unexpected argument '--bogus'"#));
    // The command's last line is its own, with no report after it, and it has no status channel.
    let script = "echo channel=$FAULTSCOPE_STATUS_FD $(ls /proc/self/fd) >&2; exit 125";
    let alone = Scratch::new().command("sh").args(["-c", script]).output().unwrap();
    let failed = notes("", &["sh", "-c", script]);
    assert!(failed.contains(&format!("{:?}", text(&alone.stderr).trim())), "{failed}");
}

#[test]
fn a_figure_that_would_be_a_guess_is_null() {
    let scratch = Scratch::new();
    let options = "--repeats 1 --axis output=4,40 --capture ppl=PPL=(.+)";
    run(&mut sweep(&scratch, options, "phase:decode step:3 say:PPL=21,456 say:{output}"));
    let summary = scratch.json("out/sweep.json");
    let [whole, short] = items(&summary["rows"]) else { panic!("{summary}") };
    let reason = |row: &Value, figure: &str| row["unmeasured"][figure].to_string();
    assert_eq!(median(whole, "output_tokens"), 4.0);
    assert!(reason(short, "output_tokens_per_second").contains("decoded 3 of the 40"));
    assert!(reason(whole, "ppl").contains("21456 or 21.456"));

    let scratch = Scratch::new();
    run(&mut sweep(&scratch, "--repeats 1 --axis output=40", "phase:prefill step:9 say:{output}"));
    let silent = &scratch.json("out/sweep.json")["rows"][0];
    assert!(reason(silent, "output_tokens_per_second").contains("decoded 0 of the 40"));
}

#[test]
fn an_interrupted_sweep_resumes() {
    let scratch = Scratch::new();
    // The third point waits to be interrupted, unless the file `go` is there.
    let script = "if [ {n} = 3 ] && [ ! -e go ]; then : > waiting; exec sleep 60; fi";
    let command = |script| {
        let mut command =
            scratch.faultscope("sweep -o out --warmup 0 --repeats 1 --axis n=1,2,3,4 -- sh -c");
        command.arg(script);
        command
    };
    let runs = || fs::read_to_string(scratch.path("out/runs.jsonl")).unwrap_or_default();
    let mut first = std::os::unix::process::CommandExt::process_group(&mut command(script), 0)
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the third point runs", || scratch.path("waiting").exists());
    signal((first.id() as i32).wrapping_neg() as u32, libc::SIGINT);
    first.wait().unwrap();
    wait_until("its tracer has ended", || {
        let report = scratch.output("report out/last.trace --format json");
        // The tracer holds the trace's lock for a moment after its last write.
        text(&report.stdout).contains(r#""complete": true"#)
            && fs::File::open(scratch.path("out/last.trace")).unwrap().try_lock().is_ok()
    });
    let before = runs();
    assert_eq!(before.lines().count(), 3, "the plan and two points");
    scratch.write("go", "");
    scratch.write("out/runs.jsonl", before.clone() + r#"{"point":[["n""#);
    run(&mut command(script));
    assert!(runs().starts_with(&before) && runs().lines().count() == 5);
    let summary = scratch.json("out/sweep.json");
    assert_eq!(items(&summary["rows"]).len(), 4);
    assert!(items(&summary["rows"]).iter().all(|row| row["status"] == "ok"), "{}", runs());
    assert_refused(&mut command("echo {n}"), 2, &["another command"]);
    assert_refused(&mut command("echo {m}"), 2, &["changes nothing"]);
}

#[test]
fn a_sweep_has_an_energy_front_and_feeds_the_model() {
    let scratch = Scratch::new();
    put_board(&scratch);
    let mut command = scratch.faultscope(
        "sweep -o out --warmup 0 --repeats 1 --axis input=40,160,320 --axis output=80,160,320",
    );
    command
        .args(["--trace", "--sensor-root board --idle-watts 1 --power-interval 20ms", "--"])
        .arg(program("known-access"));
    run(command.args(words("phase:prefill sleep-ms:{input} phase:decode sleep-ms:{output}")));
    let summary = scratch.json("out/sweep.json");
    let rows = items(&summary["rows"]);
    assert!(
        rows.iter()
            .all(|row| (median(row, "energy_joules") / median(row, "latency_seconds") - 2.0).abs()
                < 0.02)
    );
    // At constant power the fastest point is also the cheapest.
    assert_eq!(rows.iter().filter(|row| row["on_front"] == true).count(), 1);
    for target in ["energy", "time"] {
        assert!(
            scratch
                .printed(&format!(
                    "sweetspot out --target {target} --json {target}.json --html {target}.html"
                ))
                .contains("θ5")
        );
    }
    let [energy, time] =
        ["energy.json", "time.json"].map(|name| real(&scratch.json(name)["theta"][3]));
    assert!((energy / time - 2.0).abs() < 0.2, "{energy} {time}");
}

#[test]
#[ignore = "needs cargo xtask models"]
fn the_example_plans_run() {
    let scratch = Scratch::new();
    // The Orin plan's setup runs `nvpmodel`, which only a Jetson has.
    std::os::unix::fs::symlink("/bin/true", scratch.path("nvpmodel")).unwrap();
    scratch.write("text.txt", fs::read(in_repository("docs/internals/stopping.md")).unwrap());
    let path = format!(".:{}:{}", cached("engines/bin").display(), std::env::var("PATH").unwrap());
    for (plan, axes, figure) in [
        (
            "llama-bench",
            "--axis input=8 --axis output=4 --axis memory_limit=none",
            "decode_tokens_per_second",
        ),
        (
            "llama-batched-bench",
            "--axis input=8 --axis output=4 --axis batch=2 --axis memory_limit=none",
            "decode_tokens_per_second",
        ),
        ("llama-perplexity", "--axis context=32 --axis chunks=1", "perplexity"),
        (
            "orin-power-modes",
            "--axis input=8 --axis output=4 --axis mode=0",
            "time_to_first_token_seconds",
        ),
    ] {
        let mut command =
            scratch.faultscope(&format!("sweep -o {plan} --repeats 1 --warmup 0 {axes}"));
        command.arg(in_repository(&format!("examples/{plan}.toml"))).env("PATH", &path);
        run(command
            .arg(format!("--axis=model={}", cached("models/smollm2-135m-q8_0.gguf").display())));
        assert!(
            median(&scratch.json(&format!("{plan}/sweep.json"))["rows"][0], figure) > 0.0,
            "{plan}"
        );
    }
}
