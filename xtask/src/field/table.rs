//! Reads the rows from `xtask/field`. `common.toml` there describes the format.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, de::DeserializeOwned};
use toml::Table;
use xshell::Shell;

use super::{
    letters,
    row::{Row, long_prompt},
};

/// In the order that their rows run.
const FILES: [&str; 9] =
    ["common", "ggml", "vulkan", "python", "scan", "verdicts", "phones", "android", "arm64"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    part: Table,
    row: Table,
}

#[derive(Deserialize)]
struct Entry {
    #[serde(default)]
    like: Vec<String>,
    arguments: Option<String>,
    #[serde(flatten)]
    fields: Table,
}

pub fn read<T: DeserializeOwned>(sh: &Shell, name: &str) -> Result<T> {
    let path = format!("xtask/field/{name}.toml");
    toml::from_str(&sh.read_file(&path)?).context(path)
}

pub fn rows(sh: &Shell) -> Result<Vec<Row>> {
    let (mut names, mut entries) = (Vec::new(), Table::new());
    for file in FILES {
        let File { part, row } = read(sh, file)?;
        names.extend(row.keys().cloned());
        for (name, entry) in part.into_iter().chain(row) {
            ensure!(entries.insert(name.clone(), entry).is_none(), "`{name}` is defined twice");
        }
    }
    names.iter().map(|name| row(&entries, name).with_context(|| format!("row {name}"))).collect()
}

fn row(entries: &Table, name: &str) -> Result<Row> {
    let mut fields = fields_of(entries, "defaults", 0)?;
    fields.extend(fields_of(entries, name, 0)?);
    let row: Row = fields.try_into()?;
    let command = row.command.replace("{filler}", &long_prompt(""));
    let command = command.replace("{letters}", &letters::arguments());
    Ok(Row { name: name.to_owned(), command, ..row })
}

/// The fields of a row or part, with those that it inherits.
fn fields_of(entries: &Table, name: &str, depth: usize) -> Result<Table> {
    ensure!(depth <= entries.len(), "`like` forms a cycle through `{name}`");
    let entry = entries.get(name).with_context(|| format!("there is no row or part `{name}`"))?;
    let entry: Entry = entry.clone().try_into()?;
    let mut fields = Table::new();
    for parent in &entry.like {
        fields.extend(fields_of(entries, parent, depth + 1)?);
    }
    fields.extend(entry.fields);
    if let Some(arguments) = entry.arguments {
        let command = fields.get("command").and_then(toml::Value::as_str);
        let command = command.with_context(|| format!("`{name}` has arguments but no command"))?;
        fields.insert("command".to_owned(), format!("{command} {arguments}").into());
    }
    Ok(fields)
}
