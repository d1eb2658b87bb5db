//! Kernels for arm64. They need nothing beyond Armv8.0.

use std::arch::aarch64::*;

use super::{Rounded, portable};

trait Vector: Copy {}
impl Vector for int8x16_t {}
impl Vector for uint8x16_t {}
impl Vector for float16x4_t {}
impl Vector for float32x4_t {}

#[inline(always)]
fn load<V: Vector, T: Copy>(source: &[T]) -> V {
    assert!(size_of_val(source) >= size_of::<V>());
    // SAFETY: the slice is long enough, it holds plain numbers, and any bits make a vector.
    unsafe { source.as_ptr().cast::<V>().read_unaligned() }
}

#[inline(always)]
fn lanes(vector: float32x4_t) -> [f32; 4] {
    // SAFETY: both types are four floats.
    unsafe { std::mem::transmute(vector) }
}

#[target_feature(enable = "neon")]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[target_feature(enable = "neon")]
pub fn widen_f16(halves: &[[u8; 2]], values: &mut [f32]) {
    let ((halves, last_halves), (values, last)) = (halves.as_chunks::<4>(), values.as_chunks_mut());
    for (values, halves) in values.iter_mut().zip(halves) {
        *values = lanes(vcvt_f32_f16(load(halves)));
    }
    portable::widen_f16(last_halves, last);
}

#[target_feature(enable = "neon")]
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    let ((left, last_left), (right, last_right)) =
        (left.as_chunks::<16>(), right.as_chunks::<16>());
    // Four sums hide the latency of each addition.
    let mut sums = [vdupq_n_f32(0.0); 4];
    for (left, right) in left.iter().zip(right) {
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum = vfmaq_f32(*sum, load(&left[at * 4..]), load(&right[at * 4..]));
        }
    }
    let sum = vaddq_f32(vaddq_f32(sums[0], sums[1]), vaddq_f32(sums[2], sums[3]));
    vaddvq_f32(sum) + portable::dot(last_left, last_right)
}

#[target_feature(enable = "neon")]
pub fn dot_q8_0(row: &[[u8; 34]], input: &[Rounded]) -> f32 {
    dot_blocks(row, input, |block| [load(&block[2..]), load(&block[18..])])
}

#[target_feature(enable = "neon")]
pub fn dot_q4_0(row: &[[u8; 18]], input: &[Rounded]) -> f32 {
    dot_blocks(row, input, |block| {
        let packed = load(&block[2..]);
        let centre = |nibbles| vsubq_s8(vreinterpretq_s8_u8(nibbles), vdupq_n_s8(8));
        [centre(vandq_u8(packed, vdupq_n_u8(15))), centre(vshrq_n_u8::<4>(packed))]
    })
}

#[inline]
#[target_feature(enable = "neon")]
fn dot_blocks<const BYTES: usize>(
    row: &[[u8; BYTES]],
    input: &[Rounded],
    unpack: impl Fn(&[u8; BYTES]) -> [int8x16_t; 2],
) -> f32 {
    // Two products fit in 16 bits, because the input is never -128.
    let pairs = |weights, values| {
        vmlal_high_s8(vmull_s8(vget_low_s8(weights), vget_low_s8(values)), weights, values)
    };
    let mut sum = vdupq_n_f32(0.0);
    for (block, input) in row.iter().zip(input) {
        let [first, second] = unpack(block);
        let quads = vpaddlq_s16(pairs(first, load(&input.values)));
        let quads = vpadalq_s16(quads, pairs(second, load(&input.values[16..])));
        let scale = vgetq_lane_f32::<0>(vcvt_f32_f16(load(block))) * input.scale;
        sum = vfmaq_n_f32(sum, vcvtq_f32_s32(quads), scale);
    }
    vaddvq_f32(sum)
}
