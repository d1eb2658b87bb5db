//! The report of a recording that kept only its end.

use std::{
    fs::File,
    io::{self, BufReader, Seek},
};

use faultscope_trace::{EventSink, Fact, Outcome, Reader, Window};

use crate::{
    Listing,
    advice::assess,
    constructed::{MIB, TraceBuilder, header},
};

const SECOND: u64 = 1_000_000_000;

fn renew(fill: &dyn Fn(&File) -> io::Result<()>) -> io::Result<File> {
    let file = tempfile::tempfile()?;
    fill(&file).map(|()| file)
}

/// Each second has a step that loads another mebibyte.
#[test]
fn a_long_run_keeps_its_end_with_the_file_the_phase_and_what_was_cached() {
    let mut run = TraceBuilder::with_file(1000 * MIB);
    run.model_file().cached_bytes = Some(0);
    run.map().phase("decode");
    for second in 0..1000 {
        run.at(second * SECOND + 9000, Fact::Step { tokens: Some(1) });
        run.insert(second * MIB..(second + 1) * MIB).at((second + 1) * SECOND, Fact::StepEnd);
    }
    run.at(1000 * SECOND, Fact::End(Outcome::default()));
    let mut window = Window::begin(
        tempfile::tempfile().unwrap(),
        Box::new(renew),
        header(),
        10 * SECOND,
        u64::MAX,
    )
    .unwrap();
    for event in &run.events {
        window.write(event).unwrap();
        if event.time_ns % SECOND == 0 {
            window.flush().unwrap();
            assert!(window.file().metadata().unwrap().len() < 4096);
        }
    }
    window.trim().unwrap();
    window.file().rewind().unwrap();
    let report =
        assess(&mut Reader::new(BufReader::new(window.file())).unwrap(), Listing::FULL).unwrap();
    let decode = &report.phase("decode").unwrap().row;
    assert_eq!((report.complete, report.dropped_ns), (true, Some(990 * SECOND)));
    assert_eq!((decode.tokens, decode.duration_ns), (Some(10), 10 * SECOND));
    assert_eq!(decode.measures.counts.loaded_bytes, Some(10 * MIB));
    assert_eq!(report.files[0].cached_at_start_bytes, Some(990 * MIB));
}
