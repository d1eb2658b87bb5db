//! The weights do not stay in memory from one step to the next.

use super::{MIB, is_stalled, per_second};
use crate::{
    analysis::{Finding, Report},
    units::Bytes,
};

/// Shares of the model: re-read in the whole phase, and in each of its steps.
const OF_MODEL: (f64, f64) = (0.1, 0.02);
/// A mixture of experts can spend its time re-reading a far smaller share.
const STALLING_BYTES: u64 = 64 * MIB;

pub fn find(report: &Report) -> Option<Finding> {
    let phase =
        report.phases.iter().max_by_key(|phase| phase.row.measures.counts.reloaded_bytes)?;
    let (row, counts) = (&phase.row, &phase.row.measures.counts);
    let reloaded = counts.reloaded_bytes?;
    let model = report.model_bytes().or(counts.loaded_bytes?.checked_sub(reloaded))?.max(1);
    let share = reloaded as f64 / model as f64;
    let is_much = share >= OF_MODEL.0 && share / row.steps.max(1) as f64 >= OF_MODEL.1;
    let is_costly = is_stalled(row) && reloaded >= STALLING_BYTES.max(counts.loaded_bytes? / 2);
    if !is_much && !is_costly {
        return None;
    }
    let work =
        row.tokens.map(|n| (n, "token")).or(Some((row.steps, "step"))).filter(|(n, _)| *n > 0);
    let each = work.map(|(units, _)| reloaded / units);
    let mut message = format!(
        "The weights do not fit in memory: {} re-read {}",
        phase.name,
        Bytes(each.unwrap_or(reloaded))
    );
    message += &work.map_or(String::new(), |(_, unit)| format!(" a {unit}"));
    if let Some(stall_ns) = counts.stall_ns {
        let percent = 100.0 * stall_ns as f64 / row.duration_ns.max(1) as f64;
        message += &format!(", and waited for storage {percent:.0}% of its time");
    }
    // Reads that run ahead of the engine are not in its stall.
    let stall_ns = counts.stall_ns.filter(|_| report.pinning.is_none());
    let speed = counts.loaded_bytes.zip(stall_ns).and_then(|(bytes, ns)| per_second(bytes, ns));
    if let (Some(speed), Some(each @ 1..), Some((_, unit))) = (speed, each, work) {
        let ceiling = speed as f64 / each as f64;
        message += &format!(
            ". At {}/s, storage allows at most {ceiling:.1} {unit}s a second",
            Bytes(speed)
        );
    }
    let advice = match report.pinning {
        None => {
            "Trace it again with --pin auto, which re-reads only what does not fit; `faultscope \
                 fit` on a run with ample memory says how much would end the re-reading."
        }
        Some(_) => {
            "The rest is what does not fit: use a smaller quantization or a shorter context."
        }
    };
    let finding = Finding::new("thrashing", message + ".", advice)
        .with("reloaded_bytes", reloaded)
        .with("reloaded_bytes_per_token", each.filter(|_| row.tokens.is_some()))
        .with("stall_ns", counts.stall_ns)
        .with("storage_bytes_per_second", speed);
    Some(finding)
}
