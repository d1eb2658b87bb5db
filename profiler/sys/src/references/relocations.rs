//! The addresses that the loader writes into a file's data.

use object::{
    Object, ObjectSection, ObjectSymbol, SymbolIndex,
    elf::{SHT_ANDROID_RELA, SHT_RELA},
    read::elf::{ElfFile64, SectionHeader},
};

/// What the relocations of a packed group have in common.
const SHARE_INFO: u64 = 1;
const SHARE_STRIDE: u64 = 2;
const SHARE_ADDEND: u64 = 4;
const HAVE_ADDEND: u64 = 8;

/// Reads RELA sections, plain or packed. REL and RELR keep their addresses in the data itself.
pub fn targets(elf: &ElfFile64, visit: &mut impl FnMut(u64)) {
    let mut relocation = |info: u64, addend: u64| match (info >> 32) as usize {
        0 => visit(addend),
        index => {
            let symbol = elf.dynamic_symbol_table().and_then(|table| {
                object::ObjectSymbolTable::symbol_by_index(&table, SymbolIndex(index)).ok()
            });
            if let Some(symbol) = symbol.filter(|symbol| !symbol.is_undefined()) {
                visit(symbol.address().wrapping_add(addend));
            }
        }
    };
    for section in elf.sections().filter(|section| section.address() != 0) {
        let bytes = section.data().unwrap_or_default();
        match section.elf_section_header().sh_type(elf.endian()) {
            SHT_RELA => {
                for [_, info, addend] in bytes.as_chunks().0.as_chunks().0 {
                    relocation(u64::from_le_bytes(*info), u64::from_le_bytes(*addend));
                }
            }
            SHT_ANDROID_RELA => drop(unpack(bytes, &mut relocation)),
            _ => {}
        }
    }
}

/// Android's linker packs relocations into groups of signed LEB128 numbers.
fn unpack(bytes: &[u8], visit: &mut impl FnMut(u64, u64)) -> Option<()> {
    let mut bytes = bytes.strip_prefix(b"APS2")?.iter();
    let mut next = || {
        let mut value = 0u64;
        for shift in (0..64).step_by(7) {
            let byte = bytes.next()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                let sign = (!0u64).checked_shl(shift + 7).filter(|_| byte & 0x40 != 0);
                return Some(value | sign.unwrap_or(0));
            }
        }
        None
    };
    let (mut left, _first_offset) = (next()?, next()?);
    let (mut info, mut addend) = (0, 0u64);
    while left > 0 {
        let (count, flags) = (next()?, next()?);
        let has = |flag| flags & flag != 0;
        left = left.checked_sub(count)?;
        if has(SHARE_STRIDE) {
            next()?;
        }
        if has(SHARE_INFO) {
            info = next()?;
        }
        if !has(HAVE_ADDEND) {
            addend = 0;
        } else if has(SHARE_ADDEND) {
            addend = addend.wrapping_add(next()?);
        }
        let has_own_addends = has(HAVE_ADDEND) && !has(SHARE_ADDEND);
        // Members that take no bytes are identical, and a corrupt count would loop for ever.
        let are_alike = has(SHARE_STRIDE) && has(SHARE_INFO) && !has_own_addends;
        for _ in 0..if are_alike { count.min(1) } else { count } {
            if !has(SHARE_STRIDE) {
                next()?;
            }
            if !has(SHARE_INFO) {
                info = next()?;
            }
            if has_own_addends {
                addend = addend.wrapping_add(next()?);
            }
            visit(info, addend);
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::unpack;

    #[test]
    fn packed_addends_are_signed_deltas() {
        // Three relative relocations, 8 bytes apart, with the addends 0x1000, +0x20 and -0x10.
        let packed = b"APS2\x03\x00\x03\x0b\x08\x83\x08\x80\x20\x20\x70";
        let mut found = Vec::new();
        assert!(unpack(packed, &mut |info, addend| found.push((info, addend))).is_some());
        assert_eq!(found, [(1027, 0x1000), (1027, 0x1020), (1027, 0x1010)]);
        assert!(unpack(&packed[..packed.len() - 1], &mut |_, _| {}).is_none());
    }
}
