//! `runs.jsonl`: a line for each finished run, from which an interrupted sweep resumes.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io::{Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use faultscope_analysis::sweep::Status;
use faultscope_host::output::{Kind, Output, as_invoker, cannot_write};
use serde::{Deserialize, Serialize};

use super::{
    figures::Figure,
    plan::{Point, Work},
    privacy::{self, StoredWork},
};

const CANNOT_WRITE: &str = "cannot write runs.jsonl; free some space";
/// The last run's trace and output.
pub const LAST_TRACE: &str = "last.trace";
pub const LAST_LOG: &str = "last.log";

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// With secrets masked; see `privacy::shown`.
    pub point: Point,
    pub status: Status,
    /// Why the run failed, or warnings about it.
    pub notes: Vec<String>,
    pub figures: BTreeMap<String, Figure>,
}

pub struct Journal {
    file: File,
    /// By the point's identity.
    entries: BTreeMap<Vec<(String, String)>, Vec<Entry>>,
}

impl Journal {
    /// The journal's first line records the commands, so that only the same sweep resumes from it.
    pub fn open(folder: &Path, work: &Work) -> Result<Self> {
        let path = folder.join("runs.jsonl");
        let shown = folder.display();
        // `components` drops a trailing slash, which would make the kernel follow the link.
        let is_link = folder.components().as_path().is_symlink();
        ensure!(!is_link, "{shown} is a symbolic link; give -o the folder itself");
        let mut options = OpenOptions::new();
        options.read(true).append(true).create(true).custom_flags(libc::O_NOFOLLOW);
        let opened =
            as_invoker(|| Ok(fs::create_dir_all(folder).and_then(|()| options.open(&path))?));
        let mut file = opened.with_context(|| cannot_write(&path))?;
        ensure!(
            file.try_lock().is_ok(),
            "another sweep is writing to {shown}; wait for it, or choose another folder with -o"
        );
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let is_taken = |name: &&str| folder.join(name).symlink_metadata().is_ok();
        if let Some(name) = [LAST_TRACE, LAST_LOG].into_iter().find(is_taken)
            && bytes.is_empty()
        {
            bail!(
                "{} is not a sweep's; choose another folder with -o",
                folder.join(name).display()
            );
        }
        // Ignore a partial last line, left by a sweep that was killed while writing it.
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let mut lines = bytes[..whole].split(|&byte| byte == b'\n');
        let first = lines.next().and_then(|line| serde_json::from_slice::<StoredWork>(line).ok());
        let (first, stored) = (first.map(StoredWork::masked), StoredWork::of(work));
        let entries =
            Vec::from_iter(lines.filter_map(|line| serde_json::from_slice::<Entry>(line).ok()));
        ensure!(
            bytes.is_empty() || first.is_some(),
            "{} is not a sweep's; choose another folder with -o",
            path.display()
        );
        let is_same = first.as_ref() == Some(&stored);
        let has_results = entries.iter().any(|entry| entry.status == Status::Ok);
        ensure!(
            is_same || !has_results,
            "{shown} holds a sweep of another command; choose another folder with -o, or remove that one"
        );
        // Rewriting the journal also removes the secrets that an earlier release stored in it.
        let output = Output::create(&path, Kind::OfSweep)?;
        let mut journal = Self { file: output.file()?, entries: BTreeMap::new() };
        journal.append(&stored)?;
        for entry in entries.into_iter().filter(|_| is_same) {
            let scrub = |note: &String| privacy::scrub(work, &entry.point, note);
            let notes = entry.notes.iter().map(scrub).collect();
            let entry = Entry { point: privacy::shown(work, &entry.point), notes, ..entry };
            journal.append(&entry)?;
            journal.remember(entry);
        }
        journal.file.sync_data().context(CANNOT_WRITE)?;
        // The new file is locked too, for as long as it is open.
        output.publish()?;
        Ok(journal)
    }

    pub fn add(&mut self, entry: Entry) -> Result<()> {
        self.append(&entry)?;
        self.file.sync_data().context(CANNOT_WRITE)?;
        self.remember(entry);
        Ok(())
    }

    /// The entries of a masked point. A failure is included only if it is the latest entry.
    pub fn of(&self, point: &Point) -> Vec<&Entry> {
        let entries = self.entries.get(&point.identity()).map_or(&[][..], Vec::as_slice);
        let last = entries.len().saturating_sub(1);
        entries
            .iter()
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
        self.file.write_all(line.as_bytes()).context(CANNOT_WRITE)
    }
}
