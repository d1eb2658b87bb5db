use std::slice::{ChunksExact, ChunksExactMut};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use super::View;

/// Below this many values, waking another thread costs more than it saves.
const VALUES_PER_TASK: usize = 1 << 14;

/// Activations: one row for each token or pixel, one column for each channel.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrix {
    pub cols: usize,
    pub data: Vec<f32>,
}

impl Matrix {
    pub fn zeros(rows: usize, cols: usize) -> Self {
        Self { cols, data: vec![0.0; rows * cols] }
    }

    pub fn from_fn(rows: usize, cols: usize, mut value: impl FnMut(usize, usize) -> f32) -> Self {
        Self { cols, data: (0..rows * cols).map(|at| value(at / cols, at % cols)).collect() }
    }

    /// Builds a matrix from `(top, left, tile)`s that the threads compute.
    ///
    /// Tasks start in order, so the threads move forward through a weight together. Halving the
    /// range, as a parallel iterator does, would turn one scan into several.
    pub fn from_tiles<Task: Send>(
        (rows, cols): (usize, usize),
        tasks: impl Iterator<Item = Task> + Send,
        tile: impl Fn(Task) -> (usize, usize, Matrix) + Sync,
    ) -> Self {
        let whole = Mutex::new(Self::zeros(rows, cols));
        tasks.par_bridge().for_each(|task| {
            let (top, left, tile) = tile(task);
            whole.lock().unwrap_or_else(PoisonError::into_inner).paste(top, left, &tile);
        });
        whole.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn rows(&self) -> usize {
        self.data.len() / self.cols
    }

    pub fn row(&self, index: usize) -> &[f32] {
        &self.data[index * self.cols..][..self.cols]
    }

    pub fn last_row(&self) -> Matrix {
        Self { cols: self.cols, data: self.row(self.rows() - 1).to_vec() }
    }

    pub fn each_row(&self) -> ChunksExact<'_, f32> {
        self.data.chunks_exact(self.cols)
    }

    pub fn each_row_mut(&mut self) -> ChunksExactMut<'_, f32> {
        self.data.chunks_exact_mut(self.cols)
    }

    pub fn view(&self) -> View<'_> {
        View::new(&self.data, self.cols)
    }

    pub fn paste(&mut self, top: usize, left: usize, tile: &Matrix) {
        for (row, values) in self.each_row_mut().skip(top).zip(tile.each_row()) {
            row[left..][..values.len()].copy_from_slice(values);
        }
    }

    pub fn append_rows(&mut self, other: &Matrix) {
        self.data.extend_from_slice(&other.data);
    }

    pub fn beside(&self, right: &Matrix) -> Matrix {
        let mut both = Self::zeros(self.rows(), self.cols + right.cols);
        both.paste(0, 0, self);
        both.paste(0, self.cols, right);
        both
    }

    /// Adds a matrix of the same shape, or one row to every row.
    pub fn add(&mut self, values: &[f32]) {
        for part in self.data.chunks_exact_mut(values.len()) {
            part.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
        }
    }

    pub fn times(mut self, factors: &Matrix) -> Self {
        self.data.iter_mut().zip(&factors.data).for_each(|(value, factor)| *value *= factor);
        self
    }

    pub fn map(mut self, function: impl Fn(f32) -> f32 + Sync) -> Self {
        self.data
            .par_chunks_mut(VALUES_PER_TASK)
            .for_each(|part| part.iter_mut().for_each(|value| *value = function(*value)));
        self
    }
}
