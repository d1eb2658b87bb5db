//! A phone without root, over the real adb and adbd. Its Perfetto and simpleperf are stand-ins, and
//! what they deliver is made up.

use std::{
    fs,
    os::unix::{fs::MetadataExt, process::CommandExt},
    process::{Child, Command, Stdio},
};

use serde_json::Value;

use crate::{
    devices::{Device, Kind, with_device},
    remote::refused,
    support::*,
};

const PHONE: Kind = Kind::Phone("perfetto");
const APP: &str = "com.example.chat";
const PRIVATE_INODE: u64 = 0xfff_fff1;

/// As a user of its own, whom the shell may not inspect.
fn start_app(device: &Device) -> Child {
    let mut app = Command::new(device.folder.join("known-access"));
    start(app.arg0(APP).uid(10123).args(["say:ready", "wait"])).0
}

/// The app loads `mebibytes` in `load` and one more in `decode`, while another process loads more.
fn write_capture(device: &Device, pid: u32, inode: u64, mebibytes: u64) {
    let load = |pid, time, inode: u64, mebibyte: u64| {
        let fields = format!("dev 8:1 ino {inode:x} ofs={} order=8", mebibyte * MIB);
        format!("a-{pid} [000] ..... {time}: mm_filemap_add_to_page_cache: {fields}\n")
    };
    let begin =
        |time, name| format!("a-{pid} [000] ..... {time}: tracing_mark_write: B|{pid}|{name}\n");
    let mut text = begin("9.000000", "load");
    text.extend((0..mebibytes).map(|mebibyte| load(pid, "9.100000", inode, mebibyte)));
    text.extend((0..300).map(|mebibyte| load(1, "9.200000", 0xfff_fff2, mebibyte)));
    text += &(begin("10.000000", "answering") + &load(pid, "10.500000", inode, 3));
    fs::write(device.folder.join("../../capture"), text).unwrap();
}

fn make_profileable(device: &Device, pid: u32) {
    let sample = |(kind, ms): (&str, u64)| {
        format!("sample:\n  event_type: {kind}-faults:u\n  time: {ms}000000\n  thread_id: {pid}\n")
    };
    let faults = [("major", 9100), ("major", 9101), ("minor", 9102), ("major", 10400)];
    let text = faults.map(sample).concat() + "lost_situation:\n  lost_count: 0\n";
    fs::write(device.folder.join("../../samples"), text).unwrap();
}

#[test]
fn one_command_records_an_app_that_may_not_be_attached_to() {
    with_device(PHONE, |device| {
        let mut app = start_app(device);
        write_capture(device, app.id(), device.folder.join("model").metadata().unwrap().ino(), 16);
        make_profileable(device, app.id());
        let options = format!("--package {APP} --phase decode=answering --ready ready");
        let tracer = device.tracer(&options).stderr(Stdio::piped()).spawn().unwrap();
        wait_until("it records", || device.scratch.path("ready").exists());
        std::thread::sleep(std::time::Duration::from_millis(200));
        signal(tracer.id(), libc::SIGINT);
        let report = device.scratch.report(&tracer.wait_with_output().unwrap());
        assert_eq!(items(&report.json["files"]).len(), 1);
        assert_eq!(report.json["files"][0]["path"], "/data/local/tmp/model");
        assert_eq!(report.phase("load")["loaded_bytes"], 16 * MIB);
        assert_eq!(
            named(&report.phase("decode")["tensors"], "blk.3.weight")["reloaded_bytes"],
            MIB
        );
        let majors = |name| number(&report.phase(name)["kernel_counts"]["major_faults"]);
        assert_eq!(["load", "decode"].map(majors), [2, 1]);
        assert!(report.phase("decode")["major_faults"].is_null());
        assert_eq!(
            fs::read_dir(device.folder.join("../../misc/perfetto-traces")).unwrap().count(),
            0
        );
        app.wait().unwrap();
    });
}

#[test]
fn a_private_model_is_told_by_what_the_app_loaded() {
    with_device(PHONE, |device| {
        let tracer =
            |more: &str| device.tracer(&format!("--package {APP} --duration 300ms {more}"));
        write_capture(device, 2, PRIVATE_INODE, 40);
        refused(&mut tracer(""), "never ran");
        refused(&mut tracer("--cold"), "--cold needs root");
        refused(&mut device.tracer("--package com.example.other"), "not installed");
        let mut app = start_app(device);
        refused(&mut tracer(""), "loaded no model");
        write_capture(device, app.id(), PRIVATE_INODE, 40);
        let unnamed = device.scratch.traced(&mut tracer(""));
        assert_eq!(unnamed.total()["loaded_bytes"], 41 * MIB);
        assert!(unnamed.warns_of("give a copy") && unnamed.warns_of("not profileable"));
        assert!(unnamed.total()["kernel_counts"].is_null());
        write_gguf(&device.folder.join("copy"), 40);
        let copied = device.scratch.traced(&mut tracer("--model copy"));
        assert_eq!(named(&copied.total()["tensors"], "blk.39.weight")["loaded_bytes"], MIB);
        app.wait().unwrap();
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
        let mut app = start_app(device);
        let allowed = || {
            let found = doctor(device, &format!("--package {APP}"));
            let ways = items(&found["capabilities"]).iter().rev().take(3).rev();
            Vec::from_iter(ways.map(|way| format!("{} {}", way["id"], way["available"]))).join(" ")
        };
        assert_eq!(allowed(), r#""app-attach" false "app-perfetto" true "app-simpleperf" false"#);
        make_profileable(device, app.id());
        assert!(allowed().ends_with(r#""app-simpleperf" true"#));
        app.wait().unwrap();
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
