//! Finds a few fields of the kernel's structures in its BTF.
//!
//! aya's parser keeps all 140,000 types, which would take longer than the rest of the start.

use faultscope_ebpf::control::FileOffsets;
use zerocopy::FromBytes;

const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
const STRUCT: u32 = 4;
const BIT_OFFSET: u32 = 0x00ff_ffff;
/// In the order of `FileOffsets`.
const FIELDS: [(&str, &str); 9] = [
    ("task_struct", "files"),
    ("files_struct", "fdt"),
    ("fdtable", "fd"),
    ("file", "f_mode"),
    ("file", "f_inode"),
    ("inode", "i_mode"),
    ("inode", "i_size"),
    ("inode", "i_ino"),
    ("linux_binprm", "file"),
];

/// `None` on a kernel without BTF, or with structures other than these.
pub fn file_offsets() -> Option<FileOffsets> {
    offsets_in(&std::fs::read("/sys/kernel/btf/vmlinux").ok()?)
}

fn offsets_in(btf: &[u8]) -> Option<FileOffsets> {
    let [magic, header, types_at, types_length, names_at, _] = words(&mut { btf })?;
    let section = |start: u32| btf.get(header as usize + start as usize..);
    let (mut types, names) = (section(types_at)?.get(..types_length as usize)?, section(names_at)?);
    let is_named = |start: u32, name: &str| {
        let rest = names.get(start as usize..).and_then(|rest| rest.strip_prefix(name.as_bytes()));
        rest.is_some_and(|rest| rest.first() == Some(&0))
    };
    let mut found = [None; FIELDS.len()];
    while magic == MAGIC_AND_VERSION && found.contains(&None) {
        let [name, info, _size] = words(&mut types)?;
        let (kind, count) = (info >> 24 & 0x1f, info as usize & 0xffff);
        let members = types.split_off(..bytes_after(kind, count)?)?;
        for (offset, (structure, field)) in found.iter_mut().zip(FIELDS) {
            if kind == STRUCT && offset.is_none() && is_named(name, structure) {
                let mut rest = members;
                let mut members = std::iter::from_fn(|| words::<3>(&mut rest));
                let member = members.find(|&[name, ..]| is_named(name, field));
                *offset = member.map(|[.., bits]| (bits & BIT_OFFSET) / 8);
            }
        }
    }
    let found: [u32; FIELDS.len()] =
        found.into_iter().collect::<Option<Vec<_>>>()?.try_into().ok()?;
    Some(zerocopy::transmute!(found))
}

/// The bytes that follow a type of this kind with `count` members. `None` for an unknown kind.
fn bytes_after(kind: u32, count: usize) -> Option<usize> {
    Some(match kind {
        2 | 7..=12 | 16 | 18 => 0,
        1 | 14 | 17 => 4,
        3 => 12,
        6 | 13 => 8 * count,
        4 | 5 | 15 | 19 => 12 * count,
        _ => return None,
    })
}

fn words<const N: usize>(bytes: &mut &[u8]) -> Option<[u32; N]> {
    <[u32; N]>::read_from_bytes(bytes.split_off(..4 * N)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An integer, and then a structure for each field, in which that is the second member.
    fn constructed() -> Vec<u8> {
        let (mut types, mut names) = (vec![0, 1 << 24, 4, 32], vec![0]);
        for (bytes, (structure, field)) in (1..).map(|place| place * 8).zip(FIELDS) {
            let [structure, field] = [structure, field].map(|name| {
                names.extend(name.bytes().chain([0]));
                (names.len() - name.len() - 1) as u32
            });
            types.extend([structure, STRUCT << 24 | 2, 64, 0, 1, 0, field, 1, bytes * 8]);
        }
        let length = 4 * types.len() as u32;
        let header = [MAGIC_AND_VERSION, 24, 0, length, length, names.len() as u32];
        header.into_iter().chain(types).flat_map(u32::to_ne_bytes).chain(names).collect()
    }

    #[test]
    fn each_field_is_found_and_a_cut_file_gives_none() {
        let btf = constructed();
        let found: [u32; 9] = zerocopy::transmute!(offsets_in(&btf).unwrap());
        assert_eq!(found, [8, 16, 24, 32, 40, 48, 56, 64, 72]);
        assert!((0..btf.len()).all(|length| offsets_in(&btf[..length]).is_none()));
    }
}
