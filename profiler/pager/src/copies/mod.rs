//! What the pager does about weights that the engine copies or repacks. Their cached pages are dead
//! weight, and the copies themselves cannot be paged.

mod watch;

use faultscope_analysis::advice::pin::{Chunk, HEADROOM_BYTES};
use faultscope_engines::{Remedy, recipe::Recipes};
use faultscope_text::units::Bytes;
use watch::CopyWatch;

use crate::{
    Pager, Role,
    engine::{self, Engine},
    readers::Readers,
};

pub struct Copies<'a> {
    pager: &'a Pager,
    /// `None` if copies are not looked for.
    watch: Option<CopyWatch>,
    /// With room for both, the cached pages are left, so that the next start is warm.
    is_tight: bool,
    has_warned: bool,
    pub released_bytes: u64,
}

impl<'a> Copies<'a> {
    pub fn new(pager: &'a Pager) -> Self {
        let is_tight =
            pager.first_room_bytes < 2 * pager.sizes.iter().sum::<u64>() + HEADROOM_BYTES;
        // A trace needs the CPU's few hardware breakpoints, so it gives one up only for a gain.
        let is_wanted = pager.is_starting_engine() && (is_tight || pager.role != Role::Trace);
        let watch = is_wanted.then(CopyWatch::default);
        Self { pager, watch, is_tight, has_warned: false, released_bytes: 0 }
    }

    pub fn is_watching(&self) -> bool {
        self.watch.as_ref().is_some_and(CopyWatch::is_watching)
    }

    pub fn may_begin(&self) -> bool {
        self.watch.as_ref().is_some_and(CopyWatch::is_before_steps)
    }

    pub fn has_copied(&self, file: usize) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.is_copied(file, self.pager.sizes[file]))
    }

    /// The bytes of a file that are used where they lie.
    pub fn in_place_bytes(&self, file: usize) -> u64 {
        self.pager.sizes[file]
            .saturating_sub(self.watch.as_ref().map_or(0, |own| own.copied_bytes(file)))
    }

    pub fn is_dead(&self, chunk: &Chunk) -> bool {
        let is_table = self.pager.embedding_tables[chunk.file].overlaps(&chunk.bytes);
        !is_table
            && self
                .watch
                .as_ref()
                .is_some_and(|own| own.uncopied(chunk.file, &chunk.bytes).is_empty())
    }

    /// Whether there are copies, and no more are expected.
    pub fn are_complete(&self) -> bool {
        !self.may_begin() && self.copied_files().next().is_some()
    }

    pub fn wants_release(&self) -> bool {
        self.is_tight && self.copied_files().next().is_some()
    }

    /// An engine may begin to copy within a millisecond of mapping its model, so the watch begins
    /// when it opens that.
    pub fn expect(&mut self, pid: u32) {
        let files = self.pager.sizes.len();
        self.watch.iter_mut().for_each(|watch| watch.begin(pid, files));
    }

    /// Returns a warning, at most once. It comes as early as possible, since the copies may get the
    /// engine killed for memory.
    pub fn update(&mut self, engine: &Engine) -> Option<String> {
        let pager = self.pager;
        self.watch.as_mut()?.update(engine, pager.sizes.len());
        if !self.wants_release() {
            return None;
        }
        let files = Vec::from_iter(self.copied_files());
        let watch = self.watch.as_mut()?;
        for &file in files.iter().filter(|_| pager.can_release()) {
            let new = watch.take_new(file);
            let dead = new.iter().flat_map(|bytes| pager.embedding_tables[file].gaps(bytes));
            let dead = Vec::from_iter(dead.map(|bytes| (file, bytes)));
            self.released_bytes += dead.iter().map(|(_, own)| own.end - own.start).sum::<u64>();
            pager.release(engine, &dead);
        }
        let copied_bytes: u64 = files.iter().map(|&file| watch.copied_bytes(file)).sum();
        let cannot_fit = pager.sizes.iter().sum::<u64>() > pager.first_room_bytes;
        (cannot_fit && !std::mem::replace(&mut self.has_warned, true)).then(|| {
            format!(
                "the engine is copying weights out of the mapping ({} so far), and copies cannot be \
                 paged{}",
                Bytes(copied_bytes),
                advice_for(engine).unwrap_or_default()
            )
        })
    }

    /// Reads back what the engine uses in place of the files that it has copied from.
    pub fn refill_the_rest(&self, readers: &Readers<'a>) {
        let Some(watch) = self.watch.as_ref().filter(|watch| !watch.is_before_steps()) else {
            return;
        };
        let Pager { first_uses, by_page, room, .. } = self.pager;
        let fits =
            |&file: &usize| by_page[file].is_own() && self.in_place_bytes(file) < room.bytes(0);
        for file in self.copied_files().filter(fits) {
            let in_place = first_uses[file].iter().flat_map(|bytes| watch.uncopied(file, bytes));
            in_place.for_each(|bytes| readers.read(&by_page[file], bytes));
        }
    }

    fn copied_files(&self) -> impl Iterator<Item = usize> {
        (0..self.pager.sizes.len()).filter(|&file| self.has_copied(file))
    }
}

/// The setting that stops the copying, for the first known engine whose step function is found.
fn advice_for(engine: &Engine) -> Option<String> {
    let Recipes { functions, engines, .. } = Recipes::built_in();
    functions.iter().filter(|recipe| recipe.steps()).find_map(|recipe| {
        let name = recipe.engine.as_deref()?;
        let setting = engines.ways(Some(name), Remedy::StopCopying).first()?;
        recipe.symbols.iter().find_map(|symbol| engine::function(engine.pid, symbol))?;
        Some(format!("; for {name} on a CPU, this stops it: {setting}"))
    })
}
