//! `faultscope import` as a command. Its readers have unit tests of their own.

use std::fs;

use crate::support::*;

/// Made up: the second MiB of inode b2 in one folio, and a page of another file.
const CAPTURE: &str = "\
    app-7 [000] ..... 9.000001: tracing_mark_write: B|7|load
    app-7 [000] ..... 9.000100: mm_filemap_add_to_page_cache: dev 8:1 ino b2 ofs=1048576 order=8
    app-7 [000] ..... 9.000200: mm_filemap_add_to_page_cache: dev 8:1 ino c3 ofs=0 order=0
";

#[test]
fn a_capture_and_a_copy_of_its_model_give_a_trace_with_tensors() {
    let scratch = Scratch::with_model(4);
    scratch.write("capture", CAPTURE);
    let mut import = scratch.faultscope("import capture --inode b2 --model model -o run.trace");
    assert!(text(&import.output().unwrap().stdout).contains("blk.*.weight"));
    let report = scratch.replay("run.trace");
    assert_eq!(report.total()["loaded_bytes"], MIB);
    assert_eq!(named(&report.phase("load")["tensors"], "blk.1.weight")["loaded_bytes"], MIB);
}

#[test]
fn bad_input_exits_with_2_and_keeps_the_earlier_trace() {
    let scratch = Scratch::with_model(4);
    scratch.write("capture", CAPTURE);
    scratch.write("faultscope.trace", "earlier");
    for (arguments, cause) in [
        ("missing", "cannot import missing"),
        (".", "folder"),
        ("model", "neither ftrace text nor"),
        ("capture --inode ff", "8:1/0xb2"),
        ("capture --inode xyz", "hexadecimal"),
        ("capture --page-size 5000", "page size"),
        ("capture -o capture", "is an input"),
    ] {
        let output = scratch.output(&format!("import {arguments}"));
        assert_eq!(output.status.code(), Some(2), "{arguments}");
        assert!(text(&output.stderr).contains(cause), "{}", text(&output.stderr));
    }
    assert_eq!(fs::read(scratch.path("faultscope.trace")).unwrap(), b"earlier");
}

fn imported(capture: &str) -> (Option<i32>, String) {
    let scratch = Scratch::new();
    scratch.write("capture", capture);
    let output = scratch.output("import capture");
    let printed = text(&output.stdout) + &text(&output.stderr);
    (output.status.code(), Vec::from_iter(printed.split_whitespace()).join(" "))
}

#[test]
fn a_capture_that_names_no_model_gets_no_verdict_on_weights() {
    let again = CAPTURE.replace("add_to", "delete_from").replace(" 9.", " 10.")
        + &CAPTURE.replace(" 9.", " 11.");
    let (_, printed) = imported(&(CAPTURE.to_owned() + &again));
    assert!(printed.starts_with("inconclusive: No model was named"), "{printed}");
    assert!(
        printed.contains("2 files, 2.0 MiB loaded, 1.0 MiB re-read")
            && !printed.contains("weights do"),
        "{printed}"
    );
}

#[test]
fn a_power_log_is_answered_in_joules_or_with_what_it_lacks() {
    let log = |rails: &str| {
        String::from_iter(
            (0..3).map(|second| format!("03-04-2026 08:00:0{second} RAM 1/9MB cpu@40C {rails}\n")),
        )
    };
    let coloured =
        log("VDD_IN 3000mW/1mW").replacen("03", "\x1b[1;31m03", 1).replacen('\n', "\x1b[0m\n", 1);
    for (log, expected) in [
        (log("VDD_GPU 1000mW/1mW/1mW VIN_SYS_5V0 2000mW/1mW/1mW VIN 7000mW/1mW/1mW"), "used 14"),
        (coloured, "used 6"),
        (log(""), "no power rails; run tegrastats with sudo"),
    ] {
        let (_, printed) = imported(&log);
        assert!(
            printed.contains(expected) && !printed.contains("model") && !printed.contains('–'),
            "{printed}"
        );
    }
    let (status, printed) = imported("Power\ntime;watts\n10:00:00;1,5\n10:00:01;1,6\n");
    assert!(status == Some(2) && printed.contains("a CSV table, which is not read"), "{printed}");
}
