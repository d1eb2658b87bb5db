//! Collects readings by rail, to make a power curve of each.

use super::{Curve, Rail, Reading};

/// A reading's time, and its value unless the read failed.
type Point = (u64, Option<f64>);

#[derive(Default)]
pub struct RailLog(Vec<(Rail, Vec<Point>)>);

impl RailLog {
    pub fn new(rails: &[Rail]) -> Self {
        Self(rails.iter().map(|rail| (rail.clone(), Vec::new())).collect())
    }

    pub fn add(&mut self, time_ns: u64, reading: &Reading) {
        for &(rail, value) in &reading.rails {
            if let Some((_, points)) = self.0.get_mut(rail) {
                points.push((time_ns.max(points.last().map_or(0, |last| last.0)), value));
            }
        }
    }

    /// Keeps only each rail's last reading, from which its curve goes on.
    pub fn forget_past(&mut self) {
        for (_, points) in &mut self.0 {
            points.drain(..points.len().saturating_sub(1));
        }
    }

    pub fn curves(&self) -> impl Iterator<Item = (&Rail, Curve)> {
        self.0.iter().map(|(rail, points)| (rail, Curve::of_rail(rail, points)))
    }

    /// The sum of the rails that count. `None` if no rail does.
    pub fn total(&self) -> Option<Curve> {
        let counted = self.0.iter().filter(|(rail, _)| rail.counted);
        counted.map(|(rail, points)| Curve::of_rail(rail, points)).reduce(|sum, one| sum.plus(&one))
    }
}
