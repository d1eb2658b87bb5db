//! Faults, bytes and stalls against what the program is known to do, and against the kernel.

use crate::support::*;

const PAGES: u64 = 800;

pub fn cold_pages_are_counted_exactly(scratch: &Scratch, model: &str, actions: &str) {
    let report = scratch.trace(
        &format!("--cold --model {model}"),
        &format!("open:{model} map no-readahead phase:touch {actions}"),
    );
    let touch = report.phase("touch");
    assert_eq!(touch["major_faults"], PAGES);
    assert_eq!(touch["minor_faults"], 0);
    assert_eq!(touch["loaded_bytes"], PAGES * page_size());
    assert_eq!(touch["working_set_bytes"], PAGES * page_size());
    assert_eq!((&touch["reloaded_bytes"], &touch["pattern"]), (&0.into(), &"random".into()));
    let in_histogram =
        items(&touch["latency_histogram"]).iter().map(|bucket| number(&bucket["major_faults"]));
    assert_eq!(in_histogram.sum::<u64>(), PAGES);
    let latency = ["p50", "p90", "p99", "max"].map(|key| number(&touch["major_latency_ns"][key]));
    assert!(latency[0] > 0 && latency.is_sorted());
    assert!((latency[3]..=number(&touch["duration_ns"])).contains(&number(&touch["stall_ns"])));

    let total = report.total();
    assert_eq!(total["rusage"]["major_faults"], PAGES + number(&total["other_major_faults"]));
    // `exec` faults in its arguments without a fault event.
    let seen = number(&total["other_minor_faults"]);
    assert!((seen..seen + 40).contains(&number(&total["rusage"]["minor_faults"])));
}

pub fn every_way_of_loading_shows_the_whole_file(scratch: &Scratch, model: &str, mebibytes: u64) {
    for (action, access) in [("populate", "mmap"), ("read", "read"), ("read-direct", "direct")] {
        let report = scratch.trace(
            &format!("--cold --model {model}"),
            &format!(
                "phase:before open:{model} phase:load say-cpu-ns {action} say-cpu-ns phase:after"
            ),
        );
        assert_eq!(report.json["files"][0]["access"], access);
        let load = report.phase("load");
        // btrfs serves part of a direct read through the cache, and reads ahead there.
        assert_within(
            if access == "direct" { 2.0 } else { 0.0 },
            &load["loaded_bytes"],
            mebibytes * MIB,
        );
        assert_eq!(load["working_set_bytes"], mebibytes * MIB, "{action}");
        assert_eq!((&load["major_faults"], &load["pattern"]), (&0.into(), &"sequential".into()));
        // These calls take nearly all that CPU time, so it bounds the stall on a busy machine too.
        let clock: Vec<u64> = report.stdout.lines().map(|line| line.parse().unwrap()).collect();
        let working_ns = clock[1] - clock[0];
        assert!(
            (working_ns / 2..=number(&load["duration_ns"])).contains(&number(&load["stall_ns"]))
        );
        assert_eq!(report.total()["stall_ns"], load["stall_ns"]);
        assert_eq!(report.total()["loaded_bytes"], load["loaded_bytes"]);
        assert_eq!(named(&load["tensors"], "blk.3.weight")["loaded_bytes"], MIB);
        assert_within(5.0, &report.total()["rusage"]["read_bytes"], mebibytes * MIB);
    }
}

#[test]
fn cold_pages_with_one_thread() {
    cold_pages_are_counted_exactly(&Scratch::with_model(64), "model", "scatter:800:1");
}

#[test]
fn cold_pages_with_eight_threads() {
    cold_pages_are_counted_exactly(&Scratch::with_model(64), "model", "scatter:800:8");
}

#[test]
fn cold_pages_in_a_forked_child() {
    cold_pages_are_counted_exactly(&Scratch::with_model(64), "model", "fork scatter:800:2");
}

#[test]
fn cold_pages_after_an_exec() {
    let actions = "exec open:model map no-readahead scatter:800:1";
    let report = Scratch::with_model(64).trace("--cold --model model", actions);
    assert_eq!(report.total()["major_faults"], PAGES);
}

#[test]
fn populate_read_and_direct_loads() {
    every_way_of_loading_shows_the_whole_file(&Scratch::with_model(64), "model", 64);
}

#[test]
fn the_report_explains_the_faults_of_a_populate() {
    let report = Scratch::with_model(64).trace("--cold --model model", "open:model populate");
    let (total, rest) = (report.total(), &report.total()["faults_without_event"]);
    assert!(rest["explanation"].as_str().unwrap().contains("populate"));
    let seen = number(&total["other_minor_faults"]);
    assert!(number(&rest["minor"]) >= 64 / 2, "at least one for each 2 MiB");
    assert_eq!(total["rusage"]["minor_faults"], seen + number(&rest["minor"]));
}

#[test]
fn mlock_is_a_stall_on_the_bytes_that_it_locks() {
    let report = Scratch::with_model(16)
        .trace("--cold --model model", "open:model map no-readahead phase:lock lock:2");
    let lock = report.phase("lock");
    assert_eq!((&lock["loaded_bytes"], &lock["major_faults"]), (&(2 * MIB).into(), &0.into()));
    assert!(number(&named(&lock["tensors"], "blk.1.weight")["stall_ns"]) > 0);
    assert_eq!(named(&lock["tensors"], "blk.2.weight")["stall_ns"], 0);
}

#[test]
fn faults_and_reads_land_on_their_tensors() {
    let actions = "open:model map no-readahead phase:a scan:5:1 unmap phase:b read-part:9:2";
    let report = Scratch::with_model(16).trace("--cold --model model", actions);
    let with = |phase, key: &str| {
        let tensors =
            items(&report.phase(phase)["tensors"]).iter().filter(|tensor| number(&tensor[key]) > 0);
        tensors.map(|tensor| tensor["name"].as_str().unwrap()).collect::<Vec<_>>()
    };
    assert_eq!(with("a", "major_faults"), ["blk.5.weight"]);
    assert_eq!(with("b", "stall_ns"), ["blk.9.weight", "blk.10.weight"]);
    assert_eq!(report.phase("b")["working_set_bytes"], 2 * MIB);
}

#[test]
fn warm_minor_faults_are_no_stall() {
    let report = Scratch::with_model(16).trace("", "open:model map scan:0:16");
    assert!(number(&report.total()["minor_faults"]) > 0);
    assert_eq!(report.total()["blocked_minor_faults"], 0);
    assert_eq!(report.total()["stall_ns"], 0);
}
