//! Finds functions in an ELF file by name.

use std::fs::File;

use memmap2::Mmap;
use object::{
    Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind, read::elf::ElfFile64,
};

/// Suffixes that link-time optimisation gives to a whole function. Others (`.cold`, `.part.0`,
/// `.isra.0`) name a piece of it, or a copy with other arguments.
const RENAMING_SUFFIXES: [&str; 2] = [".lto_priv.", ".llvm."];

/// For each function named in `names`: its file offset and the name's index. A name is a symbol as
/// it stands, or a C++ or Rust path without parameters. `None` unless the file is 64-bit ELF.
pub fn find(file: &File, names: &[&str]) -> Option<Vec<(u64, usize)>> {
    // SAFETY: the file is code that a process has mapped, which nobody rewrites in place.
    let bytes = unsafe { Mmap::map(file) }.ok()?;
    let elf = ElfFile64::<object::Endianness>::parse(&*bytes).ok()?;
    let offset_of = |address: u64| {
        elf.segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            address
                .checked_sub(segment.address())
                .filter(|&inside| inside < length)?
                .checked_add(start)
        })
    };
    // One search of the string tables rules out most libraries, and most names in the others.
    let strings = [".strtab", ".dynstr"]
        .map(|table| elf.section_by_name(table).and_then(|it| it.data().ok()));
    let occurs = |name: &str| {
        strings
            .iter()
            .flatten()
            .any(|table| memchr::memmem::find(table, last_part(name).as_bytes()).is_some())
    };
    let names = Vec::from_iter(names.iter().enumerate().filter(|(_, name)| occurs(name)));
    let mut found = Vec::new();
    if names.is_empty() {
        return Some(found);
    }
    for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
        if symbol.kind() == SymbolKind::Text
            && symbol.is_definition()
            && let Ok(symbol_name) = symbol.name()
        {
            let named = names.iter().copied().filter(|(_, name)| is_named(symbol_name, name));
            found
                .extend(named.filter_map(|(index, _)| Some((offset_of(symbol.address())?, index))));
        }
    }
    found.sort_unstable();
    found.dedup();
    Some(found)
}

/// What a mangled symbol holds of a path in plain letters.
fn last_part(name: &str) -> &str {
    name.rsplit_once(':').map_or(name, |(_, last)| last)
}

fn is_named(symbol: &str, name: &str) -> bool {
    // Nearly every symbol fails here, before any demangling.
    if !symbol.contains(last_part(name)) {
        return false;
    }
    let whole = RENAMING_SUFFIXES
        .iter()
        .find_map(|suffix| symbol.split_once(suffix))
        .map_or(symbol, |(whole, _)| whole);
    symbol == name || whole == name || demangled(whole).is_some_and(|path| path == name)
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
    use super::is_named;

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
}
