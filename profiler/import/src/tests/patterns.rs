use faultscope_analysis::Pattern;

use super::*;

const FILE: u64 = 32 * MIB;

/// Loads windows in the given order, with a wait for storage after each.
fn load(text: &mut Text, window: u64, wait_us: u64, order: impl Iterator<Item = u64>) {
    order.for_each(|at| _ = text.pages(ADD, at * window..(at + 1) * window).wait(wait_us));
}

fn pattern(text: &Text) -> Pattern {
    imported(&text.lines).total.row.measures.pattern.unwrap()
}

#[test]
fn patterns_are_named_whatever_the_readahead_and_the_pace() {
    // A fast machine, one without readahead, one with much, and an emulated one.
    for (window, pace_us, wait_us) in
        [(MIB / 2, 2, 200), (PAGE, 1, 50), (2 * MIB, 1, 900), (MIB / 2, 40, 3000)]
    {
        let windows = FILE / window;
        let text = || Text { pace_us, ..Text::new() };
        let (mut scattered, mut scan) = (text(), text());
        load(&mut scattered, window, wait_us, (0..windows / 2).map(|n| n * 37 % windows));
        assert_eq!(pattern(&scattered), Pattern::Random, "{window}");
        load(&mut scan, window, wait_us, 0..windows);
        assert_eq!(pattern(&scan), Pattern::Sequential, "{window}");
        for _ in 0..2 {
            load(scan.pages(DELETE, 0..FILE), window, wait_us, 0..windows);
        }
        assert_eq!(pattern(&scan), Pattern::Loop, "{window}");
    }
}

#[test]
fn windows_of_two_threads_stay_whole_when_their_pages_interleave() {
    let mut text = Text::new();
    for pair in 0..12 {
        for page in (0..MIB / 2).step_by(PAGE as usize) {
            for tid in [1, 2] {
                let offset = (pair * 2 + u64::from(tid)) * 37 % 64 * MIB / 2 + page;
                text.tid = tid;
                text.pages(ADD, offset..offset + 1);
            }
        }
        text.wait(200);
    }
    assert_eq!((pattern(&text), loaded(&imported(&text.lines))), (Pattern::Random, 12 * MIB));
}

#[test]
fn a_scan_that_never_pauses_is_not_one_readahead_window() {
    let mut text = Text::new();
    (0..3).for_each(|_| _ = text.pages(ADD, 0..FILE).pages(DELETE, 0..FILE));
    assert_eq!(pattern(&text), Pattern::Loop);
}
