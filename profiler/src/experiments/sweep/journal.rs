//! Every finished run, a line each, so that an interrupted sweep goes on where it was.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    figures::Figure,
    plan::{Point, Work},
};
use crate::files::output::{as_invoker, cannot_write};

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub point: Point,
    pub status: Status,
    /// Why it failed, or what to know of it.
    pub notes: Vec<String>,
    pub figures: BTreeMap<String, Figure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    Failed,
    /// The kernel killed the command for memory.
    Killed,
}

pub struct Journal {
    file: File,
    /// By the point's identity.
    entries: BTreeMap<Vec<(String, String)>, Vec<Entry>>,
}

impl Journal {
    /// The journal's first line says what is run.
    pub fn open(folder: &Path, work: &Work) -> Result<Self> {
        let path = folder.join("runs.jsonl");
        let link = folder
            .components()
            .as_path()
            .symlink_metadata()
            .ok()
            .filter(|metadata| metadata.is_symlink());
        ensure!(
            link.is_none(),
            "{} is a symbolic link; give -o the folder itself",
            folder.display()
        );
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true).custom_flags(libc::O_NOFOLLOW);
        let opened =
            as_invoker(|| Ok(fs::create_dir_all(folder).and_then(|()| options.open(&path))?));
        let mut file = opened.with_context(|| cannot_write(&path))?;
        let shown = folder.display();
        ensure!(
            file.try_lock().is_ok(),
            "another sweep is writing to {shown}; wait for it, or choose another folder with -o"
        );
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // A line that was being written when the sweep was killed never happened.
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let mut lines = bytes[..whole].split(|&byte| byte == b'\n');
        let first = lines.next().and_then(|line| serde_json::from_slice::<Work>(line).ok());
        let entries =
            Vec::from_iter(lines.filter_map(|line| serde_json::from_slice::<Entry>(line).ok()));
        ensure!(
            whole == 0 || first.is_some(),
            "{} is not a sweep's; choose another folder with -o",
            path.display()
        );
        let is_same = first.as_ref() == Some(work);
        let has_results = entries.iter().any(|entry| entry.status == Status::Ok);
        ensure!(
            is_same || !has_results,
            "{shown} holds a sweep of another command; choose another folder with -o, or remove that one"
        );
        file.set_len(if is_same { whole as u64 } else { 0 })?;
        let mut journal = Self { file, entries: BTreeMap::new() };
        entries.into_iter().filter(|_| is_same).for_each(|entry| journal.remember(entry));
        if !is_same {
            journal.append(work)?;
        }
        Ok(journal)
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        self.append(&entry)?;
        self.remember(entry);
        Ok(())
    }

    /// A run that worked cancels the failures before it, which were tried again.
    pub fn of(&self, point: &Point) -> Vec<&Entry> {
        let own = self.entries.get(&point.identity()).map_or(&[][..], Vec::as_slice);
        let last = own.len().saturating_sub(1);
        own.iter()
            .enumerate()
            .filter(|(index, entry)| entry.status == Status::Ok || *index == last)
            .map(|(_, entry)| entry)
            .collect()
    }

    fn remember(&mut self, entry: Entry) {
        self.entries.entry(entry.point.identity()).or_default().push(entry);
    }

    fn append(&mut self, line: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(line)? + "\n";
        self.file
            .write_all(line.as_bytes())
            .and_then(|()| self.file.sync_data())
            .context("cannot write runs.jsonl; free some space")
    }
}
