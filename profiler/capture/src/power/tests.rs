//! The real readers on constructed sysfs trees. Time is counted, not waited for.

use std::fs;

use faultscope_analysis::{Report, constructed::TraceBuilder};

use super::*;

const INTERVAL: Duration = Duration::from_millis(100);
/// The energy of [`watts`] over its 10 s.
const JOULES: f64 = 100.0;

/// A ramp from 5 to 15 W.
fn watts(tick: u64) -> f64 {
    5.0 + tick as f64 / 10.0
}

fn joules_until(tick: u64) -> f64 {
    5f64.midpoint(watts(tick)) * tick as f64 / 10.0
}

struct Tree(tempfile::TempDir);

impl Tree {
    fn put(&self, path: &str, value: impl ToString) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, value.to_string() + "\n").unwrap();
    }

    /// Each rail draws its share of the ramp.
    fn ina3221(&self, chip: u8, rails: &[(&str, f64)], tick: u64) {
        let chip = format!("sys/class/hwmon/hwmon{chip}");
        self.put(&format!("{chip}/name"), "ina3221");
        for (number, (name, share)) in
            (1..).zip(rails).chain([(7, &("sum of shunt voltages", 9.0))])
        {
            self.put(&format!("{chip}/in{number}_label"), name);
            self.put(&format!("{chip}/in{number}_input"), 5000);
            self.put(&format!("{chip}/curr{number}_input"), (watts(tick) * share * 200.0).round());
        }
    }
}

/// Lets `write` set the tree before each of 101 readings.
fn record(write: impl Fn(&Tree, u64)) -> Report {
    let tree = Tree(tempfile::tempdir().unwrap());
    write(&tree, 0);
    record_board(Board::find(tree.0.path(), INTERVAL), |tick| write(&tree, tick))
}

fn record_board(mut board: Board, before: impl Fn(u64)) -> Report {
    let mut run = TraceBuilder::with_file(1);
    run.at(0, Fact::Sensors(board.sensors.clone()));
    for tick in 0..=100 {
        before(tick);
        run.at(tick * INTERVAL.as_nanos() as u64, Fact::Reading(board.read()));
    }
    run.at(run.now_ns, Fact::StepEnd).report()
}

#[track_caller]
fn assert_known(report: &Report) {
    let joules = report.total.row.measures.energy_joules.unwrap();
    assert!((joules / JOULES - 1.0).abs() < 0.01, "{joules}");
}

#[test]
fn an_agx_adds_three_rails_and_a_nano_has_one() {
    let agx = record(|tree, tick| {
        let glitch = if tick == 40 { -1.0 } else { 1.0 };
        tree.ina3221(
            1,
            &[("VDD_GPU_SOC", 0.5 * glitch), ("VDD_CPU_CV", 0.2), ("VIN_SYS_5V0", 0.3)],
            tick,
        );
        tree.ina3221(2, &[("NC", 1.0), ("VDDQ_VDD2_1V8AO", 0.1), ("NC", 1.0)], tick);
    });
    assert_known(&agx);
    assert_eq!(agx.power.unwrap().rails.len(), 4);
    assert_known(&record(|tree, tick| {
        tree.ina3221(0, &[("VDD_IN", 1.0), ("VDD_CPU_GPU_CV", 0.4), ("VDD_SOC", 0.3)], tick);
    }));
    let partial = record(|tree, tick| tree.ina3221(0, &[("VDD_GPU_SOC", 1.0)], tick));
    assert!(partial.total.row.measures.energy_joules.is_none());
}

#[test]
fn a_sensor_that_vanishes_leaves_no_figure() {
    let report = record(|tree, tick| match tick {
        ..60 => tree.ina3221(0, &[("VDD_IN", 1.0)], tick),
        _ => drop(fs::remove_dir_all(tree.0.path().join("sys"))),
    });
    assert_eq!(report.total.row.energy.energy_flags, ["sensor-gap"]);
    let before = report.power.unwrap().curve.mean_watts(0..5_000_000_000).unwrap();
    assert!((before - 7.5).abs() < 0.01, "{before}");
}

#[test]
fn rapl_wraps_and_counts_no_zone_twice() {
    assert_known(&record(|tree, tick| {
        for (zone, name, share) in [
            ("intel-rapl:0", "package-0", 0.9),
            ("intel-rapl:0:0", "core", 0.5),
            ("intel-rapl:0:1", "dram", 0.1),
            ("intel-rapl:1", "psys", 2.0),
            ("intel-rapl-mmio:0", "package-0", 0.9),
        ] {
            let zone = format!("sys/class/powercap/{zone}");
            tree.put(&format!("{zone}/name"), name);
            tree.put(&format!("{zone}/max_energy_range_uj"), 30_000_000);
            tree.put(
                &format!("{zone}/energy_uj"),
                (joules_until(tick) * share * 1e6) as u64 % 30_000_000,
            );
        }
    }));
}

#[test]
fn a_pixels_rails_repeat_their_time_stamps() {
    assert_known(&record(|tree, tick| {
        let tick = tick - tick % 2;
        let (ms, half) = (tick * 100, (joules_until(tick) * 5e5) as u64 + 7_000_000);
        for (device, rail) in ["S2M_VDD_CPUCL2", "S1S_VDD_CAM"].iter().enumerate() {
            tree.put(
                &format!("sys/bus/iio/devices/iio:device{device}/energy_value"),
                format!("t={ms}\nCH0(T={ms})[{rail}], {half}"),
            );
        }
    }));
}

#[test]
fn a_battery_reads_the_same_in_any_unit_and_sign_and_not_on_usb() {
    let phone = |per_amp: f64, per_volt: f64, online: u8| {
        record(|tree, tick| {
            let put = |file: &str, value: String| {
                tree.put(&format!("sys/class/power_supply/{file}"), value)
            };
            put("battery/type", "Battery".into());
            put("battery/voltage_now", (4.0 * per_volt).to_string());
            put("battery/current_now", (watts(tick) / 4.0 * per_amp).round().to_string());
            put("usb/type", "USB_PD".into());
            put("usb/online", online.to_string());
        })
    };
    for (per_amp, per_volt) in [(1e6, 1e6), (-1e6, 1e6), (-1e3, 1e6), (1e3, 1e3)] {
        assert_known(&phone(per_amp, per_volt, 0));
    }
    let plugged = phone(1e6, 1e6, 1).total.row;
    assert_eq!(
        (plugged.measures.energy_joules, plugged.energy.energy_flags),
        (None, vec!["external-power"])
    );
}

#[test]
fn nvidia_cards_add_up() {
    let (sender, lines) = mpsc::channel();
    let round = |tick| {
        for card in 0..2 {
            sender
                .send(format!("{card}, {:.2}, 61, 1980, 0x0000000000000001", watts(tick) / 2.0))
                .unwrap();
        }
        sender.send("2, [N/A], 40, 300, [N/A]".to_owned()).unwrap();
    };
    (0..2).for_each(|_| round(0));
    let mut board = Board::default();
    board.add(nvidia::from_lines(lines, 0).unwrap());
    let report = record_board(board, round);
    assert_known(&report);
    assert_eq!(report.thermal.unwrap().throttled, Some(false));
}

#[test]
fn a_throttled_run_is_named_with_its_power_mode() {
    let board = |state: u8| {
        record(|tree, _| {
            for (file, value) in [
                ("sys/class/thermal/thermal_zone0/type", "cpu-thermal"),
                ("sys/class/thermal/thermal_zone0/temp", "97500"),
                ("sys/class/thermal/thermal_zone1/type", "cv0-thermal"),
                ("sys/class/thermal/thermal_zone1/temp", "-256000"),
                ("sys/class/thermal/thermal_zone2/type", "cpu-hw-trip-0"),
                ("sys/class/thermal/thermal_zone2/temp", "105000"),
                ("sys/class/thermal/cooling_device0/type", "pwm-fan"),
                ("sys/class/thermal/cooling_device0/cur_state", "3"),
                ("sys/class/thermal/cooling_device1/type", "cpufreq-cpu0"),
                ("sys/class/thermal/cooling_device1/cur_state", &state.to_string()),
                ("sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq", "729600"),
                ("var/lib/nvpmodel/status", "pmode:0002 fmode:quiet"),
                (
                    "etc/nvpmodel.conf",
                    "< POWER_MODEL ID=0 NAME=MAXN >\n< POWER_MODEL ID=2 NAME=MODE_30W >",
                ),
            ] {
                tree.put(file, value);
            }
        })
    };
    let (cool, hot) = (board(0), board(2));
    assert!(cool.findings.iter().all(|finding| finding.id != "throttled"));
    assert!(hot.findings[0].message.contains("reached 98 °C"), "{:?}", hot.findings);
    assert_eq!(hot.thermal.unwrap().power_mode.as_deref(), Some("MODE_30W"));
    assert!(hot.total.row.measures.energy_joules.is_none());
}

#[test]
fn thors_total_is_on_a_chip_of_its_own() {
    assert_known(&record(|tree, tick| {
        tree.ina3221(0, &[("VDD_GPU", 0.4), ("VDD_CPU_SOC_MSS", 0.3), ("VIN_SYS_5V0", 0.2)], tick);
        tree.put("sys/class/hwmon/hwmon1/name", "ina238");
        tree.put("sys/class/hwmon/hwmon1/label", "VIN");
        tree.put("sys/class/hwmon/hwmon1/in1_input", 20_000);
        tree.put("sys/class/hwmon/hwmon1/curr1_input", (watts(tick) * 50.0).round());
    }));
}

#[test]
fn only_over_current_during_the_run_is_throttling() {
    let is_throttled = |events_after: u64| {
        let tree = Tree(tempfile::tempdir().unwrap());
        tree.put("sys/devices/system/cpu/cpufreq/policy0/scaling_cur_freq", 1_728_000);
        tree.put("sys/class/hwmon/hwmon3/oc3_event_cnt", 27);
        let board = Board::find(tree.0.path(), INTERVAL);
        let report =
            record_board(board, |_| tree.put("sys/class/hwmon/hwmon3/oc3_event_cnt", events_after));
        report.thermal.unwrap().throttled
    };
    assert_eq!([27, 28].map(is_throttled), [Some(false), Some(true)]);
}
