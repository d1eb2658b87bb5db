//! Decodes ring-buffer records into observations.

use faultscope_ebpf::records::{
    Evictor, Fault, Header, Probe, Run, STACK_PAGE_BYTES, Stack, Syscall, ThreadChange, flag, kind,
};
use zerocopy::FromBytes;

use crate::backend::{Observation, RawStack, Registers, Seen, calls};

pub fn observation(record: &[u8], page_size: u64) -> Option<Observation> {
    let (header, _) = Header::read_from_prefix(record).ok()?;
    Some(Observation {
        time_ns: header.time_ns,
        tid: header.tid,
        slept: header.flags & flag::SLEPT != 0,
        held: header.flags & flag::HELD != 0,
        seen: seen(&header, record, page_size),
    })
}

/// The thread and its stack, if that is what the record holds.
pub fn stack(record: &[u8]) -> Option<(u32, Box<RawStack>)> {
    let (stack, pages) = Stack::read_from_prefix(record)
        .ok()
        .filter(|(stack, _)| stack.header.kind == kind::STACK)?;
    let Stack { header, address, stack_pointer, frame_pointer, link_register, .. } = stack;
    let start = stack_pointer - stack_pointer % STACK_PAGE_BYTES as u64;
    let memory = pages.get(..stack.pages as usize * STACK_PAGE_BYTES)?.to_vec();
    let copied =
        RawStack::Copied { address, stack_pointer, frame_pointer, link_register, start, memory };
    Some((header.tid, Box::new(copied)))
}

fn seen(header: &Header, record: &[u8], page_size: u64) -> Option<Seen> {
    Some(match header.kind {
        kind::FAULT => {
            let Fault { start_ns, address, .. } = Fault::read_from_bytes(record).ok()?;
            let major = header.flags & flag::MAJOR != 0;
            Seen::Fault {
                start_ns: (start_ns != 0).then_some(start_ns),
                address,
                major,
                stack: None,
            }
        }
        kind::INSERTION | kind::EVICTION => {
            let Run { page_index, pages, file, .. } = Run::read_from_bytes(record).ok()?;
            let pages = page_index..page_index + u64::from(pages);
            match header.kind {
                kind::INSERTION => Seen::Inserted { file, pages },
                _ => Seen::Evicted { file, pages },
            }
        }
        kind::SYSCALL => {
            let raw = Syscall::read_from_bytes(record).ok()?;
            let call = calls::decode(raw.number, raw.arguments, raw.result, page_size)?;
            Seen::Call { start_ns: raw.start_ns, call }
        }
        kind::PROBE => {
            let probe = Probe::read_from_bytes(record).ok()?;
            let Probe { address, stack_pointer, link_register, arguments, .. } = probe;
            let stack_top =
                (probe.has_stack_top != 0).then(|| Box::new(zerocopy::transmute!(probe.stack_top)));
            Seen::Probe(Registers { address, stack_pointer, link_register, arguments, stack_top })
        }
        kind::THREAD_BEGAN => {
            let pid = ThreadChange::read_from_bytes(record).ok()?.pid as u32;
            Seen::ThreadBegan { pid, creator: None }
        }
        kind::EVICTOR => {
            let name = Evictor::read_from_bytes(record).ok()?.name;
            Seen::Evictor { name: String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned() }
        }
        kind::THREAD_ENDED => Seen::ThreadEnded,
        _ => return None,
    })
}
