//! Repairs the WAV headers that recorders write and the decoder would misread.

use anyhow::{Context, Result, ensure};

/// A program that writes to a pipe cannot know the length, and claims this much or more.
const UNKNOWN_LENGTH: usize = 0x7fff_0000;
/// The WAV format has this many speaker positions.
const MAX_CHANNELS: usize = 18;
/// Offsets in the `fmt ` chunk.
const CHANNELS: usize = 2;
const FRAME_BYTES: usize = 12;
const SAMPLE_BITS: usize = 14;

pub fn repair(file: &mut [u8]) -> Result<()> {
    ensure!(file.starts_with(b"RIFF") && file.get(8..12) == Some(b"WAVE"), "it has no WAV header");
    // The RIFF length is often wrong, and this value makes the decoder ignore it.
    file[4..8].fill(0xff);
    let (format, _) = chunk(file, b"fmt ").context("its header is cut off")?;
    let (data, length) = chunk(file, b"data")
        .filter(|&(data, _)| data > format + SAMPLE_BITS)
        .context("its header is cut off")?;
    let available = file.len() - data;
    ensure!(length <= available || length >= UNKNOWN_LENGTH, "its samples are cut off");

    let field = |at| usize::from(u16::from_le_bytes([file[format + at], file[format + at + 1]]));
    let [channels, frame_bytes, bits] = [CHANNELS, FRAME_BYTES, SAMPLE_BITS].map(field);
    ensure!(
        (1..=MAX_CHANNELS).contains(&channels),
        "it has {channels} channels, not 1 to {MAX_CHANNELS}"
    );
    if (bits, frame_bytes) == (24, 4 * channels) {
        // `arecord -f S24_LE` puts each sample in the low three of four bytes.
        file[format + SAMPLE_BITS] = 32;
        for sample in file[data..][..length.min(available)].as_chunks_mut().0 {
            *sample = (u32::from_le_bytes(*sample) << 8).to_le_bytes();
        }
    } else {
        ensure!(8 * frame_bytes == channels * bits, "its samples are compressed or padded");
    }
    Ok(())
}

/// Returns the offset of the named chunk's body, and the length that the chunk claims.
fn chunk(file: &[u8], name: &[u8; 4]) -> Option<(usize, usize)> {
    let mut at = 12;
    loop {
        let (id, rest) = file.get(at..)?.split_first_chunk()?;
        let length = u32::from_le_bytes(*rest.first_chunk()?) as usize;
        if id == name {
            return Some((at + 8, length));
        }
        at += 8 + length.next_multiple_of(2);
    }
}
