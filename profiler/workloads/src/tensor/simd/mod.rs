//! The inner loops, for AVX2 (detected at run time), NEON, and any other processor.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg_attr(target_arch = "aarch64", allow(dead_code, reason = "NEON is always there"))]
mod portable;

/// Calls the best version of a kernel.
macro_rules! dispatch {
    ($kernel:ident($($argument:expr),*)) => {{
        #[cfg(target_arch = "x86_64")]
        if avx2::is_available() {
            // SAFETY: the processor has the features that the kernel is compiled for.
            return unsafe { avx2::$kernel($($argument),*) };
        }
        #[cfg(target_arch = "aarch64")]
        // SAFETY: every arm64 processor has NEON.
        return unsafe { neon::$kernel($($argument),*) };
        #[cfg(not(target_arch = "aarch64"))]
        portable::$kernel($($argument),*)
    }};
}

/// 32 activations rounded to bytes, so that quantized weights multiply as integers.
pub struct Rounded {
    scale: f32,
    values: [i8; 32],
}

pub fn round_to_bytes(values: &[f32]) -> Vec<Rounded> {
    let round = |block: &[f32; 32]| {
        let scale = block.iter().fold(f32::MIN_POSITIVE, |top, value| top.max(value.abs())) / 127.0;
        Rounded { scale, values: block.map(|value| (value / scale).round_ties_even() as i8) }
    };
    values.as_chunks().0.iter().map(round).collect()
}

/// Runs inlined plain code with the widest vector instructions that the processor has.
pub fn vectorized<T>(work: impl FnOnce() -> T) -> T {
    dispatch!(vectorized(work))
}

pub fn widen_f16(halves: &[[u8; 2]], values: &mut [f32]) {
    dispatch!(widen_f16(halves, values))
}

pub fn dot_q8_0(row: &[u8], input: &[Rounded]) -> f32 {
    dispatch!(dot_q8_0(row.as_chunks().0, input))
}

pub fn dot_q4_0(row: &[u8], input: &[Rounded]) -> f32 {
    dispatch!(dot_q4_0(row.as_chunks().0, input))
}

pub fn dot(left: &[f32], right: &[f32]) -> f32 {
    assert_eq!(left.len(), right.len());
    dispatch!(dot(left, right))
}

pub fn add_scaled(sums: &mut [f32], values: &[f32], factor: f32) {
    vectorized(|| sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value))
}

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;
    use crate::random::Random;

    #[test]
    fn every_half_widens_exactly() {
        let halves: Vec<_> = (1..=u16::MAX).map(u16::to_le_bytes).collect();
        let mut values = vec![0.0; halves.len()];
        widen_f16(&halves, &mut values);
        for (half, value) in halves.into_iter().zip(values) {
            let expected = f16::from_le_bytes(half).to_f32_const();
            assert!(value == expected || (value.is_nan() && expected.is_nan()), "{half:?}");
        }
    }

    #[test]
    fn vector_kernels_agree_with_plain_ones() {
        let mut random = Random::new(2);
        let values: Vec<_> = (0..320).map(|_| random.normal()).collect();
        let input = round_to_bytes(&values);
        let mut row = |block_bytes: usize| -> Vec<u8> {
            let byte = |at| if at % block_bytes == 1 { 0x20 } else { random.next() as u8 };
            (0..10 * block_bytes).map(byte).collect()
        };
        let (mut q8, q4) = (row(34), row(18));
        q8[2..34].fill(i8::MIN as u8);
        let (left, right) = (&values[..157], &values[157..314]);
        for (fast, plain) in [
            (dot_q8_0(&q8, &input), portable::dot_q8_0(q8.as_chunks().0, &input)),
            (dot_q4_0(&q4, &input), portable::dot_q4_0(q4.as_chunks().0, &input)),
            (dot(left, right), portable::dot(left, right)),
        ] {
            assert!(plain != 0.0 && (fast - plain).abs() < 1e-4, "{fast} against {plain}");
        }
    }
}
