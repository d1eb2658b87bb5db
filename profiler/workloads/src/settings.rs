//! A model's settings, from a JSON file or GGUF metadata, with errors that name file and key.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use faultscope_weights::gguf;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Above any real width, vocabulary or context, and low enough that products cannot overflow.
const LARGEST_COUNT: usize = 1 << 24;

/// Reads UTF-8, or UTF-16 that a byte order mark announces.
pub fn read_text(path: &Path) -> Result<String> {
    let shown = path.display();
    let transcoded =
        |file| DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(file);
    let text = File::open(path).map(transcoded).and_then(io::read_to_string);
    let text = text.with_context(|| format!("cannot read {shown}"))?;
    ensure!(
        !text.contains('\0'),
        "{shown} is not text, or is UTF-16 without a byte order mark; save it as UTF-8"
    );
    Ok(text)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?)
        .with_context(|| format!("{} is not the JSON that was expected", path.display()))
}

pub struct Settings {
    source: PathBuf,
    values: Value,
}

impl Settings {
    /// Reads `name` in a model's folder.
    pub fn read(folder: &Path, name: &str) -> Result<Self> {
        let shown = folder.display();
        let kind = fs::metadata(folder).with_context(|| format!("cannot open {shown}"))?;
        ensure!(kind.is_dir(), "{shown} is a file; give --model the folder that holds {name}");
        let source = folder.join(name);
        Ok(Self { values: read_json(&source)?, source })
    }

    /// Takes every value but the arrays.
    pub fn from_gguf(source: &Path, metadata: &BTreeMap<String, gguf::Value>) -> Self {
        let scalar = |value: &gguf::Value| match value {
            gguf::Value::Float(number) => Value::from(*number),
            gguf::Value::Bool(flag) => Value::from(*flag),
            gguf::Value::String(text) => Value::from(text.as_str()),
            other => Value::from(other.as_u64()),
        };
        let values = metadata.iter().map(|(key, value)| (key, scalar(value))).collect();
        Self { source: source.to_owned(), values }
    }

    pub fn section(&self, key: &str) -> Result<Self> {
        Ok(Self { source: self.source.clone(), values: self.get(key)? })
    }

    pub fn optional<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        serde_json::from_value(self.values[key].clone())
            .with_context(|| format!("{} has a bad {key}", self.source.display()))
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        self.optional(key)?.ok_or_else(|| anyhow!("{} lacks {key}", self.source.display()))
    }

    pub fn or<T: DeserializeOwned>(&self, key: &str, default: T) -> Result<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    /// Reads a size, which must not be zero.
    pub fn count(&self, key: &str) -> Result<usize> {
        self.checked(key, self.get(key)?)
    }

    pub fn count_or(&self, key: &str, default: usize) -> Result<usize> {
        self.checked(key, self.or(key, default)?)
    }

    /// Reads a list of one to eight sizes.
    pub fn counts(&self, key: &str) -> Result<Vec<usize>> {
        let counts: Vec<usize> = self.get(key)?;
        let source = self.source.display();
        ensure!((1..=8).contains(&counts.len()), "{source} must have 1 to 8 {key}");
        counts.into_iter().map(|count| self.checked(key, count)).collect()
    }

    /// Reads a token id or a list of token ids.
    pub fn ids(&self, key: &str) -> Result<Vec<u32>> {
        match self.values[key].is_array() {
            true => self.get(key),
            false => Ok(self.optional(key)?.into_iter().collect()),
        }
    }

    fn checked(&self, key: &str, count: usize) -> Result<usize> {
        let source = self.source.display();
        ensure!((1..=LARGEST_COUNT).contains(&count), "{source} has the impossible {key} {count}");
        Ok(count)
    }

    /// Refuses a model whose `key` names another architecture.
    pub fn require_architecture(&self, key: &str, supported: &str, workload: &str) -> Result<()> {
        let found: String = self.get(key)?;
        ensure!(
            found == supported,
            "{} has the unsupported architecture {found:?}; `run {workload}` needs {supported:?}",
            self.source.display()
        );
        Ok(())
    }

    /// Refuses a variant that would run but give wrong results. An absent key is accepted.
    pub fn require(&self, key: &str, supported: impl Into<Value>) -> Result<()> {
        let (found, supported) = (&self.values[key], supported.into());
        if !found.is_null() && *found != supported {
            bail!("{} sets {key} to {found}; only {supported} is supported", self.source.display());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf16_is_read_only_with_a_byte_order_mark() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |text: &str| {
            fs::write(&file, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)))
                .unwrap();
            read_text(file.path())
        };
        assert_eq!(read("\u{feff}{}").unwrap(), "{}");
        assert!(read("{}").unwrap_err().to_string().contains("save it as UTF-8"));
    }
}
