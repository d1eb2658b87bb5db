//! The source, destination and length of a copy, read from a copying function's arguments.

use faultscope_engines::recipe::{Call, Effect, Recipe};

/// How much of a name is checked. A pointer is unlikely to be this many printable bytes.
const NAME_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer {
    pub from: u64,
    pub to: u64,
    pub bytes: u64,
}

impl Transfer {
    /// `None` if the recipe is not for a copy, or if the call's arguments do not fit its layout.
    pub fn of(recipe: &Recipe, call: &Call) -> Option<Self> {
        let Effect::Copy { from, to, bytes, name } = &recipe.effect else { return None };
        if let Some(address) = name {
            let mut text = [0; NAME_BYTES];
            (call.read)(address.of(call, 0)?, &mut text);
            let name = text.split(|&byte| byte == 0).next()?;
            if name.is_empty() || !name.iter().all(u8::is_ascii_graphic) {
                return None;
            }
        }
        let bytes = bytes.of(call, 0).filter(|&bytes| bytes > 0)?;
        Some(Self { from: from.of(call, 0)?, to: to.of(call, 0)?, bytes })
    }
}
