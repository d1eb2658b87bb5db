//! Engines that are linked in other ways than the known-access program.

use crate::support::*;

#[test]
fn a_stripped_static_program_is_sampled_periodically_or_stopped_before_it_unmaps() {
    let scratch = Scratch::with_model(16);
    scratch.compile(include_str!("../native/scan.c"), "-static -s -o scan");
    for (arguments, is_floor) in
        [("-- ./scan pause model", true), ("--ptrace -- ./scan model", false)]
    {
        let report = scratch.traced(&mut scratch.tracer(arguments));
        assert_within(2.0, &report.total()["working_set_bytes"], 4 * MIB);
        assert_eq!(report.total()["working_set_method"]["bound"] == "lower", is_floor);
        assert_eq!(
            report.json["memory_breakdown"]["mapped_used_bytes"],
            report.total()["working_set_bytes"]
        );
    }
}

#[test]
fn an_older_engine_that_is_loaded_late_has_its_phases() {
    let (scratch, source) = (Scratch::new(), include_str!("../native/late.c"));
    scratch.compile(source, "-DLIBRARY -shared -fPIC -s -o libengine.so");
    scratch.compile(source, "-o app -ldl");
    let report = scratch.traced(&mut scratch.tracer("-- ./app"));
    assert_eq!(report.working_phases(), ["startup", "load", "warmup", "prefill", "decode"]);
    assert_eq!(["prefill", "decode"].map(|name| number(&report.phase(name)["tokens"])), [7, 1]);
}
