//! Phases from markers, from probes, and from the command's output.

use std::process::Stdio;

use crate::support::*;

#[test]
fn markers_merge_spans_and_add_up_tokens() {
    let actions = "open:model map no-readahead phase:decode step:1 scan:0:1 step:1 scan:1:2 \
                   phase:idle phase:decode step:3";
    let report = Scratch::with_model(4).trace("--cold --model model", actions);
    assert_eq!(report.phase_names(), ["startup", "decode", "idle"]);
    assert_eq!(report.json["phase_source"], "markers");
    let decode = report.phase("decode");
    assert_eq!(
        (number(&decode["tokens"]), number(&decode["steps"]), items(&decode["spans"]).len()),
        (5, 3, 2)
    );
    let steps =
        items(&decode["spans"][0]["steps"]).iter().map(|step| number(&step["loaded_bytes"]));
    assert_eq!(steps.collect::<Vec<_>>(), [MIB, 2 * MIB]);
    let durations = items(&report.json["phases"]).iter().map(|phase| number(&phase["duration_ns"]));
    assert_eq!(report.total()["duration_ns"], durations.sum::<u64>());
}

#[test]
fn mark_serves_shell_scripts_traced_or_not() {
    let scratch = Scratch::with_model(4);
    let script =
        r#"set -e; "$0" mark load --tokens 7; md5sum model; "$0" mark done; "$0" mark --step"#;
    let report = scratch.traced(
        scratch.tracer("--cold --model model -- sh -c").arg(script).arg(program("faultscope")),
    );
    assert_eq!(report.phase("load")["loaded_bytes"], 4 * MIB);
    assert_eq!(report.phase("load")["tokens"], 7);
    assert_eq!(report.phase("done")["steps"], 1);
    run(scratch.command("sh").args(["-c", script]).arg(program("faultscope")));
}

#[test]
fn markers_come_only_from_the_traced_processes() {
    let scratch = Scratch::new();
    let (tracer, socket) = start(
        scratch
            .tracer("-- sh -c")
            .arg("echo $FAULTSCOPE_SOCKET; read line; true")
            .stderr(Stdio::piped()),
    );
    let stranger = scratch
        .faultscope("mark intruder")
        .env("FAULTSCOPE_SOCKET", socket.trim())
        .output()
        .unwrap();
    assert!(text(&stranger.stderr).contains("not being traced"));
    assert_eq!(scratch.finish(tracer).phase_names(), ["startup"]);
    assert!(!std::path::Path::new(socket.trim()).exists());
}

#[test]
fn recipes_follow_a_statically_linked_engine_into_its_child() {
    let actions = "load-model load-model open:model populate decode:2 clear-cache fork \
                   decode:17 decode-image:1 decode:1 decode:1 scan:0:8 decode:1 clear-cache";
    let report = Scratch::with_model(16).trace_engine("", actions);
    assert_eq!(report.working_phases(), ["startup", "load", "warmup", "prefill", "decode"]);
    assert_eq!(
        ["warmup", "prefill", "decode"].map(|name| number(&report.phase(name)["tokens"])),
        [2, 18, 3]
    );
    assert_eq!(report.json["phase_source"], "uprobes");
    assert_within(2.0, &report.phase("decode")["working_set_bytes"], 8 * MIB);
}

#[test]
fn a_probe_takes_a_demangled_name_and_a_file() {
    let options =
        "--probe work=known_engine::engine::tick@known-engine --probe never=no_such_function";
    let report =
        Scratch::with_model(8).trace_engine(options, "open:model populate tick scan:0:4 tick tick");
    assert_eq!(report.working_phases(), ["startup", "work"]);
    assert_eq!(report.phase("work")["steps"], 3);
    assert_within(2.0, &report.phase("work")["working_set_bytes"], 4 * MIB);
    assert!(report.warns_of("never=no_such_function"));
}

#[test]
fn output_phases_are_approximate_and_the_output_is_unchanged() {
    let scratch = Scratch::with_model(4);
    let script = "echo loading; sleep 1; md5sum model >/dev/null; printf 'token 1' >&2; sleep 1; printf 'a\\nb'";
    let options = r"--cold --model model --phase-on load=^load --phase-on decode=token.\d --phase-on never=zzz -- sh -c";
    let report = scratch.traced(scratch.tracer(options).arg(script));
    assert_eq!(report.phase_names(), ["startup", "load", "decode"]);
    assert_eq!(report.json["phase_source"], "output");
    assert_eq!(report.json["approximate"], true);
    assert_eq!(report.phase("load")["loaded_bytes"], 4 * MIB);
    assert_eq!(report.stdout, "loading\na\nb");
    assert!(report.stderr.starts_with("token 1") && report.warns_of("--phase-on never"));
}

#[test]
fn a_slow_reader_gets_all_of_the_relayed_output() {
    let scratch = Scratch::new();
    // A little more than the pipe holds, so that the command ends with the rest in the pty.
    let mut tracer = scratch.tracer("--phase-on work=x -- head -c 70000 /dev/zero");
    let tracer = tracer.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert_eq!(scratch.finish(tracer).stdout.len(), 70000);
}

#[test]
fn a_stalled_reader_does_not_keep_faultscope_from_being_ended() {
    let scratch = Scratch::new();
    let (_unread, pipe) = std::io::pipe().unwrap();
    let mut tracer = scratch.tracer("--phase-on work=x -- sh -c");
    tracer.arg("head -c 70000 /dev/zero; touch written");
    let mut tracer = tracer.stdout(pipe.try_clone().unwrap()).stderr(pipe).spawn().unwrap();
    wait_until("the command has written", || scratch.path("written").exists());
    signal(tracer.id(), libc::SIGTERM);
    wait_until("faultscope ends", || tracer.try_wait().unwrap().is_some());
    tracer.wait().unwrap();
    assert_eq!(scratch.replay("faultscope.trace").json["complete"], true);
}

#[test]
fn a_background_job_does_not_keep_the_relay_open() {
    let (scratch, started) = (Scratch::new(), std::time::Instant::now());
    let report =
        scratch.traced(scratch.tracer("--phase-on work=x -- sh -c").arg("sleep 600 & echo $!"));
    assert!(started.elapsed().as_secs() < 120, "faultscope waited for the job");
    let job = report.stdout.trim().parse().unwrap();
    assert!(!status_field(job, "State").unwrap().starts_with('Z'), "the job was killed");
    signal(job, libc::SIGKILL);
}
