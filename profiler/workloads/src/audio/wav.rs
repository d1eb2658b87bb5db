//! WAV files as 16 kHz mono samples.

use std::f64::consts::PI;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hound::{SampleFormat, WavReader};
use rayon::prelude::*;

pub const RATE: u32 = 16_000;
/// Zero crossings on each side of the resampling filter.
const FILTER_LOBES: f64 = 16.0;

pub fn read(path: &Path) -> Result<Vec<f32>> {
    let (samples, rate) = read_mono(path).with_context(|| {
        format!("cannot read {} as a WAV file of integer or 32-bit float samples", path.display())
    })?;
    Ok(if rate == RATE { samples } else { resample(&samples, rate) })
}

fn read_mono(path: &Path) -> Result<(Vec<f32>, u32)> {
    let reader = WavReader::open(path)?;
    let spec = reader.spec();
    let rate = spec.sample_rate;
    ensure!((1_000..=768_000).contains(&rate), "it claims {rate} samples a second");
    let samples: hound::Result<Vec<f32>> = match spec.sample_format {
        SampleFormat::Float => reader.into_samples().collect(),
        SampleFormat::Int => {
            let unit = 0.5f32.powi(i32::from(spec.bits_per_sample) - 1);
            reader.into_samples::<i32>().map(|sample| Ok(sample? as f32 * unit)).collect()
        }
    };
    let samples = samples.context("its samples are cut off or of another kind")?;
    ensure!(!samples.is_empty(), "it holds no samples");
    ensure!(samples.iter().all(|sample| sample.is_finite()), "some samples are not numbers");
    let frames = samples.chunks_exact(spec.channels.into());
    Ok((frames.map(|frame| frame.iter().sum::<f32>() / frame.len() as f32).collect(), rate))
}

/// A Hann-windowed sinc filter, which cuts off at half the lower of the two rates.
fn resample(samples: &[f32], rate: u32) -> Vec<f32> {
    let step = f64::from(rate) / f64::from(RATE);
    let lobe = step.max(1.0);
    let reach = FILTER_LOBES * lobe;
    let sample_at = |index: usize| {
        let centre = index as f64 * step;
        let near =
            (centre - reach).ceil() as usize..samples.len().min((centre + reach) as usize + 1);
        let weighted = near.map(|at| {
            let angle = PI * (at as f64 - centre) / lobe;
            let sinc = if angle == 0.0 { 1.0 } else { angle.sin() / angle };
            f64::from(samples[at]) * sinc * (0.5 + 0.5 * (angle / FILTER_LOBES).cos())
        });
        (weighted.sum::<f64>() / lobe) as f32
    };
    (0..(samples.len() as f64 / step).ceil() as usize).into_par_iter().map(sample_at).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tone(hertz: f64, rate: u32) -> Vec<f32> {
        (0..rate / 10)
            .map(|at| (2.0 * PI * hertz * f64::from(at) / f64::from(rate)).sin() as f32)
            .collect()
    }

    #[test]
    fn resampling_keeps_a_tone() {
        let expected = tone(1000.0, RATE);
        for rate in [8_000, 22_050, 44_100, 96_000] {
            let resampled = resample(&tone(1000.0, rate), rate);
            assert!((100..1500).all(|at| (resampled[at] - expected[at]).abs() < 0.002), "{rate}");
        }
    }

    #[test]
    fn resampling_removes_what_would_alias() {
        let resampled = resample(&tone(12_000.0, 48_000), 48_000);
        assert!(resampled[100..1500].iter().all(|sample| sample.abs() < 0.002));
    }
}
