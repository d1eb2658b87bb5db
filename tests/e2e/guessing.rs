//! Recognising weights by how a file is used, when neither its name nor its header is a model's.

use crate::support::*;

/// `--cold` evicts only files that are known to be models.
fn evict(scratch: &Scratch, name: &str) {
    run(scratch.command(program("known-access")).args([&format!("open:{name}"), "map", "evict"]));
}

#[test]
fn a_file_that_is_mapped_and_scanned_is_counted_from_its_first_byte() {
    let scratch = Scratch::with_model(8);
    write_filled(&scratch.path("blob"), b"", 48);
    let actions = "phase:load open:blob map scan:0:48 phase:decode step:1 scan:0:32";
    evict(&scratch, "blob");
    let report = scratch.trace("", actions);
    assert_eq!(report.file_names(), ["blob"]);
    assert!(report.warns_of("mapped and gone through"));
    assert_within(1.0, &report.phase("load")["loaded_bytes"], 48 * MIB);
    assert_within(2.0, &report.phase("decode")["working_set_bytes"], 32 * MIB);
}

#[test]
fn a_file_that_is_read_whole_counts_only_without_a_known_model() {
    let scratch = Scratch::with_model(8);
    write_filled(&scratch.path("blob"), b"", 48);
    let alone = scratch.trace("", "open:blob read-copy:0:48 phase:decode use-copy:0:48");
    assert_eq!((alone.file_names(), alone.finding_ids()), (vec!["blob"], vec!["not-mapped"]));
    let as_input = scratch.trace("", "open:blob read open:model map scan:0:8");
    assert_eq!(as_input.file_names(), ["model"]);
}

#[test]
fn code_text_and_barely_used_files_are_not_taken_for_weights() {
    let scratch = Scratch::with_model(8);
    write_filled(&scratch.path("index"), b"", 48);
    write_filled(&scratch.path("code"), b"\x7fELF", 48);
    write_filled(&scratch.path("database"), b"SQLite format 3\0", 48);
    write_filled(&scratch.path("text"), &b"a line\n".repeat(1000), 48);
    let others =
        "open:index map scan:0:4 open:code map scan:0:48 open:database read open:text read";
    let without = scratch.trace("", others);
    assert!(without.file_names().is_empty() && without.warns_of("no model file was found"));
    ["index", "code", "database", "text", "model"].iter().for_each(|name| evict(&scratch, name));
    let beside = scratch.trace("", &format!("{others} open:model map scan:0:8"));
    assert_eq!(beside.file_names(), ["model"]);
    assert_within(1.0, &beside.total()["loaded_bytes"], 8 * MIB);
    assert!(!scratch.printed("report faultscope.trace --format html").contains("/index"));
}
