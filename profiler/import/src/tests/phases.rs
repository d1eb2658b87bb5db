use super::*;
use crate::Rules;

/// Each mark is followed by one page. Returns each phase's name, pages, steps and tokens.
fn phases(marks: &[(u32, &str)], rules: Rules) -> Vec<String> {
    let mut text = Text::new();
    for (page, &(tid, mark)) in (0..).zip(marks) {
        text.tid = tid;
        text.mark(mark).pages(ADD, page * PAGE..(page + 1) * PAGE);
    }
    let report = try_import(&text.lines, &Options { rules, ..Options::default() }).unwrap();
    let summary = |phase: &faultscope_analysis::Phase| {
        let (row, pages) = (&phase.row, phase.row.measures.counts.loaded_bytes.unwrap() / PAGE);
        format!("{} {pages} {} {}", phase.name, row.steps, row.tokens.unwrap_or(0))
    };
    report.phases[1..].iter().map(summary).collect()
}

#[test]
fn plain_markers_follow_the_marker_protocol() {
    let marks =
        ["phase warm tokens=5", "step up the pace", "PHASE Decode", "step tokens=1", "step"];
    assert_eq!(
        phases(&marks.map(|mark| (1, mark)), Rules::default()),
        ["warm 2 0 5", "decode 3 2 1"]
    );
}

#[test]
fn slices_nest_within_their_thread_among_unrelated_ones() {
    let marks = [
        (2, "E|9"),
        (2, "B|9|step"),
        (1, "B|1|prefill tokens=8"),
        (1, "B|1|decode bitmap"),
        (2, "E|9"),
        (1, "E|1"),
        (1, "B|1|faultscope:vision"),
        (1, "E"),
        (1, "E|1"),
        (1, "B|1|decode"),
        (1, "B|1|step tokens=1"),
        (1, "C|1|heap|3"),
    ];
    let expected = ["prefill 5 0 8", "vision 1 0 0", "idle 1 0 0", "decode 3 1 1"];
    assert_eq!(phases(&marks, Rules::default()), expected);
}

#[test]
fn options_name_other_slices_and_leave_out_other_processes() {
    let marks = [(1, "B|1|Run model #4"), (1, "B|1|token"), (2, "B|2|load"), (1, "B|1|tokenize")];
    let rules = ["infer=run model*", "step=token"].map(|rule| rule.parse().unwrap()).into();
    assert_eq!(phases(&marks, Rules { phases: rules, pid: Some(1) }), ["infer 4 1 0"]);
    let unnamed = imported(&Text::new().mark("B|1|draw").pages(ADD, 0..1).lines);
    assert!(warns_of(&unnamed, "--phase") && unnamed.phase_source == "none");
    let mixed = imported(&Text::new().mark("B|1|load").mark("B|2|load").pages(ADD, 0..1).lines);
    assert!(warns_of(&mixed, "--pid"));
}
