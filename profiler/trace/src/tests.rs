use std::io::Cursor;

use super::*;

fn header() -> Header {
    let text = r#"{"faultscope":"0","backend":"ebpf","command":[],"cold":false,
        "system":{"page_size":4096},"clock":{"monotonic_ns":0,"boottime_ns":0,"realtime_ns":0}}"#;
    serde_json::from_str(text).unwrap()
}

fn eviction(number: u64) -> Event {
    Event { time_ns: number, kind: EventKind::Evicted(Extent::new(0, number..number + 4096)) }
}

/// Returns a trace with one chunk per event, and the offset at which each chunk ends.
fn one_chunk_each(events: &[Event]) -> (Vec<u8>, Vec<usize>) {
    let file = |count: usize| {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes, &header()).unwrap();
        for event in &events[..count] {
            writer.write(event).unwrap();
            writer.flush().unwrap();
        }
        bytes
    };
    (file(events.len()), (0..=events.len()).map(|count| file(count).len()).collect())
}

fn read_all(bytes: &[u8]) -> anyhow::Result<(Vec<Event>, bool)> {
    let mut reader = Reader::new(Cursor::new(bytes))?;
    let mut events = Vec::new();
    reader.for_each_event(|event| events.push(event))?;
    Ok((events, reader.is_damaged()))
}

#[test]
fn a_cut_file_yields_its_whole_chunks() {
    let events: Vec<_> = (0..3).map(eviction).collect();
    let (bytes, ends) = one_chunk_each(&events);
    for cut in 0..bytes.len() {
        match ends.iter().rposition(|&end| end <= cut) {
            Some(whole) => assert_eq!(
                read_all(&bytes[..cut]).unwrap(),
                (events[..whole].to_vec(), ends[whole] != cut)
            ),
            None => assert!(read_all(&bytes[..cut]).is_err()),
        }
    }
}

#[test]
fn any_flipped_byte_costs_only_its_chunk() {
    let events: Vec<_> = (0..3).map(eviction).collect();
    let (bytes, ends) = one_chunk_each(&events);
    for position in 0..ends[2] {
        let mut damaged = bytes.clone();
        damaged[position] ^= 0x10;
        let result = read_all(&damaged);
        match ends.iter().rposition(|&end| end <= position) {
            Some(lost) => {
                let mut rest = events.clone();
                rest.remove(lost);
                assert_eq!(result.unwrap(), (rest, true));
            }
            None => assert!(result.is_err(), "header byte {position}"),
        }
    }
}

#[test]
fn a_newer_version_is_refused_by_name() {
    let (mut bytes, _) = one_chunk_each(&[]);
    bytes[MAGIC.len()] = 7;
    assert!(read_all(&bytes).unwrap_err().to_string().contains("format version 7"));
}

#[test]
fn unknown_kinds_facts_and_fields_are_skipped() {
    let (mut bytes, _) = one_chunk_each(&[]);
    let fact = br#"{"fact":"from_the_future","size":3}"#;
    let records =
        [&[200, 3, 10, 1, 2][..], &[5, fact.len() as u8 + 1, 2], fact, &[3, 6, 2, 0, 2, 6, 9, 9]];
    chunk::write(&mut bytes, &records.concat(), false).unwrap();
    let expected = vec![
        Event { time_ns: 6, kind: Fact::Unknown.into() },
        Event { time_ns: 7, kind: EventKind::Evicted(Extent::new(0, 0..4096)) },
    ];
    assert_eq!(read_all(&bytes).unwrap(), (expected, false));
}
