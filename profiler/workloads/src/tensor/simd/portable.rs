//! Kernels for any processor. They also finish the values that do not fill a vector.

use std::array;

use super::Rounded;
use crate::tensor::encoding::half_at;

pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    work()
}

pub fn widen_f16(halves: &[[u8; 2]], values: &mut [f32]) {
    values.iter_mut().zip(halves).for_each(|(value, half)| *value = half_at(half, 0));
}

pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

pub fn dot_q8_0(row: &[[u8; 34]], input: &[Rounded]) -> f32 {
    dot_blocks(row, input, |block| array::from_fn(|at| block[2 + at] as i8))
}

pub fn dot_q4_0(row: &[[u8; 18]], input: &[Rounded]) -> f32 {
    dot_blocks(row, input, |block| {
        array::from_fn(|at| ((block[2 + at % 16] >> (at / 16 * 4)) & 15) as i8 - 8)
    })
}

fn dot_blocks<const BYTES: usize>(
    row: &[[u8; BYTES]],
    input: &[Rounded],
    unpack: impl Fn(&[u8; BYTES]) -> [i8; 32],
) -> f32 {
    let block_dot = |(block, input): (&[u8; BYTES], &Rounded)| {
        let pairs = unpack(block).into_iter().zip(input.values);
        let sum: i32 = pairs.map(|(weight, value)| i32::from(weight) * i32::from(value)).sum();
        sum as f32 * half_at(block, 0) * input.scale
    };
    row.iter().zip(input).map(block_dot).sum()
}
