//! Least squares on the relative error, since costs span orders of magnitude and so does their noise.

use nalgebra::{DMatrix, DVector};

use super::Sample;

pub const TERMS: [&str; 6] = ["1", "I²/O", "I", "I/O", "O", "1/O"];
/// Below this share of the largest, a singular value is taken as 0.
const SINGULAR: f64 = 1e-9;
const MAX_ITERATIONS: usize = 1000;

pub struct Model {
    pub theta: [f64; 6],
    /// `None` when no point is to spare.
    pub errors: Option<[f64; 6]>,
}

fn terms(input: f64, output: f64) -> [f64; 6] {
    [1.0, input * input / output, input, input / output, output, 1.0 / output]
}

pub fn cost(theta: &[f64; 6], input: f64, output: f64) -> f64 {
    terms(input, output).iter().zip(theta).map(|(term, theta)| term * theta).sum()
}

impl Model {
    /// `None` when the samples do not determine every term.
    pub fn fit(samples: &[Sample]) -> Option<Self> {
        let spare = samples.len().checked_sub(TERMS.len())?;
        let mut design = DMatrix::from_fn(samples.len(), TERMS.len(), |row, term| {
            terms(samples[row].input, samples[row].output)[term] / samples[row].cost
        });
        let scales =
            Vec::from_iter(design.column_iter_mut().map(|mut column| column.normalize_mut()));
        design.iter().all(|it| it.is_finite()).then_some(())?;
        let ones = DVector::from_element(samples.len(), 1.0);
        let parts = design.clone().try_svd(true, true, f64::EPSILON, MAX_ITERATIONS)?;
        (parts.singular_values.min() > SINGULAR * parts.singular_values.max()).then_some(())?;
        let scaled = parts.solve(&ones, 0.0).ok()?;
        let variance = (design * &scaled - ones).norm_squared() / spare as f64;
        let turn = parts.v_t?;
        let error = |term: usize| {
            (turn.column(term).component_div(&parts.singular_values).norm_squared() * variance)
                .sqrt()
                / scales[term]
        };
        Some(Self {
            theta: std::array::from_fn(|term| scaled[term] / scales[term]),
            errors: (spare > 0).then(|| std::array::from_fn(error)),
        })
    }

    pub fn percent_off(&self, sample: &Sample) -> f64 {
        100.0 * (cost(&self.theta, sample.input, sample.output) / sample.cost - 1.0).abs()
    }
}
