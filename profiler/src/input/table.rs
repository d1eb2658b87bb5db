//! Columns of numbers from a CSV file, whatever its separator.

use anyhow::{Context, Result, bail};

use super::number::Decimal;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is looked for in this many lines.
const TITLE_LINES: usize = 50;

pub struct Table {
    pub headings: Vec<String>,
    /// Each with its line's number.
    pub rows: Vec<(u64, Vec<String>)>,
    separator: u8,
}

/// Letters and digits alone, in lower case: `Energy (KJ)` is `energykj`.
pub fn plain(heading: &str) -> String {
    heading.chars().filter(|it| it.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Table {
    /// The header is the first line whose [`plain`] cells `is_header` accepts.
    pub fn find(text: &str, is_header: impl Fn(&[String]) -> bool) -> Option<Self> {
        SEPARATORS.into_iter().find_map(|separator| {
            let mut builder = csv::ReaderBuilder::new();
            let reader =
                builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
            let mut rows = reader
                .from_reader(text.as_bytes())
                .into_records()
                .map_while(Result::ok)
                .map(|record| {
                    let cells =
                        Vec::from_iter(record.iter().map(|cell| cell.trim_matches('"').to_owned()));
                    (record.position().map_or(0, csv::Position::line), cells)
                });
            let names = |cells: &[String]| Vec::from_iter(cells.iter().map(|cell| plain(cell)));
            let (_, headings) =
                rows.by_ref().take(TITLE_LINES).find(|(_, cells)| is_header(&names(cells)))?;
            // Files that were joined repeat their header.
            let is_data = |cells: &Vec<String>| {
                cells.iter().any(|it| !it.is_empty())
                    && *cells != headings
                    && !cells[0].starts_with('#')
            };
            let rows = rows.filter(|(_, cells)| is_data(cells)).collect();
            Some(Self { rows, headings, separator })
        })
    }

    /// The first of `names` that is a column, with its place among them.
    pub fn column(&self, names: &[&str]) -> Option<(usize, usize)> {
        let place = |name: &&str| self.headings.iter().position(|heading| plain(heading) == *name);
        names.iter().enumerate().find_map(|(which, name)| Some((place(name)?, which)))
    }

    /// An empty cell is `None`. With `whole`, a mark before three digits parts the thousands.
    pub fn numbers(
        &self,
        column: usize,
        whole: bool,
        decimal: Option<Decimal>,
    ) -> Result<Vec<Option<f64>>> {
        let heading = &self.headings[column];
        let width = self.headings.len();
        if let Some((line, _)) =
            self.rows.iter().find(|(_, cells)| cells.iter().skip(width).any(|it| !it.is_empty()))
        {
            bail!(
                "line {line} has more cells than the header; if its numbers have decimal commas, save it with semicolons"
            );
        }
        let is_blank = |cell: &str| {
            ["", "-", "–", "na", "n/a", "#n/a", "nan", "null"]
                .contains(&cell.to_lowercase().as_str())
        };
        let cells = self.rows.iter().map(|(line, cells)| {
            (line, cells.get(column).map(String::as_str).filter(|it| !is_blank(it)))
        });
        let decimal = decimal.or_else(|| self.convention());
        let numbers = cells.map(|(line, cell)| {
            let Some(cell) = cell else { return Ok(None) };
            let readings = Decimal::BOTH.map(|it| it.read(cell).filter(|number| !whole || number.fract() == 0.0));
            let number = match (readings, decimal) {
                ([Some(a), Some(b)], None) if a != b => bail!("line {line}: `{cell}` under {heading} may mean {a} or {b}; give --decimal point or --decimal comma"),
                ([Some(_), Some(with_comma)], Some(Decimal::Comma)) => Some(with_comma),
                ([with_point, with_comma], _) => with_point.or(with_comma),
            };
            let kind = if whole { "whole number" } else { "number" };
            number.map(Some).with_context(|| format!("line {line}: `{cell}` under {heading} is not a {kind}; correct or remove that line"))
        });
        numbers.collect()
    }

    /// What the cells that can be read only one way agree on.
    fn convention(&self) -> Option<Decimal> {
        let cells = || self.rows.iter().flat_map(|(_, cells)| cells);
        let needs = |own: Decimal, other: Decimal| {
            cells().any(|it| own.read(it).is_some() && other.read(it).is_none())
        };
        match (needs(Decimal::Point, Decimal::Comma), needs(Decimal::Comma, Decimal::Point)) {
            (true, false) => Some(Decimal::Point),
            (false, true) => Some(Decimal::Comma),
            (false, false) if self.separator != b';' && !cells().any(|it| it.contains(',')) => {
                Some(Decimal::Point)
            }
            _ => None,
        }
    }
}
