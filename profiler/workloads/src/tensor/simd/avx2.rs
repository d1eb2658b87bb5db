//! Kernels for x86-64 processors with AVX2, FMA and F16C.

use std::arch::x86_64::*;

use super::{Rounded, portable};

pub fn is_available() -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
}

trait Vector: Copy {}
impl Vector for __m128i {}
impl Vector for __m256i {}
impl Vector for __m256 {}

#[inline(always)]
fn load<V: Vector, T: Copy>(source: &[T]) -> V {
    assert!(size_of_val(source) >= size_of::<V>());
    // SAFETY: the slice is long enough, it holds plain numbers, and any bits make a vector.
    unsafe { source.as_ptr().cast::<V>().read_unaligned() }
}

#[inline(always)]
fn lanes(vector: __m256) -> [f32; 8] {
    // SAFETY: both types are eight floats.
    unsafe { std::mem::transmute(vector) }
}

#[target_feature(enable = "avx2,fma,f16c")]
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    work()
}

#[target_feature(enable = "avx2,fma,f16c")]
pub fn widen_f16(halves: &[[u8; 2]], values: &mut [f32]) {
    let ((halves, last_halves), (values, last)) = (halves.as_chunks::<8>(), values.as_chunks_mut());
    for (values, halves) in values.iter_mut().zip(halves) {
        *values = lanes(_mm256_cvtph_ps(load(halves)));
    }
    portable::widen_f16(last_halves, last);
}

#[target_feature(enable = "avx2,fma,f16c")]
pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    let ((left, last_left), (right, last_right)) =
        (left.as_chunks::<32>(), right.as_chunks::<32>());
    // Four sums hide the latency of each addition.
    let mut sums = [_mm256_setzero_ps(); 4];
    for (left, right) in left.iter().zip(right) {
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum = _mm256_fmadd_ps(load(&left[at * 8..]), load(&right[at * 8..]), *sum);
        }
    }
    let sum = _mm256_add_ps(_mm256_add_ps(sums[0], sums[1]), _mm256_add_ps(sums[2], sums[3]));
    lanes(sum).iter().sum::<f32>() + portable::dot(last_left, last_right)
}

#[target_feature(enable = "avx2,fma,f16c")]
pub fn dot_q8_0(row: &[[u8; 34]], input: &[Rounded]) -> f32 {
    dot_blocks(row, input, |block| load(&block[2..]))
}

#[target_feature(enable = "avx2,fma,f16c")]
pub fn dot_q4_0(row: &[[u8; 18]], input: &[Rounded]) -> f32 {
    dot_blocks(row, input, |block| {
        let packed = load(&block[2..]);
        let nibbles = _mm256_set_m128i(_mm_srli_epi16::<4>(packed), packed);
        _mm256_sub_epi8(_mm256_and_si256(nibbles, _mm256_set1_epi8(15)), _mm256_set1_epi8(8))
    })
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn dot_blocks<const BYTES: usize>(
    row: &[[u8; BYTES]],
    input: &[Rounded],
    unpack: impl Fn(&[u8; BYTES]) -> __m256i,
) -> f32 {
    let mut sum = _mm256_setzero_ps();
    for (block, input) in row.iter().zip(input) {
        let weights = unpack(block);
        // The instruction multiplies unsigned by signed bytes, so the input takes both signs.
        let signed_input = _mm256_sign_epi8(load(&input.values), weights);
        let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), signed_input);
        let quads = _mm256_cvtepi32_ps(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
        let scale = _mm_cvtss_f32(_mm_cvtph_ps(load(block))) * input.scale;
        sum = _mm256_fmadd_ps(quads, _mm256_set1_ps(scale), sum);
    }
    lanes(sum).iter().sum()
}
