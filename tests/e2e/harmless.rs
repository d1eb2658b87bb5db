//! The target behaves as it does untraced.

use std::{
    fs,
    io::Write,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{Child, Stdio},
};

use crate::support::*;

/// Long beside the delays of a busy or an emulated machine.
fn timeout_ms() -> u64 {
    if std::env::var_os("FAULTSCOPE_TEST_GUEST").is_some() { 12_000 } else { 2400 }
}

/// Each wait's result and error, in order of name. The timeouts must have been kept: a wait that
/// began afresh at the first stop would last a third longer.
fn outcomes(mut waiting: Child) -> Vec<String> {
    writeln!(waiting.stdin.as_mut().unwrap()).unwrap();
    let printed = text(&waiting.wait_with_output().unwrap().stdout);
    let mut outcomes = Vec::from_iter(printed.lines().map(|line| {
        let (outcome, lasted_ms) = line.rsplit_once(' ').unwrap();
        let is_on_time =
            (timeout_ms() * 99 / 100..timeout_ms() * 13 / 10).contains(&lasted_ms.parse().unwrap());
        assert!(outcome.contains("handled") || is_on_time, "{line}");
        outcome.to_owned()
    }));
    outcomes.sort();
    outcomes
}

fn traced_outcomes(options: &str, attaches: bool) -> Vec<String> {
    let (scratch, actions) =
        (Scratch::with_model(4), format!("open:model populate waits:{}", timeout_ms()));
    let mut tracer = scratch.tracer(&format!("--quiet {options}"));
    let outcomes = if attaches {
        let (target, _) = start(scratch.command(program("known-access")).args(words(&actions)));
        let tracer = tracer
            .args(["--pid", &target.id().to_string()])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        wait_until("the trace appears", || scratch.path("faultscope.trace").exists());
        let outcomes = outcomes(target);
        assert!(tracer.wait_with_output().unwrap().status.success());
        outcomes
    } else {
        outcomes(start(tracer.arg("--").arg(program("known-access")).args(words(&actions))).0)
    };
    let warnings = scratch.json("run.json")["warnings"].to_string();
    assert!(!warnings.contains("wait of the target"), "{options}: {warnings}");
    outcomes
}

fn waits_end_as_untraced(all_options: &[String]) {
    let untraced = Scratch::new();
    let expected = outcomes(
        start(untraced.command(program("known-access")).arg(format!("waits:{}", timeout_ms()))).0,
    );
    assert!(
        expected.len() == 12 && expected.contains(&"epoll ignored 0 0".to_owned()),
        "{expected:?}"
    );
    for options in all_options {
        std::thread::scope(|scope| {
            for attaches in [false, true] {
                let expected = &expected;
                scope.spawn(move || {
                    assert_eq!(
                        &traced_outcomes(options, attaches),
                        expected,
                        "{options}, attached: {attaches}"
                    )
                });
            }
        });
    }
}

#[test]
fn waits_keep_their_results_and_timeouts_in_every_mode() {
    let modes = ["ebpf", "perf", "proc"].into_iter().flat_map(|backend| {
        ["total", "pages", "off"].map(|mode| format!("--backend {backend} --working-set {mode}"))
    });
    waits_end_as_untraced(&Vec::from_iter(modes.chain(["--backend ebpf --passive".to_owned()])));
}

/// A guest is too slow for all the modes.
#[cfg(feature = "guest")]
#[test]
fn waits_keep_theirs_on_arm64() {
    waits_end_as_untraced(
        &["--backend ebpf --working-set pages", "--backend perf"].map(str::to_owned),
    );
}

#[test]
fn a_sanitized_program_checks_itself_for_leaks_as_it_does_untraced() {
    let scratch = Scratch::with_model(16);
    scratch.compile(include_str!("../native/leak.c"), "-fsanitize=address -pthread -o leak");
    for backend in ["ebpf", "perf", "proc"] {
        let report =
            scratch.traced(&mut scratch.tracer(&format!("--backend {backend} -- ./leak model")));
        assert!(report.warns_of("LeakSanitizer"));
        assert_within(2.0, &report.total()["working_set_bytes"], 4 * MIB);
        let leaking =
            scratch.tracer(&format!("--backend {backend} -- ./leak model leak")).output().unwrap();
        assert!(
            text(&leaking.stderr).contains("detected memory leaks")
                && leaking.status.code() == Some(1)
        );
    }
}

#[test]
fn a_privilege_that_ptrace_costs_is_warned_of() {
    let scratch = Scratch::new();
    fs::copy("/usr/bin/id", scratch.path("id")).unwrap();
    fs::set_permissions(scratch.path("id"), fs::Permissions::from_mode(0o4755)).unwrap();
    fs::copy(program("faultscope"), scratch.path("faultscope")).unwrap();
    let run = |options: &str| {
        let mut tracer = scratch.command(scratch.path("faultscope"));
        tracer
            .args(words(&format!("trace --json run.json {options} -- ./id -u")))
            .uid(NOBODY)
            .gid(NOBODY);
        let report = scratch.report(&tracer.output().unwrap());
        (report.stdout.trim().parse::<u32>().unwrap(), report.warns_of("without its privileges"))
    };
    assert_eq!([run(""), run("--passive")], [(NOBODY, true), (0, false)]);
}

#[test]
fn opening_other_files_stops_nothing_and_a_small_model_is_still_found() {
    let scratch = Scratch::with_model(1);
    let header = &fs::read(scratch.path("model")).unwrap()[..4096];
    fs::write(scratch.path("small.GGUF"), header).unwrap();
    let report = scratch.trace("--backend ebpf", "open:small.GGUF read");
    assert!(report.json["files"][0]["path"].as_str().unwrap().ends_with("small.GGUF"));
    // Each stop puts the thread to sleep.
    let sleeps = |options: &str| {
        let script =
            "for i in $(seq 500); do : < /etc/passwd; done; grep ^voluntary /proc/$$/status; true";
        let report = scratch.traced(scratch.tracer(options).args(["--", "sh", "-c", script]));
        words(&report.stdout)[1].parse::<u64>().unwrap()
    };
    assert!(sleeps("--backend ebpf") < 100 && sleeps("--backend perf") > 500);
}
