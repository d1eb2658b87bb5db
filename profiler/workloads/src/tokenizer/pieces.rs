use std::ops::Range;

use super::{Dialect, SPACE_MARK, Tokenizer, bytes};

/// The bytes that each token stands for. Special tokens stand for none.
pub struct Pieces {
    bytes: Vec<u8>,
    /// Each token's range in `bytes`, sorted by the token's id.
    ranges: Vec<(u32, Range<u32>)>,
}

impl Pieces {
    pub fn get(&self, id: u32) -> &[u8] {
        self.ranges.binary_search_by_key(&id, |(id, _)| *id).map_or(&[], |at| {
            let range = &self.ranges[at].1;
            &self.bytes[range.start as usize..range.end as usize]
        })
    }

    fn push(&mut self, id: u32, bytes: impl IntoIterator<Item = u8>) {
        let start = self.bytes.len() as u32;
        self.bytes.extend(bytes);
        self.ranges.push((id, start..self.bytes.len() as u32));
    }
}

impl Tokenizer {
    pub fn into_pieces(mut self) -> Pieces {
        let mut pieces = Pieces { bytes: Vec::new(), ranges: Vec::with_capacity(self.ids.len()) };
        for token in &self.added {
            self.ids.remove(&token.content);
            if !token.special {
                pieces.push(token.id, token.content.bytes());
            }
        }
        for (token, id) in &self.ids {
            match (&self.dialect, fallback_byte(token)) {
                (Dialect::SentencePiece { .. }, Some(byte)) => pieces.push(*id, [byte]),
                (Dialect::SentencePiece { .. }, None) => {
                    pieces.push(*id, token.replace(SPACE_MARK, " ").bytes());
                }
                _ => pieces.push(*id, token.chars().filter_map(bytes::byte_of)),
            }
        }
        pieces.ranges.sort_unstable_by_key(|(id, _)| *id);
        pieces
    }
}

fn fallback_byte(token: &str) -> Option<u8> {
    u8::from_str_radix(token.strip_prefix("<0x")?.strip_suffix('>')?, 16).ok()
}
