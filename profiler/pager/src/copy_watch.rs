//! Notices a ggml engine that copies the weights out of the mapping, where no pager reaches them.

use faultscope_engines::{Remedy, recipe::Recipes};
use faultscope_phases::ggml::COPY_FUNCTION;
use faultscope_sys::perf_event::CallRegisters;
use faultscope_text::units::Bytes;

use super::{engine::Engine, hits::Hits};

/// A smaller share of the models than one in this many is not worth a word.
const NOTABLE_PARTS: u64 = 20;
/// Steps copy their inputs by the same function, so this many other calls show that loading is over.
const LOADED_AFTER_CALLS: u64 = 64;

pub struct CopyWatch {
    model_bytes: u64,
    /// The process that was last seen to be the engine, and its calls for as long as it loads.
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

    /// Gives a remark, at most once for an engine. It comes early, since the engine may not survive.
    pub fn update(&mut self, engine: &Engine) -> Option<String> {
        if self.engine.as_ref().is_none_or(|(pid, _)| *pid != engine.pid) {
            let function = engine.function(COPY_FUNCTION);
            let calls = function.and_then(|address| Hits::of_calls(engine.pid, address).ok());
            *self = Self { engine: Some((engine.pid, calls)), ..Self::new(self.model_bytes) };
        }
        let (_, slot) = self.engine.as_mut()?;
        let calls = slot.as_mut()?;
        calls.cover_if_due();
        calls.drain(|_, fields| {
            let [_, source, _, length, ..] = CallRegisters::in_sample(fields).arguments;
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

/// Names the setting of the first known engine whose step function the process has.
fn advice_for(engine: &Engine) -> Option<String> {
    let Recipes { functions, engines, .. } = Recipes::built_in();
    functions.iter().filter(|recipe| recipe.steps()).find_map(|recipe| {
        let name = recipe.engine.as_deref()?;
        let setting = engines.setting(Some(name), Remedy::StopCopying)?;
        recipe.symbols.iter().find_map(|symbol| engine.function(symbol))?;
        Some(format!("; for {name} on a CPU, this stops it: {setting}"))
    })
}
