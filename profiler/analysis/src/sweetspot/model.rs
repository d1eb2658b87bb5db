//! Least squares on the relative error, since costs span orders of magnitude and so does their noise.

use std::array;

use super::Measurement;

pub const TERMS: [&str; 6] = ["1", "I²/O", "I", "I/O", "O", "1/O"];
/// A singular value below this share of the largest counts as 0.
const SINGULAR: f64 = 1e-9;
/// Two columns count as orthogonal when the cosine of their angle is below this.
const ORTHOGONAL: f64 = 1e-14;
/// Six columns converge in about ten rounds.
const MAX_ROUNDS: usize = 60;

pub struct Model {
    pub theta: [f64; 6],
    /// The standard error of each coefficient, or `None` when there are only as many measurements as terms.
    pub errors: Option<[f64; 6]>,
}

fn terms(input: f64, output: f64) -> [f64; 6] {
    [1.0, input * input / output, input, input / output, output, 1.0 / output]
}

pub fn cost(theta: &[f64; 6], input: f64, output: f64) -> f64 {
    terms(input, output).iter().zip(theta).map(|(term, theta)| term * theta).sum()
}

fn relative_error(theta: &[f64; 6], measurement: &Measurement) -> f64 {
    cost(theta, measurement.input, measurement.output) / measurement.cost - 1.0
}

impl Model {
    /// Fits the coefficients, unless the measurements do not determine every term.
    pub fn fit(measurements: &[Measurement]) -> Option<Self> {
        let degrees_of_freedom = measurements.len().checked_sub(TERMS.len())?;
        let mut design: [Vec<f64>; 6] = array::from_fn(|term| {
            let relative = |measurement: &Measurement| {
                terms(measurement.input, measurement.output)[term] / measurement.cost
            };
            measurements.iter().map(relative).collect()
        });
        let scales = design.each_mut().map(|column| normalize(column));
        if !design.iter().flatten().all(|value| value.is_finite()) {
            return None;
        }
        let Svd { u, singular_values, v } = Svd::of(design);
        let largest = singular_values.into_iter().fold(0.0, f64::max);
        if singular_values.iter().any(|&value| value <= SINGULAR * largest) {
            return None;
        }
        // Every measurement's target is 1, so the target's component along a column is that column's sum.
        let components = u.map(|column| column.iter().sum::<f64>());
        let inverse: [[f64; 6]; 6] = array::from_fn(|term| {
            array::from_fn(|axis| v[axis][term] / singular_values[axis] / scales[term])
        });
        let theta = inverse.map(|row| dot(&row, &components));
        let squares: f64 = measurements.iter().map(|one| relative_error(&theta, one).powi(2)).sum();
        let variance = squares / degrees_of_freedom as f64;
        let errors = inverse.map(|row| (dot(&row, &row) * variance).sqrt());
        Some(Self { theta, errors: (degrees_of_freedom > 0).then_some(errors) })
    }

    pub fn percent_off(&self, measurement: &Measurement) -> f64 {
        100.0 * relative_error(&self.theta, measurement).abs()
    }
}

/// The singular value decomposition of a matrix with six columns. `u` and `v` are lists of columns.
struct Svd {
    u: [Vec<f64>; 6],
    singular_values: [f64; 6],
    v: [[f64; 6]; 6],
}

impl Svd {
    /// Rotates pairs of columns until all are orthogonal (one-sided Jacobi). Unlike the normal
    /// equations, this does not square the condition number.
    fn of(mut columns: [Vec<f64>; 6]) -> Self {
        let mut v: [[f64; 6]; 6] = array::from_fn(|i| array::from_fn(|j| f64::from(i == j)));
        for _ in 0..MAX_ROUNDS {
            let mut converged = true;
            for (i, j) in (0..6).flat_map(|j| (0..j).map(move |i| (i, j))) {
                let [ii, jj, ij] =
                    [(i, i), (j, j), (i, j)].map(|(a, b)| dot(&columns[a], &columns[b]));
                if ij.abs() > ORTHOGONAL * (ii * jj).sqrt() {
                    let angle = 0.5 * (2.0 * ij / (jj - ii)).atan();
                    rotate(&mut columns, i, j, angle);
                    rotate(&mut v, i, j, angle);
                    converged = false;
                }
            }
            if converged {
                break;
            }
        }
        let singular_values = columns.each_mut().map(|column| normalize(column));
        Self { u: columns, singular_values, v }
    }
}

/// Rotates columns `i` and `j`, where `i < j`, in their plane.
fn rotate(columns: &mut [impl AsMut<[f64]>], i: usize, j: usize, angle: f64) {
    let (sin, cos) = angle.sin_cos();
    let (before, from_j) = columns.split_at_mut(j);
    for (a, b) in before[i].as_mut().iter_mut().zip(from_j[0].as_mut()) {
        (*a, *b) = (cos * *a - sin * *b, sin * *a + cos * *b);
    }
}

/// Scales a column to length 1, and returns the length that it had.
fn normalize(column: &mut [f64]) -> f64 {
    let length = dot(column, column).sqrt();
    column.iter_mut().for_each(|value| *value /= length);
    length
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(a, b)| a * b).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hilbert_matrix_has_its_known_singular_values() {
        let column = |i: usize| (0..6).map(|j| 1.0 / (i + j + 1) as f64).collect();
        let mut found = Svd::of(array::from_fn(column)).singular_values;
        found.sort_by(f64::total_cmp);
        let known = [1.0827995e-7, 1.2570757e-5, 6.1574835e-4, 1.6321521e-2, 0.24236087, 1.6188999];
        for (found, known) in found.into_iter().zip(known) {
            assert!((found / known - 1.0).abs() < 1e-7, "{found} is not {known}");
        }
    }
}
