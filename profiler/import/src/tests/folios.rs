//! Folios without their order, as Perfetto's text export prints them.

use faultscope_trace::Bounds;

use super::*;

impl Text {
    /// Each folio's page frame is aligned for `order` and no more.
    fn folios(&mut self, event: &str, pages: std::ops::Range<u64>, order: u8) -> &mut Self {
        for index in pages.step_by(1 << order) {
            let (frame, offset) = (3 << order, index * PAGE);
            self.event(event, &format!("dev 254:3 ino abc pfn={frame} ofs={offset}"));
        }
        self
    }
}

fn report(text: &Text) -> Report {
    try_import(&text.lines, &Options { page_size: Some(PAGE), ..Options::default() }).unwrap()
}

fn bytes(text: &Text) -> [Option<u64>; 3] {
    let counts = report(text).total.row.measures.counts;
    [counts.loaded_bytes, counts.reloaded_bytes, counts.evicted_bytes]
}

#[test]
fn a_range_that_comes_back_in_smaller_folios_is_counted_at_each_size() {
    let mut text = Text::new();
    text.folios(ADD, 0..32768, 9).folios(DELETE, 0..2048, 9).folios(ADD, 0..2048, 2);
    assert_eq!(bytes(&text), [136, 8, 8].map(|mebibytes| Some(mebibytes * MIB)));
}

#[test]
fn folios_that_were_cached_at_the_start_are_sized_by_each_other() {
    let mut text = Text::new();
    text.folios(DELETE, 0..4096, 4).folios(ADD, 0..4096, 6);
    assert_eq!(bytes(&text), [Some(16 * MIB); 3]);
}

#[test]
fn a_page_that_leaves_a_folio_and_returns_does_not_shrink_it() {
    let mut text = Text::new();
    text.folios(ADD, 0..32768, 9).folios(DELETE, 7..8, 0).folios(ADD, 7..8, 0);
    assert_eq!(bytes(&text)[0], Some(128 * MIB + PAGE));
}

#[test]
fn folios_with_no_neighbour_are_only_bounded() {
    let mut text = Text::new();
    text.folios(ADD, 0..256, 3);
    (1..9).for_each(|far| _ = text.folios(ADD, far * 4096..far * 4096 + 256, 8));
    let bounded = report(&text);
    let bounds = Bounds { at_least: 40 * PAGE, at_most: Some(9 * MIB) };
    assert_eq!((bytes(&text)[0], bounded.bounds.loaded_bytes), (None, Some(bounds)));
    assert!(bounded.findings[0].message.contains("between 160 KiB and 9 MiB loaded"));

    // An eviction is missing, so folios that limited each other may not have been cached together.
    let bounds = report(text.folios(ADD, 0..8, 3)).bounds.loaded_bytes;
    assert_eq!(bounds, Some(Bounds { at_least: 41 * PAGE, at_most: None }));
}
