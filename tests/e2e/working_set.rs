//! The working set of resident pages, whose use causes no fault or page-cache event.

use crate::support::*;

pub fn warm_scans_are_measured(scratch: &Scratch, model: &str) {
    let report = scratch
        .trace("", &format!("open:{model} read map phase:large scan:0:64 phase:small scan:8:16"));
    for (name, mebibytes) in [("large", 64), ("small", 16)] {
        assert_within(2.0, &report.phase(name)["working_set_bytes"], mebibytes * MIB);
        assert_eq!(report.phase(name)["pattern"], "resident");
    }
    // It is an upper bound where the kernel maps the file in huge pages.
    assert_ne!(report.phase("small")["working_set_method"]["bound"], "lower");
}

#[test]
fn warm_scans() {
    warm_scans_are_measured(&Scratch::with_model(96), "model");
}

#[test]
fn a_hot_set_that_fits_in_the_tlb_is_counted_again() {
    let report = Scratch::with_model(8).trace(
        "--cold --model model",
        "open:model map no-readahead scan:0:8 phase:a scan:2:1 phase:b scan:2:1 phase:none",
    );
    assert_eq!(
        ["a", "b", "none"].map(|name| number(&report.phase(name)["working_set_bytes"])),
        [MIB, MIB, 0]
    );
    assert_eq!(report.phase("b")["working_set_method"]["bound"], "exact");
}

#[test]
fn it_is_sampled_before_an_unmap_even_with_all_signals_blocked() {
    let actions = "block-signals open:model populate phase:last scan:0:16 unmap";
    let last = &Scratch::with_model(32).trace("", actions).phase("last").clone();
    assert_within(2.0, &last["working_set_bytes"], 16 * MIB);
    assert_ne!(last["working_set_method"]["bound"], "lower");
}

#[test]
fn under_pressure_it_still_covers_the_scan() {
    let actions = "open:model map scan:0:96 phase:again scan:0:96 scan:0:96";
    let report = Scratch::with_model(96).trace("--memory-limit 50% --model model", actions);
    let again = report.phase("again");
    assert_within(2.0, &again["working_set_bytes"], 96 * MIB);
    assert_eq!(again["working_set_method"]["bound"], "upper");
    assert_eq!(again["pattern"], "loop");
    assert_eq!(again["reloaded_bytes"], again["loaded_bytes"]);
    assert_within(
        5.0,
        &report.total()["loaded_bytes"],
        number(&report.total()["rusage"]["read_bytes"]),
    );
}

#[test]
fn sparse_first_touches_are_an_upper_bound() {
    let report = Scratch::with_model(64).trace("", "open:model map phase:sparse scatter:20:1");
    assert_eq!(report.phase("sparse")["working_set_method"]["bound"], "upper");
}

#[test]
fn what_cannot_be_seen_is_null() {
    let scratch = Scratch::with_model(8);
    let reason =
        |report: Report| report.phase("use")["unmeasured"]["working_set_bytes"].to_string();
    assert!(reason(scratch.trace("", "open:model read phase:use")).contains("own memory"));
    assert!(
        reason(scratch.trace("", "open:model populate unmap phase:use")).contains("not mapped")
    );
    assert!(reason(scratch.trace("--model model", "phase:use")).contains("not seen"));
    assert!(
        reason(scratch.trace("--working-set off", "open:model map phase:use scan:0:8"))
            .contains("off")
    );
}

#[test]
fn pages_that_the_target_ages_after_use_still_count() {
    let scratch = Scratch::with_model(32);
    for (advice, options) in [("cold", ""), ("drop", ""), ("drop", "--working-set pages")] {
        let actions =
            format!("open:model populate phase:aged scan:0:16 {advice}:0:16 phase:next scan:24:8");
        let report = scratch.trace(options, &actions);
        let (aged, next) = (report.phase("aged"), report.phase("next"));
        // A page that was dropped may have been mapped with all of its huge page.
        let huge_page = number(&report.json["system"]["page_size"]).pow(2) / 8;
        let unit = if options.is_empty() { 1 } else { huge_page };
        assert_within(2.0, &aged["working_set_bytes"], (16 * MIB).next_multiple_of(unit));
        assert_eq!(aged["working_set_method"]["bound"], "upper", "{advice} {options}");
        assert_within(2.0, &next["working_set_bytes"], 8 * MIB);
    }
}

#[test]
fn each_of_many_mappings_is_sampled_before_it_is_unmapped() {
    let scratch = Scratch::with_model(64);
    let actions = "open:model map-pieces:100:512 phase:use scan-pieces:60 unmap-pieces";
    let used = &scratch.trace("", actions).phase("use").clone();
    assert_within(2.0, &used["working_set_bytes"], 30 * MIB);
}
