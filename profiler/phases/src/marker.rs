//! A line of the marker protocol, such as `phase NAME [tokens=N]` or `step [tokens=N]`.

use faultscope_engines::name;
use faultscope_trace::{RequestMark, RequestStage};

use super::Cue;

const EXPECTED: &str = "expected `phase NAME`, `step`, `request ID`, `answer ID` or `done ID`, and \
                        then at most `tokens=N`";

/// The error is one line, to be sent back to the client.
pub fn parse(line: &str) -> Result<Cue, String> {
    let mut words = line.split_whitespace();
    let verb = words.next().unwrap_or_default().to_ascii_lowercase();
    let stage = match verb.as_str() {
        "step" => return Ok(Cue::Step { tokens: tokens_in(words)? }),
        "phase" => None,
        "request" => Some(RequestStage::Began),
        "answer" => Some(RequestStage::Answering),
        "done" => Some(RequestStage::Done),
        _ => return Err(EXPECTED.to_owned()),
    };
    let (name, tokens) = (name::checked(words.next().unwrap_or_default())?, tokens_in(words)?);
    Ok(match stage {
        Some(stage) => Cue::Request(RequestMark { id: name, stage, tokens }),
        None => Cue::Begin { name, tokens },
    })
}

fn tokens_in<'a>(words: impl Iterator<Item = &'a str>) -> Result<Option<u64>, &'static str> {
    let mut tokens = None;
    for word in words {
        let (key, value) = word.split_once('=').ok_or("expected key=value; a name is one word")?;
        if key.eq_ignore_ascii_case("tokens") {
            tokens = Some(value.parse().map_err(|_| "tokens= takes a whole number")?);
        }
    }
    Ok(tokens)
}
