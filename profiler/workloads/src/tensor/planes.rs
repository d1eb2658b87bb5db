//! Activations that have a width and a height, and the layers that use them.

use anyhow::{Result, ensure};
use rayon::prelude::*;

use super::{Linear, Matrix, Weight};
use crate::store::Scope;

/// A convolution gathers at most this many inputs (32 MiB) for each scan of its weight.
const PATCH_VALUES: usize = 8 << 20;

/// A batch of images, one after another, with a row for each pixel.
#[derive(Clone)]
pub struct Planes {
    pub height: usize,
    pub width: usize,
    pub pixels: Matrix,
}

impl Planes {
    pub fn area(&self) -> usize {
        self.height * self.width
    }

    pub fn batch(&self) -> usize {
        self.pixels.rows() / self.area()
    }

    pub fn with(&self, pixels: Matrix) -> Self {
        Self { height: self.height, width: self.width, pixels }
    }

    pub fn map(self, function: impl Fn(f32) -> f32 + Sync) -> Self {
        Self { pixels: self.pixels.map(function), ..self }
    }

    /// Doubles both sides by repeating pixels.
    pub fn doubled(&self) -> Self {
        let width = 2 * self.width;
        let mut pixels = Matrix::zeros(4 * self.pixels.rows(), self.pixels.cols);
        for (at, pixel) in pixels.each_row_mut().enumerate() {
            pixel.copy_from_slice(self.pixels.row(at / width / 2 * self.width + at % width / 2));
        }
        Self { height: 2 * self.height, width, pixels }
    }
}

/// A convolution over one or two dimensions, padded with zeros by half its kernel.
pub struct Conv<'m> {
    linear: Linear<'m>,
    kernel: (usize, usize),
    stride: usize,
}

impl<'m> Conv<'m> {
    /// `shape` is outputs, inputs, then the kernel's one or two sides.
    pub fn new(scope: Scope<'m>, shape: &[usize], stride: usize) -> Result<Self> {
        let kernel = (if shape.len() == 4 { shape[2] } else { 1 }, shape[shape.len() - 1]);
        Ok(Self { linear: Linear::new(scope, shape)?, kernel, stride })
    }

    pub fn forward(&self, input: &Planes) -> Planes {
        let [height, width] = [input.height, input.width].map(|side| side.div_ceil(self.stride));
        let count = input.batch() * height * width;
        let patch_size = input.pixels.cols * self.kernel.0 * self.kernel.1;
        let band = PATCH_VALUES.div_ceil(patch_size);
        let mut pixels = Matrix::zeros(count, self.linear.outputs());
        for top in (0..count).step_by(band) {
            let mut patches = Matrix::zeros(band.min(count - top), patch_size);
            patches.data.par_chunks_mut(patch_size).enumerate().for_each(|(index, patch)| {
                let (line, x) = ((top + index) / width, (top + index) % width);
                self.gather(input, (line / height, line % height, x), patch);
            });
            pixels.paste(top, 0, &self.linear.forward(&patches));
        }
        Planes { height, width, pixels }
    }

    /// Lays out the inputs of one output pixel as the weight does: channel, then line, then column.
    fn gather(&self, input: &Planes, (image, y, x): (usize, usize, usize), patch: &mut [f32]) {
        let (tall, wide) = self.kernel;
        for tap in 0..tall * wide {
            let y = (y * self.stride + tap / wide).wrapping_sub(tall / 2);
            let x = (x * self.stride + tap % wide).wrapping_sub(wide / 2);
            if y < input.height && x < input.width {
                let pixel = input.pixels.row(image * input.area() + y * input.width + x);
                for (taps, value) in patch.chunks_exact_mut(tall * wide).zip(pixel) {
                    taps[tap] = *value;
                }
            }
        }
    }
}

pub struct GroupNorm<'m> {
    gain: Weight<'m>,
    bias: Weight<'m>,
    group_width: usize,
    epsilon: f32,
}

impl<'m> GroupNorm<'m> {
    pub fn new(scope: Scope<'m>, channels: usize, groups: usize, epsilon: f32) -> Result<Self> {
        let (gain, bias) = (scope.get("weight", &[channels])?, scope.get("bias", &[channels])?);
        ensure!(channels.is_multiple_of(groups), "{channels} channels do not make {groups} groups");
        Ok(Self { gain, bias, group_width: channels / groups, epsilon })
    }

    pub fn forward(&self, input: &Planes) -> Planes {
        let (biases, gains) = (self.bias.to_vec(), self.gain.to_vec());
        let mut output = input.clone();
        for image in output.pixels.data.chunks_exact_mut(input.area() * gains.len()) {
            let statistics = self.statistics(image);
            for pixel in image.chunks_exact_mut(gains.len()) {
                for (channel, value) in pixel.iter_mut().enumerate() {
                    let (mean, scale) = statistics[channel];
                    *value = (*value - mean) * scale * gains[channel] + biases[channel];
                }
            }
        }
        output
    }

    /// Returns, for each channel, its group's mean and inverse standard deviation.
    fn statistics(&self, image: &[f32]) -> Vec<(f32, f32)> {
        let mut sums = vec![(0.0f64, 0.0f64); self.gain.cols];
        for pixel in image.chunks_exact(sums.len()) {
            for ((sum, squares), &value) in sums.iter_mut().zip(pixel) {
                *sum += f64::from(value);
                *squares += f64::from(value) * f64::from(value);
            }
        }
        let count = (image.len() / sums.len() * self.group_width) as f64;
        let of_group = |group: &[(f64, f64)]| {
            let mean = group.iter().map(|sums| sums.0).sum::<f64>() / count;
            let variance = group.iter().map(|sums| sums.1).sum::<f64>() / count - mean * mean;
            vec![(mean as f32, (variance as f32 + self.epsilon).sqrt().recip()); group.len()]
        };
        sums.chunks(self.group_width).flat_map(of_group).collect()
    }
}
