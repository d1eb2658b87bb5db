//! `--pid`.

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::process::CommandExt,
    process::{Child, Stdio},
};

use crate::support::*;

fn server(scratch: &Scratch, actions: &str) -> Child {
    scratch.start("known-engine", actions).0
}

#[test]
fn a_running_server_is_measured_and_left_running() {
    let scratch = Scratch::with_model(32);
    let actions = "open:model populate say:ready wait scan:0:8 phase:request decode:5 scan:0:16 say:served wait exit:7";
    let mut server = server(&scratch, actions);
    let tracer = scratch.attach(server.id(), "");
    writeln!(server.stdin.as_mut().unwrap()).unwrap();
    BufReader::new(server.stdout.as_mut().unwrap()).lines().next();
    signal(tracer.id(), libc::SIGINT);
    let report = scratch.finish(tracer);

    assert_eq!((report.status, report.phase_names()), (Some(0), vec!["startup", "request"]));
    assert_within(2.0, &report.phase("startup")["working_set_bytes"], 8 * MIB);
    assert_within(2.0, &report.phase("request")["working_set_bytes"], 16 * MIB);
    assert!(report.json["exit_code"].is_null() && report.json["complete"] == true);
    assert_eq!(status_field(server.id(), "TracerPid").unwrap(), "0");
    assert_eq!(server.wait().unwrap().code(), Some(7));
}

#[test]
fn a_busy_engine_is_left_running_when_the_time_is_up() {
    let scratch = Scratch::with_model(4);
    let mut server = server(&scratch, "open:model populate say:ready decode-on");
    let report =
        scratch.traced(&mut scratch.tracer(&format!("--pid {} --duration 500ms", server.id())));
    assert!(number(&report.phase("decode")["tokens"]) > 0);
    assert_runs_on(server.id());
    server.kill().unwrap();
    server.wait().unwrap();
}

#[test]
fn a_pause_between_requests_is_idle_and_an_exit_ends_the_trace() {
    let scratch = Scratch::with_model(4);
    let mut server =
        server(&scratch, "open:model map say:ready wait decode:1 sleep-ms:1200 decode:9 exit:3");
    let tracer = scratch.attach(server.id(), "");
    server.wait().unwrap();
    let report = scratch.finish(tracer);
    assert_eq!(report.phase_names(), ["startup", "decode", "idle", "prefill"]);
    assert!(number(&report.phase("idle")["duration_ns"]) >= 1_200_000_000);
    assert_eq!((report.status, &report.json["exit_code"]), (Some(0), &3.into()));
}

#[test]
fn a_server_that_got_no_request_gets_no_verdict() {
    let scratch = Scratch::with_model(4);
    let mut server = server(&scratch, "open:model populate say:ready wait");
    let report =
        scratch.traced(&mut scratch.tracer(&format!("--pid {} --duration 500ms", server.id())));
    assert_eq!(report.finding_ids(), ["inconclusive"]);
    server.wait().unwrap();
}

#[test]
fn ctrl_z_does_not_leave_the_server_waiting_for_its_tracer() {
    let scratch = Scratch::with_model(4);
    let mut server = server(&scratch, "open:model populate say:ready decode-on");
    let mut tracer = scratch.tracer(&format!("--pid {}", server.id()));
    // The kernel discards SIGTSTP in an orphaned process group, which the test's own may be.
    let tracer = tracer.process_group(0).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("the trace appears", || scratch.path("faultscope.trace").exists());
    signal(tracer.id(), libc::SIGTSTP);
    signal(tracer.id(), libc::SIGINT);
    wait_until("the report is written", || scratch.path("run.json").exists());
    assert_eq!(scratch.finish(tracer).status, Some(0));
    assert_runs_on(server.id());
    server.kill().unwrap();
    server.wait().unwrap();
}

#[test]
fn a_server_in_a_container_can_send_markers() {
    let scratch = Scratch::with_model(4);
    let mut container = scratch.command("unshare");
    container.args(words("--pid --net --fork")).arg(program("known-access"));
    let (mut container, _) =
        start(container.args(words("open:model map say:ready wait phase:request step:2")));
    let children = format!("/proc/{0}/task/{0}/children", container.id());
    let tracer =
        scratch.attach(std::fs::read_to_string(children).unwrap().trim().parse().unwrap(), "");
    container.wait().unwrap();
    assert_eq!(scratch.finish(tracer).phase("request")["tokens"], 2);
}

#[test]
fn containers_that_share_a_network_are_traced_side_by_side() {
    // SAFETY: the call takes a plain number. Only this thread and its children leave the network.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
    let runs = [(); 2].map(|()| {
        let scratch = Scratch::with_model(4);
        let mut container = scratch.command("unshare");
        container.args(words("--pid --fork")).arg(program("known-access"));
        let (container, _) = start(container.args(words("open:model map say:ready wait")));
        let children = format!("/proc/{0}/task/{0}/children", container.id());
        let pid = std::fs::read_to_string(children).unwrap().trim().parse().unwrap();
        let tracer = scratch.attach(pid, "");
        (scratch, container, tracer)
    });
    run(&mut Scratch::new().faultscope("mark bystander"));
    let lacks_markers = runs.map(|(scratch, mut container, tracer)| {
        container.wait().unwrap();
        scratch.finish(tracer).warns_of("markers are not taken")
    });
    assert_eq!(lacks_markers, [false, true]);
}
