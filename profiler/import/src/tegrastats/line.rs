//! One line of tegrastats.

use std::time::UNIX_EPOCH;

use faultscope_trace::power::Reading;

/// A sensor that reads colder than this is switched off.
const COLDEST_CELSIUS: f64 = -40.0;

#[derive(Debug, Default, PartialEq)]
pub struct Line {
    /// On the device's own wall clock.
    pub second: Option<u64>,
    pub watts: Vec<(String, f64)>,
    /// Its `rails` are empty: `Log` fills them in from `watts`.
    pub reading: Reading,
}

/// `None` for a line that is not tegrastats'.
pub fn parse(line: &str) -> Option<Line> {
    let line = line.to_uppercase();
    let words = Vec::from_iter(
        line.split(|character: char| character.is_whitespace() || ";\"".contains(character))
            .filter(|word| !word.is_empty()),
    );
    let start = words
        .windows(2)
        .position(|pair| pair[0] == "RAM" && pair[1].contains('/') && pair[1].ends_with("MB"))?;
    let mut parsed = Line {
        second: words[..start].last_chunk().and_then(|[date, time]| second(date, time)),
        ..Line::default()
    };
    for pair in words[start..].windows(2) {
        let (name, value) = (pair[0], pair[1]);
        match (name, value.split_once('@')) {
            ("CPU", _) if value.starts_with('[') => {
                parsed.reading.cpu_mhz = highest(value.split('@').skip(1).map(leading_number))
            }
            ("GR3D_FREQ" | "GR3D", Some((_, clocks))) => {
                parsed.reading.gpu_mhz = highest(clocks.split(['[', ',']).map(leading_number))
            }
            // An older Jetson's PMIC always says 100 °C.
            (_, Some((zone, degrees))) if zone != "PMIC" => {
                let now = degrees.split_once('/').map_or(degrees, |(now, _)| now);
                let celsius = now
                    .strip_suffix('C')
                    .and_then(decimal)
                    .filter(|&celsius| celsius > COLDEST_CELSIUS);
                parsed.reading.celsius = highest([parsed.reading.celsius, celsius]);
            }
            _ if name == "NC" || parsed.watts.iter().any(|(known, _)| known == name) => {}
            _ => parsed.watts.extend(watts(value).map(|watts| (name.to_owned(), watts))),
        }
    }
    Some(parsed)
}

/// The present power in `now/average`, with or without `mW` and a third figure.
fn watts(value: &str) -> Option<f64> {
    let figures: Option<Vec<_>> =
        value.split('/').map(|figure| decimal(figure.trim_end_matches("MW"))).collect();
    figures.filter(|figures| (2..=3).contains(&figures.len())).map(|figures| figures[0] / 1e3)
}

fn decimal(text: &str) -> Option<f64> {
    text.replace(',', ".").parse().ok().filter(|number: &f64| number.is_finite())
}

fn leading_number(text: &str) -> Option<f64> {
    text.split(|character: char| !character.is_ascii_digit()).next().and_then(decimal)
}

fn highest(values: impl IntoIterator<Item = Option<f64>>) -> Option<f64> {
    values.into_iter().flatten().reduce(f64::max)
}

/// tegrastats writes the month first.
fn second(date: &str, time: &str) -> Option<u64> {
    let [year, month, day] = match Vec::from_iter(date.split(['-', '/']))[..] {
        [year, month, day] if year.len() == 4 => [year, month, day],
        [month, day, year] => [year, month, day],
        _ => return None,
    };
    let stamp =
        humantime::parse_rfc3339_weak(&format!("{year}-{month:0>2}-{day:0>2} {time:0>8}")).ok()?;
    Some(stamp.duration_since(UNIX_EPOCH).ok()?.as_secs())
}
