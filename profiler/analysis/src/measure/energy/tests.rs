//! Energy from known power curves. The capture crate's `power` tests cover the sensor readers.

use faultscope_trace::{
    Fact, PhaseSource,
    power::{Quantity, Rail},
};

use super::*;
use crate::measure::constructed::TraceBuilder;

const SECOND: u64 = 1_000_000_000;
const INTERVAL: u64 = SECOND / 10;

/// `load` for 2 s, then `decode` of 10 tokens for 2 s. `value` is given the reading's number.
fn report(quantity: Quantity, value: impl Fn(u64) -> Option<f64>) -> Report {
    let mut run = TraceBuilder::with_file(1 << 20);
    let rail = Rail {
        source: "test".into(),
        name: "IN".into(),
        counted: true,
        quantity,
        interval_ns: INTERVAL,
    };
    run.at(
        0,
        Fact::Sensors(Sensors { rails: vec![rail], idle_watts: Some(1.0), ..Sensors::default() }),
    );
    let phase = |name: &str, tokens| Fact::Phase {
        name: name.into(),
        source: PhaseSource::Markers,
        tokens,
    };
    run.at(1000, phase("load", None)).at(2 * SECOND, phase("decode", Some(10)));
    // Every seventh time stamp comes twice.
    for number in (0..=40).flat_map(|number| vec![number; 1 + usize::from(number % 7 == 0)]) {
        run.at(
            number * INTERVAL,
            Fact::Reading(Reading { rails: vec![(0, value(number))], ..Reading::default() }),
        );
    }
    run.at(4 * SECOND, Fact::StepEnd).report()
}

fn joules(report: &Report) -> [Option<f64>; 2] {
    let of = |name| report.phase(name).unwrap().row.measures.energy_joules;
    [of("load"), of("decode")].map(|joules| joules.map(|joules| (joules * 100.0).round() / 100.0))
}

#[test]
fn a_ramp_gives_each_figure() {
    let report = report(Quantity::Watts, |number| Some(number as f64));
    assert_eq!(joules(&report), [Some(20.0), Some(60.0)]);
    let energy = &report.phase("decode").unwrap().row.energy;
    let figures = [
        energy.mean_watts,
        energy.peak_watts,
        energy.joules_per_token,
        energy.joules_per_token_above_idle,
    ];
    assert_eq!(figures.map(|figure| (figure.unwrap() * 10.0).round()), [300.0, 400.0, 60.0, 58.0]);
    assert!(energy.energy_flags.is_empty());
    assert_eq!(report.phases[0].row.energy.energy_flags, [TOO_SHORT]);
}

#[test]
fn a_counter_may_wrap_but_not_start_again() {
    let counter = |number| Some((number as f64 * 0.5 + 2.0) % 16.0);
    assert_eq!(
        joules(&report(Quantity::Joules { wraps_at: Some(16.0) }, counter)),
        [Some(10.0); 2]
    );
    assert_eq!(joules(&report(Quantity::Joules { wraps_at: None }, counter)), [Some(10.0), None]);
}

#[test]
fn a_glitch_is_bridged_and_a_sensor_that_vanishes_is_not() {
    let glitches = |number| match number {
        5 => Some(-3.0),
        12 | 13 => None,
        _ => Some(5.0),
    };
    assert_eq!(joules(&report(Quantity::Watts, glitches)), [Some(10.0); 2]);
    assert_eq!(joules(&report(Quantity::Watts, |_| Some(-0.01))), [Some(0.0); 2]);
    let vanished = report(Quantity::Watts, |number| (number < 30).then_some(5.0));
    assert_eq!(joules(&vanished), [Some(10.0), None]);
    assert_eq!(vanished.total.row.energy.energy_flags, [SENSOR_GAP]);
}
