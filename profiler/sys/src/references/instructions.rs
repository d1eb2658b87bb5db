//! The addresses that machine code calls, branches to or takes.

pub struct Target {
    pub from: u64,
    pub to: u64,
    /// Whether it is a jump with an offset of one byte.
    pub is_short: bool,
}

pub fn of_arm64(code: &[u8], start: u64, visit: &mut impl FnMut(Target)) {
    // What `adrp` last put in each register.
    let mut pages = [None::<u64>; 32];
    for (index, word) in code.as_chunks().0.iter().enumerate() {
        let (from, word) = (start.wrapping_add(4 * index as u64), u32::from_le_bytes(*word));
        let bits = |lowest: u32, count: u32| (word >> lowest) & ((1 << count) - 1);
        let signed =
            |value: u32, width: u32| i64::from((value << (32 - width)) as i32 >> (32 - width));
        let relative = signed((bits(5, 19) << 2) | bits(29, 2), 21);
        let to = if bits(26, 5) == 0b00101 {
            // b and bl
            Some(from.wrapping_add_signed(4 * signed(bits(0, 26), 26)))
        } else if word & 0x9f00_0000 == 0x1000_0000 {
            // adr
            Some(from.wrapping_add_signed(relative))
        } else if word & 0x9f00_0000 == 0x9000_0000 {
            // adrp
            pages[bits(0, 5) as usize] = Some((from & !0xfff).wrapping_add_signed(relative << 12));
            None
        } else if bits(22, 10) == 0b10_0100_0100 {
            // add, of a 12-bit number
            pages[bits(5, 5) as usize].map(|page| page + u64::from(bits(10, 12)))
        } else {
            None
        };
        if let Some(to) = to {
            visit(Target { from, to, is_short: false });
        }
    }
}

/// Instructions vary in length, so every byte is tried as the start of one. A false match needs a
/// function's exact address in four bytes. `is_fixed` (non-PIE) code may hold absolute addresses.
pub fn of_x86_64(code: &[u8], start: u64, is_fixed: bool, visit: &mut impl FnMut(Target)) {
    for at in 0..code.len() {
        let from = start.wrapping_add(at as u64);
        let relative = |length: u64, offset: [u8; 4]| {
            from.wrapping_add(length).wrapping_add_signed(i32::from_le_bytes(offset).into())
        };
        let (to, is_short) = match code[at..] {
            // call and jmp
            [0xe8 | 0xe9, a, b, c, d, ..] => (relative(5, [a, b, c, d]), false),
            // A conditional jump
            [0x0f, 0x80..=0x8f, a, b, c, d, ..] => (relative(6, [a, b, c, d]), false),
            // lea, from the instruction pointer
            [0x8d, mode, a, b, c, d, ..] if mode & 0xc7 == 5 => (relative(6, [a, b, c, d]), false),
            [0xeb, offset, ..] => (relative(2, i32::from(offset as i8).to_le_bytes()), true),
            [a, b, c, d, ..] if is_fixed => (u32::from_le_bytes([a, b, c, d]).into(), false),
            _ => continue,
        };
        visit(Target { from, to, is_short });
    }
}

#[cfg(test)]
mod tests {
    use super::of_arm64;

    #[test]
    fn arm64_calls_branches_and_addresses_are_decoded() {
        // As binutils assembles: bl .+0x100; b .-8; adr x1, .+0x21; adrp x2, .-0x1000;
        // add x3, x2, #0x234; add x3, x4, #8; ret
        let words: [u32; 7] = [
            0x9400_0040,
            0x17ff_fffe,
            0x3000_0101,
            0xf0ff_ffe2,
            0x9108_d043,
            0x9100_2083,
            0xd65f_03c0,
        ];
        let mut targets = Vec::new();
        of_arm64(words.map(u32::to_le_bytes).as_flattened(), 0x5000, &mut |own| {
            targets.push(own.to)
        });
        assert_eq!(targets, [0x5100, 0x4ffc, 0x5029, 0x4234]);
    }
}
