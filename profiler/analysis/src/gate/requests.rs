//! Limits on a percentile of the requests, such as `time_to_first_token_ns.p99`.

use faultscope_text::input::suggestion;

use crate::measure::{Report, Request, RequestFigure, Unit};

const PERCENTILES: [(&str, usize); 4] = [("p50", 50), ("p90", 90), ("p99", 99), ("max", 100)];

#[derive(Clone, Copy)]
pub struct RequestMeasure {
    figure: RequestFigure,
    percentile: (&'static str, usize),
}

impl RequestMeasure {
    pub fn named(key: &str) -> Result<Self, String> {
        let all = Request::FIGURES
            .into_iter()
            .flat_map(|figure| PERCENTILES.map(|percentile| Self { figure, percentile }));
        all.clone().find(|measure| measure.name() == key).ok_or_else(|| {
            let names = Vec::from_iter(all.map(Self::name));
            format!(
                "unknown key; write a figure and p50, p90, p99 or max{}",
                suggestion(key, names.iter().map(String::as_str))
            )
        })
    }

    pub fn name(self) -> String {
        format!("{}.{}", self.figure.0, self.percentile.0)
    }

    pub fn unit(self) -> Unit {
        self.figure.1
    }

    /// By nearest rank, of the requests that have the figure.
    pub fn of(self, report: &Report) -> Result<f64, String> {
        let (key, _, value_of) = self.figure;
        let first = report.requests.first().ok_or("the trace has no request")?;
        let mut values = Vec::from_iter(report.requests.iter().filter_map(value_of));
        values.sort_unstable();
        let rank = (values.len() * self.percentile.1).div_ceil(100);
        let reason =
            || format!("not measured: {}", first.unmeasured.0.get(key).map_or("", String::as_str));
        rank.checked_sub(1).map(|place| values[place] as f64).ok_or_else(reason)
    }
}
