//! How weights are stored. Any byte alignment is fine.

use half::f16;

use super::simd;

#[allow(non_camel_case_types, reason = "these are the names that files and people use")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    F32,
    F16,
    BF16,
    Q8_0,
    Q5_0,
    Q4_0,
    Q4_K,
    Q6_K,
}

use Encoding::*;

impl Encoding {
    pub const ALL: [Encoding; 8] = [F32, F16, BF16, Q8_0, Q5_0, Q4_0, Q4_K, Q6_K];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|encoding| format!("{encoding:?}") == name)
    }

    /// The size of `values` values, if they fill whole blocks.
    pub fn row_bytes(self, values: usize) -> Option<usize> {
        let (block_values, block_bytes) = match self {
            F32 => (1, 4),
            F16 | BF16 => (1, 2),
            Q8_0 => (32, 34),
            Q5_0 => (32, 22),
            Q4_0 => (32, 18),
            Q4_K => (256, 144),
            Q6_K => (256, 210),
        };
        (values / block_values)
            .checked_mul(block_bytes)
            .filter(|_| values.is_multiple_of(block_values))
    }

    pub fn decode(self, bytes: &[u8], values: &mut [f32]) {
        match self {
            F16 => simd::widen_f16(bytes.as_chunks().0, values),
            F32 => blocks(bytes, values, |bytes, [value]| *value = f32::from_le_bytes(*bytes)),
            BF16 => blocks(bytes, values, |bytes, [value]| {
                *value = f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16)
            }),
            Q8_0 => blocks(bytes, values, q8_0),
            Q5_0 => blocks(bytes, values, q5_0),
            Q4_0 => blocks(bytes, values, q4_0),
            Q4_K => blocks(bytes, values, q4_k),
            Q6_K => blocks(bytes, values, q6_k),
        }
    }
}

fn blocks<const BYTES: usize, const VALUES: usize>(
    bytes: &[u8],
    values: &mut [f32],
    decode: impl Fn(&[u8; BYTES], &mut [f32; VALUES]),
) {
    simd::vectorized(
        #[inline(always)]
        || {
            for (block, values) in bytes.as_chunks().0.iter().zip(values.as_chunks_mut().0) {
                // Local copies cannot overlap, which lets the compiler use vector instructions.
                let (block, mut decoded) = (*block, [0.0; VALUES]);
                decode(&block, &mut decoded);
                *values = decoded;
            }
        },
    )
}

#[inline(always)]
pub fn half_at(bytes: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([bytes[at], bytes[at + 1]]).to_f32_const()
}

/// A Q8_0 block is a scale, then 32 signed bytes.
#[inline(always)]
fn q8_0(block: &[u8; 34], values: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    for at in 0..32 {
        values[at] = scale * f32::from(block[2 + at] as i8);
    }
}

/// A Q4_0 block is a scale, then 16 bytes: the low nibbles are the first 16 values, the high
/// nibbles the rest.
#[inline(always)]
fn q4_0(block: &[u8; 18], values: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    for at in 0..16 {
        values[at] = scale * (f32::from(block[2 + at] & 15) - 8.0);
        values[at + 16] = scale * (f32::from(block[2 + at] >> 4) - 8.0);
    }
}

/// A Q5_0 block is like Q4_0's, with a word of fifth bits after the scale.
#[inline(always)]
fn q5_0(block: &[u8; 22], values: &mut [f32; 32]) {
    let scale = half_at(block, 0);
    let fifth_bits = u32::from_le_bytes([block[2], block[3], block[4], block[5]]);
    let offset = |at: usize| if fifth_bits & (1 << at) == 0 { 16.0 } else { 0.0 };
    for at in 0..16 {
        values[at] = scale * (f32::from(block[6 + at] & 15) - offset(at));
        values[at + 16] = scale * (f32::from(block[6 + at] >> 4) - offset(at + 16));
    }
}

/// A Q4_K block is two F16 factors, eight 6-bit scales and minimums in 12 bytes, then nibbles for 8
/// groups of 32.
#[inline(always)]
fn q4_k(block: &[u8; 144], values: &mut [f32; 256]) {
    let (scale_unit, minimum_unit, packed) = (half_at(block, 0), half_at(block, 2), &block[4..16]);
    for (group, values) in values.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        let (scale, minimum) = match group {
            0..4 => (packed[group] & 63, packed[group + 4] & 63),
            _ => (
                (packed[group + 4] & 15) | (packed[group - 4] >> 6 << 4),
                (packed[group + 4] >> 4) | (packed[group] >> 6 << 4),
            ),
        };
        let (scale, minimum) = (scale_unit * f32::from(scale), minimum_unit * f32::from(minimum));
        for (value, byte) in values.iter_mut().zip(&block[16 + group / 2 * 32..][..32]) {
            *value = scale * f32::from((byte >> (group % 2 * 4)) & 15) - minimum;
        }
    }
}

/// A Q6_K block is 128 bytes of low nibbles, 64 of high bit pairs, a signed scale for each 16
/// values, and an F16 factor.
#[inline(always)]
fn q6_k(block: &[u8; 210], values: &mut [f32; 256]) {
    let unit = half_at(block, 208);
    for (group, values) in values.as_chunks_mut::<16>().0.iter_mut().enumerate() {
        let (half, within) = (group / 8, group % 8);
        let scale = unit * f32::from(block[192 + group] as i8);
        let lows = &block[half * 64 + within % 4 * 16..][..16];
        let highs = &block[128 + half * 32 + within % 2 * 16..][..16];
        for at in 0..16 {
            let low = (lows[at] >> (within / 4 * 4)) & 15;
            let high = (highs[at] >> (within / 2 * 2)) & 3;
            values[at] = scale * (f32::from(low | (high << 4)) - 32.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::PathBuf;

    use super::*;
    use crate::args::Access;
    use crate::store::Store;

    #[test]
    #[ignore = "needs cargo xtask models"]
    fn every_type_decodes_as_the_gguf_package_does() {
        let cache = std::env::var_os("FAULTSCOPE_DEV_CACHE").expect("FAULTSCOPE_DEV_CACHE is set");
        let path = PathBuf::from(cache).join("models/seeded-types.gguf");
        let (store, _) = Store::gguf(&path, Access::default()).unwrap();
        for encoding in Encoding::ALL {
            let [ours, theirs] = ["encoded", "decoded"].map(|form| {
                store.root().get(format!("{encoding:?}.{form}"), &[16, 512]).unwrap().to_vec()
            });
            assert!(theirs.iter().any(|value| *value != 0.0));
            assert!(ours == theirs, "{encoding:?} differs");
        }
    }
}
