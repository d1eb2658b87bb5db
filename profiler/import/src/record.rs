//! One event of a capture, small and of fixed size so that millions can be sorted on disk.

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Record {
    pub time_ns: u64,
    pub tid: u32,
    pub item: Item,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Item {
    /// With the file's index in the capture.
    Folio(u32, Folio),
    /// With the cue's index in the capture.
    Marker(u32),
    /// Slices without a cue are kept too, since an end does not say which slice it ends.
    SliceBegin(Option<u32>),
    SliceEnd,
}

/// Pages that entered or left the page cache together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Folio {
    pub evicted: bool,
    pub position: Position,
    /// The folio has 2^order pages. Old kernels and Perfetto do not say: see `folios`.
    pub order: Option<u8>,
    /// The trailing zeros of its physical page number; 0 when that is not given.
    pub frame_alignment: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Position {
    Byte(u64),
    Page(u64),
}

impl Folio {
    pub fn bytes(&self, page_size: u64) -> std::ops::Range<u64> {
        let start = match self.position {
            Position::Byte(offset) => offset,
            Position::Page(index) => index.saturating_mul(page_size),
        };
        start..start.saturating_add(page_size << self.order.unwrap_or(0))
    }
}

const NO_ORDER: u8 = u8::MAX;

/// A record's words on disk.
pub type Stored = [[u8; 8]; 4];

impl Record {
    pub fn store(&self) -> Stored {
        let (tag, index, position, details) = match self.item {
            Item::Marker(cue) => (0, cue, 0, [0; 3]),
            Item::SliceBegin(Some(cue)) => (1, cue, 0, [0; 3]),
            Item::SliceBegin(None) => (2, 0, 0, [0; 3]),
            Item::SliceEnd => (3, 0, 0, [0; 3]),
            Item::Folio(file, Folio { evicted, position, order, frame_alignment }) => {
                let details = [evicted.into(), order.unwrap_or(NO_ORDER), frame_alignment];
                match position {
                    Position::Byte(offset) => (4, file, offset, details),
                    Position::Page(index) => (5, file, index, details),
                }
            }
        };
        [
            self.time_ns.to_le_bytes(),
            (u64::from(self.tid) << 32 | u64::from(index)).to_le_bytes(),
            position.to_le_bytes(),
            [tag, details[0], details[1], details[2], 0, 0, 0, 0],
        ]
    }

    pub fn load([time, ids, position, [tag, evicted, order, frame_alignment, ..]]: Stored) -> Self {
        let [time_ns, ids, position] = [time, ids, position].map(u64::from_le_bytes);
        let (index, order) = (ids as u32, (order != NO_ORDER).then_some(order));
        let folio = |position| Folio { evicted: evicted != 0, position, order, frame_alignment };
        let item = match tag {
            0 => Item::Marker(index),
            1 => Item::SliceBegin(Some(index)),
            2 => Item::SliceBegin(None),
            3 => Item::SliceEnd,
            4 => Item::Folio(index, folio(Position::Byte(position))),
            _ => Item::Folio(index, folio(Position::Page(position))),
        };
        Self { time_ns, tid: (ids >> 32) as u32, item }
    }
}
