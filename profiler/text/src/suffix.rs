//! Picks an output's format from its file suffix, and warns when the suffix is misleading.

use std::path::Path;

use super::terminal;

#[derive(Clone, Copy, PartialEq)]
pub struct Content {
    noun: &'static str,
    suffixes: &'static [&'static str],
}

const fn content(noun: &'static str, suffixes: &'static [&'static str]) -> Content {
    Content { noun, suffixes }
}

pub const TABLE: Content = content("a table of plain text", &[".txt", ".text", ".log", ".out"]);
pub const JSON: Content = content("JSON", &[".json"]);
pub const SPEEDSCOPE: Content = content("speedscope's JSON", &[".speedscope.json"]);
pub const CSV: Content = content("CSV", &[".csv"]);
pub const MARKDOWN: Content = content("Markdown", &[".md", ".markdown"]);
pub const HTML: Content = content("HTML", &[".html", ".htm"]);
pub const FOLDED: Content = content("folded stacks", &[".folded"]);
pub const SVG: Content = content("SVG", &[".svg"]);
pub const PERFETTO: Content = content("a Perfetto trace", &[".pftrace", ".perfetto-trace"]);
pub const XML: Content = content("JUnit XML", &[".xml"]);
pub const TOML: Content = content("a budget in TOML", &[".toml"]);
pub const TRACE: Content = content("a trace, for `faultscope report` to read", &[".trace"]);
/// The suffixes that promise one format. `TABLE`'s are absent, since they suit any text.
const DISTINCT: [Content; 11] = [
    JSON,
    CSV,
    MARKDOWN,
    HTML,
    FOLDED,
    SVG,
    PERFETTO,
    XML,
    TOML,
    TRACE,
    content("", &[".png", ".jpg", ".pdf", ".xlsx", ".gz", ".zip", ".yaml", ".yml", ".tsv"]),
];

impl Content {
    fn is_named_by(self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        self.suffixes.iter().any(|suffix| name.ends_with(suffix))
    }
}

/// Returns `given`, or else the first of `formats` that the path's suffix names, or else the last.
pub fn choose<T: Copy + PartialEq>(
    given: Option<T>,
    path: Option<&Path>,
    formats: &[(T, Content)],
) -> T {
    let named =
        || formats.iter().find(|(_, content)| path.is_some_and(|path| content.is_named_by(path)));
    let chosen = formats.iter().find(|(format, _)| Some(*format) == given).or_else(named);
    let &(format, content) = chosen.unwrap_or(&formats[formats.len() - 1]);
    match path.filter(|path| chosen.is_none() && path.extension().is_some()) {
        Some(path) => {
            let mut known = Vec::from_iter(formats.iter().map(|(_, content)| content.suffixes[0]));
            known.dedup();
            let (path, noun, known) = (path.display(), content.noun, known.join(" "));
            terminal::say(format_args!(
                "warning: the suffix of {path} names no format, so it will hold {noun}; give --format, or use one of {known}"
            ));
        }
        None => check(path, content),
    }
    format
}

/// Warns if the path's suffix belongs to a format other than `content`.
pub fn check(path: Option<&Path>, content: Content) {
    let is_misnamed = |path: &&Path| {
        let own = if content == SPEEDSCOPE { JSON } else { content };
        !own.is_named_by(path) && DISTINCT.iter().any(|other| other.is_named_by(path))
    };
    if let Some(path) = path.filter(is_misnamed) {
        let (path, noun, suffix) = (path.display(), content.noun, content.suffixes[0]);
        terminal::say(format_args!(
            "warning: despite its suffix, {path} will hold {noun}; the usual one is {suffix}"
        ));
    }
}
