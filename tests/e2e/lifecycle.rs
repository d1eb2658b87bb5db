//! How a run starts and ends, and what it leaves behind.

use std::{
    fs,
    io::Write,
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::{Child, Stdio},
    time::Duration,
};

use crate::support::*;

/// Traces a shell that prints its pid and then execs the known-access program.
fn launch(scratch: &Scratch, options: &str, actions: &str) -> (Child, u32) {
    launch_program(scratch, options, "known-access", actions)
}

fn launch_program(scratch: &Scratch, options: &str, name: &str, actions: &str) -> (Child, u32) {
    let mut tracer = scratch.tracer(&format!("{options} -- sh -c"));
    tracer.arg(r#"echo $$; exec "$0" "$@""#).arg(program(name)).args(words(actions));
    let (tracer, pid) = start(tracer.stderr(Stdio::piped()));
    (tracer, pid.trim().parse().unwrap())
}

fn state(pid: u32) -> Option<char> {
    status_field(pid, "State")?.chars().next()
}

#[test]
fn the_command_keeps_its_streams_and_its_status() {
    let scratch = Scratch::new();
    scratch.write("input", "typed");
    for (script, status) in
        [("cat; echo said >&2; exit 42", 42), ("cat; echo said >&2; kill -USR1 $$", 138)]
    {
        let input = fs::File::open(scratch.path("input")).unwrap();
        let report =
            scratch.report(&scratch.tracer("-- sh -c").arg(script).stdin(input).output().unwrap());
        assert_eq!((report.status, &report.json["exit_code"]), (Some(status), &status.into()));
        assert!(report.stdout == "typed" && report.stderr.starts_with("said\n"));
    }
}

#[test]
fn report_repeats_what_trace_printed() {
    let scratch = Scratch::with_model(4);
    let traced = scratch.trace("--cold --model model", "open:model map scan:0:4");
    fs::remove_file(scratch.path("model")).unwrap();
    let stdout = |arguments| scratch.output(arguments).stdout;
    assert_eq!(text(&stdout("report faultscope.trace")), traced.stderr[1..]);
    assert_eq!(
        stdout("report faultscope.trace --format json"),
        fs::read(scratch.path("run.json")).unwrap()
    );
}

#[test]
fn under_sudo_the_command_and_the_outputs_are_the_users() {
    let scratch = Scratch::new();
    fs::copy(program("faultscope"), scratch.path("faultscope")).unwrap();
    let mut tracer = scratch.tracer("-- sh -c");
    tracer.arg("./faultscope mark work; id -u; id -G; echo $USER");
    tracer.env("SUDO_UID", NOBODY.to_string()).env("SUDO_GID", "100").env("SUDO_USER", "nobody");
    let report = scratch.traced(&mut tracer);
    assert_eq!(
        (report.stdout.as_str(), report.phase_names()),
        ("65534\n100\nnobody\n", vec!["startup", "work"])
    );
    for output in ["faultscope.trace", "run.json"] {
        let metadata = scratch.path(output).metadata().unwrap();
        assert_eq!((metadata.uid(), metadata.gid()), (NOBODY, 100));
    }
}

#[test]
fn a_command_killed_for_memory_still_has_its_report() {
    let scratch = Scratch::with_model(8);
    let (tracer, _) =
        launch(&scratch, "--memory-limit 32M", "open:model populate phase:grow allocate:256");
    let report = scratch.finish(tracer);
    assert_eq!((report.status, &report.json["killed_for_memory"]), (Some(137), &true.into()));
    assert_eq!(report.phase("startup")["loaded_bytes"], 8 * MIB);
    assert!(report.stderr.contains("killed for memory at the 32 MiB limit"));
}

#[test]
fn an_interrupt_or_the_duration_ends_the_command() {
    let scratch = Scratch::new();
    let (tracer, _) = launch(&scratch, "", "sleep-ms:60000");
    signal(tracer.id(), libc::SIGINT);
    assert_eq!(scratch.finish(tracer).status, Some(130));
    let (tracer, _) = launch(&scratch, "--duration 2s", "sleep-ms:60000");
    let report = scratch.finish(tracer);
    assert_eq!((report.status, &report.json["killed_for_memory"]), (Some(143), &false.into()));
}

#[test]
fn ctrl_c_reaches_a_command_that_left_the_terminals_group() {
    let scratch = Scratch::new();
    let line = format!(
        "exec {} trace --json run.json -- timeout 100 sh -c 'echo started; exec sleep 100'",
        program("faultscope").display()
    );
    let (mut terminal, _) =
        start(scratch.command("script").args(["-qec", &line, "/dev/null"]).env("SHELL", "/bin/sh"));
    terminal.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
    assert_eq!(terminal.wait_with_output().unwrap().status.code(), Some(130));
}

#[test]
fn a_signal_before_the_command_begins_keeps_the_earlier_trace() {
    let scratch = Scratch::new();
    scratch.write("faultscope.trace", "earlier");
    crate::energy::put_board(&scratch);
    // Idle power is read before the command starts, so a FIFO as the sensor blocks it there.
    let current = scratch.path("board/sys/class/hwmon/hwmon0/curr1_input");
    for ending in [libc::SIGKILL, libc::SIGINT] {
        fs::remove_file(&current).unwrap();
        run(scratch.command("mkfifo").arg(&current));
        let mut tracer = scratch.tracer("--sensor-root board -- echo ran");
        let tracer = tracer.process_group(0).stderr(Stdio::piped()).spawn().unwrap();
        let mut reading = fs::File::options().write(true).open(&current).unwrap();
        signal(tracer.id().wrapping_neg(), ending);
        scratch.write("new", "400");
        fs::rename(scratch.path("new"), &current).unwrap();
        let _ = reading.write_all(b"400");
        drop(reading);
        let said = text(&tracer.wait_with_output().unwrap().stderr);
        assert_eq!(said.contains("before it began"), ending == libc::SIGINT, "{said}");
    }
    assert_eq!(scratch.read("faultscope.trace"), "earlier");
    assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 2, "no draft is left");
}

#[test]
fn under_nohup_a_hang_up_ends_nothing() {
    let scratch = Scratch::new();
    let mut tracer = scratch.command("nohup");
    tracer.arg(program("faultscope")).args(words("trace --json run.json -- sh -c"));
    let (tracer, _) = start(tracer.arg("echo started; sleep 6").stderr(Stdio::piped()));
    signal(tracer.id(), libc::SIGHUP);
    assert_eq!(scratch.finish(tracer).status, Some(0));
}

#[test]
fn job_control_still_stops_and_resumes_the_command() {
    let scratch = Scratch::new();
    let (mut tracer, pid) = launch(&scratch, "", "wait");
    signal(pid, libc::SIGSTOP);
    drop(tracer.stdin.take());
    std::thread::sleep(Duration::from_millis(500));
    wait_until("the command stops", || state(pid) == Some('T'));
    signal(pid, libc::SIGCONT);
    assert_eq!(scratch.finish(tracer).status, Some(0));
}

#[test]
fn a_background_job_is_left_running() {
    let scratch = Scratch::new();
    let report = scratch
        .traced(scratch.tracer("-- sh -c").arg("sleep 60 >/dev/null 2>&1 & echo $!; sleep 0.2"));
    let pid = report.stdout.trim().parse().unwrap();
    wait_until("the job sleeps on", || state(pid) == Some('S'));
    signal(pid, libc::SIGKILL);
    assert!(report.warns_of("1 background job"));
}

#[test]
fn a_killed_faultscope_never_leaves_the_target_stopped() {
    let scratch = Scratch::with_model(4);
    let mut cgroups = Vec::new();
    for round in 0..12 {
        // This target spends most of its time stopped by faultscope at step boundaries.
        let (mut tracer, pid) = launch_program(
            &scratch,
            "--memory-limit 256M",
            "known-engine",
            "open:model map decode-on",
        );
        wait_until("the model is mapped", || {
            fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("/model")
        });
        cgroups.extend(memory_cgroup(pid));
        std::thread::sleep(Duration::from_millis(20 + round));
        // SIGSTOP may catch faultscope while the target runs, so retry until both are stopped.
        wait_until("the target is held", || {
            signal(tracer.id(), libc::SIGCONT);
            std::thread::sleep(Duration::from_millis(1));
            signal(tracer.id(), libc::SIGSTOP);
            std::thread::sleep(Duration::from_millis(10));
            round % 2 == 1 || state(pid) == Some('t')
        });
        tracer.kill().unwrap();
        tracer.wait().unwrap();
        assert_runs_on(pid);
        if round == 0 {
            scratch.trace("", "say:next");
            assert_eq!(memory_cgroup(pid), None, "the next run lifts the limit");
        }
        signal(pid, libc::SIGKILL);
        wait_until("the target is gone", || matches!(state(pid), None | Some('Z')));
    }
    let cut = scratch.output("report faultscope.trace");
    assert!(text(&cut.stdout).contains("cut or damaged"));

    scratch.trace("", "say:next");
    assert_eq!(cgroups.len(), 12);
    assert!(cgroups.iter().all(|cgroup| !std::path::Path::new(cgroup).exists()));
}
