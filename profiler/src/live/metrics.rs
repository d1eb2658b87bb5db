//! The running totals, for Prometheus. What is not measured has no series.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};
pub use prometheus_text::CONTENT_TYPE;

use faultscope_analysis::{
    FirstTokens, file_name,
    running::{Counters, FileTotals, LATENCY_EDGES_NS, Totals},
};
use faultscope_trace::Memory;

/// A metric's name, its help text, whether it is measured for a process, and its value.
type Counter = (&'static str, &'static str, fn(&Totals) -> bool, fn(&Counters) -> f64);
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<u64>);

const COUNTERS: [Counter; 7] = [
    ("model_loaded_bytes", "Model bytes brought from storage.", sees_loads, |counters| {
        counters.loaded_bytes as f64
    }),
    ("model_reloaded_bytes", "Model bytes re-read after an eviction.", sees_loads, |counters| {
        counters.reloaded_bytes as f64
    }),
    ("model_evicted_bytes", "Model bytes removed from the page cache.", sees_loads, |counters| {
        counters.evicted_bytes as f64
    }),
    ("major_faults", "Major faults on the model.", sees_faults, |counters| {
        counters.major_faults as f64
    }),
    ("stall_seconds", "Time in which a thread waited for the model.", sees_faults, |counters| {
        counters.stall_ns as f64 / 1e9
    }),
    (
        "tokens",
        "Tokens that the engine processed.",
        |totals| totals.phase.is_some(),
        |counters| counters.tokens as f64,
    ),
    (
        "energy_joules",
        "The whole device's energy.",
        |totals| totals.no_energy.is_none(),
        |counters| counters.joules,
    ),
];
const GAUGES: [Gauge<FileTotals>; 3] = [
    ("model_size_bytes", "The size of the model file.", |file| Some(file.size_bytes)),
    ("model_cached_bytes", "Model bytes in the page cache.", |file| file.cached_bytes),
    ("model_mapped", "1 if the model is mapped, 0 if it was only read.", |file| {
        Some(file.is_mapped.into())
    }),
];

const MEMORY_GAUGES: [Gauge<Memory>; 3] = [
    ("heap_bytes", "The engine's own memory in RAM.", |memory| Some(memory.anonymous_bytes)),
    ("swapped_bytes", "The engine's memory in swap.", |memory| Some(memory.swapped_bytes)),
    ("device_bytes", "RAM that a GPU holds for the engine.", |memory| memory.device_bytes),
];

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
struct Page {
    processes: Vec<(u32, Totals)>,
    findings: Vec<(u32, String)>,
}

/// The text of `/metrics`.
pub fn page(processes: Vec<(u32, Totals)>, findings: Vec<(u32, String)>) -> String {
    let (mut registry, mut text) = (Registry::with_prefix("faultscope"), String::new());
    registry.register_collector(Box::new(Page { processes, findings }));
    prometheus_text::encode(&mut text, &registry).expect("writing to a String cannot fail");
    text
}

impl Page {
    /// Each model of each process, with the labels of its series.
    fn models(&self) -> impl Iterator<Item = (Labels, &Totals, &FileTotals)> {
        self.processes.iter().flat_map(|(pid, totals)| {
            let mut uses = BTreeMap::new();
            totals.files.iter().map(move |file| {
                let name = file_name(&file.path);
                let count: &mut u32 = uses.entry(name).or_default();
                *count += 1;
                // The first file of a name keeps the plain label, so its counters never decrease.
                let model = if *count == 1 { name.to_owned() } else { format!("{name} ({count})") };
                (vec![("pid", pid.to_string()), ("model", model)], totals, file)
            })
        })
    }

    fn encode_counters(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        for (name, help, is_measured, value) in COUNTERS {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (labels, totals, file) in self.models().filter(|(_, totals, _)| is_measured(totals))
            {
                for (number, phase) in totals.phase_names.iter().enumerate() {
                    let labels = [&labels[..], &[("phase", phase.clone())]].concat();
                    let counters = file.counters.get(number).copied().unwrap_or_default();
                    family
                        .encode_family(&labels)?
                        .encode_counter::<NoLabelSet, _, f64>(&value(&counters), None)?;
                }
            }
        }
        let help = "Passes over the weights, from probes or else from samples of the registers.";
        let mut family = encoder.encode_descriptor("steps", help, None, MetricType::Counter)?;
        for (pid, totals) in &self.processes {
            let probed = totals.phase.as_ref().map(|_| totals.steps);
            if let Some(steps) = totals.scanned_steps.map(|(count, _)| count as u64).or(probed) {
                let labels = [("pid", pid.to_string())];
                family
                    .encode_family(&labels)?
                    .encode_counter::<NoLabelSet, _, f64>(&steps, None)?;
            }
        }
        let help = "Events that the kernel dropped.";
        let mut family =
            encoder.encode_descriptor("lost_events", help, None, MetricType::Counter)?;
        for (pid, totals) in &self.processes {
            let labels = [("pid", pid.to_string())];
            family
                .encode_family(&labels)?
                .encode_counter::<NoLabelSet, _, f64>(&totals.lost_events, None)?;
        }
        Ok(())
    }

    fn encode_gauges(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        for (name, help, value) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, _, file) in self.models() {
                if let Some(value) = value(file) {
                    family.encode_family(&labels)?.encode_gauge(&(value as i64))?;
                }
            }
        }
        for (name, help, value) in MEMORY_GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (pid, totals) in &self.processes {
                if let Some(bytes) = totals.memory.as_ref().and_then(value) {
                    family
                        .encode_family(&[("pid", pid.to_string())])?
                        .encode_gauge(&(bytes as i64))?;
                }
            }
        }
        Ok(())
    }

    fn encode_accounts(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help =
            "Wall time by what the engine spent it on. The parts add up to the time watched.";
        let mut family =
            encoder.encode_descriptor("time_seconds", help, None, MetricType::Counter)?;
        for (pid, totals) in &self.processes {
            for (part, ns) in
                totals.time_account.parts().into_iter().filter_map(|(part, ns)| Some((part, ns?)))
            {
                let labels = [("pid", pid.to_string()), ("part", part.key().to_owned())];
                family
                    .encode_family(&labels)?
                    .encode_counter::<NoLabelSet, _, f64>(&(ns as f64 / 1e9), None)?;
            }
        }
        let mut family = encoder.encode_descriptor(
            "finding",
            "1 for the finding that top shows now.",
            None,
            MetricType::Gauge,
        )?;
        for (pid, id) in &self.findings {
            family
                .encode_family(&[("pid", pid.to_string()), ("id", id.clone())])?
                .encode_gauge(&1i64)?;
        }
        let help = "The requests' times to their first tokens.";
        let mut family =
            encoder.encode_descriptor("first_token_seconds", help, None, MetricType::Histogram)?;
        let edges = FirstTokens::EDGES_NS.iter().map(|&ns| ns as f64 / 1e9).chain([f64::MAX]);
        for (pid, totals) in self.processes.iter().filter(|(_, totals)| totals.phase.is_some()) {
            let FirstTokens { counts, sum_ns } = totals.first_tokens;
            let buckets = Vec::from_iter(edges.clone().zip(counts));
            family.encode_family(&[("pid", pid.to_string())])?.encode_histogram::<NoLabelSet>(
                sum_ns as f64 / 1e9,
                counts.iter().sum(),
                &buckets,
                None,
            )?;
        }
        Ok(())
    }

    fn encode_latencies(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "The latency of the major faults on the model.";
        let mut family =
            encoder.encode_descriptor("major_fault_seconds", help, None, MetricType::Histogram)?;
        let edges = LATENCY_EDGES_NS.iter().map(|&ns| ns as f64 / 1e9).chain([f64::MAX]);
        for (labels, _, file) in self.models().filter(|(_, totals, _)| sees_faults(totals)) {
            let buckets = Vec::from_iter(edges.clone().zip(file.latency_counts));
            let count = file.latency_counts.iter().sum();
            family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
                file.latency_sum_ns as f64 / 1e9,
                count,
                &buckets,
                None,
            )?;
        }
        Ok(())
    }
}

impl Collector for Page {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.encode_gauges(&mut encoder)?;
        self.encode_counters(&mut encoder)?;
        self.encode_accounts(&mut encoder)?;
        self.encode_latencies(&mut encoder)
    }
}

fn sees_loads(totals: &Totals) -> bool {
    totals.no_loads.is_none()
}

fn sees_faults(totals: &Totals) -> bool {
    totals.no_faults.is_none()
}
