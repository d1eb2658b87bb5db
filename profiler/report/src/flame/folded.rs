//! Folded stacks, one per line: frames separated by semicolons, a space, and the cost.

use std::io::{self, Write};

use super::Flame;

pub fn lines(flame: &Flame) -> Vec<String> {
    let line = |(frames, value): (Vec<&str>, u64)| {
        let mut stack =
            Vec::from_iter(frames.iter().map(|name| name.replace(';', "\u{ff1b}"))).join(";");
        // Viewers would take a frame's trailing number for the first count of a differential graph.
        let is_number = |word: &str| {
            word.chars().all(|character| character.is_ascii_digit() || character == '.')
        };
        if let Some(space) = stack.rfind(' ').filter(|&space| is_number(&stack[space + 1..])) {
            stack.replace_range(space..=space, "_");
        }
        format!("{stack} {value}")
    };
    flame.stacks().into_iter().map(line).collect()
}

pub fn write(flame: &Flame, out: &mut dyn Write) -> io::Result<()> {
    lines(flame).iter().try_for_each(|line| writeln!(out, "{line}"))
}
