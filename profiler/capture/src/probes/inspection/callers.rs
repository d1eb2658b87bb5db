//! Whether anything can call a function, so that a probe on it can fire. That it is exported is no
//! evidence: link-time optimisation copies a function into its callers, and leaves the export.

use std::fs;

use aho_corasick::AhoCorasick;
use faultscope_sys::references::{self, Function, Reference};
use serde::Serialize;

use super::code_set::{CodeFile, Script};

#[derive(Clone, Serialize)]
pub struct Evidence {
    pub kind: EvidenceKind,
    /// The file in which it was found.
    pub file: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EvidenceKind {
    Call,
    Pointer,
    Jni,
    Import,
    /// For `dlsym`, `ctypes` and the like.
    Name,
}

/// For each function of `own`, the best evidence in it or in the `others`.
pub fn evidence(
    own: &CodeFile,
    functions: &[Function],
    others: &[&CodeFile],
    scripts: &[Script],
) -> Vec<Option<Evidence>> {
    let Some(elf) = own.code.elf() else { return vec![None; functions.len()] };
    let inside = references::inside(&elf, functions).into_iter().zip(functions);
    let mut found = Vec::from_iter(inside.map(|(reference, function)| {
        let is_jni = function.symbols.iter().any(|symbol| symbol.starts_with("Java_"));
        let kind = match reference {
            Some(Reference::Instruction) => EvidenceKind::Call,
            Some(Reference::Pointer) => EvidenceKind::Pointer,
            None if is_jni && function.is_exported => EvidenceKind::Jni,
            None => return None,
        };
        Some(Evidence { kind, file: own.name.clone() })
    }));

    let exported =
        functions.iter().enumerate().filter(|(at, own)| own.is_exported && found[*at].is_none());
    let (indices, symbols): (Vec<_>, Vec<_>) = exported
        .flat_map(|(index, own)| own.symbols.iter().map(move |symbol| (index, symbol.as_str())))
        .unzip();
    let Some(search) = AhoCorasick::new(&symbols).ok().filter(|_| !symbols.is_empty()) else {
        return found;
    };
    let mut note = |symbol: usize, kind, file: &str| {
        found[indices[symbol]].get_or_insert_with(|| Evidence { kind, file: file.to_owned() });
    };
    let others = Vec::from_iter(others.iter().filter_map(|own| Some((&own.name, own.code.elf()?))));
    for (name, elf) in &others {
        for import in references::imports(elf) {
            for symbol in (0..symbols.len()).filter(|&symbol| symbols[symbol] == import) {
                note(symbol, EvidenceKind::Import, name);
            }
        }
    }
    for (name, elf) in &others {
        let literals = references::constants(elf).flat_map(|bytes| words(&search, bytes, b"\0"));
        // Another build of the same code has each function's name, for its log.
        for symbol in literals.filter(|&symbol| !references::defines(elf, symbols[symbol])) {
            note(symbol, EvidenceKind::Name, name);
        }
    }
    for Script { name, path } in scripts {
        for symbol in words(&search, &fs::read(path).unwrap_or_default(), b"") {
            note(symbol, EvidenceKind::Name, name);
        }
    }
    found
}

/// The patterns that occur in `bytes` as whole words, followed by `ending`.
fn words(search: &AhoCorasick, bytes: &[u8], ending: &[u8]) -> Vec<usize> {
    let is_letter =
        |byte: Option<&u8>| byte.is_some_and(|&own| own.is_ascii_alphanumeric() || own == b'_');
    let whole = search.find_overlapping_iter(bytes).filter(|hit| {
        let (before, after) = (&bytes[..hit.start()], &bytes[hit.end()..]);
        !is_letter(before.last()) && !is_letter(after.first()) && after.starts_with(ending)
    });
    let mut patterns = Vec::from_iter(whole.map(|hit| hit.pattern().as_usize()));
    patterns.sort_unstable();
    patterns.dedup();
    patterns
}
