//! A Perfetto trace, on the boot clock that a system trace of the same run uses.

mod messages;

use std::{
    collections::HashMap,
    io::{self, BufRead, Seek, Write},
    ops::Range,
};

use anyhow::Result;
use faultscope_analysis::{
    Metric, Report, Request,
    detail::{self, Moment},
};
use faultscope_text::terminal::printable;
use faultscope_trace::{
    CpuSample, Event, EventKind, Fact, FileId, ModelFile, Place, Reader, Tensor, WaitKind, Work,
};
use messages::*;
use prost::Message;

/// The packet sequence id and the tracks' prefix. A system trace merged with ours must not use it.
const ID: u32 = 0x6661_756c;
const ROOT: u64 = (ID as u64) << 32;

struct Tracks<'a> {
    out: &'a mut dyn Write,
    origin_ns: u64,
    uuids: HashMap<String, u64>,
}

pub fn write(
    report: &Report,
    trace: &mut Reader<impl BufRead + Seek>,
    out: &mut dyn Write,
) -> Result<()> {
    let clock = trace.header().clock;
    let mut tracks =
        Tracks { out, origin_ns: clock.boottime_ns.max(clock.monotonic_ns), uuids: HashMap::new() };
    tracks.begin(clock)?;
    tracks.phases(report)?;
    tracks.requests(report)?;
    tracks.counters(report, &detail::of(report, trace)?.moments)?;
    let (mut files, mut written) = (HashMap::new(), Ok(()));
    trace.for_each_event(|event| match event.kind {
        EventKind::Fact(fact) => match *fact {
            Fact::File(file) if report.files.iter().any(|model| model.id == file.id) => {
                files.insert(file.id, file);
            }
            Fact::Tensors { file, tensors } => {
                files.entry(file).and_modify(|file| file.tensors.extend(tensors));
            }
            _ => {}
        },
        EventKind::Cpu(sample) if written.is_ok() => {
            written = tracks.sample(event.time_ns, &sample, &files)
        }
        _ if written.is_ok() => written = tracks.stall(&event, &files),
        _ => {}
    })?;
    Ok(written?)
}

impl Tracks<'_> {
    fn begin(&mut self, clock: faultscope_trace::Clock) -> io::Result<()> {
        if clock.realtime_ns > 0 {
            let readings = [
                (BOOTTIME, clock.boottime_ns),
                (MONOTONIC, clock.monotonic_ns),
                (REALTIME, clock.realtime_ns),
            ];
            let clocks =
                readings.into_iter().map(|(id, ns)| Clock { id, timestamp: Some(ns) }).collect();
            self.packet(Packet {
                clock_snapshot: Some(ClockSnapshot { clocks }),
                ..Packet::default()
            })?;
        }
        let root = Track { uuid: ROOT, name: "faultscope".to_owned(), ..Track::default() };
        self.packet(Packet { track: Some(root), ..Packet::default() })
    }

    fn phases(&mut self, report: &Report) -> io::Result<()> {
        let spans = report
            .phases
            .iter()
            .flat_map(|phase| phase.spans.iter().map(move |span| (phase, span)));
        let mut spans = Vec::from_iter(spans.filter(|(_, span)| span.merged_spans.is_none()));
        spans.sort_by_key(|(_, span)| (span.start_ns, span.duration_ns));
        let during = |start_ns: u64, duration_ns| start_ns..start_ns.saturating_add(duration_ns);
        for (phase, span) in spans {
            // The figures are the whole phase's, so only its first span has them.
            let metrics = Metric::COMPARABLE.iter().filter(|_| span.start_ns == phase.start_ns);
            let figures =
                metrics.filter_map(|metric| number(metric.key(), metric.of(&phase.row).ok()));
            self.slice("phases", &phase.name, during(span.start_ns, span.duration_ns), figures)?;
            for step in &span.steps {
                let figures = [
                    (Metric::Tokens, step.tokens),
                    (Metric::Stall, step.counts.stall_ns),
                    (Metric::Reloaded, step.counts.reloaded_bytes),
                ];
                let figures = figures
                    .into_iter()
                    .filter_map(|(metric, figure)| number(metric.key(), Some(figure? as f64)));
                self.slice("steps", &phase.name, during(step.start_ns, step.duration_ns), figures)?;
            }
        }
        Ok(())
    }

    /// Slices of one track must nest, so concurrent requests get tracks of their own.
    fn requests(&mut self, report: &Report) -> io::Result<()> {
        let mut free_from_ns = Vec::new();
        for request in &report.requests {
            let time = request.start_ns..request.start_ns.saturating_add(request.duration_ns);
            let lane =
                free_from_ns.iter().position(|&ns| ns <= time.start).unwrap_or(free_from_ns.len());
            free_from_ns.resize(free_from_ns.len().max(lane + 1), 0);
            free_from_ns[lane] = time.end;
            let tokens = [
                ("prompt_tokens", request.prompt_tokens),
                ("generated_tokens", request.generated_tokens),
            ];
            let figures =
                Request::FIGURES.into_iter().map(|(key, _, of)| (key, of(request))).chain(tokens);
            let figures = figures.filter_map(|(key, figure)| number(key, Some(figure? as f64)));
            self.slice(
                &format!("requests {}", lane + 1),
                &format!("request {}", request.id),
                time,
                figures,
            )?;
        }
        Ok(())
    }

    fn counters(&mut self, report: &Report, moments: &[Moment]) -> io::Result<()> {
        let (total, counts) = (&report.total.row, &report.total.row.measures.counts);
        let mut follow = |name, unit, measured: Option<u64>, of: fn(&Moment) -> f64| {
            moments
                .iter()
                .filter(|_| measured.is_some())
                .try_for_each(|moment| self.count(name, unit, moment.time_ns, of(moment)))
        };
        follow("model bytes cached", "bytes", total.cached_bytes, |moment| {
            moment.cached_bytes as f64
        })?;
        follow("model bytes loaded", "bytes", counts.loaded_bytes, |moment| {
            moment.loaded_bytes as f64
        })?;
        follow("model bytes re-read", "bytes", counts.reloaded_bytes, |moment| {
            moment.reloaded_bytes as f64
        })?;
        follow("major faults", "faults", counts.major_faults, |moment| moment.major_faults as f64)?;
        let segments = report.power.iter().flat_map(|power| &power.curve.0);
        for segment in segments.take_while(|segment| segment.time.start < total.duration_ns) {
            let watts = segment.watts[0].midpoint(segment.watts[1]);
            self.count("power", "W", segment.time.start, watts)?;
        }
        Ok(())
    }

    fn stall(&mut self, event: &Event, files: &HashMap<FileId, ModelFile>) -> io::Result<()> {
        let (tid, name, duration_ns, place) = match event.kind {
            EventKind::Fault(fault) if fault.major || fault.blocked => {
                let name = if fault.major { "major fault" } else { "blocked minor fault" };
                (fault.tid, name, fault.latency_ns, fault.place)
            }
            EventKind::Wait(wait) => {
                let name = match wait.kind {
                    WaitKind::Populate => "populate",
                    WaitKind::Lock => "mlock",
                    WaitKind::Read => "read",
                    WaitKind::DirectRead => "direct read",
                };
                let place = Place { file: wait.extent.file, offset: wait.extent.offset };
                (wait.tid, name, Some(wait.duration_ns), Some(place))
            }
            _ => return Ok(()),
        };
        let Some((duration_ns, place)) = duration_ns.zip(place) else { return Ok(()) };
        let tensor = tensor_at(place, files).map(|tensor| Annotation {
            name: "tensor".to_owned(),
            text: Some(printable(&tensor.name)),
            number: None,
        });
        let details = tensor.into_iter().chain(number("offset", Some(place.offset as f64)));
        let time = event.time_ns.saturating_sub(duration_ns)..event.time_ns;
        self.slice(&format!("stalls of thread {tid}"), name, time, details)
    }

    /// An instant that is named after its tensor, and a point of the curve of offset against time.
    fn sample(
        &mut self,
        time_ns: u64,
        sample: &CpuSample,
        files: &HashMap<FileId, ModelFile>,
    ) -> io::Result<()> {
        let name = match sample.work {
            Work::Weights(place) => {
                self.count("offset in use", "bytes", time_ns, place.offset as f64)?;
                tensor_at(place, files)
                    .map_or("weights".to_owned(), |tensor| printable(&tensor.name))
            }
            Work::Heap { .. } => "heap".to_owned(),
            Work::Spinning => "waiting for other threads".to_owned(),
            Work::Other => "in no weight".to_owned(),
        };
        let track = self.track(&format!("samples of thread {}", sample.tid), None)?;
        let annotations = number("cpu_ns", Some(sample.period_ns as f64)).into_iter().collect();
        self.event(
            time_ns,
            TrackEvent { kind: INSTANT, track, name: Some(name), annotations, value: None },
        )
    }

    fn slice(
        &mut self,
        track: &str,
        name: &str,
        time: Range<u64>,
        annotations: impl Iterator<Item = Annotation>,
    ) -> io::Result<()> {
        let track = self.track(track, None)?;
        let (name, annotations) = (Some(printable(name)), annotations.collect());
        let begin = TrackEvent { kind: SLICE_BEGIN, track, name, annotations, value: None };
        self.event(time.start, begin)?;
        self.event(time.end, TrackEvent { kind: SLICE_END, track, ..TrackEvent::default() })
    }

    fn count(&mut self, track: &str, unit: &str, time_ns: u64, value: f64) -> io::Result<()> {
        let track = self.track(track, Some(unit))?;
        self.event(
            time_ns,
            TrackEvent { kind: COUNTER, track, value: Some(value), ..TrackEvent::default() },
        )
    }

    /// Describes the track when it is first used. One with a unit is a counter.
    fn track(&mut self, name: &str, unit: Option<&str>) -> io::Result<u64> {
        if let Some(&uuid) = self.uuids.get(name) {
            return Ok(uuid);
        }
        let uuid = ROOT + 1 + self.uuids.len() as u64;
        self.uuids.insert(name.to_owned(), uuid);
        let counter = unit.map(|unit| Counter { unit: unit.to_owned() });
        let track = Track { uuid, name: name.to_owned(), parent: Some(ROOT), counter };
        self.packet(Packet { track: Some(track), ..Packet::default() }).map(|()| uuid)
    }

    fn event(&mut self, time_ns: u64, event: TrackEvent) -> io::Result<()> {
        let timestamp = Some(self.origin_ns.saturating_add(time_ns));
        self.packet(Packet { timestamp, event: Some(event), ..Packet::default() })
    }

    fn packet(&mut self, packet: Packet) -> io::Result<()> {
        self.out
            .write_all(&Trace { packet: Some(Packet { sequence: ID, ..packet }) }.encode_to_vec())
    }
}

fn tensor_at(place: Place, files: &HashMap<FileId, ModelFile>) -> Option<&Tensor> {
    let tensors = &files.get(&place.file)?.tensors;
    let before = &tensors[..tensors.partition_point(|tensor| tensor.offset <= place.offset)];
    before.last().filter(|tensor| place.offset.wrapping_sub(tensor.offset) < tensor.size)
}

fn number(name: &str, value: Option<f64>) -> Option<Annotation> {
    Some(Annotation { name: name.to_owned(), number: Some(value?), text: None })
}
