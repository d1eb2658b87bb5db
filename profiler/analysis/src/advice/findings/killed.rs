//! The target was killed for memory.

use faultscope_text::units::Bytes;

use super::{shrink_heap, thrashing};
use crate::measure::{Finding, Report};

const NEARLY_FULL_DIVISOR: u64 = 20;

pub fn find(report: &Report) -> Option<Finding> {
    let system = report.total.row.system_memory;
    let was_full = system
        .is_some_and(|system| system.available_bytes < system.total_bytes / NEARLY_FULL_DIVISOR);
    // Android's lmkd and systemd-oomd send a plain SIGKILL, and long before memory is gone.
    let is_unexplained = report.signal == Some(libc::SIGKILL) && !report.ended_on_request;
    let mut message = match report.killed_for_memory {
        Some(true) => "The kernel killed the command for memory",
        _ if report.signal == Some(libc::SIGKILL) && was_full => {
            "The command was killed with the machine's memory nearly gone"
        }
        _ if is_unexplained && thrashing::is_due_to_low_memory(report) => {
            "Most likely for memory, as lmkd or systemd-oomd would, something killed the command while it thrashed"
        }
        _ => return None,
    }
    .to_owned();
    let last = report.last_phase()?;
    message += &format!(" in {}", last.name);
    let memory = last.row.memory.or(report.total.row.memory);
    if let Some(memory) = memory {
        let (anonymous, locked) = (Bytes(memory.anonymous_bytes), Bytes(memory.locked_bytes));
        message += &format!(
            ". When last seen it held {anonymous} of heap and {locked} locked, which cannot be evicted"
        );
    }
    if let bytes @ 1.. = report.bytes_in_ram_files() {
        message += &format!(
            ", beside {} of models in a RAM filesystem, which cannot be evicted either",
            Bytes(bytes)
        );
    }
    if let Some(bytes @ 1..) = memory.and_then(|memory| memory.device_bytes) {
        message += &format!(", beside {} for its GPU", Bytes(bytes));
    }
    if let Some(limit) = report.memory_limit_bytes {
        message += &format!("; its limit was {}", Bytes(limit));
    } else if let Some(system) = system {
        message += &format!("; {} was available", Bytes(system.available_bytes));
    }
    let advice = match report.bytes_in_ram_files() > memory.map_or(0, |memory| memory.anonymous_bytes) / 2 {
        true => "Put the model on a disk, from which the kernel can read it again, or give it more memory.".to_owned(),
        false => shrink_heap(report),
    };
    let finding = Finding::new("killed", message + ".", advice)
        .with("anonymous_bytes", memory.map(|memory| memory.anonymous_bytes))
        .with("locked_bytes", memory.map(|memory| memory.locked_bytes))
        .with("memory_limit_bytes", report.memory_limit_bytes)
        .with("available_bytes", system.map(|system| system.available_bytes));
    Some(finding)
}
