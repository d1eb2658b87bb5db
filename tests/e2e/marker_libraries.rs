//! The C header and the Python package, on the same small program.

use std::{env, fs, os::unix::net::UnixListener, process::Command, thread};

use crate::support::*;

const MARKED_PYTHON: &str = r#"
import faultscope
with faultscope.phase("prefill", tokens=7):
    pass
with faultscope.phase("decode"):
    for _ in faultscope.steps(range(3)):
        pass
"#;

/// The commands that run the program in C, in C++ and in Python.
fn programs(scratch: &Scratch) -> [&'static str; 3] {
    fs::copy(in_repository("profiler/markers/faultscope.h"), scratch.path("faultscope.h")).unwrap();
    scratch
        .compile(include_str!("../native/marked.c"), "-Wall -Wextra -Wconversion -Werror -o in-c");
    run(scratch.command("g++").args(words("-Wall -Wextra -Werror -x c++ source.c -o in-c++")));
    scratch.write("marked.py", MARKED_PYTHON);
    ["./in-c", "./in-c++", "python3 marked.py"]
}

fn with_package(command: &mut Command) -> &mut Command {
    command.env("PYTHONPATH", in_repository("profiler/markers/python"))
}

#[test]
fn each_gives_its_phases_and_tokens() {
    let scratch = Scratch::new();
    for program in programs(&scratch) {
        let report = scratch.traced(with_package(&mut scratch.tracer(&format!("-- {program}"))));
        assert_eq!(report.working_phases(), ["startup", "prefill", "decode"], "{program}");
        assert_eq!(["prefill", "decode"].map(|name| number(&report.phase(name)["tokens"])), [7, 3]);
        assert!(report.phase_names().contains(&"idle"), "{program}");
    }
}

#[test]
fn each_runs_on_without_a_profiler_and_after_one_has_gone() {
    let scratch = Scratch::new();
    drop(UnixListener::bind(scratch.path("dead")).unwrap());
    let hangs_up = UnixListener::bind(scratch.path("hangs-up")).unwrap();
    thread::spawn(move || hangs_up.incoming().for_each(drop));
    for program in programs(&scratch) {
        for socket in [None, Some("missing"), Some("dead"), Some("hangs-up")] {
            let mut command = scratch.command("env");
            command.args(words(program)).envs(socket.map(|path| ("FAULTSCOPE_SOCKET", path)));
            let output = with_package(&mut command).output().unwrap();
            assert_eq!(
                (output.status.code(), text(&output.stderr)),
                (Some(0), String::new()),
                "{program}"
            );
        }
    }
}

#[test]
fn the_python_helper_fails_on_a_figure_that_is_too_high_or_was_not_measured() {
    const CHECKS: &str = r#"
import pathlib, sys
from faultscope.testing import trace
actions = "open:model map no-readahead phase:decode scatter:100:1".split()
run = trace([sys.argv[1], *actions], pathlib.Path("."), "--cold", "--model", "model")
run.assert_at_most("decode", major_faults=100)
for phase, limits in [("decode", {"major_faults": 99}), ("decode", {"energy_joules": 1e9}),
                      ("decode", {"major_fault": 1e9}), ("prefill", {})]:
    try:
        run.assert_at_most(phase, **limits)
    except AssertionError as error:
        print(error)
"#;
    let scratch = Scratch::with_model(16);
    let folders = [program("faultscope").parent().unwrap().to_owned()].into_iter();
    let path = env::join_paths(folders.chain(env::split_paths(&env::var_os("PATH").unwrap())));
    let mut python = scratch.command("python3");
    python.args(["-c", CHECKS]).arg(program("known-access")).env("PATH", path.unwrap());
    let output = with_package(&mut python).output().unwrap();
    let (printed, reasons) = (
        text(&output.stdout),
        ["is 100, over", "has no energy_joules: ", "no such figure", "no phase"],
    );
    let said = printed.lines().zip(reasons).filter(|(line, reason)| line.contains(reason));
    assert_eq!(said.count(), 4, "{printed}{}", text(&output.stderr));
}
