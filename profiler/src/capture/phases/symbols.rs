//! Finds functions in an ELF file by name.

use std::fs::File;

use memmap2::Mmap;
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind, read::elf::ElfFile64};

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
    let mut found = Vec::new();
    for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
        if symbol.kind() == SymbolKind::Text
            && symbol.is_definition()
            && let Ok(symbol_name) = symbol.name()
        {
            let named = names.iter().enumerate().filter(|(_, name)| is_named(symbol_name, name));
            found
                .extend(named.filter_map(|(index, _)| Some((offset_of(symbol.address())?, index))));
        }
    }
    found.sort_unstable();
    found.dedup();
    Some(found)
}

fn is_named(symbol: &str, name: &str) -> bool {
    // Nearly every symbol fails here, before any demangling.
    if !symbol.contains(name.rsplit_once(':').map_or(name, |(_, last)| last)) {
        return false;
    }
    let whole = RENAMING_SUFFIXES
        .iter()
        .find_map(|suffix| symbol.split_once(suffix))
        .map_or(symbol, |(whole, _)| whole);
    symbol == name || whole == name || demangled(whole).is_some_and(|path| path == name)
}

fn demangled(symbol: &str) -> Option<String> {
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
