//! Tests that change the whole system, and so are built only for the guests of `cargo xtask vm`.

use std::fs;

use crate::{backends, support::*};

/// A kernel setting, put back when dropped.
struct Setting(&'static str, String);

impl Setting {
    fn change(path: &'static str, value: &str) -> Self {
        assert!(std::env::var_os("FAULTSCOPE_TEST_GUEST").is_some(), "this is not a guest");
        let before = fs::read_to_string(path).unwrap();
        fs::write(path, value).unwrap();
        Self(path, before)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(self.0, &self.1).unwrap();
    }
}

#[test]
fn under_adbd_the_command_does_not_inherit_its_protection_from_being_killed() {
    let scratch = Scratch::new();
    let score = |variable: &str| {
        let script = r#"echo -950 > /proc/self/oom_score_adj; exec "$0" trace --quiet -- cat /proc/self/oom_score_adj"#;
        let mut shell = scratch.command("sh");
        shell.args(["-c", script]).arg(program("faultscope")).env(variable, "/system");
        text(&shell.output().unwrap().stdout)
    };
    assert_eq!(["ANDROID_ROOT", "OTHER_ROOT"].map(score), ["0\n", "-950\n"]);
}

#[test]
fn a_breakpoint_counts_every_hit_once_despite_signals() {
    let scratch = Scratch::with_model(1);
    let recipes = r#"
        [[recipe]]
        engine = "interrupted"
        symbols = "counted_call"
        adds_token_to = "arg0"

        [[recipe]]
        engine = "interrupted"
        symbols = "run_batch"
        step = "prefill"
        batch = "arg0"
    "#;
    scratch.write("recipes.toml", recipes);
    let report = scratch.trace_engine(
        "--ptrace --phase-source breakpoints --recipe recipes.toml",
        "open:model map interrupted-calls:10:1000",
    );
    let prefill = report.phase("prefill");
    assert_eq!(["steps", "tokens"].map(|key| number(&prefill[key])), [10, 10_000]);
}

#[test]
fn the_demo_runs_where_perf_events_are_denied() {
    // Debian's and Android's kernels refuse every perf event at this level.
    let _denied = Setting::change("/proc/sys/kernel/perf_event_paranoid", "3");
    let scratch = Scratch::new();
    let [cold, _] = backends::demo_as_nobody(&scratch);
    assert_eq!(cold.json["backend"], "proc");
    assert!(cold.warns_of("perf_event_paranoid=2"));
    let (found, missing) = backends::doctor(&mut backends::as_nobody(&scratch, "doctor --json"));
    assert!(found["backend"] == "proc" && missing.contains(&"perf-faults".to_owned()));
}

#[test]
fn a_limit_works_from_a_cgroup_that_holds_faultscope_itself() {
    let (scratch, own) = (Scratch::with_model(48), "/sys/fs/cgroup/delegated");
    fs::create_dir(own).unwrap();
    let in_cgroup = |before: &str| {
        let mut shell = scratch.command("sh");
        shell.args(["-c", &format!(r#"echo $$ > {own}/cgroup.procs; {before} "$0" "$@"; exit"#)]);
        shell
            .arg(program("faultscope"))
            .args(words("trace --json run.json --memory-limit 50% --model model --"));
        shell.arg(program("known-access")).args(words("open:model map scan:0:48 scan:0:48"));
        shell
    };
    let alone = scratch.traced(&mut in_cgroup("exec"));
    assert_eq!(alone.total()["pattern"], "loop");
    let beside_its_shell = in_cgroup("").output().unwrap();
    assert!(text(&beside_its_shell.stderr).contains("the only process"));
    let under_adbd = scratch.traced(in_cgroup("").env("ANDROID_ROOT", "/system"));
    assert_eq!(under_adbd.total()["pattern"], "loop");
    assert_eq!(fs::read_to_string(format!("{own}/cgroup.subtree_control")).unwrap().trim(), "");
    fs::remove_dir(own).expect("no cgroup is left below it");
}

#[test]
fn an_ftrace_capture_agrees_with_a_live_trace() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("tracing")).unwrap();
    run(scratch.command("mount").args(words("-t tracefs tracefs tracing")));
    let control =
        |file: &str, value: &str| fs::write(scratch.path("tracing").join(file), value).unwrap();
    control("buffer_size_kb", "8192");
    // Scans run to the file's end, so that no readahead is under way when they evict or exit.
    for (mebibytes, actions, pattern) in [
        (32, "scan:0:32", "sequential"),
        (16, "scan:0:16 evict scan:0:16 evict scan:0:16", "loop"),
        (64, "scatter:60:1", "random"),
    ] {
        write_gguf(&scratch.path("model"), mebibytes);
        let actions = format!("open:model map {actions}");
        let live = scratch.trace("--cold --model model", &actions);
        run(scratch.command(program("known-access")).args(words("open:model map evict")));
        control("trace", "");
        control("events/filemap/mm_filemap_add_to_page_cache/enable", "1");
        control("events/filemap/mm_filemap_delete_from_page_cache/enable", "1");
        run(scratch.command(program("known-access")).args(words(&actions)));
        control("events/filemap/enable", "0");
        scratch.write("capture.txt", fs::read(scratch.path("tracing/trace")).unwrap());
        let import = format!(
            "import capture.txt --model model --page-size {} -o imported.trace",
            page_size()
        );
        run(&mut scratch.faultscope(&import));
        let imported = scratch.replay("imported.trace");
        for key in ["loaded_bytes", "reloaded_bytes", "pattern"] {
            assert_eq!(imported.total()[key], live.total()[key], "{key} of {actions}");
        }
        // ftrace's text does not show that an event was enabled if it never fired.
        let evicted = Some(number(&live.total()["evicted_bytes"])).filter(|&bytes| bytes > 0);
        assert_eq!(imported.total()["evicted_bytes"].as_u64(), evicted);
        assert_eq!(imported.total()["pattern"], pattern);
        assert!(imported.total()["major_faults"].is_null());
    }
    run(scratch.command("umount").arg("tracing"));
}

#[test]
fn faults_on_swap_are_told_from_faults_on_the_model() {
    let scratch = Scratch::with_model(8);
    assert!(std::env::var_os("FAULTSCOPE_TEST_GUEST").is_some(), "this is not a guest");
    write_filled(&scratch.path("swap"), &[], 64);
    run(scratch.command("sh").args(["-c", "chmod 600 swap && mkswap swap && swapon swap"]));
    let _no_swap_readahead = Setting::change("/proc/sys/vm/page-cluster", "0");
    // A hard limit would kill the program whenever all its pages were on their way to the disk.
    let cgroup = "/sys/fs/cgroup/squeezed";
    fs::create_dir(cgroup).unwrap();
    let trace = |high: &str| {
        fs::write(format!("{cgroup}/memory.high"), high).unwrap();
        let mut tracer = scratch.tracer("--model model -- sh -c");
        tracer.arg(format!(r#"echo $$ > {cgroup}/cgroup.procs; exec "$0" "$@""#));
        let actions = words("open:model map scan:0:8 phase:work churn:32");
        scratch.traced(tracer.arg(program("known-access")).args(actions))
    };
    let (short, ample) = (trace("18M"), trace("max"));
    run(scratch.command("swapoff").arg("swap"));
    fs::remove_dir(cgroup).unwrap();
    assert_eq!(short.finding_ids()[0], "swapping");
    let work = short.phase("work");
    assert!(
        number(&work["swap_faults"]) * 10 >= number(&work["kernel_counts"]["major_faults"]) * 9,
        "{work}"
    );
    assert!(!ample.finding_ids().contains(&"swapping") && ample.total()["swap_faults"] == 0);
}

#[test]
fn a_copy_in_zram_stalls_the_phase_that_uses_it() {
    let scratch = Scratch::with_model(32);
    assert!(std::env::var_os("FAULTSCOPE_TEST_GUEST").is_some(), "this is not a guest");
    fs::write("/sys/block/zram0/disksize", "128M").unwrap();
    run(scratch.command("sh").args(["-c", "mkswap /dev/zram0 && swapon /dev/zram0"]));
    let actions = "phase:load open:model read-copy:0:32 page-out-copy phase:calm \
                   phase:decode step:1 use-copy:8:8";
    let report = scratch.trace("", actions);
    run(scratch.command("swapoff").arg("/dev/zram0"));
    fs::write("/sys/block/zram0/reset", "1").unwrap();
    let decode = report.phase("decode");
    assert!(number(&decode["swap_stall_ns"]) > 0 && report.phase("calm")["swap_stall_ns"] == 0);
    let stall_of = |name| named(&decode["tensors"], name)["swap_stall_ns"].as_u64();
    assert!(stall_of("blk.9.weight") > Some(0) && stall_of("blk.20.weight").is_none());
    assert!(number(&report.json["memory_breakdown"]["swapped_bytes"]) >= 16 * MIB);
    assert_eq!(report.finding_ids()[0], "swapping");
}
