//! A median with its range, and whether it meets a target.

use std::fmt;

#[derive(Clone, Copy)]
pub struct Spread {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self {
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            low: values[0],
            high: values[last],
        }
    }

    /// The pairwise ratios of interleaved runs, which cancels noise that both runs of a pair saw.
    pub fn of_ratios(above: &[f64], below: &[f64]) -> Self {
        Self::of(above.iter().zip(below).map(|(above, below)| above / below))
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = out.precision().unwrap_or(2);
        write!(out, "{:.digits$} ({:.digits$} to {:.digits$})", self.median, self.low, self.high)
    }
}

/// Collects the targets that were missed, so that every figure is printed first.
#[derive(Default)]
pub struct Targets(Vec<String>);

impl Targets {
    pub fn check(&mut self, is_met: bool, target: &str) {
        println!("  {}: {target}", if is_met { "met" } else { "MISSED" });
        self.0.extend((!is_met).then(|| target.to_owned()));
    }

    pub fn finish(self) -> anyhow::Result<()> {
        anyhow::ensure!(self.0.is_empty(), "missed: {}", self.0.join("; "));
        Ok(())
    }
}
