use std::ops::Range;

use super::{Matrix, simd};

/// A borrowed rectangle of a matrix.
#[derive(Clone, Copy)]
pub struct View<'a> {
    data: &'a [f32],
    stride: usize,
    pub rows: usize,
    pub cols: usize,
}

impl<'a> View<'a> {
    pub fn new(data: &'a [f32], cols: usize) -> Self {
        Self { data, stride: cols, rows: data.len() / cols, cols }
    }

    pub fn with_rows(self, range: Range<usize>) -> Self {
        Self { data: &self.data[range.start * self.stride..], rows: range.len(), ..self }
    }

    pub fn with_cols(self, range: Range<usize>) -> Self {
        Self { data: &self.data[range.start..], cols: range.len(), ..self }
    }

    fn row(self, index: usize) -> &'a [f32] {
        &self.data[index * self.stride..][..self.cols]
    }

    /// `self × right`, on this thread.
    pub fn product(self, right: View) -> Matrix {
        assert_eq!(self.cols, right.rows);
        if self.rows > 1 {
            return self.gemm(right.data, right.cols, (right.stride, 1));
        }
        let mut sum = Matrix::zeros(1, right.cols);
        for (index, &factor) in self.row(0).iter().enumerate() {
            simd::add_scaled(&mut sum.data, right.row(index), factor);
        }
        sum
    }

    /// `self × rightᵀ`, on this thread.
    pub fn product_transposed(self, right: View) -> Matrix {
        assert_eq!(self.cols, right.cols);
        if self.rows > 1 {
            return self.gemm(right.data, right.rows, (1, right.stride));
        }
        let data = (0..right.rows).map(|index| simd::dot(self.row(0), right.row(index))).collect();
        Matrix { cols: right.rows, data }
    }

    /// Multiplies with `matrixmultiply`, which repacks both sides and so is slower for one row.
    fn gemm(self, right: &[f32], cols: usize, (down, across): (usize, usize)) -> Matrix {
        assert!((self.rows - 1) * self.stride + self.cols <= self.data.len());
        assert!((self.cols - 1) * down + (cols - 1) * across < right.len());
        let mut product = Matrix::zeros(self.rows, cols);
        // SAFETY: the assertions keep the last element of each side inside its slice, and
        // `product` is a separate, dense matrix of the result's shape.
        unsafe {
            matrixmultiply::sgemm(
                self.rows,
                self.cols,
                cols,
                1.0,
                self.data.as_ptr(),
                self.stride as isize,
                1,
                right.as_ptr(),
                down as isize,
                across as isize,
                0.0,
                product.data.as_mut_ptr(),
                cols as isize,
                1,
            );
        }
        product
    }
}
