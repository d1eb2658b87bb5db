//! The fields of a page-cache event: as the kernel formats them, or raw, as trace-cmd and perf
//! print them when they cannot follow that format.

use crate::{
    capture::MAX_ORDER,
    identity::{Device, Inode, hex},
    record::{Folio, Position},
    survey::SMALLEST_PAGE,
};

pub fn parse(body: &str, evicted: bool) -> Option<(Inode, Folio)> {
    let (mut device, mut inode, mut position, mut order, mut frame) =
        (None, None, None, None, None);
    let mut words = body.split(|c: char| c == '=' || c.is_whitespace()).filter(|w| !w.is_empty());
    while let Some(key) = words.next() {
        let is = |name: &str| key.eq_ignore_ascii_case(name);
        if is("dev") {
            device = Device::parse(words.next()?);
        } else if is("s_dev") {
            device = number(words.next()?).map(Device::from_kernel);
        } else if is("ino") {
            inode = hex(words.next()?);
        } else if is("i_ino") {
            inode = number(words.next()?);
        } else if is("ofs") {
            // An offset that is not aligned comes from a line that was cut short.
            let offset =
                number(words.next()?).filter(|offset| offset.is_multiple_of(SMALLEST_PAGE));
            position = offset.map(Position::Byte);
        } else if is("index") {
            position = number(words.next()?).map(Position::Page);
        } else if is("order") {
            order = Some(number(words.next()?).filter(|&order| order <= MAX_ORDER.into())? as u8);
        } else if is("pfn") {
            frame = number(words.next()?);
        }
    }
    let frame_alignment = frame.filter(|&frame| frame != 0).map_or(0, u64::trailing_zeros) as u8;
    let folio = Folio { evicted, position: position?, order, frame_alignment };
    Some((Inode { device: Some(device?), number: inode? }, folio))
}

fn number(text: &str) -> Option<u64> {
    if text.contains(['x', 'X']) { hex(text) } else { text.parse().ok() }
}
