//! Matches symbols, mangled or not, against function names.

use std::{cmp::Reverse, collections::BTreeSet, iter};

use aho_corasick::{AhoCorasick, MatchKind};
use rangemap::RangeSet;

/// Suffixes that link-time optimisation gives to a whole function. Others (`.cold`, `.part.0`,
/// `.isra.0`) name a piece of it, or a copy with other arguments.
const RENAMING_SUFFIXES: [&str; 2] = [".lto_priv.", ".llvm."];
/// Search patterns are cut to this length, so that names with a common prefix share one. The search
/// is vectorised for up to 64 patterns.
const PIECE_BYTES: usize = 12;

/// Function names to look up together. The target waits meanwhile, and PyTorch's libraries have 100
/// MB of symbols, so a string table is searched once for all names and few symbols are demangled.
pub struct Names {
    names: Vec<Name>,
    /// Finds a piece of each name. `None` if they are too many for one search.
    pieces: Option<AhoCorasick>,
}

impl Names {
    /// Each is a literal symbol, or a C++ or Rust path without parameters. A leading `*` matches
    /// any text.
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Self {
        let names = Vec::from_iter(BTreeSet::from_iter(names).into_iter().map(Name::new));
        let pieces = BTreeSet::from_iter(names.iter().map(Name::piece));
        let pieces = AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(pieces).ok();
        Self { names, pieces }
    }

    /// The offsets in a string table at which a matching symbol may begin.
    pub fn candidates_in(&self, strings: &[u8]) -> RangeSet<usize> {
        let Some(pieces) = &self.pieces else { return iter::once(0..usize::MAX).collect() };
        let start_of = |inside| memchr::memrchr(0, &strings[..inside]).map_or(0, |end| end + 1);
        pieces.find_iter(strings).map(|hit| start_of(hit.start())..hit.end() + 1).collect()
    }

    pub fn matching(&self, symbol: &str) -> Vec<&str> {
        let names = self.names.iter().filter(|name| name.matches(symbol));
        names.map(|name| name.text.as_str()).collect()
    }
}

struct Name {
    text: String,
    /// The parts of its path that appear verbatim in a mangled symbol, the longest first.
    spelled_parts: Vec<String>,
}

impl Name {
    fn new(text: &str) -> Self {
        let path = text.trim_start_matches('*');
        let (outer, last) = path.rsplit_once("::").unwrap_or(("", path));
        // C++ abbreviates the standard library's names, and encodes templates' arguments.
        let is_spelled = |part: &&str| {
            !path.contains("std::")
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let parts = outer.split("::").filter(is_spelled).chain([last]);
        let mut spelled_parts = Vec::from_iter(parts.map(str::to_owned));
        spelled_parts.sort_by_key(|part| Reverse(part.len()));
        Self { text: text.to_owned(), spelled_parts }
    }

    /// A substring of every symbol that matches this name.
    fn piece(&self) -> &[u8] {
        let longest = self.spelled_parts[0].as_bytes();
        &longest[..longest.len().min(PIECE_BYTES)]
    }

    fn matches(&self, symbol: &str) -> bool {
        if !self.spelled_parts.iter().all(|part| symbol.contains(part)) {
            return false;
        }
        let whole = RENAMING_SUFFIXES
            .iter()
            .find_map(|suffix| symbol.split_once(suffix))
            .map_or(symbol, |(whole, _)| whole);
        let name = &self.text;
        let matches =
            |own: &str| name.strip_prefix('*').map_or(own == name, |end| own.ends_with(end));
        matches(symbol) || matches(whole) || demangled(whole).is_some_and(|path| matches(&path))
    }
}

pub fn demangled(symbol: &str) -> Option<String> {
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        return Some(format!("{rust:#}"));
    }
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let is_whole = !symbol.contains('.');
    cpp_demangle::Symbol::new(symbol)
        .ok()
        .filter(|_| is_whole)?
        .demangle_with_options(&options)
        .ok()
}

#[cfg(test)]
mod tests {
    use super::Names;

    /// Also searches a string table, which must not miss the symbol.
    fn is_named(symbol: &str, name: &str) -> bool {
        let names = Names::new([name, "other::function"]);
        names.candidates_in(format!("\0before\0{symbol}\0").as_bytes()).contains(&8)
            && names.matching(symbol) == [name]
    }

    #[test]
    fn a_path_matches_though_its_symbol_does_not_spell_every_part() {
        assert!(is_named("_ZN6RunnerIiE4stepEv", "Runner<int>::step"));
        assert!(is_named("_ZN12_GLOBAL__N_14stepEv", "(anonymous namespace)::step"));
        assert!(is_named("_ZNSt6thread4joinEv", "std::thread::join"));
    }

    #[test]
    fn names_match_whole_functions_only() {
        assert!(is_named("llama_decode", "llama_decode"));
        assert!(is_named("llama_decode.lto_priv.0", "llama_decode"));
        assert!(is_named("_ZL4stepR5statei", "step"));
        assert!(is_named("_ZN6engine4stepEi", "engine::step"));
        assert!(is_named("_ZN6engine4step17h0123456789abcdefE", "engine::step"));
        for other in ["llama_decode_impl", "llama_decode.cold", "my_llama_decode"] {
            assert!(!is_named(other, "llama_decode"), "{other}");
        }
        assert!(!is_named("_ZL4stepR5statei.cold", "step"));
        assert!(!is_named("_ZN6engine4stepEi", "step"));
    }

    #[test]
    fn a_leading_star_stands_for_any_text() {
        assert!(is_named("_ZN4Flux10FluxRunner7computeEi", "*Runner::compute"));
        assert!(is_named("my_step", "*_step"));
        assert!(!is_named("_ZN9VAERunner8_computeEi", "*Runner::compute"));
        assert!(!is_named("my_step.cold", "*_step"));
    }
}
