//! speedscope's file format, as one sampled profile.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{Flame, Weight};

pub fn profile(flame: &Flame) -> Value {
    let (mut numbers, mut frames) = (HashMap::new(), Vec::new());
    let mut number = |name| {
        *numbers.entry(name).or_insert_with(|| {
            frames.push(json!({ "name": name }));
            frames.len() - 1
        })
    };
    let stacks = flame.stacks().into_iter();
    let (samples, weights): (Vec<_>, Vec<_>) = stacks
        .map(|(path, value)| (Vec::from_iter(path.into_iter().map(&mut number)), value))
        .unzip();
    let unit = match flame.weight {
        Weight::Stall | Weight::Cpu => "nanoseconds",
        Weight::Faults => "none",
        Weight::Bytes => "bytes",
    };
    json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": concat!("faultscope@", env!("CARGO_PKG_VERSION")),
        "name": "faultscope",
        "activeProfileIndex": 0,
        "shared": { "frames": frames },
        "profiles": [{
            "type": "sampled",
            "name": flame.weight.unit(),
            "unit": unit,
            "startValue": 0,
            "endValue": flame.root.value,
            "samples": samples,
            "weights": weights,
        }],
    })
}
