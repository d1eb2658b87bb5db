//! Energy through `trace`, from a constructed sysfs tree. No real sensor is read.

use std::fs;

use crate::support::*;

const RAIL: &str = "board/sys/class/hwmon/hwmon0";

/// A Nano at 5 V, drawing 2 W.
pub fn put_board(scratch: &Scratch) {
    fs::create_dir_all(scratch.path(RAIL)).unwrap();
    for (file, value) in [
        ("name", "ina3221"),
        ("in1_label", "VDD_IN"),
        ("in1_input", "5000"),
        ("curr1_input", "400"),
    ] {
        fs::write(scratch.path(RAIL).join(file), value).unwrap();
    }
}

#[test]
fn energy_is_in_the_same_rows_as_faults_and_in_every_output() {
    let scratch = Scratch::with_model(2);
    put_board(&scratch);
    let script = format!(
        r#"echo 2000 > new; mv new {RAIL}/curr1_input; sleep 1; exec "$0" open:model map phase:blink phase:decode step:5 sleep-ms:500"#
    );
    let mut tracer = scratch.tracer("--sensor-root board -- sh -c");
    let report = scratch.traced(tracer.arg(script).arg(program("known-access")));
    let decode = report.phase("decode");
    let seconds = real(&decode["duration_ns"]) / 1e9;
    for (key, expected) in [
        ("energy_joules", 10.0 * seconds),
        ("peak_watts", 10.0),
        ("joules_per_token", 2.0 * seconds),
        ("energy_above_idle_joules", 8.0 * seconds),
    ] {
        assert!((real(&decode[key]) / expected - 1.0).abs() < 0.01, "{key}: {}", decode[key]);
    }
    assert_eq!(report.phase("blink")["energy_flags"][0], "too-short");
    for (arguments, phrase) in [
        ("", "per J"),
        ("--format html", "mean W"),
        ("--format markdown", "VDD_IN"),
        ("--format perfetto", "power"),
    ] {
        assert!(
            scratch.printed(&format!("report faultscope.trace {arguments}")).contains(phrase),
            "{arguments}"
        );
    }
    scratch.trace("--no-power -o unpowered", "phase:decode step:1");
    assert!(scratch.printed("diff faultscope.trace unpowered").contains("joules_per_token"));
    for (limits, status) in [
        ("decode]\nmean_watts = 10.5", 0),
        ("decode]\nmean_watts = 9.5", 1),
        ("blink]\nmean_watts = 99", 1),
    ] {
        scratch.write("budget", format!("[phase.{limits}"));
        assert_eq!(
            scratch.output("check faultscope.trace --budget budget").status.code(),
            Some(status)
        );
    }
}

#[test]
fn with_no_sensor_it_is_null_until_a_log_is_added() {
    let scratch = Scratch::with_model(2);
    let report =
        scratch.trace("--sensor-root nowhere", "open:model map phase:decode step:1 sleep-ms:400");
    assert_eq!(report.total()["unmeasured"]["energy_joules"], "no power sensor was found");
    scratch.write("log", "RAM 1/2MB VDD_IN 7000mW/7000mW VDD_SOC 900mW/900mW\n".repeat(600));
    scratch.printed("import log --onto faultscope.trace --interval 100ms --lead 1s");
    let powered = scratch.replay("faultscope.trace");
    assert!((real(&powered.phase("decode")["mean_watts"]) - 7.0).abs() < 0.01);
    assert_eq!(powered.total()["duration_ns"], report.total()["duration_ns"]);
}
