//! Numbers with a decimal point or a decimal comma, with or without thousands separators.

const GROUP_SEPARATORS: [char; 6] = [' ', '\u{a0}', '\u{202f}', '\'', '’', '_'];

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Decimal {
    Point,
    Comma,
}

impl Decimal {
    pub const BOTH: [Self; 2] = [Self::Point, Self::Comma];

    /// Parses `text`, if it is a number in this convention with its thousands in groups of three.
    pub fn read(self, text: &str) -> Option<f64> {
        let (decimal, thousands) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let text = text.trim().replace('−', "-");
        let (whole, fraction) =
            text.split_once(decimal).map_or((&*text, None), |(a, b)| (a, Some(b)));
        let groups = Vec::from_iter(
            whole.split(|mark| mark == thousands || GROUP_SEPARATORS.contains(&mark)),
        );
        if let [first, rest @ ..] = &groups[..]
            && !rest.is_empty()
        {
            let first = first.trim_start_matches(['-', '+']);
            let is_three =
                |group: &&str| group.len() == 3 && group.bytes().all(|byte| byte.is_ascii_digit());
            let is_leading_group = (1..=3).contains(&first.len()) && !first.starts_with('0');
            if !is_leading_group || !rest.iter().all(is_three) {
                return None;
            }
        }
        let plain =
            groups.concat() + &fraction.map_or(String::new(), |digits| format!(".{digits}"));
        plain.parse().ok().filter(|number: &f64| number.is_finite())
    }
}

/// Rewrites the number that `text` begins with, as in `1,5 GiB`, with a plain decimal point.
pub fn with_point(text: &str) -> Result<String, String> {
    let text = text.trim();
    let end = text.find(|symbol: char| {
        !symbol.is_ascii_digit() && !".,".contains(symbol) && !GROUP_SEPARATORS.contains(&symbol)
    });
    let (number, rest) = text.split_at(end.unwrap_or(text.len()));
    match Decimal::BOTH.map(|decimal| decimal.read(number)) {
        [Some(large), Some(small)] if large != small && number.contains(',') => {
            Err(format!("`{text}` may mean {large} or {small}; write one of those"))
        }
        [Some(value), _] | [_, Some(value)] => Ok(format!("{value}{rest}")),
        _ => Ok(text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_either_way_unless_it_could_be_both() {
        for (typed, plain) in [
            ("1,5 GiB", "1.5GiB"),
            ("1.234,5", "1234.5"),
            ("1,234,567", "1234567"),
            ("0,125s", "0.125s"),
            ("10 000", "10000"),
            ("1.250", "1.25"),
        ] {
            assert_eq!(with_point(typed).as_deref(), Ok(plain));
        }
        assert!(with_point("1,250 MiB").unwrap_err().contains("1250 or 1.25"));
        assert_eq!(Decimal::Comma.read("1,5E-3"), Some(0.0015));
        assert_eq!(Decimal::Point.read("12,34"), None);
    }
}
