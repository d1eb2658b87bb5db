//! `pin` with a model that fits: what it reads ahead of the engine, and what it leaves alone.
//! `cargo xtask bench-pager start` measures the time.

use std::{io::Write, os::unix::fs::chown, process::Child, thread::sleep, time::Duration};

use serde_json::json;

use crate::{backends::as_nobody, pinning::side_process_of, support::*};

/// Far longer than the pager takes to read these files.
const A_WHILE: Duration = Duration::from_millis(600);

fn start_cold(scratch: &Scratch, files: &[&str], options: &str, actions: &str) -> Child {
    for name in files {
        chown(scratch.path(name), Some(NOBODY), None).unwrap();
        scratch.evict(name);
    }
    start(&mut as_nobody(scratch, &format!("pin {options} -- ./known-access {actions}"))).0
}

fn finish(mut pin: Child) {
    drop(pin.stdin.take());
    assert!(pin.wait().unwrap().success());
}

#[test]
fn a_cold_model_is_read_before_the_engine_asks_but_not_its_lookup_table() {
    let scratch = Scratch::new();
    let tensor = |start: u64, end: u64| json!({ "dtype": "U8", "shape": [(end - start) * MIB], "data_offsets": [start * MIB, end * MIB] });
    let table = json!({ "layers.0.weight": tensor(0, 15), "lm_head.weight": tensor(15, 31), "embed_tokens.weight": tensor(31, 63) });
    write_table(&scratch.path("model"), table, 64);
    let pin = start_cold(&scratch, &["model"], "--model model", "say:ready wait");
    wait_until("the weights are read", || scratch.cached_mebibytes("model") >= 32);
    sleep(A_WHILE);
    // Readahead may go a little way into the table.
    assert!(scratch.cached_mebibytes("model") < 48);
    finish(pin);
}

#[test]
fn of_two_models_only_the_one_that_is_opened_is_read() {
    let scratch = Scratch::with_model(16);
    write_gguf(&scratch.path("other"), 16);
    let options = "--model model --model other";
    let pin = start_cold(
        &scratch,
        &["model", "other"],
        options,
        "say:ready open:other spin-ms:1000 wait",
    );
    wait_until("the open one is read", || scratch.cached_mebibytes("other") == 16);
    sleep(A_WHILE);
    assert_eq!(scratch.cached_mebibytes("model"), 0);
    finish(pin);
}

#[test]
fn an_engine_that_reads_its_model_has_none_of_it_locked() {
    let scratch = Scratch::with_model(32);
    let mut pin = scratch.faultscope("pin --model model --");
    let actions = "open:model read-copy:0:32 close say:ready wait";
    let (pin, _) = start(pin.arg(program("known-access")).args(words(actions)));
    sleep(A_WHILE);
    assert_eq!(status_field(side_process_of(pin.id()), "VmLck").unwrap(), "0 kB");
    finish(pin);
}

#[test]
fn after_an_eviction_the_weights_come_back_at_the_next_request_and_no_sooner() {
    let scratch = Scratch::with_model(32);
    let actions = "open:model map no-readahead scan:0:32 spin-ms:500 sleep-ms:500 evict say:idle wait scan:0:1 spin-ms:300 wait";
    let mut pin = start_cold(&scratch, &["model"], "--model model", actions);
    sleep(A_WHILE);
    assert_eq!(scratch.cached_mebibytes("model"), 0);
    writeln!(pin.stdin.as_mut().unwrap()).unwrap();
    wait_until("all is read back", || scratch.cached_mebibytes("model") == 32);
    finish(pin);
}

#[test]
fn with_room_for_both_copies_the_model_stays_cached_for_the_next_start() {
    let scratch = Scratch::with_model(32);
    let mut pin = scratch.faultscope("pin --model model --");
    run(pin
        .arg(program("known-engine"))
        .args(words("open:model map spin-ms:300 repack-slowly:1:31")));
    assert_eq!(scratch.cached_mebibytes("model"), 32);
}

#[test]
fn a_known_engine_is_kept_from_copying_only_what_would_not_fit() {
    let scratch = Scratch::with_model(64);
    std::os::unix::fs::symlink("/bin/sh", scratch.path("llama-cli")).unwrap();
    scratch.write("script", "echo \"=$LLAMA_ARG_NO_REPACK\"");
    for (limit, command, printed) in [
        ("64M", "./llama-cli script", "=1\n"),
        ("256M", "./llama-cli script", "=\n"),
        ("64M", "./llama-cli script --no-repack", "=\n"),
        ("64M", "sh script", "=\n"),
    ] {
        let output =
            scratch.output(&format!("pin --model model --memory-limit {limit} -- {command}"));
        assert_eq!(text(&output.stdout), printed, "{limit} {command}");
        assert_eq!(text(&output.stderr).contains("LLAMA_ARG_NO_REPACK=1"), printed == "=1\n");
    }
}
