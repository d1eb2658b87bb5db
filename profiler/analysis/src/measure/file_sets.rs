//! Groups the files of a model that is stored as a folder of small files.

use std::collections::HashMap;

use super::{File, Report, file_name};

/// The files of such a folder, or any other file alone.
pub struct FileSet<'a> {
    /// The single file's path, or a pattern such as `/models/qwen/*.weights`.
    pub path: String,
    /// Each with its index in the report.
    pub members: Vec<(usize, &'a File)>,
}

impl Report {
    /// In the order of their first files.
    pub fn file_sets(&self) -> Vec<FileSet<'_>> {
        let (mut sets, mut places) = (Vec::<FileSet>::new(), HashMap::new());
        for (index, file) in self.files.iter().enumerate() {
            let name = file_name(&file.path);
            let folder = &file.path[..file.path.len() - name.len()];
            let pattern = faultscope_weights::set_of(name).map(|set| format!("{folder}{set}"));
            match pattern.map(|own| (*places.entry(own.clone()).or_insert(sets.len()), own)) {
                Some((place, pattern)) if place < sets.len() => {
                    sets[place].path = pattern;
                    sets[place].members.push((index, file));
                }
                _ => sets.push(FileSet { path: file.path.clone(), members: vec![(index, file)] }),
            }
        }
        sets
    }
}

impl FileSet<'_> {
    pub fn files(&self) -> impl Iterator<Item = &File> {
        self.members.iter().map(|&(_, file)| file)
    }

    pub fn contains(&self, index: usize) -> bool {
        self.members.binary_search_by_key(&index, |&(index, _)| index).is_ok()
    }

    pub fn name(&self) -> &str {
        file_name(&self.path)
    }

    /// `None` unless each file has the figure.
    pub fn sum(&self, figure: impl Fn(&File) -> Option<u64>) -> Option<u64> {
        self.files().try_fold(0, |sum: u64, file| Some(sum.saturating_add(figure(file)?)))
    }

    pub fn size_bytes(&self) -> Option<u64> {
        self.sum(|file| file.size_bytes)
    }

    pub fn is_copy_inferred(&self) -> bool {
        self.files().any(File::is_copy_inferred)
    }
}
