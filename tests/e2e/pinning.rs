//! `pin` and `trace --pin`. Their speed is for `cargo xtask bench-fit`.

use std::{
    fs,
    io::Write,
    process::{Child, Stdio},
};

use crate::{backends, bad_input::assert_refused, engines::llama_in, support::*};

fn reloaded_per_token(report: &Report) -> u64 {
    number(&report.phase("decode")["reloaded_bytes"]) / number(&report.phase("decode")["tokens"])
}

#[test]
fn a_cyclic_scan_re_reads_only_what_does_not_fit() {
    let scratch = Scratch::with_model(128);
    let pass = String::from_iter((0..16).map(|part| format!("scan:{}:8 sleep-ms:10 ", part * 8)));
    let actions =
        format!("open:model map {pass} {pass} phase:decode {}", format!("step:1 {pass}").repeat(4));
    let report = scratch.trace("--model model --memory-limit 96M --pin auto", &actions);
    let pinning = &report.json["pinning"];
    assert!(
        (68 * MIB..78 * MIB).contains(&number(&pinning["locked_bytes"]))
            && pinning["reads_ahead"] == true,
        "{pinning}"
    );
    assert!(reloaded_per_token(&report) < 80 * MIB, "{}", reloaded_per_token(&report));
}

/// Starts a pinned engine that has scanned its model, and goes on to `actions` after a line of
/// input. Gives the tracer and the id of its side process.
fn start_pinned(scratch: &Scratch, actions: &str) -> (Child, u32) {
    let mut tracer = scratch.tracer("--model model --memory-limit 128M --pin auto --");
    tracer.arg(program("known-access")).args(words("open:model map scan:0:128 say:ready wait"));
    let (tracer, _) = start(tracer.args(words(actions)).stderr(Stdio::piped()));
    let is_pinner = |pid: &u32| {
        status_field(*pid, "PPid") == Some(tracer.id().to_string())
            && text(&fs::read(format!("/proc/{pid}/cmdline")).unwrap()).contains("--for-trace")
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let pinner =
        processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).find(is_pinner);
    let pinner = pinner.expect("the side process runs");
    wait_until("most of the limit is locked", || locked_mebibytes(pinner) >= 90);
    (tracer, pinner)
}

fn locked_mebibytes(pinner: u32) -> u64 {
    let locked = status_field(pinner, "VmLck").expect("the side process is alive");
    words(&locked)[0].parse::<u64>().unwrap() >> 10
}

#[test]
fn an_engine_that_grows_gets_the_memory_back() {
    let scratch = Scratch::with_model(128);
    let actions = "allocate:10 wait ".repeat(10) + "sleep-ms:300 say:alive";
    let (mut tracer, pinner) = start_pinned(&scratch, &actions);
    // Each step fits in the 20 MiB that are left unlocked, so a slow machine only takes longer.
    for heap in (10..=100).step_by(10) {
        writeln!(tracer.stdin.as_mut().unwrap()).unwrap();
        wait_until("the heap's growth is unlocked", || locked_mebibytes(pinner) + heap <= 108);
    }
    let report = scratch.report(&tracer.wait_with_output().unwrap());
    assert_eq!(
        (report.stdout.as_str(), &report.json["killed_for_memory"]),
        ("alive\n", &false.into())
    );
    assert!(!report.warns_of("--pin ended early"));
    assert!(number(&report.json["pinning"]["locked_bytes"]) < 28 * MIB);
}

#[test]
fn an_engine_that_grows_at_once_is_not_the_one_to_be_killed() {
    let scratch = Scratch::with_model(128);
    let (tracer, _) = start_pinned(&scratch, "allocate:100 say:alive");
    let report = scratch.report(&tracer.wait_with_output().unwrap());
    assert_eq!(
        (report.stdout.as_str(), &report.json["killed_for_memory"]),
        ("alive\n", &false.into())
    );
}

#[test]
fn a_side_process_that_is_killed_costs_only_the_pinning() {
    let scratch = Scratch::with_model(128);
    let (tracer, pinner) = start_pinned(&scratch, "say:alive");
    signal(pinner, libc::SIGKILL);
    let report = scratch.report(&tracer.wait_with_output().unwrap());
    assert_eq!((report.status, report.stdout.as_str()), (Some(0), "alive\n"));
    assert!(report.warns_of("side process was killed") && report.json["pinning"].is_null());
}

#[test]
fn a_plan_that_cannot_work_is_refused_before_the_command_runs() {
    let scratch = Scratch::with_model(64);
    let mut too_much =
        scratch.faultscope("trace --model model --memory-limit 48M --pin 46M -- echo ran");
    assert_refused(&mut too_much, 125, &["would get the engine killed", "auto"]);
    scratch.trace("-o heavy.trace", "open:model map allocate:32 phase:decode scan:0:64");
    let mut known = scratch.faultscope(
        "trace --model model --memory-limit 48M --pin 20M --pin-from heavy.trace -- echo ran",
    );
    assert_refused(&mut known, 125, &["would get the engine killed"]);
    assert_refused(
        &mut backends::as_nobody(&scratch, "pin --model model"),
        2,
        &["refused to lock 64 MiB", "ulimit -l"],
    );
    assert_refused(
        &mut scratch.faultscope("trace --pin auto -- echo ran"),
        125,
        &["--pin", "--model"],
    );
}

#[test]
fn by_itself_it_holds_a_running_engines_model_until_either_ends() {
    let scratch = Scratch::with_model(32);
    let (mut engine, _) = start(
        scratch.command(program("known-access")).args(words("open:model map say:ready wait")),
    );
    for ends_first in ["pin", "engine"] {
        let (mut pin, line) = start(
            scratch
                .faultscope(&format!("pin --pid {} --size 50%", engine.id()))
                .stderr(Stdio::inherit()),
        );
        assert!(line.starts_with("16 MiB pinned"), "{line}");
        assert_eq!(status_field(pin.id(), "VmLck").unwrap(), "16384 kB");
        match ends_first {
            "pin" => signal(pin.id(), libc::SIGINT),
            _ => drop(engine.stdin.take()),
        }
        assert!(pin.wait().unwrap().success());
    }
    assert!(engine.wait().unwrap().success());
}

#[test]
#[ignore = "needs cargo xtask models"]
fn llama_writes_the_same_text_and_re_reads_far_less() {
    let scratch = Scratch::new();
    let (plain, pinned) =
        (llama_in(&scratch, "", ""), llama_in(&scratch, "--memory-limit 90% --pin auto", ""));
    assert_eq!(pinned.stdout, plain.stdout);
    let least = number(&plain.phase("decode")["working_set_bytes"])
        - number(&pinned.json["pinning"]["room_bytes"]);
    assert!(
        reloaded_per_token(&pinned) < least + 48 * MIB,
        "{} against {least}",
        reloaded_per_token(&pinned)
    );
    // With more memory than this, how much the kernel keeps by itself is a matter of chance.
    let unpinned = llama_in(&scratch, "--memory-limit 90%", "");
    let [pinned, unpinned] = [&pinned, &unpinned].map(reloaded_per_token);
    assert!(pinned < unpinned / 4 * 3, "{pinned} against {unpinned}");
}
