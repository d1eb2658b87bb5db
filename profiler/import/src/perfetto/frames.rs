//! Splits a Perfetto trace into packets. Each is preceded by the same protobuf tag and its length.

use std::io::{self, BufRead, Read};

use prost::bytes::Bytes;

const PACKET_TAG: u8 = 0x0a;
/// Perfetto writes at most 512 KiB of ftrace events to a packet. A packet above this limit is
/// skipped.
const MAX_PACKET_BYTES: u64 = 8 << 20;

/// Reads the next packet. `skipped` counts the packets that were too large.
pub fn next_packet(input: &mut dyn BufRead, skipped: &mut u64) -> io::Result<Option<Bytes>> {
    loop {
        if input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let length = packet_length(input)?;
        let mut packet = Vec::new();
        let read = match length {
            ..=MAX_PACKET_BYTES => input.take(length).read_to_end(&mut packet)? as u64,
            _ => io::copy(&mut input.take(length), &mut io::sink())?,
        };
        if read < length {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it ends inside a packet"));
        }
        if !packet.is_empty() {
            return Ok(Some(packet.into()));
        }
        *skipped += u64::from(length > 0);
    }
}

fn packet_length(input: &mut dyn BufRead) -> io::Result<u64> {
    let mut next_byte = || {
        let mut byte = [0];
        input.read_exact(&mut byte).map(|()| byte[0])
    };
    if next_byte()? == PACKET_TAG {
        let mut length = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = next_byte()?;
            length |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(length);
            }
        }
    }
    Err(io::Error::new(io::ErrorKind::InvalidData, "a packet's header is invalid"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_packet_that_is_too_large_is_counted() {
        let nine_mebibytes = [PACKET_TAG, 0x80, 0x80, 0xc0, 0x04];
        let trace =
            [&nine_mebibytes[..], &vec![0; 9 << 20], &[PACKET_TAG, 0, PACKET_TAG, 1, 7]].concat();
        let mut skipped = 0;
        let next = next_packet(&mut &trace[..], &mut skipped).unwrap();
        assert_eq!((next.as_deref(), skipped), (Some(&[7][..]), 1));
    }
}
