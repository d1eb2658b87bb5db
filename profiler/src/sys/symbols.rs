//! Finds functions in an ELF file by name.

use std::fs::File;

use object::{
    Object, ObjectSegment,
    elf::STT_FUNC,
    read::elf::{ElfFile64, SectionHeader, Sym},
};
use rangemap::RangeSet;

use super::elf_image::ElfImage;

/// Suffixes that link-time optimisation gives to a whole function. Others (`.cold`, `.part.0`,
/// `.isra.0`) name a piece of it, or a copy with other arguments.
const RENAMING_SUFFIXES: [&str; 2] = [".lto_priv.", ".llvm."];

/// A file of 64-bit ELF code.
pub struct Code(ElfImage);

impl Code {
    /// `offset` is that of a mapping of the file, which tells the libraries of a zip apart.
    pub fn read(file: &File, offset: u64) -> Option<Self> {
        let code = Self(ElfImage::around(file, offset)?);
        code.elf().is_some().then_some(code)
    }

    /// Its name in the zip, if it is in one.
    pub fn entry(&self) -> Option<&str> {
        self.0.entry.as_deref()
    }

    pub fn elf(&self) -> Option<ElfFile64<'_>> {
        ElfFile64::parse(&*self.0.bytes).ok()
    }

    /// The file offsets of the functions with this name: a symbol as it stands, or a C++ or Rust
    /// path without parameters. A leading `*` stands for any text.
    pub fn find(&self, name: &str) -> Vec<u64> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let (endian, mut offsets) = (elf.endian(), Vec::new());
        for table in [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()] {
            let section = elf.elf_section_table().section(table.string_section()).ok();
            let strings = section.and_then(|section| section.data(endian, &*self.0.bytes).ok());
            let candidates = strings_holding(strings.unwrap_or_default(), name);
            if candidates.is_empty() {
                continue;
            }
            let named = table.iter().filter(|symbol| {
                let own = || table.symbol_name(endian, symbol).unwrap_or_default();
                symbol.st_type() == STT_FUNC
                    && !symbol.is_undefined(endian)
                    && candidates.contains(&(symbol.st_name(endian) as usize))
                    && is_named(&String::from_utf8_lossy(own()), name)
            });
            let inside = named.filter_map(|symbol| file_offset(&elf, symbol.st_value(endian)));
            offsets.extend(inside.filter_map(|offset| offset.checked_add(self.0.start)));
        }
        offsets.sort_unstable();
        offsets.dedup();
        offsets
    }
}

fn file_offset(elf: &ElfFile64, address: u64) -> Option<u64> {
    elf.segments().find_map(|segment| {
        let (start, length) = segment.file_range();
        address.checked_sub(segment.address()).filter(|&inside| inside < length)?.checked_add(start)
    })
}

/// Where a symbol's name may begin if it holds `name`. The target waits meanwhile, and one search
/// of the table is far quicker than a look at each symbol.
fn strings_holding(strings: &[u8], name: &str) -> RangeSet<usize> {
    let hits = memchr::memmem::find_iter(strings, last_part(name));
    hits.map(|hit| memchr::memrchr(0, &strings[..hit]).map_or(0, |end| end + 1)..hit + 1).collect()
}

/// What a mangled symbol holds of a path in plain letters.
fn last_part(name: &str) -> &str {
    name.rsplit_once(':').map_or(name, |(_, last)| last).trim_start_matches('*')
}

fn is_named(symbol: &str, name: &str) -> bool {
    if !symbol.contains(last_part(name)) {
        return false;
    }
    let whole = RENAMING_SUFFIXES
        .iter()
        .find_map(|suffix| symbol.split_once(suffix))
        .map_or(symbol, |(whole, _)| whole);
    let matches = |own: &str| name.strip_prefix('*').map_or(own == name, |end| own.ends_with(end));
    matches(symbol) || matches(whole) || demangled(whole).is_some_and(|path| matches(&path))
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

    #[test]
    fn a_leading_star_stands_for_any_text() {
        assert!(is_named("_ZN4Flux10FluxRunner7computeEi", "*Runner::compute"));
        assert!(is_named("my_step", "*_step"));
        assert!(!is_named("_ZN9VAERunner8_computeEi", "*Runner::compute"));
        assert!(!is_named("my_step.cold", "*_step"));
    }
}
