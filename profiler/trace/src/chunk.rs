//! The frame around the header and each batch of records: a magic mark, a length, a checksum and
//! deflated data. The mark lets a reader resynchronise after a damaged chunk.

use std::io::{self, BufRead, Read, Seek, SeekFrom, Write};

use flate2::{Compression, bufread::DeflateDecoder, write::DeflateEncoder};

const MARK: [u8; 4] = *b"\xfaCHK";
/// Marks a chunk without facts, so that a facts-only pass can skip inflating it.
const BULK_MARK: [u8; 4] = *b"\xfaBLK";
const FRAME_BYTES: usize = 12;
/// The largest chunk. The writer stays far below this, but version 1 kept a tensor table whole.
pub const MAX_BYTES: usize = 64 << 20;
/// Recording competes with the target for the CPU, so speed matters more than size.
const DEFLATE_LEVEL: Compression = Compression::fast();

pub enum Chunk {
    Whole(Vec<u8>),
    /// The input is now positioned at the next mark, or at its end.
    Damaged,
    End,
}

pub fn write(out: &mut impl Write, data: &[u8], is_bulk: bool) -> io::Result<()> {
    let mark = if is_bulk { BULK_MARK } else { MARK };
    let mut encoder = DeflateEncoder::new(Vec::new(), DEFLATE_LEVEL);
    encoder.write_all(data)?;
    let deflated = encoder.finish()?;
    let length = (deflated.len() as u32).to_le_bytes();
    let checksum = crc32fast::hash(&deflated).to_le_bytes();
    out.write_all(&[&mark[..], &length, &checksum, &deflated].concat())
}

/// Reads the next chunk. With `skip_bulk`, a chunk without facts is returned empty.
pub fn read(input: &mut (impl BufRead + Seek), skip_bulk: bool) -> io::Result<Chunk> {
    if input.fill_buf()?.is_empty() {
        return Ok(Chunk::End);
    }
    let start = input.stream_position()?;
    if let Some(data) = read_whole(input, skip_bulk)? {
        return Ok(Chunk::Whole(data));
    }
    input.seek(SeekFrom::Start(start + 1))?;
    seek_mark(input)?;
    Ok(Chunk::Damaged)
}

/// Returns the next chunk's data, or `None` if the chunk is damaged.
pub fn read_whole(input: &mut impl Read, skip_bulk: bool) -> io::Result<Option<Vec<u8>>> {
    let frame = read_up_to(input, FRAME_BYTES)?;
    let &[mark, length, checksum] = frame.as_chunks().0 else { return Ok(None) };
    let length = u32::from_le_bytes(length) as usize;
    if (mark != MARK && mark != BULK_MARK) || length > MAX_BYTES {
        return Ok(None);
    }
    let deflated = read_up_to(input, length)?;
    if crc32fast::hash(&deflated).to_le_bytes() != checksum {
        return Ok(None);
    }
    if skip_bulk && mark == BULK_MARK {
        return Ok(Some(Vec::new()));
    }
    let inflated = read_up_to(&mut DeflateDecoder::new(&deflated[..]), MAX_BYTES + 1);
    Ok(inflated.ok().filter(|data| data.len() <= MAX_BYTES))
}

pub fn read_up_to(input: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    input.take(length as u64).read_to_end(&mut data)?;
    Ok(data)
}

fn seek_mark(input: &mut (impl BufRead + Seek)) -> io::Result<()> {
    let mut window = [0; 4];
    for byte in input.by_ref().bytes() {
        window = [window[1], window[2], window[3], byte?];
        if window == MARK || window == BULK_MARK {
            return input.seek_relative(-(MARK.len() as i64));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_deflate_stream_is_damage_even_under_a_matching_checksum() {
        let data = Vec::from_iter((0..4000u32).flat_map(u32::to_le_bytes));
        let mut whole = Vec::new();
        write(&mut whole, &data, false).unwrap();
        assert_eq!(read_whole(&mut &whole[..], false).unwrap(), Some(data));
        let cut = &whole[FRAME_BYTES..whole.len() / 2];
        let frame = [MARK, (cut.len() as u32).to_le_bytes(), crc32fast::hash(cut).to_le_bytes()];
        let chunk = [frame.as_flattened(), cut].concat();
        assert_eq!(read_whole(&mut &chunk[..], false).unwrap(), None);
    }
}
