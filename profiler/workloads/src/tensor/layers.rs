//! Layers that every architecture shares. Each is found and checked when the model loads.

use anyhow::Result;

use super::{Matrix, Weight, simd};
use crate::store::Scope;

pub struct Linear<'m> {
    weight: Weight<'m>,
    bias: Option<Weight<'m>>,
}

impl<'m> Linear<'m> {
    /// `shape` is the shape of the weight, outputs first.
    pub fn new(scope: Scope<'m>, shape: &[usize]) -> Result<Self> {
        Ok(Self {
            weight: scope.get("weight", shape)?,
            bias: Some(scope.get("bias", &shape[..1])?),
        })
    }

    /// Like `new`, but the bias is optional.
    pub fn plain(scope: Scope<'m>, shape: &[usize]) -> Result<Self> {
        match scope.has("bias") {
            true => Self::new(scope, shape),
            false => Ok(Self { weight: scope.get("weight", shape)?, bias: None }),
        }
    }

    pub fn outputs(&self) -> usize {
        self.weight.rows
    }

    pub fn forward(&self, input: &Matrix) -> Matrix {
        let bias = self.bias.map(Weight::to_vec);
        let mut output = self.weight.project(input);
        if let Some(bias) = bias {
            output.add(&bias);
        }
        output
    }
}

pub struct RmsNorm<'m> {
    gain: Weight<'m>,
    epsilon: f32,
}

impl<'m> RmsNorm<'m> {
    pub fn new(scope: Scope<'m>, width: usize, epsilon: f32) -> Result<Self> {
        Ok(Self { gain: scope.get("weight", &[width])?, epsilon })
    }

    pub fn forward(&self, input: &Matrix) -> Matrix {
        self.scale(input.clone())
    }

    fn scale(&self, mut values: Matrix) -> Matrix {
        let gains = self.gain.to_vec();
        for row in values.each_row_mut() {
            let scale = (simd::dot(row, row) / row.len() as f32 + self.epsilon).sqrt().recip();
            row.iter_mut().zip(&gains).for_each(|(value, gain)| *value *= scale * gain);
        }
        values
    }
}

pub struct LayerNorm<'m> {
    rms: RmsNorm<'m>,
    bias: Weight<'m>,
}

impl<'m> LayerNorm<'m> {
    pub fn new(scope: Scope<'m>, width: usize, epsilon: f32) -> Result<Self> {
        Ok(Self { bias: scope.get("bias", &[width])?, rms: RmsNorm::new(scope, width, epsilon)? })
    }

    pub fn forward(&self, input: &Matrix) -> Matrix {
        let mut centred = input.clone();
        for row in centred.each_row_mut() {
            let mean = row.iter().sum::<f32>() / row.len() as f32;
            row.iter_mut().for_each(|value| *value -= mean);
        }
        let mut output = self.rms.scale(centred);
        output.add(&self.bias.to_vec());
        output
    }
}
