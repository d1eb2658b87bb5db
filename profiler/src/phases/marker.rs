//! A line of the marker protocol: `phase NAME [tokens=N]` or `step [tokens=N]`.

use super::{Cue, name};

/// An error is the reason to send back, in one line.
pub fn parse(line: &str) -> Result<Cue, String> {
    let mut words = line.split_whitespace();
    let name = match words.next().unwrap_or_default().to_ascii_lowercase().as_str() {
        "phase" => Some(name::checked(words.next().unwrap_or_default())?),
        "step" => None,
        _ => return Err("expected `phase NAME [tokens=N]` or `step [tokens=N]`".to_owned()),
    };
    let mut tokens = None;
    for word in words {
        let (key, value) =
            word.split_once('=').ok_or("expected key=value; a phase name is one word")?;
        if key.eq_ignore_ascii_case("tokens") {
            tokens = Some(value.parse().map_err(|_| "tokens= takes a whole number")?);
        }
    }
    Ok(name.map_or(Cue::Step { tokens }, |name| Cue::Begin { name, tokens }))
}
