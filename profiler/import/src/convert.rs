//! Writes a capture as a trace, with a reason for each measure that the capture lacks.

use std::{collections::HashMap, io::Write};

use anyhow::{Result, bail};
use faultscope_phases::{Action, Slices, Tracker};
use faultscope_text::units::count;
use faultscope_trace::{
    ByteBounds, Event, Fact, FileId, Header, Outcome, PhaseSource, Signal, System, Writer,
};

use super::{
    Capture, Options,
    bursts::{Burst, Bursts},
    files, folios,
    record::{Item, Record},
    survey,
};

/// The signals that no page-cache capture has, each with the reason that a report gives.
const NEVER_RECORDED: [(Signal, &str); 5] = [
    (Signal::Faults, "a page-cache capture holds no faults"),
    (Signal::PageTables, "a page-cache capture does not show the use of cached pages"),
    (Signal::Command, "a page-cache capture does not say how a command ran or ended"),
    (Signal::FileState, "a page-cache capture does not say this of a file"),
    (Signal::FileHeaders, "no copy of the file in a known format was given with --model"),
];
const NO_INSERTIONS: &str =
    "the capture holds no insertion; mm_filemap_add_to_page_cache may not have been enabled";
const NO_EVICTIONS: &str =
    "the capture holds no eviction; mm_filemap_delete_from_page_cache may not have been enabled";
const NO_FOLIO_SIZES: &str = "the capture gives no folio sizes, and too many cannot be inferred; \
                              `bounds` has the limits of the total";

pub fn write(mut capture: Capture, options: &Options, out: impl Write) -> Result<()> {
    let Some((start_ns, end_ns)) = capture.times_ns.filter(|_| !capture.files.is_empty()) else {
        bail!(no_events(&capture));
    };
    let picked = files::pick(&mut capture, &options.files)?;
    let page_size = survey::page_size(&mut capture, options.page_size)?;
    let bounds = folios::infer_orders(&mut capture, page_size)?;
    let survey = survey::survey(&mut capture, page_size)?;

    let system = System { kernel: capture.kernel.take(), arch: capture.arch.take(), page_size };
    let mut header = bare_header(capture.backend, system);
    header.command = capture.command.clone();
    header.clock.monotonic_ns = start_ns;
    let mut writer = Writer::new(out, &header)?;
    let mut put = |event: Event| writer.write(&event);
    let described = (0..).zip(&picked).flat_map(|(id, file)| file.facts(id, &survey));
    let faults = capture.faults.take();
    let counted = |time_ns| Some(Fact::KernelCounts(faults.as_ref()?.until(start_ns + time_ns)));
    for fact in described
        .chain(options.files.is_empty().then_some(Fact::EveryFile))
        .chain(caveats(&capture))
        .chain(bounded_counts(bounds))
        .chain(counted(0))
    {
        put(Event { time_ns: 0, kind: fact.into() })?;
    }

    let ids: HashMap<u32, FileId> =
        (0..).zip(&picked).filter_map(|(id, file)| Some((file.seen?, id))).collect();
    let mut bursts = Bursts::new(survey.pause_ns);
    let (mut slices, mut tracker) = (Slices::default(), Tracker::default());
    let cue = |index: u32| &capture.cues[index as usize];
    capture.records.for_each(|Record { time_ns, tid, item }| {
        let time_ns = time_ns - start_ns;
        let next_cue = match item {
            Item::Marker(index) => Some(slices.marker(cue(index))),
            Item::SliceBegin(index) => slices.begin(tid, index.map(cue)),
            Item::SliceEnd => slices.end(tid),
            Item::Folio(index, folio) => {
                let Some(&file) = ids.get(&index) else { return Ok(()) };
                let (evicted, bytes) = (folio.evicted, folio.bytes(page_size));
                bursts.add(Burst { time_ns, tid, file, evicted, bytes }).try_for_each(&mut put)?;
                None
            }
        };
        for action in
            next_cue.into_iter().flat_map(|cue| tracker.cue(time_ns, PhaseSource::Markers, cue))
        {
            let (time_ns, fact) = match action {
                Action::Record(fact) => (time_ns, fact),
                Action::RecordAt(time_ns, fact) => (time_ns, fact),
                Action::EndSpan => match counted(time_ns) {
                    Some(fact) => (time_ns, fact),
                    None => continue,
                },
            };
            bursts.finish().chain([Event { time_ns, kind: fact.into() }]).try_for_each(&mut put)?;
        }
        Ok(())
    })?;
    bursts.finish().try_for_each(&mut put)?;
    let time_ns = end_ns - start_ns;
    let end = (!capture.is_cut).then(|| Fact::End(Outcome::default()));
    for fact in counted(time_ns).into_iter().chain(end) {
        put(Event { time_ns, kind: fact.into() })?;
    }
    Ok(writer.flush()?)
}

/// The header of an imported trace, before the little that a capture may add to it.
pub fn bare_header(backend: &str, system: System) -> Header {
    let faultscope = env!("CARGO_PKG_VERSION").to_owned();
    Header { faultscope, backend: backend.to_owned(), system, ..Header::default() }
}

fn caveats(capture: &Capture) -> Vec<Fact> {
    let missing = (NEVER_RECORDED.into_iter())
        .chain((!capture.has_insertions).then_some((Signal::Insertions, NO_INSERTIONS)))
        .chain((!capture.has_evictions).then_some((Signal::Evictions, NO_EVICTIONS)))
        .map(|(signal, reason)| Fact::Missing { signal, reason: reason.into() });
    let lost =
        capture.lost.iter().map(|(&cause, &count)| Fact::Lost { cause: cause.into(), count });
    let warnings = (capture.warnings.iter().cloned())
        .chain((!capture.has_insertions).then(|| NO_INSERTIONS.to_owned()))
        .chain(phase_warning(capture))
        .map(|message| Fact::Warning { message });
    missing.chain(lost).chain(warnings).chain([Fact::WholeRequests]).collect()
}

/// A count that is only bounded is null in every row, so that nothing takes it for a measurement.
fn bounded_counts(bounds: ByteBounds) -> impl Iterator<Item = Fact> {
    let counts = [
        (Signal::Insertions, bounds.loaded_bytes),
        (Signal::Reinsertions, bounds.reloaded_bytes),
        (Signal::Evictions, bounds.evicted_bytes),
    ];
    let missing = (counts.into_iter().filter(|(_, bounds)| bounds.is_some()))
        .map(|(signal, _)| Fact::Missing { signal, reason: NO_FOLIO_SIZES.into() });
    missing.chain((!bounds.is_empty()).then_some(Fact::Bounded(bounds)))
}

fn phase_warning(capture: &Capture) -> Option<String> {
    if capture.slices > 0 && capture.cues.iter().all(|cue| cue.phase().is_none()) {
        let slices = count(capture.slices, "slice");
        return Some(format!("no phase is among its {slices}; name one with --phase PHASE=SLICE"));
    }
    let mut pids = capture.phase_pids.iter();
    let (first, second) = pids.next().zip(pids.next())?;
    Some(format!(
        "phases come from {} processes, such as {first} and {second}; choose one with --pid",
        capture.phase_pids.len()
    ))
}

fn no_events(capture: &Capture) -> String {
    let cause = match capture.warnings.first() {
        Some(warning) => warning,
        None if capture.has_insertions => "they were enabled, so everything was cached already",
        None if capture.times_ns.is_none() => {
            "it has no ftrace event at all; give ftrace, atrace or `perf script` text, or a \
             Perfetto trace with the linux.ftrace data source"
        }
        None => {
            "enable filemap/mm_filemap_add_to_page_cache (atrace's `pagecache`), and record while \
             the model loads from storage"
        }
    };
    format!("it holds no page-cache events: {cause}")
}
