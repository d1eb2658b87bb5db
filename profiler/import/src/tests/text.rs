use std::io::Write;

use flate2::{
    Compression,
    write::{GzEncoder, ZlibEncoder},
};

use super::*;

fn sample() -> String {
    let mut text = Text::new();
    text.mark("phase chargé𝄞").pages(ADD, 0..3 * PAGE).event("sched_wakeup", "comm=a pid=3");
    text.mark("phase decode tokens=2").pages(DELETE, 0..PAGE).pages(ADD, 0..PAGE);
    text.lines
}

fn json(capture: impl AsRef<[u8]>) -> serde_json::Value {
    serde_json::to_value(imported(capture)).unwrap()
}

pub fn deflate(data: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_spelling_gives_the_same_page() {
    for line in [
        "a-1 [000] .... 5.000001: ADD: dev 253:6 ino b2 page=00000000a1b2c3d4 pfn=7761 ofs=8192",
        "\t<...>-1 (-----) [000] 5.000001: ADD: dev 253:6 ino 0xb2 page=0 pfn=7761 ofs=8192",
        "a: [b] c-1 (    1) [000] d..1. 5.000001: ADD: dev 253:6 ino b2 pfn=0x1e ofs=8192 order=0",
        "a-1 [000] 5.000001000: ADD:     dev 253:6 ino b2 pfn=0x1e ofs=8192 order=0",
        "a b 1 [000] 5.000001: filemap:ADD: dev 253:6 ino b2 pfn=0x1e ofs=8192 order=0",
        "a-1 [000] 5.000001: ADD: [FAILED TO PARSE] pfn=0x1e i_ino=178 index=0x2 s_dev=265289734",
    ] {
        let report = imported(line.replace("ADD", ADD));
        assert_eq!((&*report.files[0].path, loaded(&report)), ("inode 253:6/0xb2", PAGE), "{line}");
        assert_eq!(report.total.row.tensors[0].size_bytes, 3 * PAGE, "{line}");
    }
}

#[test]
fn a_capture_reads_the_same_however_it_was_saved() {
    let text = sample();
    let utf16 = |mark: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("{mark}{:40}\r\n{text}", "").encode_utf16().flat_map(bytes).collect()
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(text.as_bytes()).unwrap();
    let script = "x".repeat(200_000);
    for (form, saved) in [
        ("crlf", text.replace('\n', "\r\r\n").into_bytes()),
        ("cr", text.replace('\n', "\r").into_bytes()),
        ("bom", format!("\u{feff}{text}").into()),
        ("title", format!("\nRun 3: 12.500: cold\n\n{}", text.trim_end()).into()),
        ("case", text.replace(ADD, &ADD.to_uppercase()).replace("ino abc", "INO ABC").into()),
        ("reversed", text.lines().rev().collect::<Vec<_>>().join("\n").into()),
        ("trace-cmd", text.replace("tracing_mark", "print:   tracing_mark").into()),
        ("html", format!("<script>{script}</script>\n<script>\n{text}</script>").into()),
        ("utf-16le", utf16("\u{feff}", u16::to_le_bytes)),
        ("utf-16be", utf16("\u{feff}", u16::to_be_bytes)),
        ("atrace -z", [&b"capturing... done\nTRACE:\n"[..], &deflate(text.as_bytes())].concat()),
        ("gzip", gzip.finish().unwrap()),
    ] {
        assert_eq!(json(saved), json(&text), "{form}");
    }
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        assert_refused(utf16("", to_bytes), &Options::default(), "without a byte order mark");
    }
    let counts = imported(&text).total.row.measures.counts;
    let bytes = [counts.loaded_bytes, counts.reloaded_bytes, counts.evicted_bytes];
    assert_eq!(bytes, [4 * PAGE, PAGE, PAGE].map(Some));
}

#[test]
fn what_a_capture_cannot_tell_is_null_with_a_reason() {
    let report = json(&Text::new().pages(ADD, 0..PAGE).lines);
    let of_total = "major_faults minor_faults other_major_faults stall_ns major_latency_ns \
                    working_set_bytes evicted_bytes rusage latency_histogram";
    for (object, keys) in [
        (&report, "exit_code killed_for_memory cold"),
        (&report["system"], "kernel arch"),
        (&report["files"][0], "size_bytes access filesystem cached_at_start_bytes"),
        (&report["total"], of_total),
    ] {
        for key in keys.split_whitespace() {
            let reason = object["unmeasured"][key].as_str().expect(key);
            assert!(object[key].is_null(), "{key}");
            assert!(reason.contains("capture") || reason.contains("--model"), "{key}: {reason}");
        }
    }
    assert_eq!((&report["backend"], &report["complete"]), (&"ftrace".into(), &true.into()));
    let evictions_only = imported(&Text::new().pages(DELETE, 0..PAGE).lines).total.row.measures;
    assert_eq!((evictions_only.counts.loaded_bytes, evictions_only.pattern), (None, None));
}

#[test]
fn lost_events_are_counted() {
    let unreadable = format!("a-1 [000] 7.000001: {ADD}: dev 254:3 ino abc pfn=0x1 ofs=40");
    for (notice, count) in [
        ("# entries-in-buffer/entries-written: 8/20   #P:2", 12),
        ("# entries-in-buffer/entries-written: 8/8   #P:2", 0),
        ("CPU:1 [LOST 7 EVENTS]", 7),
        ("CPU:1 [LOST EVENTS]", 1),
        ("CPU:0 [31 EVENTS DROPPED]", 31),
        ("  a 1 [000] 7.000001: PERF_RECORD_LOST lost 95", 95),
        (&unreadable, 1),
    ] {
        assert_eq!(imported(format!("{notice}\n{}", sample())).lost_events, count, "{notice}");
    }
}

#[test]
fn perfs_records_of_earlier_processes_do_not_lengthen_the_run() {
    let earlier = "systemd 0 [000] 0.000000: PERF_RECORD_COMM: systemd:1/1";
    let duration = |capture: String| imported(capture).total.row.duration_ns;
    assert_eq!(duration(format!("{earlier}\n{}", sample())), duration(sample()));
}

#[test]
fn the_page_size_follows_the_offsets_unless_it_is_given() {
    let mut text = Text::new();
    (0..32).for_each(|page| _ = text.pages(ADD, page * 16384..page * 16384 + 1));
    let inferred = imported(&text.lines);
    assert_eq!((inferred.system.page_size, loaded(&inferred)), (Some(16384), 32 * 16384));
    assert!(warns_of(&inferred, "--page-size"));
    let given = |size| Options { page_size: Some(size), ..Options::default() };
    assert_eq!(loaded(&try_import(&text.lines, &given(PAGE)).unwrap()), 32 * PAGE);
    assert_refused(sample(), &given(16384), "do not fit pages of 16 KiB");
    assert_eq!(
        loaded(&imported(Text::new().pages(ADD, 0..1).lines.replace("r=0", "r=9"))),
        2 * MIB
    );
}

#[test]
fn input_that_is_not_a_capture_is_refused_with_its_cause() {
    let ticks = format!("a-1 [000] 123456: {ADD}: dev 1:1 ino 2 ofs=0");
    for (capture, cause) in [
        (&b""[..], "empty"),
        (b"hello\n", "no ftrace event at all"),
        (Text::new().event("sched_wakeup", "pid=3").lines.as_bytes(), "enable filemap/"),
        (ticks.as_bytes(), "a time in seconds"),
        (b"PERFILE2\0\0", "perf script"),
        (b"\x17\x08Dtracing6\0", "trace-cmd report"),
        (&[1, 2, 3, 0, 0, 0, 0], "neither ftrace text nor"),
    ] {
        assert_refused(capture, &Options::default(), cause);
    }
}

#[test]
fn a_cut_compressed_capture_keeps_its_start() {
    let mut packed = deflate(Text::new().pages(ADD, 0..16 * MIB).lines.as_bytes());
    packed.truncate(packed.len() / 2);
    let report = imported(packed);
    assert!(!report.complete && (4 * MIB..12 * MIB).contains(&loaded(&report)));
}
