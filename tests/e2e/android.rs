//! Android's peculiarities, reproduced on plain Linux.

use std::{fs, io::Write, process::Stdio};

use rawzip::{Header, extra_fields::ExtraFieldId};

use crate::support::*;

/// As Gradle does: uncompressed, and padded to a 16 KiB boundary by an extra field.
fn write_apk(scratch: &Scratch) {
    const NAME: &str = "lib/arm64-v8a/libengine.so";
    const ALIGNMENT: u16 = 16 << 10;
    const FRAMING_BYTES: usize = 30 + 4;
    let mut field = ALIGNMENT.to_le_bytes().to_vec();
    field.resize(usize::from(ALIGNMENT) - FRAMING_BYTES - NAME.len(), 0);
    let mut archive =
        rawzip::ZipArchiveWriter::new(fs::File::create(scratch.path("app.apk")).unwrap());
    let entry =
        archive.new_file(NAME).extra_field(ExtraFieldId::new(0xd935), &field, Header::LOCAL);
    let (mut entry, config) = entry.unwrap().start().unwrap();
    let mut writer = config.wrap(&mut entry);
    writer.write_all(&fs::read(program("known-engine")).unwrap()).unwrap();
    let (_, descriptor) = writer.finish().unwrap();
    entry.finish(descriptor).unwrap();
    archive.finish().unwrap();
}

#[test]
fn a_library_inside_an_apk_gets_probes_and_named_stacks() {
    let scratch = Scratch::with_model(8);
    write_apk(&scratch);
    let actions = "open:model map no-readahead decode-in-apk:5";
    let report = scratch.trace_engine("--stacks --cold --model model", actions);
    assert_eq!(report.total()["tokens"], 5);
    let folded =
        scratch.printed("report faultscope.trace --format folded --by stack --weight faults");
    let in_library = folded.lines().filter_map(|line| line.split_once(";touch_in_library "));
    assert_eq!(
        in_library.map(|(_, faults)| faults.parse::<u64>().unwrap()).sum::<u64>(),
        5,
        "{folded}"
    );
    // The engine maps its library twice, and each call must still count once.
    assert_eq!(scratch.trace_engine("--backend perf", actions).total()["tokens"], 5);
}

/// The engine sets the pointers' top byte only on arm64.
#[test]
fn tagged_pointers_are_followed() {
    let actions =
        "tag-pointers load-model open:model populate repack:4:8 decode:6 decode:1:1:1 use-copy:0:8";
    let report = Scratch::with_model(16).trace_engine("", actions);
    assert_eq!(["prefill", "decode"].map(|name| number(&report.phase(name)["tokens"])), [6, 3]);
    assert_eq!(number(&report.json["files"][0]["copied_bytes"]), 8 * MIB);
    assert_within(10.0, &report.total()["copied_bytes"], 8 * MIB);
}

#[test]
fn a_kill_from_user_space_is_blamed_on_memory_only_during_thrashing() {
    let scratch = Scratch::with_model(64);
    for (limit, is_for_memory) in [("32M", true), ("256M", false)] {
        let mut tracer = scratch.tracer(&format!("--model model --memory-limit {limit} --"));
        let actions =
            format!("open:model map phase:decode {} say-pid wait", "step:1 scan:0:64 ".repeat(5));
        let (mut tracer, pid) =
            start(tracer.arg(program("known-access")).args(words(&actions)).stderr(Stdio::piped()));
        let _still_open = tracer.stdin.take();
        signal(pid.trim().parse().unwrap(), libc::SIGKILL);
        let report = scratch.finish(tracer);
        assert_eq!(report.finding_ids()[0] == "killed", is_for_memory, "{limit}");
        assert_eq!(report.json["killed_for_memory"], false);
    }
}

#[test]
fn atrace_sections_are_phases_whether_or_not_atrace_is_on() {
    let actions = "section:0 open:model map scan:0:16 section-end section:3 section-end section:1 \
                   section:2 scan:0:4 section:3 section-end section-end section:2 section-end section-end";
    for actions in [actions.to_owned(), actions.replace("section", "traced-section")] {
        let report = Scratch::with_model(16).trace_engine("--phase decode=generate*", &actions);
        assert_eq!(report.working_phases(), ["startup", "load", "decode"]);
        assert_eq!(["tokens", "steps"].map(|key| number(&report.phase("decode")[key])), [2, 2]);
        assert_within(2.0, &report.phase("decode")["working_set_bytes"], 4 * MIB);
    }
}

/// The device is /dev/null under a GPU's name, in a private mount namespace.
#[test]
fn an_open_gpu_is_no_offload_without_a_library_that_computes_on_it() {
    let scratch = Scratch::with_model(64);
    write_filled(&scratch.path("libOpenCL.so"), b"\x7fELF", 1);
    let trace = |library: &str| {
        let script = r#"mkdir -p dev && mount -t tmpfs none dev && touch dev/null dev/kgsl-3d0 &&
            mount --bind /dev/null dev/null && mount --bind /dev/null dev/kgsl-3d0 &&
            mount --move dev /dev && exec "$0" "$@""#;
        let mut tracer = scratch.tracer("-- unshare --mount sh -c");
        let actions = format!(
            "open:/dev/kgsl-3d0 hold {library} load-model open:model map process:4 scan:0:16 \
             process:1 scan:0:16 process:1 sleep-ms:1200"
        );
        scratch.traced(tracer.arg(script).arg(program("known-engine")).args(words(&actions)))
    };
    let drawing = trace("");
    assert_eq!(drawing.json["gpu_device"], "/dev/kgsl-3d0");
    assert_eq!(drawing.finding_ids(), ["healthy"]);
    assert_within(2.0, &drawing.phase("decode")["working_set_bytes"], 16 * MIB);
    assert!(drawing.phase_names().contains(&"idle"));
    assert_eq!(trace("open:libOpenCL.so map-as-code").finding_ids(), ["gpu-offload"]);
}

#[test]
fn the_self_test_measures_everything_as_root() {
    let printed = Scratch::new().printed("doctor --self-test");
    assert!(printed.contains("Passed: 5 of 5"), "{printed}");
}
