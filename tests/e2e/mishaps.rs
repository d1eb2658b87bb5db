//! What goes wrong around a run. Nothing may hang or panic, or leave a wrong figure unflagged.

use std::{
    fs,
    io::Write,
    process::{Child, Stdio},
};

use crate::support::*;

/// Returns once the program has printed a line. Closing its stdin lets it continue.
fn paused(scratch: &Scratch, options: &str, actions: &str) -> Child {
    let mut tracer = scratch.tracer(&format!("{options} --"));
    start(tracer.arg(program("known-access")).args(words(actions)).stderr(Stdio::piped())).0
}

fn faults_seen(report: &Report) -> u64 {
    ["major_faults", "minor_faults", "other_major_faults", "other_minor_faults"]
        .iter()
        .map(|key| number(&report.total()[key]))
        .sum()
}

#[test]
fn a_full_disk_costs_the_rest_of_the_trace_but_not_the_run() {
    let scratch = Scratch::with_model(64);
    fs::create_dir(scratch.path("small")).unwrap();
    let script = r#"mount -t tmpfs -o size=256k small small && "$0" trace -o small/run.trace -- "$1" open:model map refault:400000:2048 say:done
                    echo "status $?"; cp small/run.trace ."#;
    let output = scratch
        .command("unshare")
        .args(["-m", "sh", "-c", script])
        .args([program("faultscope"), program("known-access")])
        .output()
        .unwrap();
    assert!(text(&output.stdout).ends_with("done\nstatus 125\n"), "{}", text(&output.stderr));
    assert!(text(&output.stderr).contains("free some space"));
    let cut = scratch.replay("run.trace");
    assert!(cut.json["complete"] == false && number(&cut.total()["minor_faults"]) > 1000);
}

#[test]
fn a_missed_mapping_counts_as_a_lost_event() {
    let scratch = Scratch::with_model(8);
    for backend in ["ebpf", "perf", "proc"] {
        let mut tracer = scratch.tracer(&format!("--backend {backend} --"));
        tracer.arg(program("known-access")).args(["open:model", "map-unseen:4", "scan:0:1"]);
        let report = scratch.report(&tracer.output().unwrap());
        assert_eq!(report.status, Some(0), "{}", report.stderr);
        assert_eq!(report.json["lost_events_by_cause"]["a mapping was missed"], 1, "{backend}");
        assert_eq!(report.finding_ids(), ["inconclusive"]);
    }
}

#[test]
fn threads_that_outlast_the_exit_call_lose_no_events() {
    let scratch = Scratch::with_model(8);
    // The order in which the threads end varies.
    for backend in ["ebpf", "perf", "proc"].repeat(4) {
        let options = format!("--backend {backend}");
        let report = scratch.trace(&options, "open:model map park:8 scan:0:8 sleep-ms:20");
        assert_eq!(report.total()["working_set_bytes"], 8 * MIB, "{backend}");
    }
}

#[test]
fn a_ring_that_overflows_is_counted_and_fails_a_gate() {
    let scratch = Scratch::with_model(64);
    let mut tracer = paused(
        &scratch,
        "--backend ebpf",
        "open:model map say:ready wait refault:400000:2048 wait",
    );
    signal(tracer.id(), libc::SIGSTOP);
    writeln!(tracer.stdin.as_mut().unwrap()).unwrap();
    std::io::Read::read_exact(tracer.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    signal(tracer.id(), libc::SIGCONT);
    let report = scratch.finish(tracer);
    let lost = number(&report.json["lost_events_by_cause"]["faults: ring buffer full"]);
    assert_within(0.1, &report.total()["rusage"]["minor_faults"], faults_seen(&report) + lost);
    assert!(
        report.stderr.contains("counts are too low") && report.finding_ids() == ["inconclusive"]
    );
    fs::copy(scratch.path("faultscope.trace"), scratch.path("copy")).unwrap();
    let checked = scratch.output("check faultscope.trace --baseline copy");
    assert_eq!(checked.status.code(), Some(1));
}

#[test]
fn sixty_four_threads_lose_nothing() {
    let scratch = Scratch::with_model(64);
    let report = scratch
        .trace("--cold --model model", "open:model map no-readahead phase:work scatter:3200:64");
    assert_eq!(
        [&report.phase("work")["major_faults"], &report.phase("work")["loaded_bytes"]],
        [3200, 3200 * page_size()]
    );
}

#[test]
fn a_daemon_is_left_running_with_a_warning() {
    let scratch = Scratch::with_model(4);
    let mut tracer = scratch.tracer("-- sh -c");
    let script = r#"(setsid "$0" open:model map scan:0:4 say:up sleep-ms:60000 > said 2>&1 & echo $!); until [ -s said ]; do sleep 0.01; done"#;
    let report = scratch.traced(tracer.arg(script).arg(program("known-access")));
    let pid = report.stdout.trim().parse().unwrap();
    wait_until("the daemon sleeps on", || status_field(pid, "State").unwrap().starts_with('S'));
    assert_eq!(status_field(pid, "TracerPid").unwrap(), "0");
    signal(pid, libc::SIGKILL);
    assert!(report.warns_of("attach to it with --pid"));
}

#[test]
fn a_model_that_changes_under_the_run_is_flagged() {
    for (change, warning) in [
        ("rm model", "deleted or replaced"),
        ("echo > new; mv new model", "deleted or replaced"),
        ("truncate -s 12M model", "from 16 MiB to 12 MiB"),
    ] {
        let scratch = Scratch::with_model(16);
        let tracer = paused(
            &scratch,
            "--cold --model model",
            "open:model map no-readahead scan:0:1 say:ready wait phase:after scan:1:1",
        );
        run(scratch.command("sh").args(["-c", change]));
        let report = scratch.finish(tracer);
        assert!(report.warns_of(warning), "{change}");
        assert_eq!(named(&report.phase("after")["tensors"], "blk.1.weight")["loaded_bytes"], MIB);
    }
    let scratch = Scratch::with_model(16);
    let tracer = paused(&scratch, "", "open:model map say:ready wait scan:0:16");
    run(scratch.command("truncate").args(words("-s 1M model")));
    let report = scratch.finish(tracer);
    assert!(report.status == Some(128 + libc::SIGBUS) && report.warns_of("to 1 MiB"));
}

#[test]
fn a_mapping_that_moves_keeps_its_tensors() {
    let scratch = Scratch::with_model(64);
    let report = scratch.trace(
        "--cold --model model",
        "open:model map-at:8:2 no-readahead scan:0:1 remap:40 phase:moved scan:30:1",
    );
    assert_eq!(
        named(&report.phase("moved")["tensors"], "blk.38.weight")["major_faults"],
        MIB / page_size()
    );
}

#[test]
fn concurrent_tracers_each_see_only_their_own_target() {
    let scratches = [Scratch::with_model(16), Scratch::with_model(16)];
    let tracers = [1, 2].map(|size| {
        let actions =
            format!("open:model map no-readahead say:ready wait phase:work scan:0:{size}");
        paused(&scratches[size - 1], "--model model --memory-limit 64M", &actions)
    });
    let running = tracers.map(|mut tracer| {
        tracer.stdin = None;
        tracer
    });
    for ((scratch, tracer), size) in scratches.iter().zip(running).zip(1..) {
        let report = scratch.finish(tracer);
        assert_eq!(
            [&report.phase("work")["major_faults"], &report.json["lost_events"]],
            [size * MIB / page_size(), 0]
        );
    }
}

#[test]
fn a_target_in_its_own_pid_and_mount_namespaces_is_measured() {
    let scratch = Scratch::with_model(16);
    fs::create_dir(scratch.path("inside")).unwrap();
    let script = r#"touch inside/weights; mount --bind model inside/weights; exec "$0" open:inside/weights map evict no-readahead phase:work scan:2:2"#;
    let mut tracer = scratch.tracer("-- unshare --pid --fork --mount-proc sh -c");
    let report = scratch.traced(tracer.arg(script).arg(program("known-access")));
    assert_eq!(
        [&report.phase("work")["major_faults"], &report.phase("work")["loaded_bytes"]],
        [2 * MIB / page_size(), 2 * MIB]
    );
}

#[test]
fn marker_clients_that_flood_or_stall_hold_up_nobody_else() {
    let scratch = Scratch::with_model(4);
    let report = scratch
        .trace("", "open:model map stall flood:100000 sleep-ms:300 phase:real step:1 scan:0:4");
    assert_eq!(report.total()["tokens"], 1);
    assert!(report.phase_names().contains(&"p1"), "{:?}", report.phase_names());
}

#[test]
fn input_past_a_limit_is_refused_in_little_memory_and_time() {
    let scratch = Scratch::new();
    let huge = |name: &str, start: &[u8]| {
        let mut file = fs::File::create(scratch.path(name)).unwrap();
        file.write_all(start).and_then(|()| file.set_len(8 << 30)).unwrap();
    };
    huge("tensors.gguf", &[&b"GGUF\x03\0\0\0"[..], &(1u64 << 28).to_le_bytes(), &[0; 8]].concat());
    huge("header.safetensors", &[&(4u64 << 30).to_le_bytes()[..], br#"{"a":{"dtype""#].concat());
    huge("chunk.trace", b"FAULTSCP\x01\0\0\0\xfaCHK\xff\xff\xff\x7f");
    huge("huge.csv", b"Input Length,Output Length\n");
    scratch.write("deep.toml", format!("[total]\na = {}", "[".repeat(100_000)));
    scratch.write("line.log", format!("RAM 1/2MB\n{}", "x".repeat(1 << 20)));
    scratch.write(
        "capture",
        " x-1 [0] 1.000000: mm_filemap_add_to_page_cache: dev 1:1 ino 1 pfn=0x1 ofs=0 order=0\n",
    );
    scratch.printed("import capture");
    for (arguments, phrase) in [
        ("import capture -o a --inode 1 --model tensors.gguf", "tensors"),
        ("import capture -o a --inode 1 --model header.safetensors", "header.safetensors"),
        ("report chunk.trace", "header is cut or damaged"),
        ("sweetspot huge.csv", "over 16 MiB"),
        ("check faultscope.trace --budget deep.toml", "line 2"),
        ("import line.log -o a", "over 16 KiB"),
    ] {
        let mut capped = scratch.command("sh");
        capped
            .args(["-c", r#"ulimit -d 131072; ulimit -t 5; exec "$0" "$@""#])
            .arg(program("faultscope"));
        let output = capped.args(words(arguments)).output().unwrap();
        let said = text(&output.stdout) + &text(&output.stderr);
        assert!(
            matches!(output.status.code(), Some(0 | 2)) && said.contains(phrase),
            "{arguments}: {} {said}",
            output.status
        );
    }
}
