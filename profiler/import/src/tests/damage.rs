//! No input may cause a panic.

use proptest::{prelude::*, test_runner::RngSeed};
use prost::Message;

use super::{text::deflate, *};
use crate::perfetto::messages::{Bundle, Event, Filemap, Packet, Print};

fn framed(packet: Packet) -> Vec<u8> {
    [vec![0x0a], packet.encode_length_delimited_to_vec()].concat()
}

fn perfetto_trace(numbers: &[[u64; 3]]) -> Vec<u8> {
    let event = |&[time_ns, index, kind]: &[u64; 3]| {
        let mut event = Event { time_ns, tid: 1, ..Event::default() };
        let page = Some(Filemap { frame: index, inode: kind % 3, index, device: kind });
        match kind % 4 {
            0 => event.print = Some(Print { text: "B|1|load".into() }),
            1 => event.eviction = page,
            _ => event.insertion = page,
        }
        event.encode_to_vec().into()
    };
    let bundle = Some(Bundle { events: numbers.iter().map(event).collect(), follows_loss: false });
    let plain = framed(Packet { bundle, ..Packet::default() });
    let deflated_packets = Some(deflate(&plain).into());
    [plain, framed(Packet { deflated_packets, ..Packet::default() })].concat()
}

fn text_trace(numbers: &[[u64; 3]]) -> Vec<u8> {
    let line = |&[time_ns, index, kind]: &[u64; 3]| {
        let (offset, order) = (index.wrapping_mul(PAGE), kind % 18);
        let event = match kind % 5 {
            0 => format!("tracing_mark_write: B|1|decode tokens={index}"),
            1 => "tracing_mark_write: E|1".to_owned(),
            2 => format!("{DELETE}: dev 1:2 ino 3 pfn={index} ofs={offset}"),
            _ => format!("{ADD}: dev 1:2 ino 3 pfn={index} ofs={offset} order={order}"),
        };
        format!("é-1 [000] {}.{:09}: {event}\n", time_ns / 1_000_000_000, time_ns % 1_000_000_000)
    };
    numbers.iter().map(line).collect::<String>().into()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_capture_gives_an_error_or_a_sound_report(
        is_text: bool,
        numbers in prop::collection::vec(
            prop::array::uniform3(prop_oneof![4 => 0..64u64, 1 => any::<u64>(), 1 => Just(u64::MAX)]),
            1..12,
        ),
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..4),
        length in prop::option::of(0..1024usize),
    ) {
        let mut capture = if is_text { text_trace(&numbers) } else { perfetto_trace(&numbers) };
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut capture) = byte);
        capture.truncate(length.unwrap_or(usize::MAX));
        if let Ok(report) = try_import(capture, &Options::default()) {
            let total = &report.total.row.measures.counts;
            let phases = report.phases.iter().map(|phase| phase.row.measures.counts.loaded_bytes);
            prop_assert_eq!(phases.sum::<Option<u64>>(), total.loaded_bytes);
            prop_assert!(total.reloaded_bytes <= total.loaded_bytes);
        }
    }
}
