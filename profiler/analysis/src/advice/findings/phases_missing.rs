//! The engine ran inference that no phase shows, so `load` and `startup` include its cost.

use faultscope_phases::PhaseRole;
use faultscope_text::units::{Bytes, Nanos};

use crate::measure::{Finding, Report};

/// The CPU time allowed for starting a program, and for loading each byte of a model. Ten seconds
/// per gigabyte is slower than a phone repacks.
const STARTING_CPU_NS: u64 = 10_000_000_000;
const LOADING_CPU_NS_PER_BYTE: u64 = 10;
/// An attached process that computed for less than this share of the time was idle.
const WAITING_CPU_SHARE: f64 = 0.05;

pub fn find(report: &Report) -> Option<Finding> {
    // Markers define the phases, so none can be missing. An import has warnings of its own.
    let was_recorded_live = report.total.row.kernel_counts.is_some();
    if report.has_work()
        || report.phase_source == "markers"
        || !was_recorded_live
        || report.files.is_empty()
    {
        return None;
    }
    let plain_work = plain_work(report);
    let may_have_worked = report.failure().is_none()
        && !report.used_no_model()
        && !is_waiting(report)
        && !has_only_warmed_up(report);
    let cause = match report.engine.as_ref().filter(|_| report.engine_has_recipe) {
        Some(engine) if plain_work.is_some() || may_have_worked => match report.engine_is_probed {
            true => format!("{engine} was recognised, but never called a known step function"),
            false => format!("{engine} was recognised, but its functions could not be probed"),
        },
        None if plain_work.is_some() => {
            "No known step function was found, no marker came, and the scan counted no passes"
                .to_owned()
        }
        _ => return None,
    };
    let names = Vec::from_iter(report.phases.iter().map(|phase| phase.name.as_str())).join(", ");
    let message = match plain_work {
        Some(sign) => format!("{cause}, though {sign}. Its work is hidden in these rows: {names}."),
        None => format!("{cause}. Any work that it did is hidden in these rows: {names}."),
    };
    Some(Finding::new("phases-missing", message, advice(report)))
}

fn advice(report: &Report) -> &'static str {
    match (report.engine.as_ref().filter(|_| report.engine_has_recipe), report.engine_is_probed) {
        _ if report.uncounted_work.is_some() => {
            "Raise --sample-rate, send markers, or name its step function in a --recipe."
        }
        (Some(_), true) => {
            "If it is a server, send it a request while it is traced. If it did infer, `faultscope \
             doctor PROGRAM` shows which functions are known; name its step function in a --recipe."
        }
        (Some(_), false) => {
            "`faultscope doctor` says what would allow probes; without them, send markers or use \
             --phase-on."
        }
        (None, _) => "Send markers, name its step function in a --recipe, or use --phase-on.",
    }
}

/// Describes what the run did that loading alone cannot explain.
fn plain_work(report: &Report) -> Option<String> {
    let model_bytes = report.model_bytes()?;
    if report.uncounted_work.is_some() {
        return Some("its threads came back to the same weights again and again".to_owned());
    }
    // An engine may go through the file twice to load it, but not three times.
    let reloaded = report.total.row.measures.counts.reloaded_bytes;
    if let Some(bytes) = reloaded.filter(|&bytes| bytes / 2 >= model_bytes) {
        return Some(format!(
            "it re-read {} of its {} of weights",
            Bytes(bytes),
            Bytes(model_bytes)
        ));
    }
    let loading_ns = model_bytes.saturating_mul(LOADING_CPU_NS_PER_BYTE);
    let cpu_ns = report.total.rusage?.user_ns;
    (cpu_ns > STARTING_CPU_NS.saturating_add(loading_ns))
        .then(|| format!("it computed for {} of CPU time", Nanos(cpu_ns)))
}

/// If a server's warm-up was seen, any inference would have been seen too.
fn has_only_warmed_up(report: &Report) -> bool {
    let has = |role| report.phases.iter().any(|phase| phase.role == role);
    has(PhaseRole::Warming) && has(PhaseRole::Idle)
}

/// Whether the target is a running process that did next to nothing while it was traced.
pub fn is_waiting(report: &Report) -> bool {
    let total = &report.total;
    let little_ns = total.row.duration_ns as f64 * WAITING_CPU_SHARE;
    report.attached_pid.is_some()
        && total.rusage.is_some_and(|usage| (usage.user_ns as f64) < little_ns)
}
