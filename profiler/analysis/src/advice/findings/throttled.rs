//! The device slowed itself down.

use crate::measure::{Finding, Report};

pub fn find(report: &Report) -> Option<Finding> {
    let thermal = report.thermal.as_ref().filter(|thermal| thermal.throttled == Some(true))?;
    let mut message = "The device was throttled".to_owned();
    if !thermal.throttled_phases.is_empty() {
        message += &format!(" in {}", thermal.throttled_phases.join(", "));
    }
    message += &thermal
        .peak_celsius
        .map_or(String::new(), |celsius| format!(", and reached {celsius:.0} °C"));
    if let Some((lowest, highest)) = thermal.lowest_cpu_mhz.zip(thermal.highest_cpu_mhz) {
        message += &format!("; its fastest core ran at {lowest:.0} to {highest:.0} MHz");
    }
    let advice =
        "Let it cool, or choose a lower power mode, before comparing this run with another.";
    let whole = |figure: Option<f64>| figure.map(|figure| figure as u64);
    let finding = Finding::new("throttled", message + ".", advice)
        .with("peak_celsius", whole(thermal.peak_celsius))
        .with("lowest_cpu_mhz", whole(thermal.lowest_cpu_mhz));
    Some(finding)
}
