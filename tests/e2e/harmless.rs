//! The target behaves as it does untraced.

use std::{
    fs,
    io::Write,
    os::unix::fs::{PermissionsExt, chown},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use crate::{backends::as_nobody, support::*};

/// Long compared with the delays of a busy or an emulated machine.
fn timeout_ms() -> u64 {
    if std::env::var_os("FAULTSCOPE_TEST_GUEST").is_some() { 12_000 } else { 2400 }
}

/// Each wait's result and error, in order of name. Also checks the timeouts: a wait that
/// restarted with its full timeout at the first ptrace stop would last a third longer.
fn outcomes((mut waiting, first_line): (Child, String)) -> Vec<String> {
    assert_eq!(first_line, "waiting\n", "a wait ended before the signals began");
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
        let target = scratch.start("known-access", &actions);
        let tracer = tracer
            .args(["--pid", &target.0.id().to_string()])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        wait_until("the trace appears", || scratch.path("faultscope.trace").exists());
        let outcomes = outcomes(target);
        assert!(tracer.wait_with_output().unwrap().status.success());
        outcomes
    } else {
        outcomes(start(tracer.arg("--").arg(program("known-access")).args(words(&actions))))
    };
    let warnings = scratch.json("run.json")["warnings"].to_string();
    assert!(!warnings.contains("wait of the target"), "{options}: {warnings}");
    outcomes
}

fn waits_end_as_untraced(all_options: &[String]) {
    let untraced = Scratch::new();
    let expected = outcomes(start(
        untraced.command(program("known-access")).arg(format!("waits:{}", timeout_ms())),
    ));
    assert!(
        expected.len() == 12 && expected.contains(&"epoll ignored 0 0".to_owned()),
        "{expected:?}"
    );
    // The targets mostly sleep, so the host can run two modes at once.
    for together in all_options.chunks(if cfg!(feature = "guest") { 1 } else { 2 }) {
        std::thread::scope(|scope| {
            for (options, attaches) in together.iter().flat_map(|own| [(own, false), (own, true)]) {
                let expected = &expected;
                scope.spawn(move || {
                    let outcomes = traced_outcomes(options, attaches);
                    assert_eq!(&outcomes, expected, "{options}, attached: {attaches}")
                });
            }
        });
    }
}

#[test]
fn waits_keep_their_results_and_timeouts_in_every_mode() {
    let modes = ["ebpf", "perf", "proc"].into_iter().flat_map(|backend| {
        ["", "--ptrace", "--working-set pages"].map(|mode| format!("--backend {backend} {mode}"))
    });
    waits_end_as_untraced(&Vec::from_iter(modes.chain(["--backend ebpf --passive".to_owned()])));
}

/// A guest is too slow for all the modes.
#[cfg(feature = "guest")]
#[test]
fn waits_keep_theirs_on_arm64() {
    waits_end_as_untraced(
        &["--backend ebpf", "--backend perf --working-set pages"].map(str::to_owned),
    );
}

#[test]
fn a_sanitized_program_checks_itself_for_leaks_as_it_does_untraced() {
    let scratch = Scratch::with_model(16);
    scratch.compile(include_str!("../native/leak.c"), "-fsanitize=address -pthread -o leak");
    for backend in ["ebpf", "perf", "proc"] {
        let report =
            scratch.traced(&mut scratch.tracer(&format!("--backend {backend} -- ./leak model")));
        assert_within(2.0, &report.total()["working_set_bytes"], 4 * MIB);
        let leaking =
            scratch.tracer(&format!("--backend {backend} -- ./leak model leak")).output().unwrap();
        assert!(
            text(&leaking.stderr).contains("detected memory leaks")
                && leaking.status.code() == Some(1)
        );
    }
}

const TRANSFERS: [&str; 7] = ["write", "writev", "send", "sendmsg", "sendfile", "recv", "recvmsg"];

/// `faultscope trace` with default options, as root and as an ordinary user.
fn default_tracers(scratch: &Scratch, rest: &str) -> [Command; 2] {
    let arguments = format!("trace --json run.json -o {{}}.trace {rest}");
    let _ = fs::remove_file(scratch.path("run.json"));
    let user = as_nobody(scratch, &arguments.replace("{}", "user"));
    [user, scratch.faultscope(&arguments.replace("{}", "root"))]
}

fn transfers_are_whole(names: &str) {
    let scratch = Scratch::with_model(4);
    let actions = format!("open:model populate process:3 process:1 transfers:{names} process:1");
    let whole = String::from_iter(names.split(',').map(|name| format!("{name} {MIB}\n")));
    for mut tracer in default_tracers(&scratch, &format!("-- ./known-engine {actions}")) {
        let report = scratch.traced(&mut tracer);
        assert_eq!(report.stdout, whole, "{}", report.json["backend"]);
        assert_eq!(report.total()["tokens"], 5);
    }
}

#[test]
fn by_default_each_transfer_is_whole_under_a_storm_of_ignored_signals() {
    transfers_are_whole(&TRANSFERS.join(","));
}

#[test]
fn each_kind_of_transfer_is_whole_when_it_is_the_first() {
    TRANSFERS.into_iter().for_each(transfers_are_whole);
}

#[test]
fn a_transfer_is_whole_while_the_first_thread_is_in_a_timed_wait() {
    let scratch = Scratch::with_model(4);
    for mut tracer in default_tracers(&scratch, "-- ./known-access transfers-beside-a-wait:write") {
        assert_eq!(scratch.traced(&mut tracer).stdout, format!("write {MIB}\n0\n"));
    }
}

#[test]
fn the_storm_does_cut_a_write_that_ptrace_follows() {
    let report = Scratch::with_model(4).trace("--ptrace", "transfers:write");
    assert!(words(&report.stdout)[1].parse::<u64>().unwrap() < MIB);
}

#[test]
fn by_default_an_ordinary_users_waits_keep_their_results_and_timeouts() {
    let (scratch, waits) = (Scratch::new(), format!("waits:{}", timeout_ms()));
    let [mut user, _] = default_tracers(&scratch, &format!("--quiet -- ./known-access {waits}"));
    let untraced = start(scratch.command("./known-access").arg(&waits));
    let expected = std::thread::spawn(|| outcomes(untraced));
    let traced = outcomes(start(&mut user));
    assert_eq!(traced, expected.join().unwrap());
    assert_eq!(traced.len(), 12);
}

/// A copy of the known-access program that runs as this user, whoever starts it.
fn set_uid_helper(scratch: &Scratch, user: u32) {
    fs::copy(program("known-access"), scratch.path("helper")).unwrap();
    chown(scratch.path("helper"), Some(user), None).unwrap();
    fs::set_permissions(scratch.path("helper"), fs::Permissions::from_mode(0o4755)).unwrap();
}

#[test]
fn by_default_a_set_uid_program_has_its_rights() {
    let scratch = Scratch::with_model(4);
    set_uid_helper(&scratch, 1);
    let actions = "say-user open:model map no-readahead phase:use scan:0:4";
    for command in ["./helper", "./known-access run:./helper"] {
        let [mut user, mut root] = default_tracers(&scratch, &format!("-- {command} say-user"));
        let report = scratch.traced(&mut user);
        assert_eq!(report.stdout, "1\n");
        assert!(report.warns_of("privileges of its own"));

        let report = scratch.traced(root.args(&words(actions)[1..]));
        assert_eq!(report.stdout, "1\n");
        assert_within(2.0, &report.phase("use")["working_set_bytes"], 4 * MIB);
        assert!(number(&report.phase("use")["minor_faults"]) > 0);
    }
}

#[test]
fn the_ptrace_option_warns_when_it_disables_set_uid() {
    let scratch = Scratch::new();
    set_uid_helper(&scratch, 1);
    let [mut user, _] = default_tracers(&scratch, "--ptrace -- ./helper say-user");
    let report = scratch.traced(&mut user);
    assert!(report.stdout == format!("{NOBODY}\n") && report.warns_of("without its privileges"));
}

fn attach_debugger(scratch: &Scratch, pid: &str) {
    if cfg!(feature = "guest") {
        return run(scratch.command("./known-access").arg(format!("debug:{pid}")));
    }
    let output =
        scratch.command("gdb").args(words("-nx -batch -ex bt -p")).arg(pid).output().unwrap();
    assert!(text(&output.stdout).contains("detached]"), "{output:?}");
}

#[test]
fn by_default_a_debugger_attaches_to_an_engine_that_waits_and_to_one_that_decodes() {
    let scratch = Scratch::with_model(4);
    for work in ["wait", "step-ms:100 decode-on"] {
        let actions = format!("load-model open:model populate decode:5 decode:1 say-pid {work}");
        for mut tracer in default_tracers(&scratch, &format!("-- ./known-engine {actions}")) {
            let (tracer, pid) = start(tracer.stderr(Stdio::piped()));
            let (pid, mut free_since) = (pid.trim(), Instant::now());
            wait_until("ptrace stays away", || {
                if status_field(pid.parse().unwrap(), "TracerPid").unwrap() != "0" {
                    free_since = Instant::now();
                }
                free_since.elapsed() > Duration::from_secs(1)
            });
            attach_debugger(&scratch, pid);
            signal(tracer.id(), libc::SIGTERM);
            let report = scratch.finish(tracer);
            assert_eq!(report.phase("prefill")["tokens"], 5);
        }
    }
}

#[test]
fn opening_other_files_stops_nothing_and_a_small_model_is_still_found() {
    let scratch = Scratch::with_model(1);
    let header = &fs::read(scratch.path("model")).unwrap()[..4096];
    scratch.write("small.GGUF", header);
    let report = scratch.trace("--backend ebpf", "open:small.GGUF read");
    assert!(report.json["files"][0]["path"].as_str().unwrap().ends_with("small.GGUF"));
    // Each ptrace stop counts as a voluntary context switch.
    let sleeps = |options: &str| {
        let script =
            "for i in $(seq 500); do : < /etc/passwd; done; grep ^voluntary /proc/$$/status; true";
        let report = scratch.traced(scratch.tracer(options).args(["--", "sh", "-c", script]));
        words(&report.stdout)[1].parse::<u64>().unwrap()
    };
    assert!(sleeps("--backend ebpf") < 100 && sleeps("--ptrace") > 500);
}

#[test]
fn a_child_that_runs_a_known_program_is_not_stopped() {
    let (scratch, child) = (Scratch::with_model(1), "grep ^voluntary /proc/self/status");
    let script = format!("for i in $(seq 50); do {child}; done");
    for mut tracer in default_tracers(&scratch, "--model model -- sh -c") {
        let report = scratch.traced(tracer.arg(&script));
        let sleeps = report.stdout.lines().map(|line| words(line)[1].parse::<u64>().unwrap());
        assert_eq!(report.stdout.lines().count(), 50);
        assert!(sleeps.skip(40).min() < Some(2), "{}", report.stdout);
    }
}

#[test]
fn an_exit_does_not_cut_off_a_log_that_stops_have_delayed() {
    let scratch = Scratch::new();
    let command = "trace --json run.json -- ./known-access log-meanwhile:30";
    assert_eq!(scratch.traced(&mut as_nobody(&scratch, command)).stdout.lines().count(), 30);
}
