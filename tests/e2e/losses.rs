//! Data loss: an output never overwrites an input, a file of another kind, or unrepeatable work.

use std::{
    collections::BTreeMap,
    fs,
    io::{Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
};

use crate::{bad_input::assert_refused, support::*};

const COLD: &str = "--cold --model model";
const WORK: &str = "open:model map phase:decode step:1 scan:0:2 step:1 scan:0:2";

fn checksum(scratch: &Scratch, name: &str) -> u32 {
    crc32fast::hash(&fs::read(scratch.path(name)).unwrap())
}

/// Each file's checksum, and whether it is a symlink.
fn checksums(scratch: &Scratch) -> BTreeMap<String, (u32, bool)> {
    let entries = fs::read_dir(scratch.path("")).unwrap().map(Result::unwrap);
    let files = entries.filter(|entry| entry.path().is_file()).map(|entry| {
        let name = entry.file_name().into_string().unwrap();
        let found = (checksum(scratch, &name), entry.path().is_symlink());
        (name, found)
    });
    files.collect()
}

#[track_caller]
fn assert_all_refused(scratch: &Scratch, status: i32, cases: &[(&str, &str)]) {
    let before = checksums(scratch);
    for (arguments, phrase) in cases {
        let output = scratch.output(arguments);
        let said = text(&output.stderr);
        assert!(
            output.status.code() == Some(status) && said.contains(phrase),
            "{arguments}: {said}"
        );
        assert_eq!(checksums(scratch), before, "{arguments}");
    }
}

#[test]
fn the_earlier_trace_outlives_the_next_one_and_any_number_of_false_starts() {
    let scratch = Scratch::with_model(2);
    for (option, name) in [("", "faultscope.trace"), ("-o named", "named")] {
        let kept = format!("{name}.old");
        scratch.trace(option, WORK);
        let first = checksum(&scratch, name);
        scratch.trace(option, WORK);
        let second = checksum(&scratch, name);
        assert!(checksum(&scratch, &kept) == first && second != first);
        for _ in 0..2 {
            let mut failing = scratch.faultscope(&format!("trace {option} -- cat nosuch.gguf"));
            assert_eq!(failing.output().unwrap().status.code(), Some(1));
            assert_eq!(checksum(&scratch, &kept), second);
        }
    }
}

#[test]
fn a_trace_never_replaces_another_kind_of_file() {
    let scratch = Scratch::with_model(2);
    scratch.trace("-o earlier", WORK);
    write_filled(&scratch.path("raw"), b"", 1);
    fs::copy("/bin/true", scratch.path("engine")).unwrap();
    scratch.write("prompt", "Once upon a time");
    scratch.write("mine.old", "notes");
    fs::copy(scratch.path("earlier"), scratch.path("mine")).unwrap();
    symlink("model", scratch.path("link")).unwrap();
    let cases = [
        ("trace -o raw -- ./engine raw", "is an input"),
        ("trace -o engine -- ./engine", "is an input"),
        ("trace -o prompt -- ./engine --file=prompt", "is an input"),
        ("trace -o link -- ./engine -m link", "is an input"),
        ("trace -o earlier -- ./engine earlier", "is an input"),
        ("trace --json prompt -- ./engine prompt", "is an input"),
        // These are not among the arguments, but the engine may still open them.
        ("trace -o raw -- true", "not a trace"),
        ("trace -o link -- true", "model file"),
        ("trace -o mine -- true", "mine.old is not a trace"),
        ("trace --json earlier -- true", "is a trace"),
    ];
    assert_all_refused(&scratch, 125, &cases);
}

#[test]
fn a_report_or_a_budget_never_replaces_another_kind_of_file() {
    let scratch = Scratch::with_model(2);
    for name in ["run-1.trace", "run-2.trace"] {
        scratch.trace(&format!("{COLD} -o {name}"), WORK);
    }
    let table = scratch.printed("report run-1.trace");
    for (name, contents) in [
        ("config.json", "{\n  \"schema_version\": 1,\n  \"hidden_size\": 576\n}\n"),
        ("README.md", &format!("# Mine\n\n{table}")),
        ("index.html", "<!doctype html>\n<p>Mine</p>\n"),
        ("last.log", "mine"),
        ("power.log", "RAM 2000/7600MB CPU [1%@729] VDD_IN 4000mW/4000mW\n"),
    ] {
        scratch.write(name, contents);
    }
    scratch.write("runs.jsonl", "");
    let foreign = "not one of faultscope's reports";
    let cases = [
        ("budget -o run-1.trace run-2.trace", "is a trace"),
        ("report run-1.trace -o run-2.trace", "is a trace"),
        ("diff run-1.trace run-1.trace -o run-2.trace", "is a trace"),
        ("fit run-1.trace --json run-2.trace", "is a trace"),
        ("report run-1.trace -o config.json", foreign),
        ("report run-1.trace -o index.html", foreign),
        ("check run-1.trace --baseline run-2.trace --markdown README.md", foreign),
        ("import power.log -o README.md", "not a trace"),
        ("sweep -o . -- true", "last.log is not a sweep's"),
    ];
    assert_all_refused(&scratch, 2, &cases);
}

#[test]
fn a_budget_is_replaced_only_until_it_is_edited() {
    let scratch = Scratch::with_model(2);
    scratch.trace(COLD, WORK);
    let again = "budget faultscope.trace -o budget.toml";
    scratch.printed(again);
    let first = checksum(&scratch, "budget.toml");
    scratch.printed(&format!("{again} --margin 900%"));
    assert_ne!(checksum(&scratch, "budget.toml"), first);
    let generated = scratch.read("budget.toml");
    for edited in [generated.replace("MiB", "GiB"), generated.clone() + "# Why it is so wide\n"] {
        scratch.write("budget.toml", edited);
        let report = "report faultscope.trace -o budget.toml";
        assert_all_refused(&scratch, 2, &[(again, "has been edited"), (report, "not one of")]);
    }
}

#[test]
fn any_report_may_replace_any_other() {
    let scratch = Scratch::with_model(2);
    scratch.trace(&format!("{COLD} -o a"), WORK);
    scratch.trace("-o b", &format!("{WORK} sleep-ms:50"));
    scratch.printed("trace -o c -- true");
    let formats = "table json csv markdown html folded flamegraph d3 speedscope perfetto";
    let mut commands = Vec::new();
    for (command, formats) in [
        ("report a", formats),
        ("report b", "table flamegraph"),
        ("report c", "table"),
        ("diff a b", "table json markdown"),
        ("diff a a", "table markdown"),
        ("check b --baseline a --all", "table json markdown junit"),
        ("check a --baseline b", "table"),
    ] {
        commands
            .extend(words(formats).iter().map(|name| format!("{command} --format {name} -o out")));
    }
    // Each replaces what the one before it wrote.
    commands.extend(["fit a --no-calibrate --json out", "report a -o out"].map(str::to_owned));
    commands.extend(["man --dir man"; 2].map(str::to_owned));
    for arguments in commands {
        let output = scratch.output(&arguments);
        assert!(
            matches!(output.status.code(), Some(0 | 1)),
            "{arguments}: {}",
            text(&output.stderr)
        );
    }
}

#[test]
fn a_replaced_file_keeps_its_permissions_and_its_owner() {
    let scratch = Scratch::with_model(2);
    scratch.trace("", WORK);
    for (name, mode) in [("faultscope.trace", 0o600), ("run.json", 0o660)] {
        fs::set_permissions(scratch.path(name), fs::Permissions::from_mode(mode)).unwrap();
        chown(scratch.path(name), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    scratch.trace("", WORK);
    for (name, mode) in
        [("faultscope.trace", 0o600), ("faultscope.trace.old", 0o600), ("run.json", 0o660)]
    {
        let found = scratch.path(name).metadata().unwrap();
        assert_eq!((found.mode() & 0o777, found.uid(), found.gid()), (mode, NOBODY, NOBODY));
    }
}

#[test]
fn a_kill_while_keep_rotates_the_trace_leaves_it_whole() {
    let scratch = Scratch::with_model(2);
    let mut server = Server::start(&scratch, "model", 2);
    let mut tracer = scratch.attach(server.pid, "--keep 1s");
    let path = scratch.path("faultscope.trace");
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    let (mut first, mut before) = (fs::File::open(&path).unwrap(), Vec::new());
    first.read_to_end(&mut before).unwrap();
    assert_refused(&mut scratch.faultscope("trace -- true"), 125, &["still being recorded"]);
    wait_until("the trace has moved once", || {
        server.ask(2, 2);
        path.metadata().unwrap().ino() != first.metadata().unwrap().ino()
    });
    // `--keep` never overwrites a byte of a trace, so a kill cannot corrupt it at any point.
    let mut after = vec![0; before.len()];
    std::os::unix::fs::FileExt::read_exact_at(&first, &mut after, 0).unwrap();
    assert_eq!(crc32fast::hash(&after), crc32fast::hash(&before));

    let second = fs::File::open(&path).unwrap();
    let is_moving = || {
        let mut names = fs::read_dir(scratch.path("")).unwrap().map(|own| own.unwrap().file_name());
        names.any(|name| name.to_string_lossy().starts_with(".faultscope-"))
            || second.metadata().unwrap().nlink() == 0
    };
    // The rotation is too brief for `wait_until`'s polling, so this spins.
    wait_until("it moves again", || (0..1000).any(|_| is_moving() && tracer.kill().is_ok()));
    tracer.wait().unwrap();
    let report = scratch.replay("faultscope.trace");
    assert!(number(&report.json["dropped_ns"]) > 0 && items(&report.json["files"]).len() == 1);
    assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
}

/// Appends records as `docs/internals/trace-format.md` describes them.
fn append_chunk(trace: &mut Vec<u8>, records: &[u8]) {
    let mut deflater = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    deflater.write_all(records).unwrap();
    let data = deflater.finish().unwrap();
    let frame =
        [*b"\xfaCHK", (data.len() as u32).to_le_bytes(), crc32fast::hash(&data).to_le_bytes()];
    trace.extend([frame.as_flattened(), &data].concat());
}

fn record(kind: u8, later_ns: u64, fields: &[u8]) -> Vec<u8> {
    let leb128 = |number: u64| {
        let rests = std::iter::successors(Some(number), |rest| (*rest > 127).then_some(rest >> 7));
        Vec::from_iter(rests.map(|rest| (rest & 127) as u8 | if rest > 127 { 128 } else { 0 }))
    };
    let body = [&leb128(2 * later_ns), fields].concat();
    [vec![kind], leb128(body.len() as u64), body].concat()
}

/// The trace is generated: each span lasts a microsecond, and loads one page.
#[test]
fn a_trace_of_a_million_spans_opens_in_bounded_memory() {
    const SPANS: u64 = 1_000_000;
    const SPANS_PER_CHUNK: u64 = 2000;
    let mut trace = b"FAULTSCP\x02\0\0\0".to_vec();
    let header = r#"{"faultscope":"0","backend":"ebpf","command":[],"cold":false,"system":{"page_size":4096},
        "clock":{"monotonic_ns":0,"boottime_ns":0,"realtime_ns":0}}"#;
    append_chunk(&mut trace, header.as_bytes());
    let file = r#"{"fact":"file","id":0,"path":"m","size_bytes":1073741824,"tensors":[]}"#;
    append_chunk(&mut trace, &record(5, 0, file.as_bytes()));
    for chunk in 0..SPANS / SPANS_PER_CHUNK {
        let spans = (0..SPANS_PER_CHUNK).flat_map(|span| {
            let name = ["prefill", "decode"][span as usize % 2];
            let phase =
                format!(r#"{{"fact":"phase","name":"{name}","source":"markers","tokens":3}}"#);
            let later_ns = if span == 0 { chunk * SPANS_PER_CHUNK * 1000 } else { 500 };
            [record(5, later_ns, phase.as_bytes()), record(2, 500, &[0, 0, 6])].concat()
        });
        append_chunk(&mut trace, &Vec::from_iter(spans));
    }
    append_chunk(&mut trace, &record(5, SPANS * 1000, br#"{"fact":"end","exit_code":0}"#));
    let scratch = Scratch::new();
    scratch.write("long", trace);

    let mut limited = scratch.command("sh");
    limited.args(["-c", "ulimit -d 200000 && exec $0 report long -o long.json"]);
    run(limited.arg(program("faultscope")));
    let report = scratch.json("long.json");
    assert_eq!(report["complete"], true);
    for phase in &items(&report["phases"])[1..] {
        let figures = ["tokens", "duration_ns", "loaded_bytes"].map(|key| number(&phase[key]));
        assert_eq!(figures, [3, 1000, 4096].map(|each| each * SPANS / 2));
    }
    assert_eq!(items(&report["phases"]).len(), 3);
}
