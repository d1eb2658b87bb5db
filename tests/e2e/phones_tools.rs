//! A phone without root, over the real adb and adbd, with the real Perfetto. Its simpleperf is a
//! stand-in, whose samples are made up.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    process::{Child, Stdio},
};

use serde_json::Value;

use crate::{
    devices::{Device, Kind, with_device},
    filesystems::Mount,
    remote::refused,
    support::*,
};

const PHONE: Kind = Kind::Phone("perfetto");
const APP: &str = "com.example.chat";
const APP_UID: u32 = 10123;
const PRIVATE_MIB: u64 = 64;

/// `known-access` under the app's name, as a user whom the shell may not inspect.
struct App {
    launcher: Child,
    pid: u32,
}

impl App {
    /// Runs one of `stages` per call of `work`. With a limit, faultscope launches it in a cgroup.
    fn start(device: &Device, limit: Option<&str>, stages: &[&str]) -> Self {
        let scratch = &device.scratch;
        let _ = fs::hard_link(device.folder.join("known-access"), scratch.path(APP));
        let mut command = match limit {
            Some(limit) => scratch.faultscope(&format!(
                "trace --quiet --backend proc -o app.trace --memory-limit {limit} -- env"
            )),
            None => scratch.command("env"),
        };
        command.arg(format!("PATH=/usr/bin:{}", scratch.path("").display()));
        command.args(words(&format!("setpriv --reuid {APP_UID} {APP} say-pid wait")));
        stages.iter().for_each(|stage| _ = command.args(words(stage)).args(["say:done", "wait"]));
        let (launcher, pid) = start(&mut command);
        Self { launcher, pid: pid.trim().parse().unwrap() }
    }

    /// Runs the next stage, and returns the bytes that the kernel read from storage for it.
    fn work(&mut self) -> u64 {
        let pid = self.pid;
        let read_bytes = || {
            let io = fs::read_to_string(format!("/proc/{pid}/io")).unwrap();
            io.lines().find_map(|line| line.strip_prefix("read_bytes: ")?.parse::<u64>().ok())
        };
        let (before, mut line) = (read_bytes().unwrap(), String::new());
        writeln!(self.launcher.stdin.as_mut().unwrap()).unwrap();
        BufReader::new(self.launcher.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "done\n");
        read_bytes().unwrap() - before
    }
}

impl Drop for App {
    fn drop(&mut self) {
        let _ = self.launcher.wait();
    }
}

fn evict(device: &Device, model: &Path) {
    let input = format!("if={}", model.display());
    run(device.command("dd").args([&input, "iflag=nocache", "count=0"]));
}

/// Not cached, and in a folder that only the app may enter.
fn private_model(device: &Device, folder: &str) -> PathBuf {
    let folder = device.scratch.path(folder);
    chown(&folder, Some(APP_UID), None).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).unwrap();
    let model = folder.join("model");
    write_gguf(&model, PRIVATE_MIB);
    evict(device, &model);
    model
}

fn start_recording(device: &Device, options: &str) -> Child {
    let ready = device.scratch.path("ready");
    let _ = fs::remove_file(&ready);
    let mut tracer = device.tracer(&format!("--package {APP} --ready ready {options}"));
    let mut tracer = tracer.stderr(Stdio::piped()).spawn().unwrap();
    wait_until("it records", || ready.exists() || tracer.try_wait().unwrap().is_some());
    assert!(ready.exists(), "{:?}", tracer.wait_with_output());
    tracer
}

fn stop_recording(device: &Device, tracer: Child) -> Report {
    // faultscope polls for the app's threads every 50 ms.
    std::thread::sleep(std::time::Duration::from_millis(200));
    signal(tracer.id(), libc::SIGINT);
    let output = tracer.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    device.scratch.report(&output)
}

/// The report of one stage's work on the model, and the bytes that the kernel read for it.
fn record(device: &Device, model: &Path, limit: Option<&str>, actions: &str) -> (Report, u64) {
    evict(device, model);
    let stage = format!("open:{} {actions}", model.display());
    let mut app = App::start(device, limit, &[&stage]);
    let tracer = start_recording(device, "");
    let read_bytes = app.work();
    (stop_recording(device, tracer), read_bytes)
}

fn captures(device: &Device) -> usize {
    fs::read_dir(device.scratch.path("root/data/misc/perfetto-traces")).unwrap().count()
}

/// Fetches the capture with the command that faultscope printed, and imports it.
fn import_kept(device: &Device, stderr: &str, model: &Path) -> Report {
    let pull = stderr.lines().find_map(|line| line.split_once("fetch it with: ")).unwrap().1;
    run(&mut device.shell(&format!("{pull} kept.pftrace")));
    let (inode, copy) = (model.metadata().unwrap().ino(), model.display());
    device.scratch.printed(&format!("import kept.pftrace --inode {inode:x} --model {copy}"));
    device.scratch.replay("faultscope.trace")
}

fn make_profileable(device: &Device, pid: u32, faults: &[(&str, u64)]) {
    let sample = |(kind, ns): &(&str, u64)| {
        format!("sample:\n  event_type: {kind}-faults:u\n  time: {ns}\n  thread_id: {pid}\n")
    };
    let text = String::from_iter(faults.iter().map(sample)) + "lost_situation:\n  lost_count: 0\n";
    fs::write(device.folder.join("../../samples"), text).unwrap();
}

fn boot_time_ns() -> u64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes to `now`.
    unsafe { libc::clock_gettime(libc::CLOCK_BOOTTIME, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// No advice may need root, or an option that Perfetto cannot serve.
fn assert_advice_can_be_followed(report: &Report) {
    let advice = String::from_iter(items(&report.json["findings"]).iter().map(Value::to_string));
    for word in ["sudo", "--pin", "faultscope pin", "faultscope fit", "--recipe", "--phase-on"] {
        assert!(!advice.contains(word), "{advice}");
    }
}

#[test]
fn one_command_records_an_app_that_may_not_be_attached_to() {
    with_device(PHONE, |device| {
        let (perfetto, model) = (device.perfetto.as_ref().unwrap(), device.folder.join("model"));
        evict(device, &model);
        // Large libraries, of the app and on the phone's /vendor, must not be taken for models.
        let _vendor = Mount::new(&device.scratch, "-o loop vendor.img");
        let libraries = ["root/data/app/lib/arm64/libggml.so", "mount/libllvm.so"].map(|name| {
            let library = device.scratch.path(name);
            fs::create_dir_all(library.parent().unwrap()).unwrap();
            write_filled(&library, b"\x7fELF", 40);
            evict(device, &library);
            format!("open:{} populate ", library.display())
        });
        let load =
            libraries.concat() + &format!("open:{} map no-readahead scan:0:16", model.display());
        let mut app = App::start(device, None, &[&load, "evict scan:4:1"]);
        make_profileable(device, app.pid, &[]);
        let tracer = start_recording(device, "--phase decode=answering");
        let [loading, decoding] = ["load", "answering"].map(|section| {
            perfetto.begin_section(app.pid, section);
            let time_ns = boot_time_ns();
            app.work();
            time_ns
        });
        let faults =
            [("major", loading), ("major", loading), ("minor", loading), ("major", decoding)];
        make_profileable(device, app.pid, &faults);
        let report = stop_recording(device, tracer);
        assert_eq!(items(&report.json["files"]).len(), 1);
        assert_eq!(report.json["files"][0]["path"], "/data/local/tmp/model");
        assert_within(1.0, &report.phase("load")["loaded_bytes"], 16 * MIB);
        assert_eq!(
            named(&report.phase("decode")["tensors"], "blk.4.weight")["reloaded_bytes"],
            MIB
        );
        let majors = |name| number(&report.phase(name)["kernel_counts"]["major_faults"]);
        assert_eq!(["load", "decode"].map(majors), [2, 1]);
        assert!(report.phase("decode")["major_faults"].is_null());
        assert_advice_can_be_followed(&report);
        assert_eq!(captures(device), 0);
    });
}

fn bytes_agree_with_the_kernel(device: &Device, model: &Path) {
    let (ample, read_bytes) = record(device, model, None, "populate");
    assert_within(5.0, &ample.total()["loaded_bytes"], read_bytes);
    assert_within(5.0, &ample.total()["loaded_bytes"], PRIVATE_MIB * MIB);
    assert_eq!(ample.total()["reloaded_bytes"], 0);
    assert!(ample.warns_of("a copy as --model") && ample.warns_of("not profileable"));
    assert_advice_can_be_followed(&ample);
    let imported = import_kept(device, &ample.stderr, model);
    assert_eq!(named(&imported.total()["tensors"], "blk.39.weight")["loaded_bytes"], MIB);

    let (limited, read_bytes) =
        record(device, model, Some("40M"), "map scan:0:64 scan:0:64 scan:0:64");
    assert_within(5.0, &limited.total()["loaded_bytes"], read_bytes);
    assert_within(5.0, &limited.total()["reloaded_bytes"], read_bytes - PRIVATE_MIB * MIB);
    assert_eq!(limited.finding_ids(), ["thrashing"]);
    assert_advice_can_be_followed(&limited);
}

#[test]
fn a_private_models_bytes_match_the_kernels_on_large_folios() {
    with_device(PHONE, |device| {
        let model = private_model(device, &format!("root/data/data/{APP}"));
        bytes_agree_with_the_kernel(device, &model);
    });
}

#[test]
fn a_private_models_bytes_match_the_kernels_on_small_folios() {
    with_device(PHONE, |device| {
        let scratch = &device.scratch;
        fs::File::create(scratch.path("disk")).unwrap().set_len(128 * MIB).unwrap();
        run(scratch.command("mkfs.ext4").args(words("-q -b 4096 disk")));
        // ext4 has no large folios for a file whose data is journalled.
        let _mount = Mount::new(scratch, "-o loop,data=journal disk");
        bytes_agree_with_the_kernel(device, &private_model(device, "mount"));
    });
}

#[test]
fn scattered_pages_give_bounds_that_hold_and_no_verdict() {
    with_device(PHONE, |device| {
        let scatter = "scatter:300:1";
        let actions = format!("map no-readahead {scatter} evict {scatter} evict {scatter}");
        let (report, read_bytes) = record(device, &device.folder.join("model"), None, &actions);
        assert_within(5.0, &read_bytes.into(), 900 * page_size());
        for (key, pages) in [("loaded_bytes", 900), ("reloaded_bytes", 600)] {
            let bounds = &report.json["bounds"][key];
            let bounds = number(&bounds["at_least"])..=number(&bounds["at_most"]);
            assert!(bounds.contains(&(pages * page_size())), "{key}: {bounds:?}");
            assert!(report.total()[key].is_null());
        }
        assert_eq!(report.finding_ids(), ["inconclusive"]);
        assert!(report.stderr.contains("between") && !report.stderr.contains("no use seen"));
    });
}

#[test]
fn a_model_is_found_when_a_thread_loads_it_between_two_polls() {
    with_device(PHONE, |device| {
        let model = device.folder.join("model");
        let (report, _) = record(device, &model, None, "map no-readahead scatter:3:1");
        assert_eq!(report.json["files"][0]["path"], "/data/local/tmp/model");
    });
}

#[test]
fn a_capture_outlives_whatever_fails() {
    with_device(PHONE, |device| {
        refused(&mut device.tracer(&format!("--package {APP} --cold")), "--cold needs root");
        refused(&mut device.tracer("--package com.example.other"), "not installed");
        assert_eq!(captures(device), 0);
        let briefly = || device.tracer(&format!("--package {APP} --duration 300ms"));
        assert!(refused(&mut briefly(), "never ran").contains("adb pull"));

        // Too little of it is loaded for it to be taken for a model.
        let model = private_model(device, &format!("root/data/data/{APP}"));
        let open = format!("open:{} map no-readahead scan:0:2", model.display());
        let mut app = App::start(device, None, &[&open, "scan:2:2"]);
        let tracer = start_recording(device, "--duration 1s");
        app.work();
        let stderr = text(&tracer.wait_with_output().unwrap().stderr);
        assert!(stderr.contains("no model"), "{stderr}");
        assert_eq!(import_kept(device, &stderr, &model).total()["loaded_bytes"], 2 * MIB);

        let tracer = start_recording(device, "");
        app.work();
        signal(device.perfetto.as_ref().unwrap().service_pid(), libc::SIGKILL);
        assert!(text(&tracer.wait_with_output().unwrap().stderr).contains("adb pull"));
        assert_eq!(captures(device), 3);
    });
}

#[test]
fn perfetto_stops_when_faultscope_is_killed_on_the_phone() {
    with_device(PHONE, |device| {
        let perfetto = device.perfetto.as_ref().unwrap();
        fs::copy(program("faultscope"), device.folder.join("faultscope")).unwrap();
        let script = format!(
            "cd /data/local/tmp; echo $$; exec ./faultscope trace --package {APP} --ready ready"
        );
        let (mut shell, pid) = start(&mut device.shell(&format!("exec adb shell '{script}'")));
        wait_until("it records", || device.folder.join("ready").exists());
        assert!(perfetto.is_recording());
        signal(pid.trim().parse().unwrap(), libc::SIGKILL);
        wait_until("Perfetto stops", || !perfetto.is_recording());
        assert_eq!(captures(device), 1);
        shell.wait().unwrap();
    });
}

fn doctor(device: &Device, options: &str) -> Value {
    let output = device.faultscope(&format!("doctor --json {options}")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn doctor_says_what_the_phone_and_the_app_allow() {
    with_device(PHONE, |device| {
        let app = App::start(device, None, &[]);
        let allowed = || {
            let found = doctor(device, &format!("--package {APP}"));
            let ways = items(&found["capabilities"]).iter().rev().take(3).rev();
            Vec::from_iter(ways.map(|way| format!("{} {}", way["id"], way["available"]))).join(" ")
        };
        assert_eq!(allowed(), r#""app-attach" false "app-perfetto" true "app-simpleperf" false"#);
        make_profileable(device, app.pid, &[]);
        assert!(allowed().ends_with(r#""app-simpleperf" true"#));
    });
}

#[test]
fn the_self_test_passes_on_a_phone_with_root_and_without() {
    for access in ["root", "none"] {
        with_device(Kind::Phone(access), |device| {
            let test = &doctor(device, "--self-test")["self_test"];
            assert!(items(&test["checks"]).iter().all(|check| check["passed"] == true), "{test}");
            assert_eq!(items(&test["checks"]).len(), 5);
        });
    }
}
