//! Events of any kind, through a trace and into a report.

use std::io::Cursor;

use faultscope_trace::*;
use proptest::{prelude::*, test_runner::RngSeed};

use crate::constructed::TraceBuilder;

fn any_event() -> impl Strategy<Value = Event> {
    let bytes = || prop_oneof![0..1u64 << 50, (0..1u64 << 30).prop_map(|pages| pages << 12)];
    let extent = || {
        (0..4u32, bytes(), bytes()).prop_map(|(file, offset, length)| Extent {
            file,
            offset,
            length,
        })
    };
    let place = (0..4u32, bytes()).prop_map(|(file, offset)| Place { file, offset });
    let kind = prop_oneof![
        (any::<(u32, Option<u64>, bool, bool)>(), proptest::option::of(place)).prop_map(
            |((tid, latency_ns, major, blocked), place)| {
                let stack = place
                    .filter(|_| blocked)
                    .map(|place| StackUse { id: tid, loaded_bytes: place.offset });
                EventKind::Fault(Fault {
                    tid,
                    latency_ns,
                    major,
                    blocked,
                    place,
                    swapped: major,
                    copy_of: place.filter(|_| major),
                    stack,
                })
            }
        ),
        extent().prop_map(EventKind::Inserted),
        extent().prop_map(EventKind::Evicted),
        (any::<(u32, u64, bool)>(), 0..4usize, extent()).prop_map(
            |((tid, duration_ns, blocked), kind, extent)| {
                EventKind::Wait(Wait {
                    tid,
                    kind: WaitKind::ALL[kind],
                    duration_ns,
                    blocked,
                    extent,
                })
            }
        ),
        ".*".prop_map(|name| Fact::Rename { name }.into()),
    ];
    (any::<u64>(), kind).prop_map(|(time_ns, kind)| Event { time_ns, kind })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_events_come_back_as_written_and_give_a_report(
        events in proptest::collection::vec(any_event(), 0..40),
    ) {
        let mut run = TraceBuilder::with_file(1 << 30);
        run.events.extend(events);
        let (mut trace, mut read) = (Reader::new(Cursor::new(run.bytes())).unwrap(), Vec::new());
        trace.for_each_event(|event| read.push(event)).unwrap();
        prop_assert_eq!((&read, trace.is_damaged()), (&run.events, false));
        for phase in run.report().phases {
            prop_assert!(phase.row.measures.counts.stall_ns <= Some(phase.row.duration_ns));
        }
    }
}
