//! The keys of one TOML table, and the kinds of value that they take.

use std::{ops::Range, str::FromStr};

use faultscope_text::input::suggestion;
use toml::{Spanned, de::DeValue};

use crate::name;

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

/// What is wrong, and where in the text.
pub struct Error(pub Range<usize>, pub String);
pub type Result<T> = std::result::Result<T, Error>;
pub type Entry<'a> = Spanned<DeValue<'a>>;

/// The keys of one table that have not been used yet.
pub struct Keys<'a> {
    pub table: Range<usize>,
    unused: Vec<(String, &'a Entry<'a>)>,
}

impl<'a> Keys<'a> {
    pub fn of(entry: &'a Entry<'a>, known: &[&str]) -> Result<Self> {
        let DeValue::Table(table) = entry.get_ref() else {
            return Err(Error(entry.span(), "expected a table of keys".to_owned()));
        };
        let mut unused = Vec::new();
        for (key, value) in table {
            let name = key.get_ref().to_lowercase().replace('-', "_");
            if !known.contains(&name.as_str()) {
                let hint = suggestion(&name, known.iter().copied());
                return Err(Error(key.span(), format!("there is no key `{key}`{hint}")));
            }
            if unused.iter().any(|(earlier, _)| *earlier == name) {
                return Err(Error(key.span(), format!("`{name}` is given twice")));
            }
            unused.push((name, value));
        }
        Ok(Self { table: entry.span(), unused })
    }

    pub fn take<T>(&mut self, key: &str, read: impl Fn(&Entry) -> Result<T>) -> Result<Option<T>> {
        let Some(index) = self.unused.iter().position(|(name, _)| name == key) else {
            return Ok(None);
        };
        let value = read(self.unused.remove(index).1);
        value.map(Some).map_err(|Error(span, message)| Error(span, format!("`{key}`: {message}")))
    }

    /// Reads a list. A single value is a list of one, and an absent key an empty list.
    pub fn list<T>(&mut self, key: &str, read: impl Fn(&Entry) -> Result<T>) -> Result<Vec<T>> {
        Ok(self.take(key, |entry| list(entry, &read))?.unwrap_or_default())
    }

    pub fn flag(&mut self, key: &str) -> Result<bool> {
        let read = |entry: &Entry| match entry.get_ref() {
            &DeValue::Boolean(flag) => Ok(flag),
            _ => Err(Error(entry.span(), "expected true or false".to_owned())),
        };
        Ok(self.take(key, read)?.unwrap_or(false))
    }

    pub fn required<T>(&mut self, key: &str, read: impl Fn(&Entry) -> Result<T>) -> Result<T> {
        self.take(key, read)?.ok_or(Error(self.table.clone(), format!("`{key}` is missing")))
    }

    pub fn finish(self) -> Result<()> {
        let Some((key, entry)) = self.unused.first() else { return Ok(()) };
        let message = format!("`{key}` has no meaning beside this recipe's other keys; remove one");
        Err(Error(entry.span(), message))
    }
}

/// One value for every architecture, or a table with one for each.
pub fn for_this_machine<T: FromStr<Err = String>>(entry: &Entry) -> Result<T> {
    if !entry.get_ref().is_table() {
        return parsed(entry);
    }
    let mut keys = Keys::of(entry, &ARCHITECTURES)?;
    // Both are parsed, so that the host reports mistakes that would only affect a remote device.
    let (x86_64, aarch64) = (keys.required("x86_64", parsed)?, keys.required("aarch64", parsed)?);
    Ok(if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 })
}

/// Reads a list that is not empty. A single value is a list of one.
pub fn list<T>(entry: &Entry, read: impl Fn(&Entry) -> Result<T>) -> Result<Vec<T>> {
    match entry.get_ref() {
        DeValue::Array(items) if items.is_empty() => {
            Err(Error(entry.span(), "it is empty".to_owned()))
        }
        DeValue::Array(items) => items.iter().map(read).collect(),
        _ => Ok(vec![read(entry)?]),
    }
}

pub fn parsed<T: FromStr<Err: ToString>>(entry: &Entry) -> Result<T> {
    let text = match entry.get_ref() {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        _ => return Err(Error(entry.span(), "expected text in quotes".to_owned())),
    };
    text.parse().map_err(|error: T::Err| Error(entry.span(), error.to_string()))
}

pub fn phase(entry: &Entry) -> Result<String> {
    name::checked(&parsed::<String>(entry)?).map_err(|rule| Error(entry.span(), rule))
}

pub fn word(entry: &Entry) -> Result<String> {
    name::checked(&parsed::<String>(entry)?)
        .map_err(|_| Error(entry.span(), "expected a name of one word".to_owned()))
}

pub fn symbol(entry: &Entry) -> Result<String> {
    let symbol = parsed::<String>(entry)?.trim().to_owned();
    let plain = symbol.strip_prefix('*').unwrap_or(&symbol);
    if plain.is_empty() || plain.ends_with([':', ')']) || plain.contains('*') {
        let message = "expected a function's name without parameters; only its start may be `*`";
        return Err(Error(entry.span(), message.to_owned()));
    }
    Ok(symbol)
}
