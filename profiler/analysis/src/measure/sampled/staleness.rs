//! Decides whether a trace's steps come from what was recorded, or from the scan.

use faultscope_engines::name;
use faultscope_phases::{PhaseRole, scan::MIN_PASSES};
use faultscope_trace::PhaseSource;

use super::Sweeps;
use crate::measure::{outline::Outline, timeline::Span};

/// A few passes outside all steps may be a warm-up, or a calibration.
const UNEXPLAINED_SHARE: f64 = 0.2;
/// A step of one token is one pass. On a busy machine the scan can miss half of them, but it
/// invents none.
const PASSES_PER_TOKEN: std::ops::Range<f64> = 0.4..1.6;
const MIN_COMPARED_STEPS: u64 = 3;
/// Too few passes count only from this many on.
const MIN_TOO_FEW_PASSES: u64 = 8;

pub enum Authority {
    Recorded,
    /// With a warning if that overrules a recipe.
    Scan(Option<String>),
}

impl Authority {
    pub fn of(outline: &Outline, sweeps: &Sweeps) -> Self {
        let is_announced =
            matches!(outline.phase_source, Some(PhaseSource::Markers | PhaseSource::Output));
        if is_announced || sweeps.passes.is_empty() {
            return Self::Recorded;
        }
        let Some(disagreement) =
            passes_outside_steps(outline, sweeps).or_else(|| passes_per_token(outline, sweeps))
        else {
            return Self::Recorded;
        };
        let is_probed = outline.engine_is_probed || outline.timeline.has_steps();
        Self::Scan(is_probed.then(|| {
            format!(
                "the recipe for {} is stale: {disagreement}. The steps are those of the scan; `faultscope \
                 doctor PROGRAM` shows which functions are known",
                outline.engine.as_deref().unwrap_or("this engine")
            )
        }))
    }
}

fn passes_outside_steps(outline: &Outline, sweeps: &Sweeps) -> Option<String> {
    let explained_by = |span: &Span| match span.steps.is_empty() {
        // A recipe may know where a phase begins, and not its steps.
        true if PhaseRole::of(&span.name) == PhaseRole::Working && span.name != name::COMPUTE => {
            sweeps.passes_during(&span.time)
        }
        _ => span.steps.iter().map(|step| sweeps.passes_during(&step.time)).sum(),
    };
    let all = sweeps.passes.len() as u64;
    let outside = all.saturating_sub(outline.timeline.spans.iter().map(explained_by).sum());
    (outside >= MIN_PASSES as u64 && outside as f64 >= UNEXPLAINED_SHARE * all as f64)
        .then(|| format!("{outside} of the {all} passes over the weights came outside the functions that it names"))
}

/// Only for one model in known places, where a count of passes cannot be a multiple of the truth.
fn passes_per_token(outline: &Outline, sweeps: &Sweeps) -> Option<String> {
    let [first, .., last] = &sweeps.passes[..] else { return None };
    if sweeps.is_of_heap || !sweeps.uncounted.is_empty() || outline.models.len() > 1 {
        return None;
    }
    let steps = outline.timeline.spans.iter().flat_map(|span| &span.steps);
    let of_one_token = steps.filter(|step| {
        step.tokens == Some(step.count)
            && step.time.end > first.time.start
            && step.time.start < last.time.end
    });
    let (steps, passes) = of_one_token.fold((0, 0), |(steps, passes), step| {
        (steps + step.count, passes + sweeps.passes_during(&step.time))
    });
    let is_compared =
        if passes < steps { passes >= MIN_TOO_FEW_PASSES } else { steps >= MIN_COMPARED_STEPS };
    (is_compared && !PASSES_PER_TOKEN.contains(&(passes as f64 / steps as f64)))
        .then(|| format!("its {steps} steps of one token held {passes} passes over the weights"))
}
