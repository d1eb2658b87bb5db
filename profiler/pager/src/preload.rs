//! Reads a model that fits while its engine is still starting.

use std::time::{Duration, Instant};

use crate::{Pager, engine::open_files, readers::Readers, watch::Watch};

const LOOK_EVERY: Duration = Duration::from_millis(5);
/// From then on, an engine that has not opened a file is not starting, and only its mappings count.
const START_TIME: Duration = Duration::from_secs(10);

/// An engine may open its model for a trial first.
const REOPEN_TIME: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// The engine has shown no use for the file yet.
    Waiting,
    Begun,
    /// It does not fit, or the engine bypasses the page cache.
    Declined,
}

pub struct Preload<'a> {
    pager: &'a Pager,
    files: Vec<Progress>,
    /// The last process that was seen to have a model open.
    pub opener: Option<u32>,
    last_open_at: Option<Instant>,
    began_at: Instant,
    looked_at: Instant,
}

impl<'a> Preload<'a> {
    /// A file that is most of the models is surely wanted. Among several, as in a folder with two
    /// formats of one model, each waits until the engine opens it.
    pub fn start(pager: &'a Pager, readers: &Readers<'a>) -> Self {
        let (now, all_bytes) = (Instant::now(), pager.sizes.iter().sum::<u64>());
        let at_first =
            if pager.is_starting_engine() { Progress::Waiting } else { Progress::Declined };
        let files = vec![at_first; pager.sizes.len()];
        let mut preload =
            Self { pager, files, opener: None, last_open_at: None, began_at: now, looked_at: now };
        if let Some(main) = pager.sizes.iter().position(|&size| size > all_bytes / 4 * 3) {
            preload.begin(main, readers);
        }
        preload
    }

    /// Whether the engine may map a model at any moment. One that has closed its model again without
    /// mapping it has read it, and is not worth watching closely.
    pub fn expects_mapping(&self) -> bool {
        self.is_early() && self.last_open_at.is_none_or(|at| at.elapsed() < REOPEN_TIME)
    }

    pub fn is_early(&self) -> bool {
        self.began_at.elapsed() < START_TIME
    }

    /// Whether `update` should be called again soon.
    pub fn is_alert(&self, readers: &Readers) -> bool {
        self.is_early()
            && (self.files.contains(&Progress::Waiting)
                || (self.files.contains(&Progress::Begun) && !readers.is_idle()))
    }

    pub fn update(&mut self, watch: &Watch, readers: &Readers<'a>) {
        let mapped = (0..self.files.len()).filter(|&file| watch.maps(file));
        let mut in_use = Vec::from_iter(mapped.map(|file| (file, false)));
        let is_seeking =
            self.is_alert(readers) || (self.expects_mapping() && watch.engine().is_none());
        if is_seeking && watch.has_run_lately() && self.looked_at.elapsed() >= LOOK_EVERY {
            self.looked_at = Instant::now();
            for &pid in watch.family() {
                let opened = open_files(pid, &self.pager.keys);
                if !opened.is_empty() {
                    (self.opener, self.last_open_at) = (Some(pid), Some(self.looked_at));
                }
                in_use.extend(opened);
            }
        }
        for (file, is_direct) in in_use {
            match is_direct {
                true => self.decline(file, readers),
                false => self.begin(file, readers),
            }
        }
    }

    pub fn decline(&mut self, file: usize, readers: &Readers<'a>) {
        if std::mem::replace(&mut self.files[file], Progress::Declined) == Progress::Begun {
            readers.cancel_preload(&self.pager.by_page[file]);
        }
    }

    fn begin(&mut self, file: usize, readers: &Readers<'a>) {
        if self.files[file] != Progress::Waiting {
            return;
        }
        self.files[file] = Progress::Begun;
        let Pager { sizes, room, first_uses, by_page, .. } = self.pager;
        let begun = sizes.iter().zip(&self.files).filter(|(_, own)| **own == Progress::Begun);
        if begun.map(|(size, _)| size).sum::<u64>() > room.bytes(0) {
            return self.decline(file, readers);
        }
        first_uses[file].iter().for_each(|bytes| readers.preload(&by_page[file], bytes.clone()));
    }
}
