//! Finds functions in an ELF file by name.

use std::fs::File;

use memmap2::Mmap;
use object::{
    Object, ObjectSegment,
    elf::STT_FUNC,
    read::elf::{ElfFile64, SectionHeader, Sym},
};
use rangemap::RangeSet;

/// Suffixes that link-time optimisation gives to a whole function. Others (`.cold`, `.part.0`,
/// `.isra.0`) name a piece of it, or a copy with other arguments.
const RENAMING_SUFFIXES: [&str; 2] = [".lto_priv.", ".llvm."];

/// For each function named in `names`: its file offset and the name's index. A name is a symbol as
/// it stands, or a C++ or Rust path without parameters. `None` unless the file is 64-bit ELF.
pub fn find(file: &File, names: &[&str]) -> Option<Vec<(u64, usize)>> {
    // SAFETY: the target runs this code, and would not survive its being rewritten either.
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
    let (endian, mut found) = (elf.endian(), Vec::new());
    for table in [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()] {
        let section = elf.elf_section_table().section(table.string_section()).ok();
        let strings = section.and_then(|it| it.data(endian, &*bytes).ok()).unwrap_or_default();
        let candidates = strings_holding(strings, names);
        let defined = table
            .iter()
            .filter(|_| !candidates.is_empty())
            .filter(|symbol| symbol.st_type() == STT_FUNC && !symbol.is_undefined(endian));
        for symbol in
            defined.filter(|symbol| candidates.contains(&(symbol.st_name(endian) as usize)))
        {
            let own =
                String::from_utf8_lossy(table.symbol_name(endian, symbol).unwrap_or_default());
            let named = names.iter().enumerate().filter(|(_, name)| is_named(&own, name));
            found.extend(
                named.filter_map(|(index, _)| Some((offset_of(symbol.st_value(endian))?, index))),
            );
        }
    }
    found.sort_unstable();
    found.dedup();
    Some(found)
}

/// Where a symbol's name may begin if it holds one of `names`. The target waits meanwhile, and one
/// search of the table is far quicker than a look at each symbol.
fn strings_holding(strings: &[u8], names: &[&str]) -> RangeSet<usize> {
    let hits = names.iter().flat_map(|name| memchr::memmem::find_iter(strings, last_part(name)));
    hits.map(|hit| memchr::memrchr(0, &strings[..hit]).map_or(0, |end| end + 1)..hit + 1).collect()
}

/// What a mangled symbol holds of a path in plain letters.
fn last_part(name: &str) -> &str {
    name.rsplit_once(':').map_or(name, |(_, last)| last)
}

fn is_named(symbol: &str, name: &str) -> bool {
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
