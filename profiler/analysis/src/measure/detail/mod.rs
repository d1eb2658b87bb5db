//! A third pass, for the plots: events by file offset and time, in memory that is fixed in size.

mod raster;

use std::{
    collections::HashMap,
    io::{BufRead, Seek},
};

use faultscope_trace::{CpuSample, EventKind, Extent, Place, Reader, WaitKind, Work};
pub use raster::Picture;
use raster::{COLUMNS, Layer, ROWS, Raster};

use super::{Report, page_set::PageSet};

pub struct Detail {
    /// Where each file starts on the offset axis, on which the files are laid end to end.
    pub file_starts: Vec<u64>,
    pub total_bytes: u64,
    pub picture: Picture,
    /// The times at which a total changed, in order.
    pub moments: Vec<Moment>,
}

/// Running totals.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub time_ns: u64,
    /// Starts from 0 if the cached bytes at the start are unknown.
    pub cached_bytes: i64,
    pub loaded_bytes: u64,
    pub reloaded_bytes: u64,
    pub major_faults: u64,
}

struct Placed {
    start: u64,
    size: u64,
    ever_cached: PageSet,
}

pub fn of(report: &Report, trace: &mut Reader<impl BufRead + Seek>) -> anyhow::Result<Detail> {
    let page_size = trace.header().system.page_size;
    let (mut files, mut file_starts, mut total_bytes) = (HashMap::new(), Vec::new(), 0);
    for file in &report.files {
        let size = file.seen_bytes.min(1 << 44);
        files.insert(
            file.id,
            Placed { start: total_bytes, size, ever_cached: PageSet::new(page_size) },
        );
        file_starts.push(total_bytes);
        total_bytes += size;
    }
    let duration_ns = report.total.row.duration_ns.max(1);
    let scaled = |part: u64, whole: u64, steps: usize| {
        ((part as f64 / whole.max(1) as f64 * steps as f64) as usize).min(steps - 1)
    };
    // With `--working-set pages`, each fault is the first touch of such a block in its phase.
    let block_bytes = report.total.row.working_set_resolution_bytes.filter(|&bytes| bytes > 0);
    let (mut raster, mut changes) = (Raster::new(COLUMNS, ROWS), vec![Moment::default(); COLUMNS]);
    trace.for_each_event(|event| {
        let column = scaled(event.time_ns, duration_ns, COLUMNS);
        let (extent, mut layer, growth) = match event.kind {
            EventKind::Inserted(extent) => (extent, Layer::Loaded, 1),
            EventKind::Evicted(extent) => (extent, Layer::Evicted, -1),
            EventKind::Wait(wait) if wait.kind == WaitKind::DirectRead => {
                (wait.extent, Layer::Loaded, 0)
            }
            EventKind::Fault(fault) => {
                let Some(place) = fault.place else { return };
                changes[column].major_faults += u64::from(fault.major);
                let length = block_bytes.unwrap_or(1);
                let offset = place.offset - place.offset % length;
                (Extent { file: place.file, offset, length }, Layer::Touched, 0)
            }
            EventKind::Cpu(CpuSample { work: Work::Weights(Place { file, offset }), .. }) => {
                if let Some(file) = files.get(&file).filter(|file| offset < file.size) {
                    let row = scaled(file.start + offset, total_bytes, ROWS);
                    raster.paint(Layer::Touched, column, row..=row);
                }
                return;
            }
            EventKind::Wait(_) | EventKind::Cpu(_) | EventKind::Fact(_) => return,
        };
        let Some(file) = files.get_mut(&extent.file) else { return };
        let bytes = extent.offset..extent.range().end.min(file.size);
        let Some(length @ 1..) = bytes.end.checked_sub(bytes.start) else { return };
        let change = &mut changes[column];
        change.cached_bytes += growth * length as i64;
        if layer == Layer::Loaded {
            let again = file.ever_cached.bytes_within(&bytes);
            change.loaded_bytes += length;
            change.reloaded_bytes += again;
            layer = if again > length / 2 { Layer::Reloaded } else { layer };
        }
        if layer != Layer::Touched {
            file.ever_cached.insert(&bytes);
        } else if block_bytes.is_none() && file.ever_cached.bytes_within(&bytes) > 0 {
            // The load of this page is in the picture already.
            return;
        }
        let row = |offset| scaled(file.start + offset, total_bytes, ROWS);
        raster.paint(layer, column, row(bytes.start)..=row(bytes.end - 1));
    })?;
    let at_start = report
        .files
        .iter()
        .filter_map(|file| file.cached_at_start_bytes)
        .fold(0, u64::saturating_add);
    let moments = accumulate(at_start.min(total_bytes), &changes, duration_ns);
    Ok(Detail { file_starts, total_bytes, picture: raster.picture(), moments })
}

fn accumulate(cached_bytes: u64, changes: &[Moment], duration_ns: u64) -> Vec<Moment> {
    let mut now = Moment { cached_bytes: cached_bytes as i64, ..Moment::default() };
    let mut moments = vec![now];
    for (column, change) in (1..).zip(changes) {
        now = Moment {
            time_ns: (u128::from(duration_ns) * column / COLUMNS as u128) as u64,
            cached_bytes: now.cached_bytes + change.cached_bytes,
            loaded_bytes: now.loaded_bytes + change.loaded_bytes,
            reloaded_bytes: now.reloaded_bytes + change.reloaded_bytes,
            major_faults: now.major_faults + change.major_faults,
        };
        if change.cached_bytes != 0
            || change.loaded_bytes + change.major_faults > 0
            || column == COLUMNS as u128
        {
            moments.push(now);
        }
    }
    moments
}
