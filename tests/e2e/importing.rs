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
    fs::write(scratch.path("capture"), CAPTURE).unwrap();
    let mut import = scratch.faultscope("import capture --inode b2 --model model -o run.trace");
    assert!(text(&import.output().unwrap().stdout).contains("blk.1.weight"));
    let report = scratch.replay("run.trace");
    assert_eq!(report.total()["loaded_bytes"], MIB);
    assert_eq!(named(&report.phase("load")["tensors"], "blk.1.weight")["loaded_bytes"], MIB);
}

#[test]
fn bad_input_exits_with_2_and_keeps_the_earlier_trace() {
    let scratch = Scratch::with_model(4);
    fs::write(scratch.path("capture"), CAPTURE).unwrap();
    fs::write(scratch.path("faultscope.trace"), "earlier").unwrap();
    for (arguments, cause) in [
        ("missing", "cannot import missing"),
        (".", "folder"),
        ("model", "neither ftrace text nor"),
        ("capture --inode ff", "8:1/0xb2"),
        ("capture --inode xyz", "hexadecimal"),
        ("capture --page-size 5000", "page size"),
        ("capture -o capture", "is an input"),
    ] {
        let output = scratch.faultscope(&format!("import {arguments}")).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{arguments}");
        assert!(text(&output.stderr).contains(cause), "{}", text(&output.stderr));
    }
    assert_eq!(fs::read(scratch.path("faultscope.trace")).unwrap(), b"earlier");
}
