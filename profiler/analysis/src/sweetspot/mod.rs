//! The SweetSpot model of Pizzini Cavagna et al.: the cost of an output token, against the input
//! length I and the output length O, is θ0 + θ1·I²/O + θ2·I + θ3·I/O + θ4·O + θ5/O.

pub mod data;
mod llama_bench;
mod model;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use model::Model;
pub use model::TERMS;
use serde::Serialize;

use crate::measure::Unmeasured;

const FOLDS: usize = 10;
/// θ4 must be this many standard errors above 0 for the cost to be said to rise again.
const SIGNIFICANT: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Joules per output token
    Energy,
    /// Seconds per output token
    Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Measurement {
    pub input: f64,
    pub output: f64,
    /// The cost of one output token.
    pub cost: f64,
}

/// The JSON of `sweetspot`: keys may be added, never changed or removed.
#[derive(Debug, Serialize)]
pub struct SweetSpot {
    pub schema_version: u32,
    pub target: Target,
    pub theta: [f64; 6],
    pub theta_standard_errors: Option<[f64; 6]>,
    pub mape_percent: f64,
    pub held_out_mape_percent: Option<f64>,
    pub best: Vec<Best>,
    pub samples: Vec<Measurement>,
    pub warnings: Vec<String>,
    pub unmeasured: Unmeasured,
}

#[derive(Debug, Serialize)]
pub struct Best {
    pub input_length: f64,
    pub output_length: Option<f64>,
    pub cost_per_token: Option<f64>,
    /// Whether that output length lies outside those that were measured.
    pub extrapolated: bool,
    pub unmeasured: Unmeasured,
}

impl Target {
    pub fn unit(self) -> &'static str {
        if self == Self::Energy { "J" } else { "s" }
    }
}

impl SweetSpot {
    /// With no `inputs`, the best output length is given for each that was measured.
    pub fn fit(samples: Vec<Measurement>, target: Target, inputs: &[f64]) -> Result<Self> {
        let (lengths, outputs) =
            (distinct(&samples, |sample| sample.input), distinct(&samples, |sample| sample.output));
        const UNDETERMINED: &str = "the data cannot determine the six terms";
        ensure!(
            lengths.len() >= 3 && outputs.len() >= 3,
            "{UNDETERMINED}: that needs at least 3 input lengths and 3 output lengths, and it has {} and {}",
            lengths.len(),
            outputs.len()
        );
        let Some(model) = Model::fit(&samples) else {
            anyhow::bail!(
                "{UNDETERMINED}: its lengths vary together; measure each input length at several output lengths"
            );
        };
        let mut unmeasured = Unmeasured::default();
        let held_out =
            held_out_error(&samples).ok_or("too few points are left to fit when some are held out");
        let is_unsure = |&term: &usize| {
            model.errors.is_some_and(|errors| model.theta[term].abs() < SIGNIFICANT * errors[term])
        };
        let unsure =
            Vec::from_iter((0..6).filter(is_unsure).map(|term| format!("θ{term}"))).join(", ");
        let warning = (!unsure.is_empty()).then(|| {
            format!("the data cannot tell {unsure} from 0; measure longer lengths, or more repeats")
        });
        Ok(Self {
            schema_version: crate::measure::SCHEMA_VERSION,
            target,
            theta: model.theta,
            theta_standard_errors: unmeasured.note(
                "theta_standard_errors",
                model.errors.ok_or("there are only as many points as terms"),
            ),
            mape_percent: mean(samples.iter().map(|sample| model.percent_off(sample))),
            held_out_mape_percent: unmeasured.note("held_out_mape_percent", held_out),
            best: if inputs.is_empty() { &lengths } else { inputs }
                .iter()
                .map(|&input| best(&model, input, &outputs))
                .collect(),
            samples,
            warnings: warning.into_iter().collect(),
            unmeasured,
        })
    }

    pub fn cost(&self, input: f64, output: f64) -> f64 {
        model::cost(&self.theta, input, output)
    }
}

fn best(model: &Model, input: f64, measured: &[f64]) -> Best {
    let (theta, shortest, longest) = (model.theta, measured[0], measured[measured.len() - 1]);
    let fixed = theta[1] * input * input + theta[3] * input + theta[5];
    // The rounding error in a coefficient that is really 0.
    let negligible = 1e-9 * model::cost(&theta, input, shortest).abs() / longest;
    let length = if theta[4]
        <= negligible.max(model.errors.map_or(0.0, |errors| SIGNIFICANT * errors[4]))
    {
        Err("there is no optimum: the cost of a token is not seen to rise with the output length")
    } else if fixed <= 0.0 {
        Err("there is no optimum: the shortest output is the cheapest")
    } else {
        Ok((fixed / theta[4]).sqrt())
    };
    let mut unmeasured = Unmeasured::default();
    Best {
        input_length: input,
        output_length: unmeasured.note("output_length", length),
        cost_per_token: unmeasured
            .note("cost_per_token", length.map(|output| model::cost(&theta, input, output))),
        extrapolated: length.is_ok_and(|output| output < shortest || output > longest),
        unmeasured,
    }
}

/// Cross-validation. The repeats of one point are held out together.
fn held_out_error(samples: &[Measurement]) -> Option<f64> {
    let mut points =
        Vec::from_iter(samples.iter().map(|sample| (sample.input as u64, sample.output as u64)));
    points.sort_unstable();
    points.dedup();
    // Staggered, since every tenth point of a grid could be all those of one output length.
    let fold_of = |sample: &Measurement| {
        let place =
            points.partition_point(|&point| point < (sample.input as u64, sample.output as u64));
        (place + place / FOLDS) % FOLDS
    };
    let mut errors = Vec::new();
    for fold in 0..FOLDS {
        let (left_out, kept): (Vec<_>, Vec<_>) =
            samples.iter().partition(|sample| fold_of(sample) == fold);
        let model = Model::fit(&kept)?;
        errors.extend(left_out.iter().map(|sample| model.percent_off(sample)));
    }
    Some(mean(errors.into_iter()))
}

pub fn distinct(samples: &[Measurement], of: fn(&Measurement) -> f64) -> Vec<f64> {
    let mut values = Vec::from_iter(samples.iter().map(of));
    values.sort_by(f64::total_cmp);
    values.dedup();
    values
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len();
    values.sum::<f64>() / count as f64
}
