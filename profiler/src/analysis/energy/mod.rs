//! Energy, from the sensors' readings.

mod result;

pub use result::*;

use super::Report;
use crate::trace::power::{Reading, Sensors};

/// What the first pass keeps of the sensors.
#[derive(Default)]
pub struct Readings {}

impl Readings {
    pub fn describe(&mut self, _: Sensors) {}

    pub fn add(&mut self, _time_ns: u64, _: Reading) {}

    /// Fills in a report that is otherwise whole.
    pub fn apply(&self, report: &mut Report) {
        let none = "no power sensor was read";
        report.power = report.unmeasured.note("power", Err(none));
        for row in
            report.phases.iter_mut().map(|phase| &mut phase.row).chain([&mut report.total.row])
        {
            for key in [
                "mean_watts",
                "peak_watts",
                "joules_per_token",
                "tokens_per_joule",
                "energy_above_idle_joules",
                "joules_per_token_above_idle",
            ] {
                row.measures.unmeasured.note::<()>(key, Err(none));
            }
        }
    }
}
