//! UTF-16 read as UTF-8. Windows PowerShell saves `adb shell … > file` that way.

use std::io::{self, Cursor, Read};

const BLOCK_BYTES: u64 = 64 << 10;
const SAMPLE_UNITS: usize = 32;

type ByteOrder = fn([u8; 2]) -> u16;

pub struct Utf16<R> {
    input: R,
    order: ByteOrder,
    /// The first half of a surrogate pair that ended a block.
    carried: Option<u16>,
    decoded: Cursor<String>,
}

impl Utf16<()> {
    /// From the byte order mark, or else from ASCII's zero bytes.
    pub fn byte_order(head: &[u8]) -> Option<ByteOrder> {
        let units = head.as_chunks().0;
        [u16::from_le_bytes as ByteOrder, u16::from_be_bytes].into_iter().find(|order| {
            let is_ascii = |&unit| (1..0x80).contains(&order(unit));
            units.first().is_some_and(|&first| order(first) == 0xfeff)
                || units.get(..SAMPLE_UNITS).is_some_and(|sample| sample.iter().all(is_ascii))
        })
    }
}

impl<R: Read> Utf16<R> {
    pub fn new(input: R, order: ByteOrder) -> Self {
        Self { input, order, carried: None, decoded: Cursor::default() }
    }
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.decoded.position() == self.decoded.get_ref().len() as u64 {
            let mut block = Vec::new();
            self.input.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)?;
            let fresh = block.as_chunks().0.iter().map(|&unit| (self.order)(unit));
            let mut units: Vec<_> = self.carried.take().into_iter().chain(fresh).collect();
            self.carried = units.pop_if(|unit| (0xd800..0xdc00).contains(unit));
            self.decoded = Cursor::new(String::from_utf16_lossy(&units));
        }
        self.decoded.read(out)
    }
}
