//! The pager without root, where a thread inside the engine releases the pages.

use std::{fs, os::unix::fs::chown};

use crate::{backends::as_nobody, support::*};

/// Traces `command`, which runs as nobody in the limit and owns the model.
fn traced_as_nobody(scratch: &Scratch, limit: &str, command: &str) -> Report {
    chown(scratch.path("model"), Some(NOBODY), None).unwrap();
    // This copies the programs to where nobody may run them.
    as_nobody(scratch, "");
    let options = format!("--passive --model model --memory-limit {limit}");
    scratch.trace(&options, &format!("run-as:{NOBODY} {command}"))
}

/// The threads of a process that have this name.
pub fn threads_named(pid: u32, name: &str) -> usize {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    tasks
        .filter(|task| {
            fs::read_to_string(task.path().join("comm")).is_ok_and(|own| own.trim() == name)
        })
        .count()
}

fn mebibytes(report: &Report, key: &str) -> u64 {
    number(&report.total()[key]) / MIB
}

/// Eight passes over 128 MiB, in a limit of 96.
fn assert_part_stays(report: &Report) {
    // The kernel alone re-reads all 128 MiB in each pass.
    assert!(
        mebibytes(report, "reloaded_bytes") < 7 * 105,
        "{}",
        mebibytes(report, "reloaded_bytes")
    );
}

#[test]
fn a_dense_model_keeps_its_part_without_a_lock() {
    let scratch = Scratch::with_model(128);
    let pass =
        String::from_iter((0..16).map(|part| format!("scan:{}:8 spin-ms:5 sleep-ms:5 ", part * 8)));
    let command = format!(
        "./faultscope pin --model model -- ./known-access open:model map {}",
        pass.repeat(8)
    );
    let report = traced_as_nobody(&scratch, "96M", &command);
    assert!(report.stderr.contains("kept without a lock and"), "{}", report.stderr);
    assert!(report.stderr.contains("MiB read ahead"), "{}", report.stderr);
    assert_part_stays(&report);
}

#[test]
fn an_app_that_includes_the_header_is_paged_too() {
    let scratch = Scratch::with_model(128);
    fs::copy(
        in_repository("profiler/pager/faultscope_pager.h"),
        scratch.path("faultscope_pager.h"),
    )
    .unwrap();
    scratch.compile(
        include_str!("../native/paged.c"),
        "-Wall -Wextra -Wconversion -Werror -pthread -o app",
    );
    run(scratch.command("g++").args(words("-Wall -Wextra -Werror -x c++ -fsyntax-only source.c")));
    let report = traced_as_nobody(&scratch, "96M", "./app");
    assert_eq!(report.stdout, "");
    assert_part_stays(&report);
}

#[test]
fn copied_weights_are_released_so_that_the_rest_is_never_re_read() {
    let scratch = Scratch::with_model(96);
    let actions = "open:model populate spin-ms:500 repack-slowly:33:63 scan:0:32 scan:0:32";
    let report = traced_as_nobody(
        &scratch,
        "136M",
        &format!("./faultscope pin --model model -- ./known-engine {actions}"),
    );
    assert!(report.stderr.contains("released once the engine had copied it"), "{}", report.stderr);
    assert_eq!(mebibytes(&report, "reloaded_bytes"), 0);
    assert!(
        (32..42).contains(&scratch.cached_mebibytes("model")),
        "{}",
        scratch.cached_mebibytes("model")
    );
}

#[test]
fn someone_elses_model_is_left_to_the_kernel_and_that_is_said() {
    let scratch = Scratch::with_model(128);
    as_nobody(&scratch, "");
    let command = "./faultscope pin --model model -- ./known-access open:model map scan:0:128";
    let report = scratch
        .trace("--passive --model model --memory-limit 96M", &format!("run-as:{NOBODY} {command}"));
    assert!(report.stderr.contains("only its owner may release the pages of"), "{}", report.stderr);
    assert!(mebibytes(&report, "loaded_bytes") < 136, "the pager must read nothing of its own");
}
