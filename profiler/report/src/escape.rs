//! Escapes untrusted names, such as a tensor's, for each kind of output.

use faultscope_text::terminal::printable;

/// For HTML and XML, in an element or an attribute.
pub fn markup(text: &str) -> String {
    quick_xml::escape::escape(printable(text)).into_owned()
}

pub fn markdown(text: &str) -> String {
    let (text, mut escaped) = (Vec::from_iter(printable(text).chars()), String::new());
    for (index, &character) in text.iter().enumerate() {
        let is_word = |index: Option<usize>| {
            index
                .and_then(|index| text.get(index))
                .is_some_and(|neighbour| neighbour.is_alphanumeric())
        };
        match character {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            // Inside a word, an underscore does not start emphasis.
            '_' if is_word(index.checked_sub(1)) && is_word(Some(index + 1)) => escaped.push('_'),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '#' | '$' | '@' => {
                escaped.extend(['\\', character])
            }
            _ => escaped.push(character),
        }
    }
    escaped
}

/// A spreadsheet would run a cell that begins like a formula.
pub fn cell(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<f64>().is_err();
    format!("{}{}", if is_formula { "'" } else { "" }, printable(text))
}

/// The first column is text, and the others are figures.
pub fn markdown_table(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
    let head =
        line(headings.iter().map(|heading| markdown(heading.replace('\n', " ").trim())).collect());
    let rule = format!("|---|{}\n", "--:|".repeat(headings.len().saturating_sub(1)));
    rows.fold(head + &rule, |table, row| {
        table + &line(row.iter().map(|cell| markdown(cell)).collect())
    })
}
