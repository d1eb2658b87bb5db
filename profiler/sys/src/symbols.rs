//! Finds functions in an ELF file by name.

use std::{
    collections::{BTreeSet, HashMap},
    fs::File,
};

use object::{
    Object, ObjectSegment,
    elf::STT_FUNC,
    read::elf::{ElfFile64, SectionHeader, Sym},
};

use super::{elf_image::ElfImage, symbol_names::Names};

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

    /// The file offsets of the functions with this name, as [`Names`] takes it.
    pub fn find(&self, name: &str) -> Vec<u64> {
        self.find_all(&Names::new([name])).into_values().flatten().collect()
    }

    /// The file offsets of the functions, by name. A name that no function has is left out.
    pub fn find_all<'a>(&self, names: &'a Names) -> HashMap<&'a str, BTreeSet<u64>> {
        let mut found: HashMap<_, BTreeSet<_>> = HashMap::new();
        let Some(elf) = self.elf() else { return found };
        let endian = elf.endian();
        for table in [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()] {
            let section = elf.elf_section_table().section(table.string_section()).ok();
            let strings = section.and_then(|section| section.data(endian, &*self.0.bytes).ok());
            let candidates = names.candidates_in(strings.unwrap_or_default());
            if candidates.is_empty() {
                continue;
            }
            let functions = table.iter().filter(|symbol| {
                symbol.st_type() == STT_FUNC
                    && !symbol.is_undefined(endian)
                    && candidates.contains(&(symbol.st_name(endian) as usize))
            });
            for function in functions {
                let symbol = table.symbol_name(endian, function).unwrap_or_default();
                for name in names.matching(&String::from_utf8_lossy(symbol)) {
                    let offset = file_offset(&elf, function.st_value(endian))
                        .and_then(|inside| inside.checked_add(self.0.start));
                    if let Some(offset) = offset {
                        found.entry(name).or_default().insert(offset);
                    }
                }
            }
        }
        found
    }
}

fn file_offset(elf: &ElfFile64, address: u64) -> Option<u64> {
    elf.segments().find_map(|segment| {
        let (start, length) = segment.file_range();
        address.checked_sub(segment.address()).filter(|&inside| inside < length)?.checked_add(start)
    })
}
