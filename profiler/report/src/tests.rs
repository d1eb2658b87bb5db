//! Every format on one constructed run, whose names attempt injection.

use std::io::Cursor;

use faultscope_analysis::{
    Bound, WorkingSetMethod, analyse,
    constructed::{MIB, PAGE, TraceBuilder, header, tensor},
    gate::{baseline, diff::Diff, first_budget},
};
use faultscope_trace::{Event, EventKind, Extent, Fact, Fault, Outcome, Place, StackUse, Writer};

use super::*;

const NASTY: &str = "=a;b\"c'd</script><!--\ne\x1b[31m|f 7";

fn nasty() -> Vec<u8> {
    let tensors = vec![tensor(NASTY, MIB..3 * MIB), tensor("plain", 3 * MIB..4 * MIB)];
    let mut run = TraceBuilder::with_tensors(4 * MIB, tensors);
    run.model_file().path = format!("/{}", NASTY.replace('/', ""));
    run.map().phase(NASTY).step(1).insert(0..4 * MIB);
    run.major_fault(10_000..17_001, 0).major_fault(20_000..23_000, MIB);
    run.push(Fact::Stack { id: 0, frames: vec!["main".into(), NASTY.into()] });
    let (place, stack) =
        (Some(Place { file: 0, offset: 3 * MIB }), Some(StackUse { id: 0, loaded_bytes: MIB }));
    run.push(EventKind::Fault(Fault {
        latency_ns: Some(500),
        blocked: true,
        place,
        stack,
        ..Fault::default()
    }));
    run.push(Fact::End(Outcome::default())).bytes()
}

fn render(trace: &[u8], format: Format, weight: Weight, grouping: Grouping) -> String {
    let mut reader = Reader::new(Cursor::new(trace)).unwrap();
    let (mut report, mut out) = (analyse(&mut reader, Listing::FULL).unwrap(), Vec::new());
    let choice = Choice {
        format,
        style: Style { top_tensors: 9, ..Style::of_width(None) },
        weight: Some(weight),
        grouping,
        omitted: Vec::new(),
    };
    write(&mut report, &mut reader, &choice, &mut out).unwrap();
    String::from_utf8_lossy(&out).into_owned()
}

fn plain(format: Format) -> String {
    render(&nasty(), format, Weight::Stall, Grouping::Tensor)
}

/// The elements' names. Panics unless the XML is well formed.
fn elements(xml: &str) -> Vec<String> {
    let (mut reader, mut names) = (quick_xml::Reader::from_str(xml), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            quick_xml::events::Event::Start(tag) => {
                names.push(String::from_utf8_lossy(tag.name().0).into_owned())
            }
            quick_xml::events::Event::Eof => return names,
            _ => {}
        }
    }
}

#[test]
fn every_flamegraph_adds_up_to_the_report() {
    for (weight, total) in [(Weight::Stall, 10_501), (Weight::Faults, 3), (Weight::Bytes, 4 * MIB)]
    {
        for grouping in [Grouping::Tensor, Grouping::Stack] {
            let text = |format| render(&nasty(), format, weight, grouping);
            let json = |format| serde_json::from_str::<serde_json::Value>(&text(format)).unwrap();
            let folded = text(Format::Folded);
            let cost = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap();
            assert_eq!(folded.lines().map(cost).sum::<u64>(), total);
            assert_eq!(json(Format::D3)["value"], total);
            let weights = json(Format::Speedscope)["profiles"][0]["weights"].clone();
            assert_eq!(
                serde_json::from_value::<Vec<u64>>(weights).unwrap().iter().sum::<u64>(),
                total
            );
            assert!(text(Format::Flamegraph).contains(&format!("total_samples=\"{total}\"")));
        }
    }
}

#[test]
fn names_stay_text_in_every_output() {
    let report = analyse(&mut Reader::new(Cursor::new(nasty())).unwrap(), Listing::FULL).unwrap();
    let (empty, budget) = (
        TraceBuilder::with_file(MIB).report(),
        first_budget::write(std::slice::from_ref(&report), None).unwrap(),
    );
    let (verdict, difference) =
        (baseline::gate(&report, &empty, &[]).judge(&empty), Diff::of([&report, &empty], None));
    let markdowns =
        [plain(Format::Markdown), verdict::as_markdown(&verdict), diff::markdown(&difference, 9)];
    let others = [
        Format::Table,
        Format::Json,
        Format::Csv,
        Format::Html,
        Format::Folded,
        Format::Flamegraph,
        Format::D3,
        Format::Speedscope,
    ]
    .map(plain);
    let more = [
        verdict::table(&verdict, true),
        verdict::junit(&verdict),
        diff::table(&difference, 9),
        budget.clone(),
    ];
    for text in markdowns.iter().chain(&others).chain(&more) {
        assert!(
            text.contains("[31m") && !text.contains('\x1b') && !text.contains("<!--\n"),
            "{text}"
        );
    }
    assert!(markdowns.iter().all(|text| !text.contains("</script>") && text.contains("\\|f")));
    assert_eq!(plain(Format::Html).matches("</script>").count(), 2);
    assert_eq!(
        elements(&plain(Format::Flamegraph)).iter().filter(|name| *name == "script").count(),
        1
    );
    assert!(elements(&verdict::junit(&verdict)).contains(&"failure".to_owned()));
    assert!(plain(Format::Folded).lines().all(|line| line.matches(';').count() == 2));
    assert!(faultscope_analysis::gate::budget::parse(&budget).unwrap().judge(&report).passed);
    let table = plain(Format::Csv);
    let records = Vec::from_iter(
        ::csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap),
    );
    assert!(records.iter().flatten().all(|cell| !cell.starts_with('=')));
    assert!(records.iter().flatten().any(|cell| cell.starts_with("'=a;b\"c")));
}

#[test]
fn opposite_bounds_add_up_to_no_bound() {
    let method = |bound| Some(WorkingSetMethod { method: "referenced", bound });
    let mut row = TraceBuilder::with_file(4 * MIB).map().report().total.row;
    row.weights_in_use = Some((5 * MIB, Bound::Lower));
    (row.measures.working_set_bytes, row.copied_working_set_bytes) = (Some(2 * MIB), Some(3 * MIB));
    row.measures.working_set_method = method(Bound::Lower);
    for (of_copies, shown) in [(Bound::Upper, "≈5.0"), (Bound::Exact, "≥5.0")] {
        row.copied_working_set_method = method(of_copies);
        assert_eq!(grid::weights_in_use(&row), shown);
    }
}

#[test]
fn ten_million_scattered_events_make_a_page_under_5_mb() {
    const SIZE: u64 = 4000 * 8 * MIB;
    let tensors = (0..4000).map(|index| {
        tensor(
            &format!("model.layers.{index}.self_attn.q_proj.weight"),
            index * 8 * MIB..(index + 1) * 8 * MIB,
        )
    });
    let mut start = TraceBuilder::with_tensors(SIZE, tensors.collect());
    start.map().phase("load").phase("prefill").phase("decode");
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &header()).unwrap();
    start.events.iter().for_each(|event| writer.write(event).unwrap());
    for number in 0..10_000_000u64 {
        let offset = number.wrapping_mul(0x9e37_79b9_7f4a_7c15) % (SIZE / PAGE) * PAGE;
        let kind = match number % 1000 {
            0 => Fact::Step { tokens: Some(1) }.into(),
            1..100 => EventKind::Inserted(Extent::new(0, offset..offset + PAGE)),
            100..200 => EventKind::Evicted(Extent::new(0, offset..offset + PAGE)),
            _ => EventKind::Fault(Fault {
                latency_ns: Some(900),
                place: Some(Place { file: 0, offset }),
                ..Fault::default()
            }),
        };
        writer.write(&Event { time_ns: 10_000 + number * 1000, kind }).unwrap();
    }
    writer.flush().unwrap();
    let page = render(&bytes, Format::Html, Weight::Stall, Grouping::Tensor);
    assert!((500_000..5_000_000).contains(&page.len()), "{}", page.len());
}
