//! The flamegraph as a picture.

use std::io::{self, Write};

use inferno::flamegraph::{self, Options};

use super::{Flame, folded};

pub fn write(flame: &Flame, out: &mut dyn Write) -> io::Result<()> {
    let (lines, unit) = (folded::lines(flame), flame.weight.unit());
    if lines.is_empty() {
        let text = format!(
            r#"<text x="10" y="25" font-family="sans-serif">This run had 0 {unit}.</text>"#
        );
        return writeln!(
            out,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="400" height="40">{text}</svg>"#
        );
    }
    let mut options = Options::default();
    options.title = format!("faultscope: {unit}");
    options.count_name = unit.to_owned();
    options.name_type = String::new();
    options.deterministic = true;
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out)
}
