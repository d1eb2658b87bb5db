//! Detects a ggml engine that copies weights out of the mapping, where the pager cannot manage
//! them.

use faultscope_engines::{Remedy, recipe::Recipes};
use faultscope_phases::ggml::COPY_FUNCTION;
use faultscope_sys::perf_event::Registers;
use faultscope_text::units::Bytes;

use super::{engine::Engine, hits::Hits};

/// Copies are reported only once they exceed the models' size divided by this.
const NOTABLE_PARTS: u64 = 20;
/// Steps copy their inputs with the same function, so this many calls that do not read from a model
/// mean that loading is over.
const LOADED_AFTER_CALLS: u64 = 64;

pub struct CopyWatch {
    model_bytes: u64,
    /// The engine's pid, and the breakpoint on its copy function until loading is over.
    engine: Option<(u32, Option<Hits>)>,
    copied_bytes: u64,
    other_calls: u64,
}

impl CopyWatch {
    pub fn new(model_bytes: u64) -> Self {
        Self { model_bytes, engine: None, copied_bytes: 0, other_calls: 0 }
    }

    pub fn is_watching(&self) -> bool {
        matches!(self.engine, Some((_, Some(_))))
    }

    /// Returns a warning, at most once for an engine. It comes as early as possible, since the
    /// copies may get the engine killed for memory.
    pub fn update(&mut self, engine: &Engine) -> Option<String> {
        if self.engine.as_ref().is_none_or(|(pid, _)| *pid != engine.pid) {
            let calls = Hits::of_calls(engine, COPY_FUNCTION);
            *self = Self { engine: Some((engine.pid, calls)), ..Self::new(self.model_bytes) };
        }
        let (_, slot) = self.engine.as_mut()?;
        let calls = slot.as_mut()?;
        calls.add_new_threads();
        calls.drain(|_, fields| {
            let [_, source, _, length, ..] = Registers::in_sample(fields).arguments;
            match engine.place_of(source) {
                Some(_) => self.copied_bytes = self.copied_bytes.saturating_add(length),
                None => self.other_calls += 1,
            }
        });
        let is_notable = self.copied_bytes > self.model_bytes / NOTABLE_PARTS;
        slot.take_if(|_| is_notable || self.other_calls >= LOADED_AFTER_CALLS);
        is_notable.then(|| {
            format!(
                "the engine is copying weights out of the mapping ({} so far), and copies cannot be \
                 paged{}",
                Bytes(self.copied_bytes),
                advice_for(engine).unwrap_or_default()
            )
        })
    }
}

/// The setting that stops the copying, for the first known engine whose step function is found.
fn advice_for(engine: &Engine) -> Option<String> {
    let Recipes { functions, engines, .. } = Recipes::built_in();
    functions.iter().filter(|recipe| recipe.steps()).find_map(|recipe| {
        let name = recipe.engine.as_deref()?;
        let setting = engines.ways(Some(name), Remedy::StopCopying).first()?;
        recipe.symbols.iter().find_map(|symbol| engine.function(symbol))?;
        Some(format!("; for {name} on a CPU, this stops it: {setting}"))
    })
}
