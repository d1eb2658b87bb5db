//! Bad input gets a one-line error that names the mistake, and changes no file.

use std::{fs, process::Command};

use crate::support::*;

#[track_caller]
pub fn assert_refused(command: &mut Command, status: i32, phrases: &[&str]) {
    let output = command.output().unwrap();
    let message = text(&output.stderr);
    assert_eq!((output.status.code(), message.lines().count()), (Some(status), 1), "{message}");
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
    assert_eq!(text(&output.stdout), "", "the command must not have run");
}

#[test]
fn a_run_that_cannot_start_keeps_the_earlier_trace() {
    let scratch = Scratch::with_model(2);
    scratch.write("faultscope.trace", "earlier");
    let model = fs::read(scratch.path("model")).unwrap();
    for (arguments, status, phrases) in [
        ("-- no-such-command", 127, &["no-such-command", "not found"][..]),
        ("-- ./model", 126, &["./model", "Permission denied"]),
        ("-o missing/run.trace -- echo ran", 125, &["cannot write missing/run.trace"]),
        ("--json /proc/run.json -- echo ran", 125, &["cannot write /proc/run.json"]),
        ("-o . -- echo ran", 125, &["folder"]),
        ("-o model -- echo ran", 125, &["model file"]),
        ("--json faultscope.trace -- echo ran", 125, &["same file"]),
        ("--pin auto --pin-from faultscope.trace -- echo ran", 125, &["is an input"]),
        ("--model missing -- echo ran", 125, &["--model missing", "No such file"]),
        ("--cold -- echo ran", 125, &["--cold", "--model"]),
        ("--memory-limit 80% -- echo ran", 125, &["N%", "--model"]),
        ("--memory-limit 80 -- echo ran", 125, &["80 B", "80%"]),
        ("--pid 4194304", 125, &["no process 4194304"]),
    ] {
        assert_refused(&mut scratch.faultscope(&format!("trace {arguments}")), status, phrases);
        assert_eq!(scratch.read("faultscope.trace"), "earlier");
        assert_eq!(fs::read_dir(scratch.path("")).unwrap().count(), 2, "{arguments}");
    }
    assert!(fs::read(scratch.path("model")).unwrap() == model);
}

#[test]
fn ebpf_without_privileges_asks_for_sudo() {
    let scratch = Scratch::new();
    let mut command = crate::backends::as_nobody(&scratch, "trace --backend ebpf -- echo ran");
    assert_refused(&mut command, 125, &["needs root", "sudo"]);
}

#[test]
fn an_output_is_never_written_through_a_link() {
    let scratch = Scratch::new();
    let links = [("faultscope.trace", "precious"), ("run.json", "dear")];
    for (output, target) in links {
        scratch.write(target, "");
        std::os::unix::fs::symlink(target, scratch.path(output)).unwrap();
    }
    scratch.trace("", "say:hello");
    for link in ["page", "faultscope-sweep"] {
        std::os::unix::fs::symlink("dear", scratch.path(link)).unwrap();
    }
    scratch.printed("report faultscope.trace -o page");
    assert!(!scratch.path("page").is_symlink());
    assert_refused(&mut scratch.faultscope("sweep -- true"), 2, &["faultscope-sweep"]);
    assert_eq!(links.map(|(_, target)| scratch.read(target)), [""; 2]);
}

#[test]
fn no_command_writes_over_what_is_not_its_own() {
    let scratch = Scratch::with_model(2);
    scratch.trace("-o a", "open:model map scan:0:2");
    scratch.write("runs.jsonl", "{\"loss\": 0.5}\n");
    let contents = || ["a", "runs.jsonl"].map(|name| fs::read(scratch.path(name)).unwrap());
    let before = contents();
    for (arguments, phrase) in [
        ("report a -o ./a", "is an input"),
        ("diff a a -o a", "is an input"),
        ("budget a -o a", "is an input"),
        ("fit a --json a", "is an input"),
        ("check a --budget b --junit a", "is an input"),
        ("check a --baseline ./a", "the trace itself"),
        ("sweep -o . -- true", "not a sweep's"),
    ] {
        assert_refused(&mut scratch.faultscope(arguments), 2, &[phrase]);
    }
    assert!(contents() == before);
}

#[test]
fn report_names_what_is_wrong_with_its_input() {
    let scratch = Scratch::with_model(2);
    assert_refused(
        &mut scratch.faultscope("report model"),
        2,
        &["model", "not a faultscope trace"],
    );
    assert_refused(&mut scratch.faultscope("report missing"), 2, &["missing", "No such file"]);
    assert_refused(&mut scratch.faultscope("report ."), 2, &["not a regular file"]);
}

#[test]
fn escape_sequences_in_names_never_reach_the_terminal() {
    let scratch = Scratch::new();
    write_gguf(&scratch.path("a\x1b[2Jb"), 2);
    let report = scratch.trace("", "open:a\x1b[2Jb read phase:\x1b[31m");
    assert!(!report.stderr.contains('\x1b') && report.stderr.contains(r"a\u{1b}[2Jb"));
    assert_eq!(report.phase_names()[1], "\x1b[31m");
}
