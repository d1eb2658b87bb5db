//! Runs each parser, and the code that consumes its output, on arbitrary bytes. None may panic or
//! hang. The programs in `targets` call these functions, and so does the seeded test below.

use std::{
    fs::{self, File},
    io::{self, Cursor},
    path::Path,
};

use faultscope_analysis::{
    Listing,
    advice::{assess, fit},
    gate::{baseline, budget, diff::Diff},
    sweetspot::{SweetSpot, Target, data},
};
use faultscope_capture::parse_marker;
use faultscope_engines::recipe::Recipes;
use faultscope_experiments::sweep::plan::SweepPlan;
use faultscope_import::fault_samples::FaultSamples;
use faultscope_phases::Tracker;
use faultscope_remote::channel;
use faultscope_report::{Choice, Format, Grouping, Style};
use faultscope_sys::symbols::Code;
use faultscope_text::input;
use faultscope_trace::{Event, Fact, PhaseSource, Reader, Writer};
use faultscope_weights::{Format as ModelFormat, read_tensors};
use faultscope_workloads::fuzzing as loader;

const HEADER: &str = r#"{"faultscope":"0","backend":"ebpf","command":[],"cold":false,
    "system":{"page_size":4096},"clock":{"monotonic_ns":0,"boottime_ns":0,"realtime_ns":0}}"#;

/// Parses the bytes as a whole model, and as the start of a 4 GiB one.
pub fn models(bytes: &[u8]) {
    for size in [bytes.len() as u64, 1 << 32] {
        let Some(format) = ModelFormat::detect(Cursor::new(bytes), size) else { continue };
        let mut end = 0;
        for tensor in read_tensors(Cursor::new(bytes), format, size).unwrap_or_default() {
            assert!(tensor.offset >= end);
            end = tensor.offset + tensor.size;
        }
        assert!(end <= size);
    }
}

/// Parses the bytes as a trace, and then, to get past the checksums, as one fact or chunk per line.
pub fn traces(bytes: &[u8]) {
    report_on(bytes);
    let mut file = Vec::new();
    let header = serde_json::from_str(HEADER).expect("the header is valid");
    let mut writer = Writer::new(&mut file, &header).expect("a Vec accepts every write");
    for (line, number) in bytes.split(|&byte| byte == b'\n').zip(1..) {
        let written = match serde_json::from_slice::<Fact>(line) {
            Ok(fact) => writer.write(&Event { time_ns: number * 1000, kind: fact.into() }),
            Err(_) => writer.write_unchecked(line),
        };
        written.and_then(|()| writer.flush()).expect("a Vec accepts every write");
    }
    report_on(&file);
}

pub fn imports(bytes: &[u8]) {
    let mut trace = Vec::new();
    if faultscope_import::import(bytes, &Default::default(), &mut trace).is_ok() {
        let mut reader = Reader::new(Cursor::new(trace)).expect("an import is a trace");
        assert!(assess(&mut reader, Listing::FULL).is_err() || !reader.is_damaged());
    }
}

pub fn markers(bytes: &[u8]) {
    let mut tracker = Tracker::default();
    for line in bytes.split_inclusive(|&byte| byte == b'\n') {
        match parse_marker(line) {
            Ok(cue) => drop(tracker.cue(0, PhaseSource::Markers, cue)),
            Err(reason) => assert!(!reason.contains('\n'), "an answer is one line"),
        }
        assert!(!tracker.phase().contains(char::is_whitespace));
    }
}

/// Budgets and sweep plans.
pub fn texts(bytes: &[u8]) {
    let Ok(text) = input::decode(bytes) else { return };
    let _ = budget::parse(&text);
    let _ = SweepPlan::parse(&text).and_then(|plan| plan.points());
}

pub fn recipes(bytes: &[u8]) {
    let _ = input::decode(bytes).map(|text| Recipes::parse(&text, None));
}

/// CSV, and what llama-bench prints.
pub fn tables(bytes: &[u8]) {
    let Ok(text) = input::decode(bytes) else { return };
    for target in [Target::Energy, Target::Time] {
        let mut data = data::Data::new(target, &[], None);
        let samples = data.add(&text).and_then(|()| data.samples());
        if let Ok(fit) = samples.and_then(|samples| SweetSpot::fit(samples, target, &[])) {
            faultscope_report::sweetspot::table(&fit);
        }
    }
}

pub fn sounds(bytes: &[u8]) {
    in_folder(bytes, &["sound.wav"], |folder| loader::sound(&folder.join("sound.wav")));
}

pub fn tokenizers(bytes: &[u8]) {
    in_folder(
        bytes,
        &["model.gguf", "tokenizer.json", "vocab.json", "merges.txt"],
        loader::tokenizers,
    );
}

/// What comes from a device: the agent's messages, and simpleperf's report.
pub fn devices(bytes: &[u8]) {
    let mut rest = bytes;
    while channel::read(&mut rest).is_ok() {}
    let _ = FaultSamples::read(bytes).map(|samples| samples.until(0));
}

/// An ELF file, or a zip that holds one.
pub fn libraries(bytes: &[u8]) {
    in_folder(bytes, &["library"], |folder| {
        let file = File::open(folder.join("library")).expect("it was just written");
        let _ = Code::read(&file, bytes.len() as u64 / 2).map(|code| code.find("*step"));
    });
}

fn in_folder(bytes: &[u8], names: &[&str], parser: impl Fn(&Path)) {
    let folder = tempfile::tempdir().expect("there is a folder for temporary files");
    for name in names {
        fs::write(folder.path().join(name), bytes).expect("the temporary folder is writable");
    }
    parser(folder.path());
}

fn report_on(file: &[u8]) {
    let Ok(mut trace) = Reader::new(Cursor::new(file)) else { return };
    let Ok(mut report) = assess(&mut trace, Listing::FULL) else { return };
    let _ = fit::predict(&report, &[], None).map(|fit| faultscope_report::fit::table(&fit));
    baseline::gate(&report, &report, &[]).judge(&report);
    faultscope_report::diff::table(&Diff::of([&report; 2], None), 1);
    // HTML and Perfetto take a hundred times as long, so they run on one input in 32.
    let slow_formats =
        [Format::Html, Format::Perfetto].into_iter().filter(|_| file.len().is_multiple_of(32));
    for format in [Format::Table, Format::Json, Format::Markdown, Format::Csv, Format::Folded]
        .into_iter()
        .chain(slow_formats)
    {
        let choice = Choice {
            format,
            style: Style::of_width(None),
            weight: None,
            grouping: Grouping::Tensor,
            omitted: Vec::new(),
        };
        let _ = faultscope_report::write(&mut report, &mut trace, &choice, &mut io::sink());
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use proptest::{
        prelude::*,
        sample::{Index, select},
        test_runner::{RngSeed, TestRunner},
    };

    /// Runs `parser` on mutations of each seed, with random bytes and boundary numbers spliced in.
    fn survives_damage(name: &str, parser: fn(&[u8])) {
        let edges = select(
            &[
                "0",
                "-1",
                "4294967295",
                "9223372036854775807",
                "18446744073709551615",
                "1e308",
                "\n",
            ][..],
        );
        let insert = prop_oneof![
            edges.prop_map(|text| text.as_bytes().to_vec()),
            any::<u8>().prop_map(|byte| vec![byte])
        ];
        let config = ProptestConfig {
            cases: 300,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        };
        let seeds = Vec::from_iter(
            fs::read_dir(format!("{}/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap(),
        );
        assert!(!seeds.is_empty());
        for seed in seeds.into_iter().map(|entry| fs::read(entry.unwrap().path()).unwrap()) {
            let damage = prop::collection::vec((any::<Index>(), &insert), 0..8);
            let outcome = TestRunner::new(config.clone()).run(&damage, |damage| {
                let mut bytes = seed.clone();
                for (at, new) in damage {
                    let start = at.index(bytes.len());
                    let digits =
                        bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                    bytes.splice(start..start + digits.max(1), new);
                }
                parser(&bytes);
                Ok(())
            });
            outcome.unwrap();
        }
    }

    #[test]
    fn every_parser_survives_damage() {
        survives_damage("models", super::models);
        survives_damage("traces", super::traces);
        survives_damage("imports", super::imports);
        survives_damage("markers", super::markers);
        survives_damage("texts", super::texts);
        survives_damage("recipes", super::recipes);
        survives_damage("tables", super::tables);
        survives_damage("sounds", super::sounds);
        survives_damage("tokenizers", super::tokenizers);
        survives_damage("devices", super::devices);
        survives_damage("libraries", super::libraries);
    }
}
