//! Reads an engine's file. Every error names its line.

mod keys;
mod recipe;

use faultscope_text::input::{settings, suggestion};
use keys::{Entry, Error, Keys, Result, list, parsed, word};
use toml::de::{DeTable, DeValue};

use crate::{
    Engine, Patterns, Remedy, Setting,
    recipe::{Program, Recipes},
};

const TABLES: [&str; 5] = ["engine", "advice", "options", "recipe", "program"];
const PROGRAM_KEYS: [&str; 4] = ["engine", "names", "plugins", "output"];
const ENGINE_KEYS: [&str; 18] = [
    "name",
    "title",
    "commands",
    "libraries",
    "gpu_libraries",
    "formats",
    "weight_files",
    "cache_files",
    "cache_formats",
    "folder_files",
    "never_maps",
    "stop_copying_variable",
    "generates_text",
    "packs_while_working",
    "secret_options",
    "setting_options",
    "option_files",
    "batch_tokens",
];

impl Recipes {
    pub fn mended(text: &str) -> settings::Mended {
        settings::mended(text, &recipe::key_names())
    }

    /// `source` names a user's file, for the warning about a recipe that matches nothing.
    pub fn parse(text: &str, source: Option<&str>) -> std::result::Result<Self, String> {
        let text = Self::mended(text).text;
        let line_of = |at: usize| text.bytes().take(at).filter(|&byte| byte == b'\n').count() + 1;
        let origin = |at| source.map(|source| format!("{source}, line {}", line_of(at)));
        let read = read(&text, origin)
            .map_err(|Error(span, message)| format!("line {}: {message}", line_of(span.start)))?;
        match read.functions.is_empty() && read.programs.is_empty() && read.engines.0.is_empty() {
            true => Err("it has no recipe; begin each with a line `[[recipe]]`".to_owned()),
            false => Ok(read),
        }
    }
}

fn read(text: &str, origin: impl Fn(usize) -> Option<String>) -> Result<Recipes> {
    let document = DeTable::parse(text).map_err(|error| {
        Error(error.span().unwrap_or_default(), error.message().trim().to_owned())
    })?;
    let tables = tables_of(document.get_ref())?;
    let of_kind = |kind| tables.iter().filter(move |(own, _)| own == kind).map(|&(_, table)| table);
    if let Some(second) = of_kind("engine").nth(1) {
        let message = "a file describes one engine; give each a file and a --recipe of its own";
        return Err(Error(second.span(), message.to_owned()));
    }
    let mut engine = of_kind("engine").next().map(engine).transpose()?;
    for (kind, table) in tables.iter().filter(|(kind, _)| kind == "advice" || kind == "options") {
        let message = format!("`[{kind}]` needs a table `[engine]` with the engine's `name`");
        let engine = engine.as_mut().ok_or(Error(table.span(), message))?;
        match kind.as_str() {
            "advice" => engine.advice.extend(lists(table, Remedy::KEYS)?),
            _ => engine.options.extend(lists(table, Setting::KEYS)?),
        }
    }
    let mut recipes = Recipes::default();
    for table in of_kind("recipe") {
        recipes.functions.push(recipe::read(table, engine.as_ref(), origin(table.span().start))?);
    }
    for table in of_kind("program") {
        recipes.programs.push(program(table, engine.as_ref())?);
    }
    recipes.engines.0.extend(engine);
    Ok(recipes)
}

/// Lists the top-level tables, each with its kind. `[kind]` and `[[kind]]` are both accepted.
fn tables_of<'a>(document: &'a DeTable<'a>) -> Result<Vec<(String, &'a Entry<'a>)>> {
    let mut all = Vec::new();
    for (key, value) in document {
        let kind = key.get_ref().to_lowercase();
        let tables = match value.get_ref() {
            DeValue::Array(tables) if TABLES.contains(&kind.as_str()) => &tables[..],
            DeValue::Table(_) if TABLES.contains(&kind.as_str()) => std::slice::from_ref(value),
            _ => {
                let hint = suggestion(&kind, TABLES.into_iter().filter(|table| *table != kind));
                let message =
                    format!("`{key}` must come under a line `[[recipe]]` or `[engine]`{hint}");
                return Err(Error(key.span(), message));
            }
        };
        all.extend(tables.iter().map(|table| (kind.clone(), table)));
    }
    Ok(all)
}

fn engine(table: &Entry) -> Result<Engine> {
    let mut keys = Keys::of(table, &ENGINE_KEYS)?;
    Ok(Engine {
        name: keys.required("name", word)?,
        title: keys.take("title", parsed)?,
        commands: Patterns(keys.list("commands", file_name)?),
        libraries: Patterns(keys.list("libraries", file_name)?),
        gpu_libraries: Patterns(keys.list("gpu_libraries", file_name)?),
        formats: keys.list("formats", parsed)?,
        weight_files: Patterns(keys.list("weight_files", file_name)?),
        cache_files: Patterns(keys.list("cache_files", file_name)?),
        cache_formats: keys.list("cache_formats", parsed)?,
        folder_files: keys.list("folder_files", file_name)?,
        never_maps: Patterns(keys.list("never_maps", file_name)?),
        stop_copying_variable: keys.take("stop_copying_variable", variable)?,
        generates_text: keys.flag("generates_text")?,
        packs_while_working: keys.flag("packs_while_working")?,
        secret_options: keys.list("secret_options", parsed)?,
        setting_options: keys.list("setting_options", parsed)?,
        option_files: Patterns(keys.list("option_files", file_name)?),
        batch_tokens: keys.take("batch_tokens", parsed)?,
        options: Default::default(),
        advice: Default::default(),
    })
}

fn file_name(entry: &Entry) -> Result<String> {
    let name: String = parsed(entry)?;
    match name.is_empty() || name.contains('/') {
        true => Err(Error(entry.span(), "expected a file's name, without its folder".to_owned())),
        false => Ok(name),
    }
}

fn variable(entry: &Entry) -> Result<String> {
    let text: String = parsed(entry)?;
    match text.split_once('=') {
        Some((name, _)) if !name.is_empty() => Ok(text),
        _ => Err(Error(entry.span(), "expected NAME=value".to_owned())),
    }
}

/// Each key that the table has, with its texts.
fn lists(table: &Entry, known: &[&str]) -> Result<Vec<(String, Vec<String>)>> {
    let (mut keys, mut given) = (Keys::of(table, known)?, Vec::new());
    for &key in known {
        given.extend(
            keys.take(key, |entry| list(entry, parsed))?.map(|texts| (key.to_owned(), texts)),
        );
    }
    Ok(given)
}

fn program(table: &Entry, engine: Option<&Engine>) -> Result<Program> {
    let mut keys = Keys::of(table, &PROGRAM_KEYS)?;
    Ok(Program {
        engine: engine_name(&mut keys, engine)?,
        names: keys.required("names", |entry| list(entry, parsed))?,
        plugins: keys.list("plugins", parsed)?,
        output: keys.list("output", parsed)?,
    })
}

/// A table's own `engine`, or else that of its file.
fn engine_name(keys: &mut Keys, engine: Option<&Engine>) -> Result<String> {
    match engine {
        Some(engine) => Ok(keys.take("engine", word)?.unwrap_or_else(|| engine.name.clone())),
        None => keys.required("engine", word),
    }
}
