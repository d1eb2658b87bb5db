//! A bitmap of file offset against time, downsampled until it is small enough for the HTML report.

use std::ops::RangeInclusive;

use serde::Serialize;

pub const COLUMNS: usize = 8192;
pub const ROWS: usize = 4096;
/// A stroke takes about 10 bytes of the HTML page.
const MAX_STROKES: usize = 150_000;

/// In the order of painting.
#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
    Touched,
    Evicted,
    Loaded,
    Reloaded,
}

pub struct Raster {
    columns: usize,
    rows: usize,
    /// One bitmap for each `Layer`, in column-major order.
    layers: [Vec<u64>; 4],
}

#[derive(Serialize)]
pub struct Picture {
    pub columns: usize,
    pub rows: usize,
    /// By layer, three numbers per stroke: columns since the previous stroke, first row, height.
    pub strokes: [Vec<usize>; 4],
}

impl Raster {
    pub fn new(columns: usize, rows: usize) -> Self {
        Self { columns, rows, layers: [(); 4].map(|()| vec![0; columns * rows / 64]) }
    }

    pub fn paint(&mut self, layer: Layer, column: usize, rows: RangeInclusive<usize>) {
        self.fill(layer as usize, column, rows);
    }

    fn fill(&mut self, layer: usize, column: usize, rows: RangeInclusive<usize>) {
        let [first, last] = [rows.start(), rows.end()].map(|row| column * self.rows + row);
        for word in first / 64..=last / 64 {
            let (low, high) = (first.saturating_sub(word * 64), (last - word * 64).min(63));
            self.layers[layer][word] |= u64::MAX << low & u64::MAX >> (63 - high);
        }
    }

    pub fn picture(mut self) -> Picture {
        while (0..4).flat_map(|layer| self.strokes(layer)).nth(MAX_STROKES).is_some() {
            self = self.coarser();
        }
        let strokes = [0, 1, 2, 3].map(|layer| {
            let mut last = 0;
            let numbers = self.strokes(layer).map(|(column, rows)| {
                [
                    column - std::mem::replace(&mut last, column),
                    *rows.start(),
                    rows.end() - rows.start() + 1,
                ]
            });
            numbers.flatten().collect()
        });
        Picture { columns: self.columns, rows: self.rows, strokes }
    }

    fn coarser(&self) -> Self {
        let mut coarser = Self::new(self.columns / 2, self.rows / 2);
        for layer in 0..4 {
            for (column, rows) in self.strokes(layer) {
                coarser.fill(layer, column / 2, rows.start() / 2..=rows.end() / 2);
            }
        }
        coarser
    }

    /// Each vertical run of set bits, with its column.
    fn strokes(&self, layer: usize) -> impl Iterator<Item = (usize, RangeInclusive<usize>)> {
        self.layers[layer].chunks(self.rows / 64).enumerate().flat_map(|(column, words)| {
            let next = move |from: usize, set: bool| {
                (from / 64..words.len()).find_map(|index| {
                    let word = if set { words[index] } else { !words[index] };
                    let word = word & u64::MAX << from.saturating_sub(index * 64);
                    (word != 0).then(|| index * 64 + word.trailing_zeros() as usize)
                })
            };
            let mut row = 0;
            std::iter::from_fn(move || {
                let start = next(row, true)?;
                row = next(start, false).unwrap_or(words.len() * 64);
                Some((column, start..=row - 1))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strokes_join_and_end_where_they_were_painted() {
        let mut raster = Raster::new(COLUMNS, ROWS);
        for (column, rows) in [(3, 60..=70), (3, 71..=200), (3, 202..=202), (9, 4000..=ROWS - 1)] {
            raster.paint(Layer::Loaded, column, rows);
        }
        assert_eq!(raster.picture().strokes[2], [3, 60, 141, 0, 202, 1, 6, 4000, 96]);
    }
}
