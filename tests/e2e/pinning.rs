//! `pin` and `trace --pin`. `cargo xtask bench-pager` measures their speed.

use std::{
    fs,
    io::Write,
    os::unix::fs::FileExt,
    process::{Child, Stdio},
    time::Duration,
};

use crate::{backends, bad_input::assert_refused, engines::llama_on, support::*};

fn reloaded_per_token(report: &Report) -> u64 {
    number(&report.phase("decode")["reloaded_bytes"]) / number(&report.phase("decode")["tokens"])
}

#[test]
fn a_cyclic_scan_re_reads_only_what_does_not_fit() {
    let scratch = Scratch::with_model(128);
    let pass = String::from_iter((0..16).map(|part| format!("scan:{}:8 sleep-ms:10 ", part * 8)));
    let actions =
        format!("open:model map {pass} {pass} phase:decode {}", format!("step:1 {pass}").repeat(4));
    let report = scratch.trace("--model model --memory-limit 96M --pin auto", &actions);
    let pinning = &report.json["pinning"];
    assert!(
        (68 * MIB..78 * MIB).contains(&number(&pinning["locked_bytes"]))
            && pinning["reads_ahead"] == true,
        "{pinning}"
    );
    assert!(reloaded_per_token(&report) < 80 * MIB, "{}", reloaded_per_token(&report));
}

/// Starts a pinned engine that has scanned its model, and goes on to `actions` after a line of
/// input. Returns the tracer and the pid of its side process, which locks the pages.
fn start_pinned(scratch: &Scratch, actions: &str) -> (Child, u32) {
    let mut tracer = scratch.tracer("--model model --memory-limit 128M --pin auto --");
    tracer.arg(program("known-access")).args(words("open:model map scan:0:128 say:ready wait"));
    let (tracer, _) = start(tracer.args(words(actions)).stderr(Stdio::piped()));
    let pinner = side_process_of(tracer.id());
    wait_until("most of the limit is locked", || locked_mebibytes(pinner) >= 90);
    (tracer, pinner)
}

pub fn side_process_of(faultscope: u32) -> u32 {
    let is_pinner = |pid: &u32| {
        status_field(*pid, "PPid") == Some(faultscope.to_string())
            && text(&fs::read(format!("/proc/{pid}/cmdline")).unwrap()).contains("--role")
    };
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let mut pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.find(is_pinner).expect("the side process runs")
}

fn locked_mebibytes(pinner: u32) -> u64 {
    let locked = status_field(pinner, "VmLck").expect("the side process is alive");
    words(&locked)[0].parse::<u64>().unwrap() >> 10
}

#[test]
fn an_engine_that_grows_gets_the_memory_back() {
    let scratch = Scratch::with_model(128);
    let actions = "allocate:10 wait ".repeat(10) + "sleep-ms:300 say:alive";
    let (mut tracer, pinner) = start_pinned(&scratch, &actions);
    // Each step fits in the 20 MiB that are left unlocked, so a slow machine only takes longer.
    for heap in (10..=100).step_by(10) {
        writeln!(tracer.stdin.as_mut().unwrap()).unwrap();
        wait_until("the heap's growth is unlocked", || locked_mebibytes(pinner) + heap <= 108);
    }
    let report = scratch.finish(tracer);
    assert_eq!(report.stdout, "alive\n");
    assert_eq!(report.json["killed_for_memory"], false);
    assert!(!report.warns_of("--pin ended early"));
    assert!(number(&report.json["pinning"]["locked_bytes"]) < 28 * MIB);
}

#[test]
fn an_engine_that_grows_at_once_is_not_the_one_to_be_killed() {
    let scratch = Scratch::with_model(128);
    let (tracer, _) = start_pinned(&scratch, "allocate:100 say:alive");
    let report = scratch.finish(tracer);
    assert_eq!(report.stdout, "alive\n");
    assert_eq!(report.json["killed_for_memory"], false);
}

#[test]
fn a_side_process_that_is_killed_costs_only_the_pinning() {
    let scratch = Scratch::with_model(128);
    let (tracer, pinner) = start_pinned(&scratch, "say:alive");
    signal(pinner, libc::SIGKILL);
    let report = scratch.finish(tracer);
    assert_eq!((report.status, report.stdout.as_str()), (Some(0), "alive\n"));
    assert!(report.warns_of("side process was killed") && report.json["pinning"].is_null());
}

#[test]
fn a_plan_that_cannot_work_is_refused_before_the_command_runs() {
    let scratch = Scratch::with_model(64);
    let mut too_much =
        scratch.faultscope("trace --model model --memory-limit 48M --pin 46M -- echo ran");
    assert_refused(&mut too_much, 125, &["would get the engine killed", "auto"]);
    scratch.trace("-o heavy.trace", "open:model map allocate:32 phase:decode scan:0:64");
    let mut known = scratch.faultscope(
        "trace --model model --memory-limit 48M --pin 20M --pin-from heavy.trace -- echo ran",
    );
    assert_refused(&mut known, 125, &["would get the engine killed"]);
    assert_refused(
        &mut backends::as_nobody(&scratch, "pin --model model"),
        2,
        &["refused to lock 64 MiB", "ulimit -l"],
    );
    assert_refused(
        &mut scratch.faultscope("trace --pin auto -- echo ran"),
        125,
        &["--pin", "--model"],
    );
}

#[test]
fn by_itself_it_holds_a_running_engines_model_until_either_ends() {
    let scratch = Scratch::with_model(32);
    let (mut engine, _) = scratch.start("known-access", "open:model map say:ready wait");
    for ends_first in ["pin", "engine"] {
        let (mut pin, line) = start(
            scratch
                .faultscope(&format!("pin --pid {} --size 50%", engine.id()))
                .stderr(Stdio::inherit()),
        );
        assert!(line.starts_with("16 MiB pinned"), "{line}");
        assert_eq!(status_field(pin.id(), "VmLck").unwrap(), "16384 kB");
        match ends_first {
            "pin" => signal(pin.id(), libc::SIGINT),
            _ => drop(engine.stdin.take()),
        }
        assert!(pin.wait().unwrap().success());
    }
    assert!(engine.wait().unwrap().success());
}

#[test]
fn a_model_that_the_engine_drops_is_unlocked_within_a_second_and_locked_when_remapped() {
    for drop_it in ["unmap", "exec"] {
        let scratch = Scratch::with_model(32);
        let actions = format!("open:model map say:ready wait {drop_it} wait open:model map wait");
        let (mut engine, _) = scratch.start("known-access", &actions);
        let (mut pin, _) = start(&mut scratch.faultscope(&format!("pin --pid {}", engine.id())));
        assert_eq!(locked_mebibytes(pin.id()), 32);
        writeln!(engine.stdin.as_mut().unwrap()).unwrap();
        let is_mapped = || {
            fs::read_to_string(format!("/proc/{}/maps", engine.id())).unwrap().contains("/model")
        };
        wait_until("the engine drops it", || !is_mapped());
        std::thread::sleep(Duration::from_secs(1));
        assert_eq!(locked_mebibytes(pin.id()), 0, "{drop_it}");
        writeln!(engine.stdin.as_mut().unwrap()).unwrap();
        wait_until("it is held again", || locked_mebibytes(pin.id()) == 32);
        drop(engine.stdin.take());
        assert!(engine.wait().unwrap().success() && pin.wait().unwrap().success());
    }
}

#[test]
fn an_idle_engines_page_table_is_not_scanned_however_large_its_model() {
    let scratch = Scratch::new();
    write_gguf(&scratch.path("model"), 2);
    fs::File::options().write(true).open(scratch.path("model")).unwrap().set_len(8 << 30).unwrap();
    let mut pin = scratch.faultscope("pin --model model --memory-limit 96M --");
    pin.arg(program("known-access")).args(words("open:model map scan:0:200 say:ready wait"));
    let (mut pin, _) = start(pin.stderr(Stdio::null()));
    let pinner = side_process_of(pin.id());
    wait_until("most of the limit is locked", || locked_mebibytes(pinner) >= 60);
    std::thread::sleep(Duration::from_secs(1));
    let reads = || {
        let counts = fs::read_to_string(format!("/proc/{pinner}/io")).unwrap();
        counts.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse::<u64>().ok()).unwrap()
    };
    let before = reads();
    std::thread::sleep(Duration::from_secs(1));
    // Scanning the engine's pagemap would take 4,000 reads; one poll of its memory takes a dozen.
    assert!(reads() - before < 200, "{}", reads() - before);
    drop(pin.stdin.take());
    assert!(pin.wait().unwrap().success());
}

#[test]
fn every_page_of_a_pinned_model_is_unevictable() {
    const UNEVICTABLE: u64 = 1 << 18;
    let scratch = Scratch::with_model(64);
    // The kernel's own readahead leaves folios of many sizes.
    scratch.trace("--cold --model model", "open:model map scan:0:64");
    let (mut pin, line) = start(&mut scratch.faultscope("pin --model model"));
    assert!(line.starts_with("64 MiB pinned;"), "{line}");
    let word = |path: &str, index: u64| {
        let mut word = [0; 8];
        fs::File::open(path).unwrap().read_exact_at(&mut word, index * 8).unwrap();
        u64::from_ne_bytes(word)
    };
    // It has several mappings of the model, and only one is locked.
    let maps = fs::read_to_string(format!("/proc/{}/smaps", pin.id())).unwrap();
    let before_lock = maps.split_once(" lo ").unwrap().0;
    let address =
        before_lock.lines().rfind(|line| line.ends_with("/model")).unwrap().split('-').next();
    let first = u64::from_str_radix(address.unwrap(), 16).unwrap() / page_size();
    let pagemap = format!("/proc/{}/pagemap", pin.id());
    let frames =
        (first..first + 64 * MIB / page_size()).map(|page| word(&pagemap, page) & ((1 << 55) - 1));
    // The kernel marks pages in batches, one for each CPU, and evicting a file flushes those.
    scratch.evict("model");
    let evictable =
        frames.filter(|&frame| word("/proc/kpageflags", frame) & UNEVICTABLE == 0).count();
    signal(pin.id(), libc::SIGINT);
    assert!(pin.wait().unwrap().success());
    assert_eq!(evictable, 0);
}

#[test]
fn with_a_command_it_passes_on_signals_and_the_exit_status() {
    let scratch = Scratch::with_model(8);
    let mut pin = scratch.faultscope("pin --model model --");
    let (mut pin, _) =
        start(pin.arg(program("known-access")).args(words("say:ready sleep-ms:60000")));
    signal(pin.id(), libc::SIGTERM);
    assert_eq!(pin.wait().unwrap().code(), Some(128 + libc::SIGTERM));
    assert_refused(
        &mut scratch.faultscope("pin --model model -- no-such-engine"),
        127,
        &["not found"],
    );
    assert_refused(&mut scratch.faultscope("pin -- echo ran"), 125, &["--model"]);
    let mut too_small = scratch.faultscope("pin --model model --memory-limit 80 -- echo ran");
    assert_refused(&mut too_small, 125, &["512M or 80%"]);
}

#[test]
fn only_an_engine_that_repacks_what_cannot_fit_gets_the_no_repack_advice() {
    let scratch = Scratch::with_model(64);
    for (work, is_told) in [("repack:1:16", true), ("scan:1:16", false)] {
        let mut pin = scratch.faultscope("pin --model model --memory-limit 60M --");
        let actions = format!("open:model map spin-ms:500 {work} spin-ms:200");
        let output = pin.arg(program("known-engine")).args(words(&actions)).output().unwrap();
        assert_eq!(
            text(&output.stderr).contains("--no-repack"),
            is_told,
            "{}",
            text(&output.stderr)
        );
    }
}

#[test]
#[ignore = "needs cargo xtask models"]
fn llama_writes_the_same_text_and_re_reads_far_less() {
    let scratch = Scratch::new();
    // In a smaller model, the engine's heap leaves the pager too little to make a clear difference.
    let llama = |options| llama_on("smollm2-135m-f16.gguf", &scratch, options, "");
    let (plain, pinned) = (llama(""), llama("--memory-limit 80% --pin auto"));
    assert_eq!(pinned.stdout, plain.stdout);
    let least = number(&plain.phase("decode")["working_set_bytes"])
        - number(&pinned.json["pinning"]["room_bytes"]);
    assert!(
        reloaded_per_token(&pinned) < least + 48 * MIB,
        "{} against {least}",
        reloaded_per_token(&pinned)
    );
    // With more memory than this, how much the kernel keeps by itself is a matter of chance.
    let unpinned = llama("--memory-limit 80%");
    let [pinned, unpinned] = [&pinned, &unpinned].map(reloaded_per_token);
    assert!(pinned < unpinned / 4 * 3, "{pinned} against {unpinned}");
}
