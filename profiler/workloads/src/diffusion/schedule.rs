//! DDIM sampling, without added noise, on the noise schedule that the model was trained with.

use anyhow::{Result, ensure};

use crate::settings::Settings;

pub struct Step {
    pub timestep: usize,
    /// The share of the variance that is signal, before and after this step.
    signal: (f32, f32),
}

impl Step {
    pub fn denoise(&self, latents: &mut [f32], noise: &[f32]) {
        let (before, after) = self.signal;
        for (latent, noise) in latents.iter_mut().zip(noise) {
            let clean = (*latent - (1.0 - before).sqrt() * noise) / before.sqrt();
            *latent = after.sqrt() * clean + (1.0 - after).sqrt() * noise;
        }
    }
}

pub fn steps(settings: &Settings, count: usize) -> Result<Vec<Step>> {
    settings.require("beta_schedule", "scaled_linear")?;
    settings.require("prediction_type", "epsilon")?;
    let trained = settings.count_or("num_train_timesteps", 1000)?;
    ensure!(count < trained, "--steps must be below the model's {trained} timesteps");
    let first = settings.get::<f64>("beta_start")?.sqrt();
    let last = settings.get::<f64>("beta_end")?.sqrt();
    let mut remaining = 1.0;
    let signal: Vec<f32> = (0..trained)
        .map(|timestep| {
            remaining *=
                1.0 - (first + (last - first) * timestep as f64 / (trained - 1) as f64).powi(2);
            remaining as f32
        })
        .collect();
    let at_end = if settings.or("set_alpha_to_one", false)? { 1.0 } else { signal[0] };
    let (stride, offset) = (trained / count, usize::from(settings.or("steps_offset", 1u8)?));
    let step = |index: usize| {
        let timestep = (index * stride + offset).min(trained - 1);
        let after = timestep.checked_sub(stride).map_or(at_end, |next| signal[next]);
        Step { timestep, signal: (signal[timestep], after) }
    };
    Ok((0..count).rev().map(step).collect())
}
