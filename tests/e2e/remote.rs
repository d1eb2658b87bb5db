//! `--ssh` against a real sshd, and `--adb` against a real adb and adbd.

use std::{
    ffi::OsStr,
    fs,
    io::Write,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    process::{Child, Command, Stdio},
};

use crate::{
    devices::{BOARD_UID, Device, Kind, SERIAL, with_device},
    support::*,
};

const ROOTED_PHONE: Kind = Kind::Phone("root");
const SCAN: &str = "--cold --model model -- ./known-access open:model map phase:decode scan:0:16";
const APP: &str = "com.example.chat";

fn on_both(test: fn(&Device)) {
    with_device(Kind::Board, test);
    with_device(ROOTED_PHONE, test);
}

fn start_piped(tracer: &mut Command) -> (Child, String) {
    start(tracer.stderr(Stdio::piped()))
}

/// Asserts that the tracer fails with `cause`, and returns its whole message.
pub fn refused(tracer: &mut Command, cause: &str) -> String {
    let output = tracer.output().unwrap();
    let message = text(&output.stderr);
    assert!(output.status.code() == Some(125) && message.contains(cause), "{output:?}");
    message
}

#[test]
fn the_trace_is_fetched_and_the_binary_is_pushed_only_when_it_changed() {
    on_both(|device| {
        let first = device.scratch.traced(&mut device.tracer(SCAN));
        assert_eq!(first.json["backend"], "ebpf");
        assert_within(1.0, &first.total()["loaded_bytes"], 16 * MIB);
        assert_eq!((first.stderr.matches("ebpf on").count(), &*first.stdout), (1, ""));
        assert_eq!(device.scratch.replay("faultscope.trace").json, first.json);
        assert!(first.stderr.contains("pushing"), "{}", first.stderr);

        let second = device.scratch.traced(&mut device.tracer("-- faultscope --version"));
        assert!(second.stdout.starts_with("faultscope "), "{}", second.stdout);
        assert!(!second.stderr.contains("pushing"), "{}", second.stderr);

        let changed = [fs::read(program("faultscope")).unwrap(), vec![0]].concat();
        device.scratch.write("changed", changed);
        let mut tracer = device.bare_tracer();
        let third = device.scratch.traced(tracer.args(words("--device-binary changed -- true")));
        assert!(third.stderr.contains("pushing changed"), "{}", third.stderr);
        assert_eq!(device.traces(), 0);
    });
}

#[test]
fn quiet_prints_no_report_at_either_end() {
    on_both(|device| {
        let quiet = device.scratch.traced(&mut device.tracer("--quiet -- true"));
        assert!(!quiet.stderr.contains(" on Linux"), "{}", quiet.stderr);
        refused(&mut device.tracer("--quiet --model no-such-model -- true"), "no-such-model");
    });
}

#[test]
fn a_recipe_travels_to_the_device() {
    on_both(|device| {
        let recipe = "\u{feff}[[recipe]]\r\nengine = 'mine'\r\nsymbols = 'llama_advance'\r\nstep = 'walk'\r\ntokens = 'arg1'";
        device.scratch.write("mine.toml", recipe);
        fs::copy(program("known-engine"), device.folder.join("known-engine")).unwrap();
        let report = device
            .scratch
            .traced(&mut device.tracer("--recipe mine.toml -- ./known-engine renamed-step:7"));
        assert_eq!(report.json["engine"], "mine");
        assert_eq!(report.phase("walk")["tokens"], 7);
    });
}

#[test]
fn arguments_streams_and_status_pass_unchanged() {
    on_both(|device| {
        let typed: [&[u8]; 9] = [
            b"two  words",
            b"it's",
            b"\"$HOME\"",
            b"`id`;!x *",
            b"a\nb\\",
            b"",
            b"\xff\xfe",
            b"--ssh",
            b"",
        ];
        let mut tracer = device.tracer("-- sh -c");
        tracer.args([r#"for word; do printf '<%s>' "$word"; done"#, "sh"]);
        let output = tracer.args(typed.map(OsStr::from_bytes)).output().unwrap();
        let expected = typed.map(|word| [b"<", word, b">"].concat()).concat();
        assert_eq!(output.stdout, expected, "{}", text(&output.stderr));

        let bytes: Vec<u8> = (0..MIB).map(|index| (index % 257) as u8).collect();
        device.scratch.write("input", &bytes);
        let mut tracer = device.tracer("-- sh -c");
        tracer.arg("cat; echo aside > /dev/stderr; exit 255");
        let input = fs::File::open(device.scratch.path("input")).unwrap();
        let output = tracer.stdin(input).output().unwrap();
        let report = device.scratch.report(&output);
        assert_eq!((report.status, &report.json["exit_code"]), (Some(255), &255.into()));
        assert!(
            output.stdout == bytes && report.stderr.starts_with("aside\n"),
            "{}",
            report.stderr
        );

        let earlier = fs::read(device.scratch.path("faultscope.trace")).unwrap();
        let missing = device.tracer("-- ./no-such-engine").output().unwrap();
        assert_eq!(missing.status.code(), Some(127), "{missing:?}");
        refused(&mut device.tracer("--model no-such-model -- true"), "no-such-model");
        assert_eq!(fs::read(device.scratch.path("faultscope.trace")).unwrap(), earlier);

        let (mut endless, _) = start_piped(&mut device.tracer("-- yes"));
        drop(endless.stdout.take());
        assert!(!endless.wait_with_output().unwrap().status.success());
    });
}

#[test]
fn ctrl_c_reaches_the_command_and_its_children_past_unread_input() {
    on_both(|device| {
        let script = "trap 'echo caught' INT; ./known-access say:ready sleep-ms:100000; exit 7";
        let mut tracer = device.tracer("-- sh -c");
        let (mut child, _) = start_piped(tracer.arg(script).process_group(0));
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(&[0; 1 << 17]).unwrap();
        // SAFETY: the call takes plain numbers.
        assert_eq!(unsafe { libc::killpg(child.id() as i32, libc::SIGINT) }, 0);
        let report = device.scratch.finish(child);
        assert_eq!((report.status, &*report.stdout), (Some(7), "caught\n"), "{}", report.stderr);
        assert!(number(&report.phase("startup")["duration_ns"]) < 90_000_000_000);
        assert_eq!(report.json["complete"], true);
    });
}

/// Drops the connection, then fetches the trace with the command that the tracer printed.
fn fetch_after_drop(device: &Device, tracer: Child) -> Report {
    device.drop_link(&tracer);
    let output = tracer.wait_with_output().unwrap();
    let message = text(&output.stderr);
    assert_eq!(output.status.code(), Some(125), "{message}");
    let (_, fetch) = message.split_once("fetch it with: ").expect(&message);

    device.reconnect();
    // A login script that prints would spoil the copy, as it does for scp.
    let _ = fs::remove_file(device.folder.join(".cshrc"));
    let mut fetched = None;
    wait_until("the trace is finished", || {
        run(&mut device.shell(fetch.lines().next().unwrap()));
        fetched.insert(device.scratch.replay("faultscope.trace")).json["complete"] == true
    });
    fetched.unwrap()
}

#[test]
fn a_dropped_link_ends_the_run_and_leaves_the_trace_to_fetch() {
    on_both(|device| {
        let mut tracer = device.tracer(&format!("{SCAN} say:ready sleep-ms:100000"));
        let (child, _) = start_piped(&mut tracer);
        let report = fetch_after_drop(device, child);
        assert_eq!(report.json["signal"], libc::SIGHUP);
        assert_within(1.0, &report.total()["loaded_bytes"], 16 * MIB);
    });
}

#[test]
fn root_is_used_where_it_is_offered() {
    // Behind sudo, the command still runs as the login.
    let devices =
        [(Kind::Board, BOARD_UID), (Kind::Phone("aosp"), "0"), (Kind::Phone("magisk"), "0")];
    for (kind, uid) in devices {
        with_device(kind, |device| {
            let report = device
                .scratch
                .traced(&mut device.tracer("--backend ebpf -- stat -c %u /proc/self/"));
            assert_eq!((report.stdout.trim(), device.traces()), (uid, 0));
        });
    }
}

#[test]
fn without_root_the_chosen_back_end_records() {
    with_device(Kind::Phone("none"), |device| {
        let report = device.scratch.traced(&mut device.tracer(&format!("--backend proc {SCAN}")));
        assert_eq!(report.json["backend"], "proc");
        assert_within(5.0, &report.total()["loaded_bytes"], 16 * MIB);
        refused(&mut device.tracer("--backend ebpf -- true"), "root");
    });
}

#[test]
fn a_binary_that_cannot_run_there_is_refused_by_name() {
    with_device(Kind::Board, |device| {
        refused(device.bare_tracer().args(["--", "true"]), "cargo xtask dist");
        let with = |binary| {
            let mut tracer = device.bare_tracer();
            tracer.args(["--device-binary", binary, "--", "true"]);
            tracer
        };
        let mut foreign = fs::read(program("known-access")).unwrap();
        let (machine, name) =
            if cfg!(target_arch = "x86_64") { (183, "aarch64") } else { (62, "x86_64") };
        foreign[18] = machine;
        device.scratch.write("foreign", foreign);
        refused(&mut with("foreign"), &format!("foreign is built for {name}"));
        refused(&mut with("key.pub"), "not a Linux program");
        refused(&mut with("/bin/true"), "does not start on the device");
        assert!(!device.scratch.path("faultscope.trace").exists());
    });
}

#[test]
fn a_host_or_serial_is_never_an_option() {
    with_device(ROOTED_PHONE, |device| {
        let tracer = |link: &str| {
            let mut tracer = device.command(program("faultscope"));
            tracer.args(["trace", link, "--device-binary"]).arg(program("faultscope"));
            tracer.args(["--json", "run.json", "--", "true"]);
            tracer
        };
        // As options, the first would print a version and the second would pick this device.
        assert!(!refused(&mut tracer("--ssh=-V"), "cannot reach -V").contains("OpenSSH"));
        refused(&mut tracer("--adb=-e"), "'-e' not found");
        refused(&mut tracer("--adb="), "--adb");
        for link in ["--adb".to_owned(), format!("--adb={SERIAL}")] {
            device.scratch.traced(&mut tracer(&link));
        }
    });
}

#[test]
fn ctrl_c_cancels_a_connection_that_hangs() {
    with_device(Kind::Board, |device| {
        let silent = std::net::TcpListener::bind("127.0.0.2:6000").unwrap();
        let mut tracer = device.command(program("faultscope"));
        let tracer = tracer.args(words("trace --ssh 127.0.0.2 -- true")).stderr(Stdio::piped());
        let tracer = tracer.spawn().unwrap();
        let _connection = silent.accept().unwrap();
        signal(tracer.id(), libc::SIGINT);
        let output = tracer.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(130), "{output:?}");
        assert!(text(&output.stderr).contains("before the command started"), "{output:?}");
    });
}

/// A process on the device with the app's name, and a child of that name. It ends with its stdin.
fn start_app(device: &Device, launcher: &str) -> Child {
    let actions = "open:/data/local/tmp/model map fork say:ready wait";
    let line = format!("{launcher} sh -c 'exec -a {APP} /data/local/tmp/known-access {actions}'");
    start(device.command("adb").args(["shell", &line])).0
}

fn attach_to_app(device: &Device, launcher: &str) -> Report {
    let attach = || device.tracer(&format!("--package {APP} --duration 1s"));
    refused(&mut attach(), "is not running");
    let mut app = start_app(device, launcher);
    let report = device.scratch.traced(&mut attach());
    assert_eq!(report.json["command"][0], APP);
    assert!(report.json["files"][0]["path"].as_str().unwrap().ends_with("/model"));
    assert!(app.try_wait().unwrap().is_none());
    assert!(app.wait().unwrap().success());
    report
}

#[test]
fn a_package_is_found_by_name_and_left_running() {
    with_device(ROOTED_PHONE, |device| {
        assert_eq!(attach_to_app(device, "").json["backend"], "ebpf");
        refused(&mut device.tracer("--package a;b"), "com.example.app");
    });
}

#[test]
fn without_root_a_package_is_traced_through_run_as() {
    with_device(Kind::Phone("run-as"), |device| {
        let launcher = format!("run-as {APP}");
        assert_ne!(attach_to_app(device, &launcher).json["backend"], "ebpf");

        let mut app = start_app(device, &launcher);
        let mut tracer = device.tracer(&format!("--package {APP}"));
        let tracer = tracer.stderr(Stdio::piped()).spawn().unwrap();
        wait_until("the recording starts", || device.traces() == 1);
        fs::remove_file(device.scratch.path("faultscope.trace")).unwrap();
        assert_eq!(fetch_after_drop(device, tracer).json["command"][0], APP);
        app.wait().unwrap();

        let mut other = Command::new(program("known-access"));
        let (mut other, _) = start(other.arg0("com.example.release").args(["say:ready", "wait"]));
        refused(&mut device.tracer("--package com.example.release"), "debuggable");
        assert!(other.wait().unwrap().success());
    });
}
