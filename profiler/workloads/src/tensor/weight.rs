use anyhow::{Result, ensure};

use super::{Encoding, Matrix, simd};

/// Up to this many inputs, dot products beat a matrix product that must repack the weights.
const FEW_INPUTS: usize = 8;
/// The bytes of weights in one task: few enough to share a small tensor among threads, and enough
/// to amortise scheduling it.
const DOT_TASK_BYTES: usize = 32 << 10;
/// A thread decodes at most this much of a tensor at a time.
const PANEL_VALUES: usize = 1 << 19;
const PANEL_ROWS: usize = 256;

/// A tensor in place in the model file. Its pages are not touched until it is used.
#[derive(Clone, Copy)]
pub struct Weight<'m> {
    pub bytes: &'m [u8],
    pub encoding: Encoding,
    pub rows: usize,
    pub cols: usize,
}

impl Weight<'_> {
    fn row_bytes(&self) -> usize {
        self.bytes.len() / self.rows
    }

    /// Decodes the tensor for one use. Meant for biases and norms, which are not kept between
    /// passes so that each pass shows its whole working set.
    pub fn to_vec(self) -> Vec<f32> {
        let mut values = vec![0.0; self.rows * self.cols];
        self.encoding.decode(self.bytes, &mut values);
        values
    }

    /// Reads rows of an embedding table.
    pub fn look_up(&self, ids: impl IntoIterator<Item = u32>) -> Result<Matrix> {
        let ids: Vec<_> = ids.into_iter().map(|id| id as usize).collect();
        let mut found = Matrix::zeros(ids.len(), self.cols);
        for (id, values) in ids.into_iter().zip(found.each_row_mut()) {
            ensure!(id < self.rows, "the model has {} embeddings, and none for id {id}", self.rows);
            self.encoding.decode(&self.bytes[id * self.row_bytes()..][..self.row_bytes()], values);
        }
        Ok(found)
    }

    /// `input × selfᵀ`, in one forward scan of the tensor.
    pub fn project(&self, input: &Matrix) -> Matrix {
        assert_eq!(input.cols, self.cols);
        let few = input.rows() <= FEW_INPUTS;
        match self.encoding {
            Encoding::Q8_0 if few => self.project_integers(input, simd::dot_q8_0),
            Encoding::Q4_0 if few => self.project_integers(input, simd::dot_q4_0),
            _ if few => self.project_rows(input),
            _ => self.project_panels(input),
        }
    }

    fn project_integers(
        &self,
        input: &Matrix,
        dot: impl Fn(&[u8], &[simd::Rounded]) -> f32 + Sync,
    ) -> Matrix {
        let inputs: Vec<_> = input.each_row().map(simd::round_to_bytes).collect();
        self.scan(input, DOT_TASK_BYTES.div_ceil(self.row_bytes()), |bytes, rows| {
            let mut tile = Matrix::zeros(inputs.len(), rows);
            for (sums, input) in tile.each_row_mut().zip(&inputs) {
                for (sum, row) in sums.iter_mut().zip(bytes.chunks_exact(self.row_bytes())) {
                    *sum = dot(row, input);
                }
            }
            tile
        })
    }

    fn project_rows(&self, input: &Matrix) -> Matrix {
        self.scan(input, DOT_TASK_BYTES.div_ceil(self.row_bytes()), |bytes, rows| {
            let mut tile = Matrix::zeros(input.rows(), rows);
            let mut decoded = vec![0.0; self.cols];
            for (column, row) in bytes.chunks_exact(self.row_bytes()).enumerate() {
                self.encoding.decode(row, &mut decoded);
                for (sums, input) in tile.each_row_mut().zip(input.each_row()) {
                    sums[column] = simd::dot(&decoded, input);
                }
            }
            tile
        })
    }

    fn project_panels(&self, input: &Matrix) -> Matrix {
        let most_rows = PANEL_VALUES.div_ceil(self.cols).min(PANEL_ROWS);
        let panels = self.rows.div_ceil(most_rows).next_multiple_of(rayon::current_num_threads());
        self.scan(input, self.rows.div_ceil(panels).next_multiple_of(8), |bytes, rows| {
            let mut panel = Matrix::zeros(rows, self.cols);
            self.encoding.decode(bytes, &mut panel.data);
            input.view().product_transposed(panel.view())
        })
    }

    /// Calls `tile` with the bytes and the row count of each run of rows, and joins the outputs.
    fn scan(
        &self,
        input: &Matrix,
        task_rows: usize,
        tile: impl Fn(&[u8], usize) -> Matrix + Sync,
    ) -> Matrix {
        let tasks = self.bytes.chunks(task_rows * self.row_bytes()).enumerate();
        Matrix::from_tiles((input.rows(), self.rows), tasks, |(index, bytes)| {
            (0, index * task_rows, tile(bytes, bytes.len() / self.row_bytes()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn every_path_equals_the_plain_product_on_unaligned_weights() {
        let (rows, cols) = (301, 256);
        let mut random = Random::new(3);
        for encoding in Encoding::ALL {
            let row_bytes = encoding.row_bytes(cols).unwrap();
            // Clearing one bit keeps every float, whatever its width and place, finite.
            let file: Vec<_> = (0..=rows * row_bytes).map(|_| random.next() as u8 & !64).collect();
            let weight = Weight { bytes: &file[1..], encoding, rows, cols };
            let decoded = Matrix { cols, data: weight.to_vec() };
            for inputs in [1, 3, FEW_INPUTS + 5] {
                let input = Matrix::from_fn(inputs, cols, |_, _| random.normal());
                let product = weight.project(&input);
                assert_eq!((product.rows(), product.cols), (inputs, rows));
                for (values, sums) in input.each_row().zip(product.each_row()) {
                    for (weights, sum) in decoded.each_row().zip(sums) {
                        let exact: f32 = weights.iter().zip(values).map(|(w, v)| w * v).sum();
                        let length = weights.iter().map(|w| w * w).sum::<f32>().sqrt();
                        let rounds = matches!(encoding, Encoding::Q8_0 | Encoding::Q4_0);
                        let tolerance = length * if rounds { 0.03 } else { 1e-4 };
                        assert!((sum - exact).abs() <= tolerance, "{encoding:?}: {sum}, {exact}");
                    }
                }
            }
        }
    }
}
