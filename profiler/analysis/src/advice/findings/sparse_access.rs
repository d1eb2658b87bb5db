//! Much more is loaded than is used.

use faultscope_text::units::Bytes;

use super::MIB;
use crate::measure::{Finding, Pattern, Report};

const MIN_BYTES: u64 = 8 * MIB;
/// Loaded bytes for each byte that a fault asked for.
const WASTEFUL: u64 = 8;
const ADVICE: &str = "Keep readahead off these tensors: madvise(MADV_RANDOM) them, and leave them \
                      out of MAP_POPULATE. `faultscope pin --from` locks the dense weights first.";

pub fn find(report: &Report) -> Option<Finding> {
    by_tensor(report).or_else(|| by_faults(report))
}

/// Needs `--working-set pages`.
fn by_tensor(report: &Report) -> Option<Finding> {
    let sparse = Vec::from_iter(report.total.row.tensors.iter().filter_map(|tensor| {
        let (used, unused) =
            (tensor.measures.working_set_bytes?, tensor.measures.unused_loaded_bytes?);
        (used > 0 && unused > tensor.size_bytes / 3).then_some((unused, used, tensor))
    }));
    let wasted: u64 = sparse.iter().map(|(unused, ..)| unused).sum();
    if wasted < MIN_BYTES.max(report.model_bytes()? / 10) {
        return None;
    }
    let &(_, used, worst) = sparse.iter().max_by_key(|(unused, ..)| unused)?;
    let mut message = format!(
        "{} was loaded and never used, in tensors that are read here and there: of {}, at most {} of {} was used",
        Bytes(wasted),
        worst.name,
        Bytes(used),
        Bytes(worst.size_bytes),
    );
    if let Some((used, all)) = worst.experts_used() {
        message += &format!(", in at most {used} of its {all} experts");
    }
    Some(Finding::new("sparse-access", message + ".", ADVICE).with("unused_loaded_bytes", wasted))
}

fn by_faults(report: &Report) -> Option<Finding> {
    let scattered =
        report.phases.iter().filter(|phase| phase.row.measures.pattern == Some(Pattern::Random));
    let phase = scattered.max_by_key(|phase| phase.row.measures.counts.loaded_bytes)?;
    let counts = &phase.row.measures.counts;
    let (loaded, faults) = (counts.loaded_bytes?, counts.major_faults? + counts.minor_faults?);
    // The routes show what was wasted, and `wasted-readahead` says so.
    if report.expert_use.is_some()
        || faults == 0
        || loaded < MIN_BYTES.max(WASTEFUL * faults * report.system.page_size?)
    {
        return None;
    }
    // Faults also look scattered when an engine reads every tensor, but not in file order.
    let others = report.phases.iter().filter(|other| other.start_ns > phase.start_ns);
    let used_later = others.filter_map(|other| Some(other.row.weights_in_use?.0)).max();
    let used_then = phase.row.measures.working_set_bytes.max(report.total.row.copied_bytes);
    if used_later >= Some(loaded / 2) || used_then >= Some(report.model_bytes()? / 10 * 9) {
        return None;
    }
    let message = format!(
        "{} loaded {} for {faults} scattered faults, {} each; --working-set pages shows how much of that is used.",
        phase.name,
        Bytes(loaded),
        Bytes(loaded / faults),
    );
    let finding = Finding::new("sparse-access", message, ADVICE);
    Some(finding.with("loaded_bytes", loaded).with("faults", faults))
}
