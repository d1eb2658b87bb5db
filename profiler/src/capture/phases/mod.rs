//! Where phase boundaries come from: markers, uprobes, or the command's output.

pub mod markers;
pub mod output;
pub mod probes;
pub mod recipes;
mod symbols;
pub mod tracker;

const MAX_NAME_BYTES: usize = 256;

pub fn check_name(name: &str) -> Result<String, String> {
    if name.is_empty() || name.contains(char::is_whitespace) {
        Err("a phase name is one word".to_owned())
    } else if name.len() > MAX_NAME_BYTES {
        Err(format!("a phase name has at most {MAX_NAME_BYTES} bytes"))
    } else {
        Ok(name.to_owned())
    }
}

/// Splits an option's `PHASE=REST`.
fn split_rule<'a>(text: &'a str, form: &str) -> Result<(String, &'a str), String> {
    let parts = text.split_once('=').filter(|(_, rest)| !rest.is_empty());
    let (name, rest) = parts.ok_or_else(|| format!("expected {form}"))?;
    Ok((check_name(name.trim())?, rest))
}
