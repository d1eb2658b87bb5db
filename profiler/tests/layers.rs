//! Holds the sources to the layers of `docs/architecture.md`, and keeps each type in a few files.
//!
//! The compiler lets any module of a crate use any other, so this test reads the paths itself.
//! Code under `#[cfg(test)]` is exempt.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// Lowest first. A module may use those of its own layer and of any before it.
const LAYERS: [&[&str]; 13] = [
    &["sys"],
    &["units", "files"],
    &["trace"],
    &["phases", "experts", "options", "package", "model_files", "status"],
    &["capture", "import"],
    &["analysis"],
    &["advice", "gate"],
    &["pager"],
    &["live"],
    &["experiments"],
    &["report", "remote"],
    &["cli"],
    &["fuzzing"],
];
/// These modules know a run only by its trace, so they may not use [`TRACE_MAKERS`].
const TRACE_READERS: [&str; 4] = ["analysis", "advice", "gate", "pager"];
const TRACE_MAKERS: [&str; 2] = ["capture", "import"];
const MAX_FILES_PER_TYPE: usize = 4;

/// One file, without its comments, literals and test code.
struct Source {
    /// The path of its module, from the crate's root.
    module: Vec<String>,
    tokens: Vec<String>,
}

impl Source {
    fn new(module: &[String], text: &str) -> Self {
        Self { module: module.to_vec(), tokens: without_tests(&tokenize(text)) }
    }

    fn name(&self) -> String {
        self.module.join("::")
    }

    /// Whether the text declares this submodule under `#[cfg(test)]` alone.
    fn is_test_module(&self, text: &str, name: &str) -> bool {
        let declares =
            |tokens: &[String]| tokens.windows(3).any(|words| words == ["mod", name, ";"]);
        !declares(&self.tokens) && text.contains(&format!("mod {name};"))
    }

    /// The top-level modules that its `crate::` and `super::` paths lead to.
    fn used_modules(&self) -> BTreeSet<String> {
        let (mut used, mut module) = (BTreeSet::new(), self.module.clone());
        // For each open brace, whether it began an inline module.
        let mut braces = Vec::new();
        for (index, token) in self.tokens.iter().enumerate() {
            let before = |steps| index.checked_sub(steps).map_or("", |index| &self.tokens[index]);
            match token.as_str() {
                "{" => {
                    braces.push(before(2) == "mod");
                    module.extend((before(2) == "mod").then(|| before(1).to_owned()));
                }
                "}" if braces.pop() == Some(true) => drop(module.pop()),
                "crate" | "super" | "self" if before(1) != "::" => {
                    follow_path(&self.tokens[index..], &module, &mut used);
                }
                _ => {}
            }
        }
        used
    }

    fn defines(&self, type_name: &str) -> bool {
        let is_keyword = |word: &str| ["struct", "enum", "union"].contains(&word);
        self.tokens.windows(2).any(|words| is_keyword(&words[0]) && words[1] == type_name)
    }

    /// The types that have an `impl` block here which is not of a trait.
    fn implemented_types(&self) -> impl Iterator<Item = &str> {
        let begins_item = |index: usize| {
            index == 0 || ["}", "{", ";", "]"].contains(&self.tokens[index - 1].as_str())
        };
        let blocks = (0..self.tokens.len())
            .filter(move |&index| self.tokens[index] == "impl" && begins_item(index));
        blocks.filter_map(|index| {
            let heading = self.tokens[index + 1..].iter().map(String::as_str);
            let mut outside_generics = Vec::new();
            let mut depth = 0;
            for token in heading.take_while(|token| !["{", "where"].contains(token)) {
                match token {
                    "<" => depth += 1,
                    ">" => depth -= 1,
                    _ if depth == 0 => outside_generics.push(token),
                    _ => {}
                }
            }
            outside_generics.last().copied().filter(|_| !outside_generics.contains(&"for"))
        })
    }
}

/// Adds the top-level modules that the path or `use` tree at the start of `tokens` leads to.
fn follow_path(tokens: &[String], module: &[String], used: &mut BTreeSet<String>) {
    let next_module = match tokens[0].as_str() {
        "crate" => &[],
        "super" => &module[..module.len().saturating_sub(1)],
        "self" => module,
        "{" => {
            let mut index = 1;
            while tokens[index] != "}" {
                follow_path(&tokens[index..], module, used);
                while ![",", "}"].contains(&tokens[index].as_str()) {
                    index += tree_length(&tokens[index..]);
                }
                index += usize::from(tokens[index] == ",");
            }
            return;
        }
        _ => {
            used.insert(module.first().unwrap_or(&tokens[0]).clone());
            return;
        }
    };
    if tokens.get(1).is_some_and(|token| token == "::") {
        follow_path(&tokens[2..], next_module, used);
    }
}

/// The length of the first token, or of the whole group if that token is an opening bracket.
fn tree_length(tokens: &[String]) -> usize {
    let mut depth = 0;
    let last = tokens.iter().position(|token| {
        match token.as_str() {
            "{" | "(" | "[" => depth += 1,
            "}" | ")" | "]" => depth -= 1,
            _ => {}
        }
        depth <= 0
    });
    last.expect("brackets are paired") + 1
}

/// Leaves out each item that follows `#[cfg(test)]`.
fn without_tests(mut tokens: &[String]) -> Vec<String> {
    let attribute = tokenize("#[cfg(test)]");
    let (mut kept, mut is_skipping) = (Vec::new(), false);
    while let Some(first) = tokens.first() {
        is_skipping = tokens.starts_with(&attribute) || is_skipping && first != "}";
        if is_skipping {
            is_skipping = !["{", ";"].contains(&first.as_str());
            tokens = &tokens[tree_length(tokens)..];
        } else {
            kept.push(first.clone());
            tokens = &tokens[1..];
        }
    }
    kept
}

/// Splits Rust into words and punctuation, and leaves out comments, strings and characters.
fn tokenize(text: &str) -> Vec<String> {
    let ignored = [
        r"//[^\n]*",
        r"/\*(?s:.*?)\*/",
        r###"[bc]?r##"(?s:.*?)"##"###,
        r##"[bc]?r#"(?s:.*?)"#"##,
        r#"[bc]?r"[^"]*""#,
        r#""(?:[^"\\]|\\(?s:.))*""#,
        r"'(?:[^'\\]|\\.[^']*)'",
    ];
    let pattern = format!(r"{}|(\w+|::|->|\S)", ignored.join("|"));
    let pattern = regex_lite::Regex::new(&pattern).unwrap();
    pattern
        .captures_iter(text)
        .filter_map(|found| Some(found.get(1)?.as_str().to_owned()))
        .collect()
}

fn layer_violations(sources: &[Source]) -> Vec<String> {
    let layer_of = |module: &str| LAYERS.iter().position(|layer| layer.contains(&module));
    let mut violations = Vec::new();
    for source in sources {
        let Some(own) = source.module.first() else { continue };
        let Some(own_layer) = layer_of(own) else {
            violations.push(format!("{} has no layer", source.name()));
            continue;
        };
        for used in source.used_modules() {
            let is_barred = TRACE_READERS.contains(&&**own) && TRACE_MAKERS.contains(&&*used);
            if is_barred || layer_of(&used).is_none_or(|layer| layer > own_layer) {
                violations.push(format!("{} may not use {used}", source.name()));
            }
        }
    }
    violations
}

fn scattered_types(sources: &[Source]) -> Vec<String> {
    let mut files_by_type = BTreeMap::<_, BTreeSet<_>>::new();
    for source in sources {
        for name in source.implemented_types() {
            // Of several types with one name, the nearest in the tree of modules is meant.
            let nearness = |other: &&Source| {
                let shared = other.module.iter().zip(&source.module).take_while(|(a, b)| a == b);
                (shared.count(), std::cmp::Reverse(other.module.len()))
            };
            let home = sources.iter().filter(|other| other.defines(name)).max_by_key(nearness);
            let path = format!("{}::{name}", home.map(Source::name).unwrap_or_default());
            files_by_type.entry(path).or_default().insert(source.name());
        }
    }
    let scattered = files_by_type.iter().filter(|(_, files)| files.len() > MAX_FILES_PER_TYPE);
    scattered.map(|(path, files)| format!("{path} has methods in {} files", files.len())).collect()
}

/// The file of `module`, and every file below it that is not a test module's.
fn read_tree(module: &[String]) -> Vec<Source> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module.join("/"));
    let files = [folder.join("lib.rs"), folder.join("mod.rs"), folder.with_extension("rs")];
    let Some(text) = files.iter().find_map(|file| fs::read_to_string(file).ok()) else {
        return Vec::new();
    };
    let source = Source::new(module, &text);
    let entries = fs::read_dir(&folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let names = entries.map(|path| path.file_stem().unwrap().to_string_lossy().into_owned());
    let mut sources = Vec::new();
    for name in BTreeSet::from_iter(names) {
        if !["lib", "main", "mod"].contains(&&*name) && !source.is_test_module(&text, &name) {
            sources.extend(read_tree(&[module, &[name]].concat()));
        }
    }
    sources.push(source);
    sources
}

const NONE: [&str; 0] = [];

#[test]
fn no_module_uses_a_higher_layer() {
    let sources = read_tree(&[]);
    assert_eq!(layer_violations(&sources), NONE);
    let used = BTreeSet::from_iter(sources.iter().flat_map(Source::used_modules));
    assert!(LAYERS[..LAYERS.len() - 1].concat().iter().all(|module| used.contains(*module)));
}

#[test]
fn no_type_has_its_methods_in_more_than_four_files() {
    assert_eq!(scattered_types(&read_tree(&[])), NONE);
}

fn example(module: &str, text: &str) -> Source {
    Source::new(&Vec::from_iter(module.split("::").map(str::to_owned)), text)
}

#[test]
fn a_path_against_the_order_is_found_however_it_is_written() {
    for (module, text, used) in [
        ("analysis", "fn f() { crate::advice::find(); }", "advice"),
        ("analysis::rows", "use crate::{trace::{Fact, power::Rail}, cli::{self}};", "cli"),
        ("analysis::rows", "use super::super::gate::Gate;", "gate"),
        ("analysis::rows", "use super::{Row, super::{units, report}};", "report"),
        ("analysis", "mod inner { use super::super::advice; }", "advice"),
        ("analysis", "mod inner {} use super::advice;", "advice"),
        ("analysis", "use super::*;", "*"),
        ("analysis", "#[cfg(test)] mod tests; use crate::advice;", "advice"),
        ("analysis", "struct S { #[cfg(test)] a: u8 } use crate::advice;", "advice"),
        ("analysis", "fn f<'a>(_: &'a u8) { ('\"', '\\'', crate::cli::X, \"\"); }", "cli"),
        ("sys::proc", "use crate::units::Bytes;", "units"),
        ("pager", "use crate::capture::Request;", "capture"),
    ] {
        let expected = format!("{module} may not use {used}");
        assert_eq!(layer_violations(&[example(module, text)]), [expected], "{text}");
    }
    assert_eq!(layer_violations(&[example("newcomer", "")]), ["newcomer has no layer"]);
}

#[test]
fn tests_comments_and_lower_layers_are_allowed() {
    for text in [
        "use crate::{trace::{Fact, report}, units}; use super::phases;",
        "mod inner { use super::report; } pub(super) fn f() {}",
        "#[cfg(test)] mod tests { fn f() {} use crate::cli; }",
        "#[cfg(test)] use crate::{cli, report};",
        "// crate::cli\n/* crate::cli */ const A: [&str; 2] = [\"\\\"crate::cli\", r#\"\"crate::cli\"#];",
    ] {
        assert_eq!(layer_violations(&[example("analysis", text)]), NONE, "{text}");
    }
}

#[test]
fn a_fifth_file_of_methods_is_found() {
    let mut sources = vec![
        example("capture::session", "struct Session<T>(T); impl<T: Fn() -> u8> Session<T> {}"),
        example("capture::session::a", "impl Session<u8> {} impl Session<u16> {}"),
        example("capture::session::b", "use x; impl super::Session<u8> {}"),
        example("capture::session::c", "#[cfg(unix)] impl<T> Session<T> where T: Send {}"),
        example("capture::session::d", "impl Drop for Session {} fn f() -> impl Session {}"),
        example("remote", "struct Session; impl Session {}"),
    ];
    assert_eq!(scattered_types(&sources), NONE);
    sources.push(example("capture::session::e", "impl Session<u8> {}"));
    assert_eq!(scattered_types(&sources), ["capture::session::Session has methods in 5 files"]);
}
