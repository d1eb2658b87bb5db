//! Functions of one value or one row.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

pub fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

pub fn gelu(x: f32) -> f32 {
    0.5 * x * (1.0 + libm::erff(x * FRAC_1_SQRT_2))
}

/// GELU's tanh approximation, computed through (1 + tanh z) / 2 = sigmoid 2z.
pub fn gelu_tanh(x: f32) -> f32 {
    x * sigmoid(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x))
}

pub fn quick_gelu(x: f32) -> f32 {
    x * sigmoid(1.702 * x)
}

/// The softmax of `scale × scores`.
pub fn softmax(scores: &mut [f32], scale: f32) {
    // Weights below e^-60 do not count, and subnormal ones would slow the product that follows.
    const FLOOR: f32 = -60.0;
    let top = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let mut sum = 0.0;
    for score in scores.iter_mut() {
        *score = ((*score - top) * scale).max(FLOOR).exp();
        sum += *score;
    }
    scores.iter_mut().for_each(|score| *score /= sum);
}

/// The index of the first largest score.
pub fn argmax(scores: &[f32]) -> u32 {
    let mut best = (0, f32::NEG_INFINITY);
    for (index, &score) in (0..).zip(scores) {
        if score > best.1 {
            best = (index, score);
        }
    }
    best.0
}

/// Keeps `argmax` from choosing these indices.
pub fn forbid(scores: &mut [f32], indices: &[u32]) {
    for &index in indices {
        if let Some(score) = scores.get_mut(index as usize) {
            *score = f32::NEG_INFINITY;
        }
    }
}
