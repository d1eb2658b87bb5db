//! Parses what programs write to `trace_marker`: atrace slices, and plain markers.

use std::str::FromStr;

use faultscope_engines::name;

use super::Cue;

const PREFIX: &str = "faultscope:";
const STEP: &str = "step";

#[derive(Debug, PartialEq)]
pub enum Mark {
    Marker(Cue),
    SliceBegin { pid: u32, cue: Option<Cue> },
    SliceEnd,
}

/// Which slices count as phases, in addition to those with a standard name.
#[derive(Default)]
pub struct Rules {
    pub phases: Vec<PhaseRule>,
    /// Only this process's slices count.
    pub pid: Option<u32>,
}

/// `PHASE=SLICE`, or one name for both. A trailing `*` matches any text.
#[derive(Clone, Debug)]
pub struct PhaseRule {
    phase: String,
    slice: String,
}

impl FromStr for PhaseRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (phase, slice) = text.split_once('=').unwrap_or((text.trim_end_matches('*'), text));
        let (phase, slice) = (phase.trim().to_owned(), slice.trim().to_owned());
        if phase.split_whitespace().count() != 1 || slice.is_empty() {
            return Err("expected PHASE=SLICE, where PHASE is one word");
        }
        Ok(Self { phase, slice })
    }
}

impl PhaseRule {
    fn matches(&self, slice: &str) -> bool {
        match self.slice.strip_suffix('*') {
            Some(start) => without_prefix(slice, start).is_some(),
            None => [slice, slice.split_once(" tokens=").map_or(slice, |(name, _)| name)]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(&self.slice)),
        }
    }
}

impl Rules {
    pub fn read(&self, text: &str) -> Option<Mark> {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
        let mut fields = text.splitn(3, '|');
        match fields.next()? {
            "E" | "e" => Some(Mark::SliceEnd),
            "B" | "b" => {
                let pid = fields.next()?.trim().parse().ok()?;
                let name = fields.next().filter(|_| self.pid.is_none_or(|only| only == pid));
                Some(Mark::SliceBegin { pid, cue: name.and_then(|name| self.slice(name.trim())) })
            }
            _ => marker(without_prefix(text, PREFIX).unwrap_or(text)).map(Mark::Marker),
        }
    }

    pub fn slice(&self, name: &str) -> Option<Cue> {
        if let Some(rule) = self.phases.iter().find(|rule| rule.matches(name)) {
            let tokens = name.split_whitespace().find_map(tokens);
            return Some(cue_named(&rule.phase, tokens));
        }
        if let Some(rest) = without_prefix(name, PREFIX) {
            return marker(rest).or_else(|| named_cue(rest));
        }
        let is_standard =
            |cue: &Cue| cue.phase().is_some_and(|phase| name::STANDARD.contains(&phase));
        marker(name).or_else(|| named_cue(name).filter(is_standard))
    }
}

/// `phase NAME [tokens=N]` or `step [tokens=N]`.
fn marker(text: &str) -> Option<Cue> {
    match text.trim().split_once(char::is_whitespace) {
        Some((verb, rest)) if verb.eq_ignore_ascii_case("phase") => named_cue(rest),
        _ => named_cue(text).filter(|cue| cue.phase().is_none()),
    }
}

/// One word, then only `key=value` words.
fn named_cue(text: &str) -> Option<Cue> {
    let mut words = text.split_whitespace();
    let name = words.next().filter(|name| name.len() <= name::MAX_BYTES)?;
    (words.clone().all(|word| word.contains('='))).then(|| cue_named(name, words.find_map(tokens)))
}

fn cue_named(name: &str, tokens: Option<u64>) -> Cue {
    if name.eq_ignore_ascii_case(STEP) {
        return Cue::Step { tokens };
    }
    let standard = name::STANDARD.into_iter().find(|known| known.eq_ignore_ascii_case(name));
    Cue::Begin { name: standard.unwrap_or(name).to_owned(), tokens }
}

fn tokens(word: &str) -> Option<u64> {
    without_prefix(word, "tokens=")?.parse().ok()
}

/// Strips `prefix`, ignoring ASCII case.
pub fn without_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}
