//! Columns of numbers from a CSV file, whatever its separator.

use anyhow::{Result, anyhow, bail};

use super::number::Decimal;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is looked for in this many lines.
const TITLE_LINES: usize = 50;

const SUMMARIES: [&str; 8] =
    ["total", "totals", "grandtotal", "sum", "mean", "average", "avg", "median"];
/// A comment, and the two fences of Markdown.
const NOT_DATA: [&str; 3] = ["#", "```", "~~~"];

pub struct Table {
    pub headings: Vec<String>,
    /// The data rows, each with its line number.
    pub rows: Vec<(u64, Vec<String>)>,
    separator: u8,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Amount,
    /// A whole number, in which a point or comma before three digits separates the thousands.
    Count,
}

/// Reduces a heading to its letters and digits, in lower case: `Energy (KJ)` becomes `energykj`.
pub fn plain(heading: &str) -> String {
    heading.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl Table {
    /// Builds a table from cells that did not come from CSV. Their decimal mark is a point.
    pub fn new(headings: Vec<String>, rows: Vec<(u64, Vec<String>)>) -> Self {
        Self { headings, rows, separator: b',' }
    }

    /// Takes out a first row that gives the columns' units, if it agrees with their headings.
    pub fn drop_units(&mut self) -> Result<()> {
        let has_no_digit =
            |cells: &[String]| !cells.concat().contains(|c: char| c.is_ascii_digit());
        let Some((line, units)) = self.rows.first().filter(|(_, cells)| has_no_digit(cells)) else {
            return Ok(());
        };
        for (heading, unit) in self.headings.iter().zip(units).filter(|(_, unit)| !unit.is_empty())
        {
            if let Some((_, own)) = heading.rsplit_once(['(', '['])
                && plain(own) != plain(unit)
            {
                bail!("line {line} has `{unit}` under {heading}; correct or remove that line");
            }
        }
        self.rows.remove(0);
        Ok(())
    }

    /// Takes out the rows that a spreadsheet's user adds to sum up the others.
    pub fn drop_summaries(&mut self) {
        self.rows.retain(|(_, cells)| {
            let label = cells.iter().find(|cell| !cell.is_empty());
            !label.is_some_and(|label| SUMMARIES.contains(&plain(label).as_str()))
        });
    }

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
                cells.iter().any(|cell| !cell.is_empty())
                    && *cells != headings
                    && !NOT_DATA.iter().any(|start| cells[0].starts_with(start))
            };
            let rows = rows.filter(|(_, cells)| is_data(cells)).collect();
            Some(Self { rows, headings, separator })
        })
    }

    /// Finds the first of `names` that heads a column. Returns the column's index and the name's
    /// index in `names`.
    pub fn column(&self, names: &[&str]) -> Option<(usize, usize)> {
        let column_of =
            |name: &&str| self.headings.iter().position(|heading| plain(heading) == *name);
        names.iter().enumerate().find_map(|(which, name)| Some((column_of(name)?, which)))
    }

    /// Parses a column's numbers, with `None` for an empty cell.
    pub fn numbers(
        &self,
        column: usize,
        kind: Kind,
        decimal: Option<Decimal>,
    ) -> Result<Vec<Option<f64>>> {
        let heading = &self.headings[column];
        let width = self.headings.len();
        if let Some((line, _)) = self
            .rows
            .iter()
            .find(|(_, cells)| cells.iter().skip(width).any(|cell| !cell.is_empty()))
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
            (line, cells.get(column).map(String::as_str).filter(|cell| !is_blank(cell)))
        });
        let decimal = decimal.or_else(|| self.convention(column, kind));
        let numbers = cells.map(|(line, cell)| {
            let number = |cell| {
                read_cell(cell, kind, decimal)
                    .map_err(|problem| anyhow!("line {line}: `{cell}` under {heading} {problem}"))
            };
            cell.map(number).transpose()
        });
        numbers.collect()
    }

    /// Infers a column's decimal mark from its own cells, or else from the whole table. Other
    /// columns may hold versions or lists, so they cannot turn an amount's mark into a thousands
    /// separator unless the cell separator suggests the same.
    fn convention(&self, column: usize, kind: Kind) -> Option<Decimal> {
        let own = Vec::from_iter(self.rows.iter().filter_map(|(_, cells)| cells.get(column)));
        let all = Vec::from_iter(self.rows.iter().flat_map(|(_, cells)| cells));
        let has_comma = |cells: &[&String]| cells.iter().any(|cell| cell.contains(','));
        let own_mark = if has_comma(&own) { Decimal::Comma } else { Decimal::Point };
        let usual_mark = if self.separator == b';' { Decimal::Comma } else { Decimal::Point };
        match (&needed(&own)[..], &needed(&all)[..]) {
            (&[only], _) => Some(only),
            ([], &[only]) if kind == Kind::Count || [own_mark, usual_mark].contains(&only) => {
                Some(only)
            }
            ([], []) if usual_mark == Decimal::Point && !has_comma(&all) => Some(usual_mark),
            _ => None,
        }
    }
}

/// The decimal conventions that at least one cell requires, since it parses in no other.
fn needed(cells: &[&String]) -> Vec<Decimal> {
    let only_reading = |cell: &str| match Decimal::BOTH.map(|mark| mark.read(cell)) {
        [Some(_), None] => Some(Decimal::Point),
        [None, Some(_)] => Some(Decimal::Comma),
        _ => None,
    };
    let is_needed = |&mark: &Decimal| cells.iter().any(|cell| only_reading(cell) == Some(mark));
    Decimal::BOTH.into_iter().filter(is_needed).collect()
}

/// The error says what is wrong with the cell.
fn read_cell(cell: &str, kind: Kind, decimal: Option<Decimal>) -> Result<f64, String> {
    let fits = |number: &f64| kind == Kind::Amount || number.fract() == 0.0;
    match (Decimal::BOTH.map(|mark| mark.read(cell).filter(fits)), decimal) {
        ([Some(a), Some(b)], None) if a != b => {
            Err(format!("may mean {a} or {b}; give --decimal point or --decimal comma"))
        }
        ([Some(_), Some(with_comma)], Some(Decimal::Comma)) => Ok(with_comma),
        ([with_point, with_comma], _) => with_point.or(with_comma).ok_or_else(|| {
            let noun = if kind == Kind::Count { "whole number" } else { "number" };
            format!("is not a {noun}; correct or remove that line")
        }),
    }
}
