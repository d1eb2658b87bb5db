//! The engine asked to lock its weights, and the kernel refused.

use faultscope_text::units::Bytes;

use crate::measure::{Finding, Report};

pub fn find(report: &Report) -> Option<Finding> {
    let lock = report.refused_locks.iter().max_by_key(|lock| lock.asked_bytes)?;
    let locked = report.total.row.memory.map(|memory| memory.locked_bytes);
    let mut message = format!(
        "The engine asked to lock {}{} and was refused ({})",
        Bytes(lock.asked_bytes),
        lock.calls.map_or(String::new(), |calls| format!(" in {calls} calls")),
        lock.error
    );
    message +=
        &lock.limit_bytes.map_or(String::new(), |limit| format!("; its limit is {}", Bytes(limit)));
    message += &locked.map_or(String::new(), |bytes| format!(", and {} was locked", Bytes(bytes)));
    let advice = "Run `ulimit -l unlimited` first, or hold the weights with `sudo faultscope pin`; \
                  until then the kernel may evict what the engine meant to lock.";
    let finding = Finding::new("mlock-failed", message + ".", advice)
        .with("asked_bytes", lock.asked_bytes)
        .with("limit_bytes", lock.limit_bytes)
        .with("locked_bytes", locked)
        .with("calls", lock.calls);
    Some(finding)
}
