//! Finds out which of the options that advice may name the target's release has.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use faultscope_engines::{Engines, long_options};
use faultscope_trace::Fact;

use crate::recorder::Recorder;

const MAX_FILES: usize = 16;
/// A larger program holds a GPU's kernels, and would take long to search.
const MAX_BYTES: u64 = 64 << 20;

/// The code that holds an engine's options, by name. It is read only when the run is over, so as
/// not to cache it for the target.
#[derive(Default)]
pub struct OptionFiles(BTreeMap<String, File>);

impl OptionFiles {
    pub fn add(&mut self, name: &str, link: &Path) {
        if self.0.len() < MAX_FILES && !self.0.contains_key(name) {
            self.0.extend(File::open(link).ok().map(|file| (name.to_owned(), file)));
        }
    }

    pub fn record(&mut self, engines: &Engines, recorder: &mut Recorder) {
        let files = std::mem::take(&mut self.0);
        let settings = engines.iter().flat_map(|engine| engine.advice.values().flatten());
        let options = BTreeSet::from_iter(settings.flat_map(|setting| long_options(setting)));
        let is_small = |file: &File| file.metadata().is_ok_and(|own| own.len() <= MAX_BYTES);
        if files.values().all(is_small) {
            let known = BTreeSet::from_iter(
                files.into_values().flat_map(|file| strings_in(file, &options)),
            );
            if !known.is_empty() {
                recorder
                    .fact(Fact::Options { known: known.into_iter().map(str::to_owned).collect() });
            }
        }
    }
}

/// A linker may store a string as the end of a longer one.
fn strings_in<'a>(file: impl Read, options: &BTreeSet<&'a str>) -> Vec<&'a str> {
    let (mut reader, mut text, mut found) = (BufReader::new(file), Vec::new(), Vec::new());
    while reader.skip_until(b'-').is_ok_and(|length| length > 0) {
        text.clear();
        text.push(b'-');
        if reader.read_until(0, &mut text).is_ok() && text.pop() == Some(0) {
            found.extend(options.iter().filter(|option| text.ends_with(option.as_bytes())));
        }
    }
    found
}
