//! Generated logs, in the forms that Jetson releases write.

use std::io::Cursor;

use faultscope_analysis::{Listing, Report, advice::assess};

use super::*;

const START: &str = "RAM 2448/62840MB (lfb 9x4MB) SWAP 0/31420MB (cached 0MB) CPU [2%@729,0%@2201,off] \
                     EMC_FREQ 0%@204 GR3D_FREQ 0%@[305,611] cv0@-256C cpu@47.5C tj@51.25C";

/// 10 s at 4 lines a second, in which the total goes from 5 to 15 W.
fn log(line: impl Fn(u64, f64) -> String) -> String {
    (0..=40).map(|tick| line(tick, 5000.0 + 250.0 * tick as f64) + "\n").collect()
}

fn stamp(tick: u64) -> String {
    format!("12-31-2025 23:59:{:02}", 40 + (tick + 2) / 4)
}

fn agx(tick: u64, milliwatts: f64) -> String {
    let rail = |name, share: f64| format!("{name} {:.0}mW/1mW", milliwatts * share);
    let cpu = if tick == 9 { "VDD_CPU_CV -397mW/1mW".to_owned() } else { rail("VDD_CPU_CV", 0.2) };
    let (gpu, system, memory) =
        (rail("VDD_GPU_SOC", 0.5), rail("VIN_SYS_5V0", 0.3), rail("VDDQ_VDD2_1V8AO", 0.1));
    format!("{} {START} {gpu} {cpu} {system} NC 0mW/0mW {memory} NC 0mW/0mW", stamp(tick))
}

fn read(log: &[u8], tegrastats: Options) -> Result<Report> {
    let mut trace = Vec::new();
    crate::import(log, &crate::Options { tegrastats, ..Default::default() }, &mut trace)?;
    assess(&mut Reader::new(Cursor::new(trace))?, Listing::FULL)
}

#[track_caller]
fn assert_joules(report: &Report, expected: f64) {
    let joules = report.total.row.measures.energy_joules.unwrap();
    assert!((joules / expected - 1.0).abs() < 0.01, "{joules}");
}

#[test]
fn an_agx_log_reads_the_same_however_it_was_saved() {
    let clean = log(agx);
    let saved = [
        clean.clone(),
        format!("\u{feff}Run 3, MAXN\r\n\r\n{}", clean.replace('\n', "\r\n\r\n")),
        clean.to_lowercase(),
        clean.replace('\n', &format!("{:400}\r", "")),
        clean.replace("51.25C", "51.25C/60C"),
        clean.replace(' ', ";").replace('.', ","),
    ];
    for text in saved {
        let report = read(text.as_bytes(), Options::default()).unwrap();
        assert_joules(&report, 100.0);
        assert_eq!(report.system.page_size, None);
        let thermal = report.thermal.unwrap();
        let figures = [thermal.peak_celsius, thermal.highest_cpu_mhz, thermal.highest_gpu_mhz];
        assert_eq!(figures, [Some(51.25), Some(2201.0), Some(611.0)]);
    }
}

#[test]
fn a_nano_counts_its_input_alone_in_old_and_new_forms() {
    let interval = || Options { interval: Some(Duration::from_millis(250)), ..Options::default() };
    for unit in ["/1", "mW/1mW", "mW/1mW/2mW"] {
        let log = log(|_, total| {
            format!("{START} VDD_IN {total}{unit} VDD_CPU_GPU_CV 900{unit} VDD_SOC 800{unit}")
        });
        assert_joules(&read(log.as_bytes(), interval()).unwrap(), 100.0);
        assert!(
            read(log.as_bytes(), Options::default()).unwrap().warnings[0].contains("--interval")
        );
    }
}

#[test]
fn a_log_finds_its_place_on_a_trace_in_any_time_zone() {
    let folder = tempfile::tempdir().unwrap();
    let onto = |realtime: &str| {
        let since_epoch = humantime::parse_rfc3339(realtime)
            .unwrap()
            .duration_since(std::time::UNIX_EPOCH)
            .unwrap();
        let mut header = faultscope_analysis::constructed::header();
        header.clock.realtime_ns = since_epoch.as_nanos() as u64;
        let path = folder.path().join("run.trace");
        let mut writer = Writer::new(std::fs::File::create(&path).unwrap(), &header).unwrap();
        let sensors = Sensors { power_mode: Some("MAXN".into()), ..Sensors::default() };
        writer.write(&Event { time_ns: 0, kind: Fact::Sensors(sensors).into() }).unwrap();
        writer
            .write(&Event { time_ns: 4_000_000_000, kind: Fact::End(Outcome::default()).into() })
            .unwrap();
        writer.flush().unwrap();
        read(log(agx).as_bytes(), Options { onto: Some(path), ..Options::default() })
    };
    // The log begins at 23:59:40.625, so this trace lasts from 9 W to 13 W.
    let report = onto("2025-12-31T18:29:44.625Z").unwrap();
    assert_joules(&report, 44.0);
    assert_eq!(report.total.row.duration_ns, 4_000_000_000);
    assert!(report.warnings.iter().any(|warning| warning.contains("taken as UTC+05:30")));
    assert_eq!(report.thermal.unwrap().power_mode.as_deref(), Some("MAXN"));
    assert!((6.0..8.0).contains(&report.power.unwrap().idle_watts.unwrap()));
    assert!(onto("2025-12-31T18:35:00Z").unwrap_err().to_string().contains("do not overlap"));
}

#[test]
fn two_logs_in_one_file_are_refused() {
    let error = read(log(agx).repeat(2).as_bytes(), Options::default()).unwrap_err();
    assert!(error.to_string().contains("backwards at sample 42"), "{error}");
}
