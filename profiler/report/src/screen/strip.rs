//! A model as a row of cells, layer by layer.

use faultscope_analysis::running::Part;
use ratatui::{
    style::Color,
    text::{Line, Span},
};

use super::Palette;

/// Each has a shape of its own, for a screen without colour.
const CACHED: (&str, Color, &str) = ("█", Color::Green, "cached");
const PARTLY: (&str, Color, &str) = ("▄", Color::Green, "partly");
const LOADING: (&str, Color, &str) = ("▒", Color::Yellow, "loading");
const EVICTED: (&str, Color, &str) = ("·", Color::Red, "evicted");
const TICK_EVERY: usize = 6;

/// The cells, and the layers' numbers under them.
pub fn lines(parts: &[Part], width: usize, palette: Palette) -> [Line<'static>; 2] {
    let total: u64 = parts.iter().map(|part| part.size_bytes).sum();
    let ends = Vec::from_iter(parts.iter().scan(0, |end, part| {
        *end += part.size_bytes;
        Some(*end)
    }));
    let (mut cells, mut ticks, mut labelled) = (Vec::new(), String::new(), None);
    for column in 0..width {
        let middle = (total as f64 * (column as f64 + 0.5) / width as f64) as u64;
        let Some(part) = parts.get(ends.partition_point(|&end| end <= middle)) else { break };
        let (shape, colour, _) = state_of(part);
        cells.push(Span::styled(shape, palette.of(colour)));
        let has_room = ticks.is_empty() || column >= ticks.len() + TICK_EVERY / 2;
        if part.layer != std::mem::replace(&mut labelled, part.layer) && has_room {
            let label = part.layer.map_or(String::new(), |layer| {
                if ticks.is_empty() { format!("layer {layer}") } else { layer.to_string() }
            });
            ticks = format!("{ticks:column$}{label}");
        }
    }
    [Line::from(cells), Line::from(ticks)]
}

pub fn legend(palette: Palette) -> Vec<Span<'static>> {
    let entry = |(shape, colour, meaning): (&'static str, Color, &str)| {
        [Span::styled(shape, palette.of(colour)), Span::raw(format!(" {meaning} "))]
    };
    [CACHED, PARTLY, LOADING, EVICTED].into_iter().flat_map(entry).collect()
}

fn state_of(part: &Part) -> (&'static str, Color, &'static str) {
    match part.cached_bytes * 10 / part.size_bytes.max(1) {
        _ if part.loaded_bytes > part.size_bytes / 10 => LOADING,
        9.. => CACHED,
        1.. => PARTLY,
        0 => EVICTED,
    }
}
