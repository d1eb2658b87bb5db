//! Puts records in order of time, in bounded memory: sorted batches wait in temporary files.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write},
};

use anyhow::{Context, Result};

use super::record::{Record, Stored};

/// A batch of this many records takes about 40 MiB.
pub const BATCH_RECORDS: usize = 1 << 20;
const TEMPORARY_FILE_ERROR: &str =
    "cannot use a temporary file; set TMPDIR to a folder with free space";

pub struct Sorter {
    batch_records: usize,
    batch: Vec<Record>,
    spilled: Vec<File>,
}

impl Sorter {
    pub fn new(batch_records: usize) -> Self {
        Self { batch_records, batch: Vec::new(), spilled: Vec::new() }
    }

    pub fn push(&mut self, record: Record) -> Result<()> {
        if self.batch.len() == self.batch_records {
            self.spill().context(TEMPORARY_FILE_ERROR)?;
        }
        self.batch.push(record);
        Ok(())
    }

    /// Visits the records in order of time. Records with the same time keep the order in which they
    /// came.
    pub fn for_each(&mut self, mut visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
        self.batch.sort_by_key(|record| record.time_ns);
        let mut batches: Vec<Box<dyn Iterator<Item = io::Result<Record>>>> = Vec::new();
        for mut file in &self.spilled {
            file.rewind().context(TEMPORARY_FILE_ERROR)?;
            let mut file = BufReader::new(file);
            batches.push(Box::new(std::iter::from_fn(move || next_stored(&mut file).transpose())));
        }
        batches.push(Box::new(self.batch.iter().copied().map(Ok)));

        let mut heads = vec![None; batches.len()];
        let mut earliest = BinaryHeap::new();
        let mut to_refill: Vec<_> = (0..batches.len()).collect();
        loop {
            for index in to_refill.drain(..) {
                heads[index] = batches[index].next().transpose().context(TEMPORARY_FILE_ERROR)?;
                earliest.extend(heads[index].map(|record| Reverse((record.time_ns, index))));
            }
            let Some(Reverse((_, index))) = earliest.pop() else { return Ok(()) };
            heads[index].into_iter().try_for_each(&mut visit)?;
            to_refill.push(index);
        }
    }

    fn spill(&mut self) -> io::Result<()> {
        self.batch.sort_by_key(|record| record.time_ns);
        let mut file = BufWriter::new(tempfile::tempfile()?);
        for record in self.batch.drain(..) {
            file.write_all(record.store().as_flattened())?;
        }
        self.spilled.push(file.into_inner()?);
        Ok(())
    }
}

fn next_stored(file: &mut BufReader<&File>) -> io::Result<Option<Record>> {
    if file.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut stored = Stored::default();
    file.read_exact(stored.as_flattened_mut())?;
    Ok(Some(Record::load(stored)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Folio, Item, Position};

    #[test]
    fn spilled_records_come_back_whole_and_in_stable_order() {
        let folio = |evicted, position, order| {
            Item::Folio(7, Folio { evicted, position, order, frame_alignment: 3 })
        };
        let items = [
            Item::Marker(1),
            Item::SliceBegin(Some(2)),
            Item::SliceBegin(None),
            Item::SliceEnd,
            folio(true, Position::Byte(1 << 40), Some(9)),
            folio(false, Position::Page(5), None),
        ];
        let record = |tid: u32| Record {
            time_ns: u64::from(tid * 7 % 10),
            tid,
            item: items[tid as usize % 6],
        };
        let mut records: Vec<_> = (0..100).map(record).collect();
        let mut sorter = Sorter::new(8);
        records.iter().for_each(|&record| sorter.push(record).unwrap());
        records.sort_by_key(|record| record.time_ns);
        for _ in 0..2 {
            let mut sorted = Vec::new();
            let keep = |record| {
                sorted.push(record);
                Ok(())
            };
            sorter.for_each(keep).unwrap();
            assert_eq!(sorted, records);
        }
    }
}
