//! A request's entry in the report.

use std::time::{Duration, UNIX_EPOCH};

use schemars::JsonSchema;
use serde::Serialize;

use super::Tracked;
use crate::measure::{
    Limit, Metric, TimeAccount, Unit, Unmeasured, accounts::Coverage, gaps::Gaps,
};

const BEGAN_EARLIER: &str = "the request began before the trace";
const UNCOUNTED: &str = "its steps were drafts and their checks, or were shared with requests that cannot be told apart";
const NO_ANSWER: &str = "no generated token was seen";

#[derive(Clone, Debug, Serialize, serde::Deserialize, JsonSchema)]
pub struct Request {
    /// The id from its markers, or else its number, counted from 1.
    pub id: String,
    /// In RFC 3339.
    pub started: Option<String>,
    /// From the start of the trace.
    pub start_ns: u64,
    /// From its first step, or the load that it waited for, to the end of its last. Waiting in a
    /// queue is not seen.
    pub duration_ns: u64,
    /// The prompt without its cached part.
    pub prompt_tokens: Option<u64>,
    /// Includes the first token, which the prompt's step produces.
    pub generated_tokens: Option<u64>,
    /// Until the end of the prompt's last step.
    pub time_to_first_token_ns: Option<u64>,
    /// The time at its start in which it waited for its model to be loaded.
    #[serde(default)]
    pub load_ns: u64,
    /// The duration, split into parts that add up to it.
    #[serde(default)]
    pub time_account: TimeAccount,
    /// The largest part of `time_account`; null where the unexplained or the held time is larger.
    pub limited_by: Option<Limit>,
    /// Its part of its steps' wait for model data.
    pub stall_ns: Option<u64>,
    /// Its part of what its steps loaded. The other costs are shared likewise.
    pub loaded_bytes: Option<u64>,
    /// The part of `loaded_bytes` that had been in memory before.
    pub reloaded_bytes: Option<u64>,
    /// Its part of its steps' major faults on the models.
    pub major_faults: Option<u64>,
    /// Whether it shared steps with another. Each then has an equal part of their cost.
    pub overlaps: bool,
    #[serde(skip_deserializing)]
    pub unmeasured: Unmeasured,
}

/// A figure that a budget can limit: its key, its unit, and a request's value.
pub type RequestFigure = (&'static str, Unit, fn(&Request) -> Option<u64>);

impl Request {
    pub const FIGURES: [RequestFigure; 6] = [
        ("time_to_first_token_ns", Unit::Nanos, |request| request.time_to_first_token_ns),
        ("duration_ns", Unit::Nanos, |request| Some(request.duration_ns)),
        ("stall_ns", Unit::Nanos, |request| request.stall_ns),
        ("loaded_bytes", Unit::Bytes, |request| request.loaded_bytes),
        ("reloaded_bytes", Unit::Bytes, |request| request.reloaded_bytes),
        ("major_faults", Unit::Count, |request| request.major_faults),
    ];

    /// `realtime_ns` is the wall clock at the trace's start, or 0 if unknown.
    pub(super) fn of(tracked: &Tracked, realtime_ns: u64, gaps: &Gaps, seen: Coverage) -> Self {
        let Tracked { time, cost, .. } = tracked;
        let seen_whole = if tracked.began_earlier { Err(BEGAN_EARLIER) } else { Ok(()) };
        let first_token_ns =
            tracked.first_token_ns.ok_or(NO_ANSWER).map(|at_ns| at_ns - time.start);
        let mut unmeasured = Unmeasured::default();
        let mut count = |metric: Metric, value| {
            unmeasured.note_metric(metric, gaps.check(metric).map(|()| value))
        };
        let (stall_ns, major_faults) =
            (count(Metric::Stall, cost.stall_ns), count(Metric::MajorFaults, cost.major));
        let (loaded_bytes, reloaded_bytes) =
            (count(Metric::Loaded, cost.loaded), count(Metric::Reloaded, cost.reloaded));
        let started = wall_clock(realtime_ns, time.start).ok_or("the capture has no wall clock");
        let prompt_tokens = tracked.prompt_tokens.ok_or("no count of its tokens was seen");
        let is_counted = if tracked.is_uncounted { Err(UNCOUNTED) } else { Ok(()) };
        let has_own_prompt = if tracked.overlaps { is_counted } else { Ok(()) };
        let time_account = TimeAccount::of(time.end - time.start, &tracked.spent, seen);
        Self {
            load_ns: tracked.load_ns,
            limited_by: unmeasured.note("limited_by", time_account.limit(false)),
            time_account,
            id: tracked.id.clone(),
            started: unmeasured.note("started", started),
            start_ns: time.start,
            duration_ns: time.end - time.start,
            prompt_tokens: unmeasured
                .note("prompt_tokens", seen_whole.and(has_own_prompt).and(prompt_tokens)),
            generated_tokens: unmeasured.note(
                "generated_tokens",
                is_counted.and(tracked.generated_tokens.ok_or(NO_ANSWER)),
            ),
            time_to_first_token_ns: unmeasured
                .note("time_to_first_token_ns", seen_whole.and(first_token_ns)),
            stall_ns,
            loaded_bytes,
            reloaded_bytes,
            major_faults,
            overlaps: tracked.overlaps,
            unmeasured,
        }
    }
}

/// A time of the trace in RFC 3339.
pub fn wall_clock(realtime_ns: u64, time_ns: u64) -> Option<String> {
    let since_epoch =
        Duration::from_nanos(realtime_ns.checked_add(time_ns).filter(|_| realtime_ns > 0)?);
    Some(humantime::format_rfc3339_millis(UNIX_EPOCH + since_epoch).to_string())
}
