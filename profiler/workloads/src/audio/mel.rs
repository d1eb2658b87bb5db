//! Whisper's log-mel spectrogram.

use std::f32::consts::TAU;

use super::wav::RATE;
use crate::tensor::Matrix;

/// The number of samples from one frame to the next.
pub const HOP: usize = 160;
const WINDOW: usize = 400;
const BINS: usize = WINDOW / 2 + 1;

/// Computes the log-mel spectrogram, with one row for each frame. The sound is padded with silence
/// to fill the frames.
pub fn spectrogram(samples: &[f32], frames: usize, bands: usize) -> Matrix {
    // Frames are centred, and the sound is mirrored where they overhang.
    let last = frames * HOP - 1;
    let windows = Matrix::from_fn(frames, WINDOW, |frame, at| {
        let at = (frame * HOP + at).abs_diff(WINDOW / 2);
        samples.get(last.abs_diff(last.abs_diff(at))).copied().unwrap_or(0.0)
    });
    // A matrix product takes milliseconds at this size, so no FFT library is needed.
    let spectrum = windows.view().product_transposed(fourier_basis().view());
    let power = spectrum.data.chunks_exact(2).map(|parts| parts[0].powi(2) + parts[1].powi(2));
    let power = Matrix { cols: BINS, data: power.collect() };
    let levels = power.view().product_transposed(filters(bands).view());
    let levels = levels.map(|level| level.max(1e-10).log10());
    let floor = levels.data.iter().copied().fold(f32::MIN, f32::max) - 8.0;
    levels.map(|level| (level.max(floor) + 4.0) / 4.0)
}

/// A cosine row and a sine row for each bin, under a Hann window.
fn fourier_basis() -> Matrix {
    let angle = |steps: usize| TAU * (steps % WINDOW) as f32 / WINDOW as f32;
    Matrix::from_fn(2 * BINS, WINDOW, |row, at| {
        let (sin, cos) = angle(row / 2 * at).sin_cos();
        (0.5 - 0.5 * angle(at).cos()) * if row % 2 == 0 { cos } else { sin }
    })
}

/// The mel filter bank: equal-area triangles on Slaney's scale, linear up to 1 kHz (15 mels).
fn filters(bands: usize) -> Matrix {
    let log_step = 6.4f32.ln() / 27.0;
    let top = 15.0 + (RATE as f32 / 2000.0).ln() / log_step;
    let edge = |index: usize| match top * index as f32 / (bands + 1) as f32 {
        mel @ ..15.0 => mel * 200.0 / 3.0,
        mel => 1000.0 * (log_step * (mel - 15.0)).exp(),
    };
    Matrix::from_fn(bands, BINS, |band, bin| {
        let [low, centre, high] = [band, band + 1, band + 2].map(edge);
        let hertz = bin as f32 * RATE as f32 / WINDOW as f32;
        let height = ((hertz - low) / (centre - low)).min((high - hertz) / (high - centre));
        height.max(0.0) * 2.0 / (high - low)
    })
}
