//! Exports of live runs, and command-line conventions. `tests/web` has what needs a browser.

use std::fs;

use serde_json::Value;

use crate::{bad_input::assert_refused, engines::cached, support::*};

#[test]
fn stacks_name_the_functions_that_faulted() {
    let scratch = Scratch::with_model(16);
    scratch.trace("", "open:model map");
    let mut without = scratch.faultscope("report faultscope.trace --format d3 --by stack");
    assert_refused(&mut without, 2, &["trace --stacks"]);

    // Each phase boundary drains the ring, which holds 50 stacks, so a busy machine loses none.
    let batches = "phase:scan refault:50:64 evict phase:scatter scatter:50:2 evict ".repeat(3);
    let report = scratch
        .trace("--stacks --cold --model model", &format!("open:model map no-readahead {batches}"));
    fs::remove_file(scratch.path("model")).unwrap();
    let folded =
        scratch.printed("report faultscope.trace --format folded --by stack --weight faults");
    let faults = |part: &str| -> u64 {
        folded
            .lines()
            .filter(|line| line.contains(part))
            .map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap())
            .sum()
    };
    let total = report.total();
    assert_eq!(faults(""), number(&total["major_faults"]) + number(&total["minor_faults"]));
    let (taken, wanted) = (faults("") - faults("[no stack]"), number(&total["major_faults"]));
    assert!(wanted >= 300 && taken >= wanted && !report.warns_of("no stack was taken"), "{folded}");
    assert!(faults(";known_access::actions::run_from;") > 0 && !folded.contains("_ZN"), "{folded}");
}

#[test]
#[ignore = "needs cargo xtask models"]
fn llamas_stacks_are_unwound_without_frame_pointers() {
    let scratch = Scratch::new();
    crate::engines::llama_in(&scratch, "--stacks --memory-limit 80%", "-n 2");
    let folded = scratch.printed("report faultscope.trace --format folded --by stack");
    assert!(
        folded
            .lines()
            .any(|line| line.contains(";llama_context::graph_compute;") && line.contains(";ggml_")),
        "{folded}"
    );
}

#[test]
#[ignore = "needs cargo xtask models"]
fn perfettos_own_definitions_parse_the_export() {
    let scratch = Scratch::with_model(16);
    let uptime_ns = || {
        (words(&fs::read_to_string("/proc/uptime").unwrap())[0].parse::<f64>().unwrap() * 1e9)
            as u64
    };
    let before_ns = uptime_ns();
    let actions = "open:model map no-readahead phase:decode step:1 scatter:40:2 step:1";
    let report = scratch.trace("--cold --model model", actions);
    scratch.printed("report faultscope.trace -o run.pftrace");
    // `bin/python` is a symlink, and resolving it would leave the virtual environment.
    let mut summary = scratch.command(cached("formats").join("bin/python"));
    let output = summary
        .arg(in_repository("xtask/python/perfetto_summary.py"))
        .arg("run.pftrace")
        .output()
        .unwrap();
    let tracks: Value = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", text(&output.stderr)));
    let names = |track: &str| {
        Vec::from_iter(
            items(&tracks[track]["slices"]).iter().map(|slice| slice[0].as_str().unwrap()),
        )
    };
    assert_eq!((names("phases"), names("steps")), (vec!["startup", "decode"], vec!["decode"; 2]));
    let decode = &tracks["phases"]["slices"][1];
    assert!(
        (before_ns..uptime_ns() + 10_000_000).contains(&number(&decode[1])),
        "on the boot clock"
    );
    assert_eq!(decode[2], report.phase("decode")["duration_ns"]);
    let threads = Vec::from_iter(
        tracks.as_object().unwrap().keys().filter(|name| name.starts_with("stalls")),
    );
    assert_eq!(
        (threads.len(), threads.iter().map(|thread| names(thread).len()).sum::<usize>()),
        (2, 40)
    );
    assert_eq!(real(&tracks["model bytes loaded"]["last"]), real(&report.total()["loaded_bytes"]));
}

#[test]
fn csv_rows_add_up_at_every_scope() {
    let scratch = Scratch::with_model(8);
    scratch.trace(
        "--cold --model model",
        "open:model map no-readahead phase:decode step:1 scan:1:2 step:1 scan:5:1",
    );
    let table = scratch.printed("report faultscope.trace --format csv");
    let rows = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split(','))));
    let column = |name| rows[0].iter().position(|heading| *heading == name).unwrap();
    for scope in ["total", "phase", "file", "tensor", "step"] {
        let own = rows.iter().filter(|row| row[column("scope")] == scope);
        assert_eq!(
            own.map(|row| row[column("loaded_bytes")].parse::<u64>().unwrap()).sum::<u64>(),
            3 * MIB,
            "{scope}"
        );
    }
    assert!(rows[1..].iter().all(|row| row[column("energy_joules")].is_empty()));
}

#[test]
fn every_subcommand_has_examples_a_man_page_and_completions() {
    let scratch = Scratch::new();
    let help = scratch.printed("--help");
    let listed = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = Vec::from_iter(
        listed
            .filter(|line| !line.starts_with("   "))
            .map(|line| words(line)[0])
            .filter(|name| *name != "help"),
    );
    assert!(names.len() > 15);
    scratch.printed("man --dir man");
    let scripts =
        ["bash", "zsh", "fish"].map(|shell| scratch.printed(&format!("completions {shell}")));
    for name in names {
        assert!(scratch.printed(&format!("{name} --help")).contains("\nExample"), "{name}");
        assert!(scratch.read(format!("man/faultscope-{name}.1")).contains(".SH SYNOPSIS"));
        assert!(scripts.iter().all(|script| script.contains(name)));
    }
    run(scratch.command("bash").args(["-c", &scripts[0]]));
}

#[test]
fn quiet_leaves_out_the_report_and_nothing_else() {
    let scratch = Scratch::with_model(2);
    let quiet = scratch.trace("--quiet", "open:model map scan:0:2 say:hello");
    assert_eq!((&*quiet.stdout, &*quiet.stderr), ("hello\n", ""));
    assert_eq!(scratch.replay("faultscope.trace").json, quiet.json);
    assert_refused(&mut scratch.faultscope("trace --quiet -- ./missing"), 127, &["not found"]);
}

#[test]
fn no_color_and_a_pipe_get_plain_text() {
    let scratch = Scratch::with_model(2);
    let on_terminal = |no_color: &str| {
        let mut script = scratch.command("script");
        script.args(["-qec", &format!("{} --help", program("faultscope").display()), "/dev/null"]);
        script
            .env("TERM", "xterm")
            .env("NO_COLOR", no_color)
            .output()
            .unwrap()
            .stdout
            .contains(&0x1b)
    };
    assert_eq!((on_terminal(""), on_terminal("1")), (true, false));
    let piped = scratch.trace("--progress", "open:model map sleep-ms:300");
    assert!(!piped.stderr.contains(['\x1b', '\r']));
}
