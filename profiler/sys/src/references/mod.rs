//! Finds what refers to a function in an ELF file, of either architecture, without running it.

mod instructions;
mod relocations;

use std::ops::Range;

use object::{
    Architecture, Object, ObjectKind, ObjectSection, ObjectSegment, ObjectSymbol, SectionKind,
    SymbolKind, read::elf::ElfFile64,
};

/// Below this address, an ordinary constant is too easily mistaken for a pointer.
const LEAST_ADDRESS: u64 = 0x100;

#[derive(Clone)]
pub struct Function {
    pub addresses: Range<u64>,
    /// Mangled. The linker may have folded several functions into one.
    pub symbols: Vec<String>,
    pub is_exported: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    /// An instruction outside the function calls it, branches to it, or takes its address.
    Instruction,
    /// A relocation or a pointer in data leads to it, as in a vtable or the GOT.
    Pointer,
}

/// The functions that begin at these offsets of the file.
pub fn functions_at(elf: &ElfFile64, offsets: &[u64]) -> Vec<Function> {
    let address_of = |offset: u64| {
        elf.segments().find_map(|segment| {
            let (start, length) = segment.file_range();
            let inside = offset.checked_sub(start).filter(|&inside| inside < length)?;
            segment.address().checked_add(inside)
        })
    };
    let mut functions = Vec::from_iter(offsets.iter().map(|&offset| {
        let start = address_of(offset).unwrap_or_default();
        Function { addresses: start..start, symbols: Vec::new(), is_exported: false }
    }));
    for (table, is_dynamic) in [(elf.dynamic_symbols(), true), (elf.symbols(), false)] {
        for symbol in table.filter(|own| own.kind() == SymbolKind::Text && !own.is_undefined()) {
            let start = symbol.address();
            for function in functions.iter_mut().filter(|own| own.addresses.start == start) {
                function.addresses.end = start.saturating_add(symbol.size());
                function.symbols.extend(symbol.name().ok().map(str::to_owned));
                function.is_exported |= is_dynamic;
            }
        }
    }
    functions
}

/// For each function, the most direct reference to it in its own file.
pub fn inside(elf: &ElfFile64, functions: &[Function]) -> Vec<Option<Reference>> {
    let mut found = vec![None; functions.len()];
    let mut starts = Vec::from_iter(functions.iter().map(|own| own.addresses.start).zip(0..));
    starts.retain(|&(start, _): &(u64, usize)| start >= LEAST_ADDRESS);
    starts.sort_unstable();
    let mut note = |reference: Reference, target: u64, counts: &dyn Fn(&Function) -> bool| {
        let first = starts.partition_point(|&(start, _)| start < target);
        for &(_, index) in starts[first..].iter().take_while(|&&(start, _)| start == target) {
            if counts(&functions[index]) {
                found[index] = Some(found[index].map_or(reference, |own| reference.min(own)));
            }
        }
    };
    let is_fixed = elf.kind() == ObjectKind::Executable;
    for section in elf.sections().filter(|section| section.address() != 0) {
        let (Ok(bytes), start) = (section.data(), section.address()) else { continue };
        match section.kind() {
            SectionKind::Text => {
                let mut visit = |own: instructions::Target| {
                    // Two-byte jumps match by chance, and no compiler emits one to an export.
                    let counts = |function: &Function| {
                        !(function.addresses.contains(&own.from)
                            || own.is_short && function.is_exported)
                    };
                    note(Reference::Instruction, own.to, &counts);
                };
                match elf.architecture() {
                    Architecture::Aarch64 => instructions::of_arm64(bytes, start, &mut visit),
                    Architecture::X86_64 => {
                        instructions::of_x86_64(bytes, start, is_fixed, &mut visit);
                    }
                    _ => {}
                }
            }
            // In position-independent code, only writable sections hold pointers.
            kind if kind == SectionKind::Data || is_fixed && kind == SectionKind::ReadOnlyData => {
                for word in bytes.as_chunks().0 {
                    note(Reference::Pointer, u64::from_le_bytes(*word), &|_| true);
                }
            }
            _ => {}
        }
    }
    relocations::targets(elf, &mut |target| note(Reference::Pointer, target, &|_| true));
    found
}

/// The file's undefined dynamic symbols.
pub fn imports<'a>(elf: &'a ElfFile64) -> impl Iterator<Item = &'a str> {
    elf.dynamic_symbols().filter(|own| own.is_undefined()).filter_map(|own| own.name().ok())
}

pub fn defines(elf: &ElfFile64, symbol: &str) -> bool {
    let mut symbols = elf.dynamic_symbols().chain(elf.symbols());
    symbols.any(|own| !own.is_undefined() && own.name_bytes() == Ok(symbol.as_bytes()))
}

/// Where the file keeps its string literals.
pub fn constants<'a>(elf: &'a ElfFile64) -> impl Iterator<Item = &'a [u8]> {
    let kinds = [SectionKind::ReadOnlyData, SectionKind::ReadOnlyString];
    let sections = elf.sections().filter(move |section| kinds.contains(&section.kind()));
    sections.filter_map(|section| section.data().ok())
}
