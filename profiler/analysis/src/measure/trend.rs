//! Whether offsets rise or fall with time, as their correlation.

/// Weighted sums of time, offset, their squares and their product.
#[derive(Default)]
pub struct Trend([f64; 6]);

impl Trend {
    pub fn add(&mut self, time: u64, offset: u64, weight: u64) {
        let (t, x) = (time as f64, offset as f64);
        self.merge(&Self([1.0, t, x, t * t, x * x, t * x].map(|term| term * weight as f64)));
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum += more);
    }

    /// From -1 to 1; NaN for a single point.
    pub fn correlation(&self) -> f64 {
        let [_, t, x, tt, xx, tx] = self.0.map(|sum| sum / self.0[0]);
        (tx - t * x) / ((tt - t * t) * (xx - x * x)).sqrt()
    }
}
