//! Perfetto's protobuf traces.

mod frames;
mod health;
pub mod messages;

use std::io::{self, BufRead, BufReader};

use anyhow::Result;
use flate2::read::ZlibDecoder;
use health::Health;
use messages::{Event, Packet, SystemInfo};
use prost::Message;
use ruzstd::decoding::StreamingDecoder;

use super::{
    Capture,
    capture::ThreadStart,
    identity::{Device, Inode},
    is_page_size,
    record::{Folio, Position},
    source::is_damage,
};

/// Linux's value, which the C library of a Mac lacks.
const CLONE_THREAD: u64 = 0x10000;

/// Whether a file that starts with `head` is a Perfetto trace.
pub fn begins(mut head: &[u8]) -> bool {
    match frames::next_packet(&mut head, &mut 0) {
        Ok(packet) => packet.is_some_and(|packet| Packet::decode(packet).is_ok()),
        // The first packet can be longer than the head. Text cannot spell a length that large.
        Err(error) => error.kind() == io::ErrorKind::UnexpectedEof,
    }
}

/// Whether a trace that is still being written says that all its data sources have started.
#[cfg(target_os = "linux")]
pub fn has_started(mut input: impl BufRead) -> bool {
    let packets = std::iter::from_fn(|| frames::next_packet(&mut input, &mut 0).ok()?);
    let mut events = packets.filter_map(|packet| Packet::decode(packet).ok()?.service_event);
    events.any(|event| event.all_sources_started)
}

pub fn read<'a>(mut input: impl BufRead, capture: Capture<'a>) -> Result<Capture<'a>> {
    let mut reader = Reader { capture, health: Health::default() };
    match reader.packets(&mut input, false)? {
        Some(error) if is_damage(&error) => reader.capture.cut(&error),
        Some(error) => return Err(error.into()),
        None => {}
    }
    reader.health.report(&mut reader.capture);
    Ok(reader.capture)
}

struct Reader<'a> {
    capture: Capture<'a>,
    health: Health,
}

impl Reader<'_> {
    /// Reads packets to the end of the input, or returns the I/O error that stopped the reading.
    fn packets(&mut self, input: &mut dyn BufRead, is_nested: bool) -> Result<Option<io::Error>> {
        loop {
            let next = frames::next_packet(input, &mut self.health.bad_messages);
            match next.map(|packet| packet.map(Packet::decode)) {
                Ok(Some(Ok(packet))) => self.packet(packet, is_nested)?,
                Ok(Some(Err(_))) => self.health.bad_messages += 1,
                end => return Ok(end.err()),
            }
        }
    }

    fn packet(&mut self, packet: Packet, is_nested: bool) -> Result<()> {
        self.health.note(&packet);
        packet.system.into_iter().for_each(|system| self.system(system));
        for event in packet.bundle.into_iter().flat_map(|bundle| bundle.events) {
            match Event::decode(event) {
                Ok(event) => self.event(event)?,
                Err(_) => self.health.bad_messages += 1,
            }
        }
        let unpacked: Option<Box<dyn io::Read>> =
            match (packet.deflated_packets.as_deref(), packet.zstd_packets.as_deref()) {
                (None, None) => return Ok(()),
                // Perfetto never compresses twice.
                _ if is_nested => None,
                (Some(data), _) => Some(Box::new(ZlibDecoder::new(data))),
                (_, Some(data)) => StreamingDecoder::new(data).ok().map(|zstd| Box::new(zstd) as _),
            };
        let is_whole = match unpacked {
            Some(packets) => self.packets(&mut BufReader::new(packets), true)?.is_none(),
            None => false,
        };
        self.health.bad_messages += u64::from(!is_whole);
        Ok(())
    }

    fn system(&mut self, SystemInfo { uname, page_size }: SystemInfo) {
        if let Some(uname) = uname {
            (self.capture.kernel, self.capture.arch) = (uname.release, uname.machine);
        }
        let page_size = page_size.map(u64::from).filter(|&size| is_page_size(size));
        self.capture.page_size = page_size.or(self.capture.page_size);
    }

    fn event(&mut self, event: Event) -> Result<()> {
        let Event { time_ns, tid, print, insertion, eviction, new_task } = event;
        self.capture.saw(time_ns);
        if let Some(task) = new_task.filter(|task| task.clone_flags & CLONE_THREAD != 0) {
            self.capture.thread_started(ThreadStart { time_ns, creator: tid, tid: task.tid });
        }
        if let Some(print) = print {
            return self.capture.mark(time_ns, tid, &String::from_utf8_lossy(&print.text));
        }
        let evicted = eviction.is_some();
        let Some(page) = eviction.or(insertion) else { return Ok(()) };
        let inode = Inode { device: Some(Device::from_stat(page.device)), number: page.inode };
        let frame_alignment = if page.frame == 0 { 0 } else { page.frame.trailing_zeros() as u8 };
        let position = Position::Page(page.index);
        let folio = Folio { evicted, position, order: None, frame_alignment };
        self.capture.folio(time_ns, tid, inode, folio)
    }
}
