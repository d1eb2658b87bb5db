//! Builds traces with known answers, for tests.

use std::{io::Cursor, ops::Range};

use faultscope_trace::*;

use super::{Listing, Report};
use crate::advice::assess;

pub const PAGE: u64 = 4096;
pub const MIB: u64 = 1 << 20;

pub fn header() -> Header {
    Header {
        faultscope: "0.0.0".into(),
        backend: "ebpf".into(),
        command: vec!["constructed".into()],
        attached_pid: None,
        system: System { kernel: None, arch: None, page_size: PAGE },
        clock: Clock::default(),
        cold: false,
        dropped_ns: 0,
        engines: Default::default(),
        memory_limit_bytes: None,
    }
}

pub fn tensor(name: &str, bytes: Range<u64>) -> Tensor {
    let (offset, size) = (bytes.start, bytes.end - bytes.start);
    Tensor { name: name.into(), offset, size, dtype: "F16".into(), shape: vec![], layer: None }
}

/// A run on one model file. Each event comes a microsecond after the one before.
pub struct TraceBuilder {
    pub events: Vec<Event>,
    pub now_ns: u64,
    pub command: Vec<String>,
    size: u64,
}

impl TraceBuilder {
    pub fn with_file(size: u64) -> Self {
        Self::with_tensors(size, Vec::new())
    }

    pub fn with_tensors(size: u64, tensors: Vec<Tensor>) -> Self {
        let mut run = Self { events: Vec::new(), now_ns: 0, command: header().command, size };
        run.push(Fact::File(ModelFile {
            id: 0,
            path: "model".into(),
            size_bytes: size,
            format: None,
            filesystem: None,
            cached_bytes: None,
            tensors,
        }));
        run
    }

    /// Each expert is one slice of 1 MiB.
    pub fn with_experts(layers: u32, experts: u64) -> Self {
        let stack = |layer: u32| Tensor {
            shape: vec![experts, 1, MIB],
            layer: Some(layer),
            ..tensor(
                "ffn_exps",
                u64::from(layer) * experts * MIB..u64::from(layer + 1) * experts * MIB,
            )
        };
        Self::with_tensors(u64::from(layers) * experts * MIB, (0..layers).map(stack).collect())
    }

    pub fn model_file(&mut self) -> &mut ModelFile {
        let EventKind::Fact(fact) = &mut self.events[0].kind else { unreachable!() };
        let Fact::File(file) = &mut **fact else { unreachable!() };
        file
    }

    /// A route of one token.
    pub fn route(&mut self, layer: u32, experts: &[u32]) -> &mut Self {
        let experts = experts.iter().map(|&expert| (expert, 1)).collect();
        self.push(Fact::Routed(Route { layer, tokens: 1, experts }))
    }

    pub fn push(&mut self, kind: impl Into<EventKind>) -> &mut Self {
        self.at(self.now_ns + 1000, kind)
    }

    pub fn at(&mut self, time_ns: u64, kind: impl Into<EventKind>) -> &mut Self {
        self.now_ns = time_ns;
        self.events.push(Event { time_ns, kind: kind.into() });
        self
    }

    pub fn map(&mut self) -> &mut Self {
        self.push(Fact::Mapped(Extent::new(0, 0..self.size)))
    }

    pub fn phase(&mut self, name: &str) -> &mut Self {
        self.push(Fact::Phase { name: name.into(), source: PhaseSource::Markers, tokens: None })
    }

    pub fn step(&mut self, tokens: u64) -> &mut Self {
        self.push(Fact::Step { tokens: Some(tokens) })
    }

    pub fn insert(&mut self, bytes: Range<u64>) -> &mut Self {
        self.push(EventKind::Inserted(Extent::new(0, bytes)))
    }

    pub fn evict(&mut self, bytes: Range<u64>) -> &mut Self {
        self.push(EventKind::Evicted(Extent::new(0, bytes)))
    }

    pub fn major_fault(&mut self, time: Range<u64>, offset: u64) -> &mut Self {
        let (latency_ns, place) = (Some(time.end - time.start), Some(Place { file: 0, offset }));
        let fault =
            Fault { tid: 1, latency_ns, major: true, blocked: true, place, ..Fault::default() };
        self.at(time.end, EventKind::Fault(fault))
    }

    pub fn wait(&mut self, kind: WaitKind, duration_ns: u64, bytes: Range<u64>) -> &mut Self {
        let wait = Wait { tid: 1, kind, duration_ns, blocked: true, extent: Extent::new(0, bytes) };
        self.at(self.now_ns + duration_ns, EventKind::Wait(wait))
    }

    pub fn boundary_sample(&mut self, referenced_bytes: u64, mapped: Range<u64>) -> &mut Self {
        let pages = ((mapped.start / PAGE) as u32, ((mapped.end - mapped.start) / PAGE) as u32);
        let extent = Extent::new(0, 0..self.size);
        let mappings = vec![MappingSample {
            pid: 1,
            extent,
            referenced_bytes,
            huge_bytes: 0,
            mapped_pages: vec![pages],
        }];
        self.push(Fact::Sample(Sample { kind: SampleKind::Boundary, held: true, mappings }))
    }

    /// The trace file.
    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer =
            Writer::new(&mut bytes, &Header { command: self.command.clone(), ..header() }).unwrap();
        self.events.iter().for_each(|event| writer.write(event).unwrap());
        writer.flush().unwrap();
        bytes
    }

    pub fn report(&self) -> Report {
        self.report_with(Listing::FULL)
    }

    pub fn report_with(&self, listing: Listing) -> Report {
        assess(&mut Reader::new(Cursor::new(self.bytes())).unwrap(), listing).unwrap()
    }
}
