//! Where the CPU time went, from the samples of the registers.

use faultscope_analysis::{CpuProfile, CpuShare, Report, Row};
use faultscope_text::units::{Bytes, Nanos, count};

use super::grid::{Cells, mebibytes};

/// A part that is no tensor is listed from this share on.
const NOTABLE_SHARE: f64 = 0.005;
/// With fewer samples, the errors are as large as the shares.
const MIN_SAMPLES: u64 = 20;

/// The parts of a profile besides its `weights`, each with its name.
pub fn outside_tensors(profile: &CpuProfile) -> [(&'static str, CpuShare); 3] {
    [
        ("heap that may hold copied weights", profile.heap_copies),
        ("in no weight", profile.other),
        ("waiting for other threads", profile.spinning),
    ]
}

/// The phases whose profiles are worth a table, or else the whole run.
fn profiled(report: &Report) -> Vec<(&str, &Row, &CpuProfile)> {
    let phases = report.working_phases().map(|phase| (phase.name.as_str(), &phase.row));
    let rows = phases.chain((!report.has_work()).then_some(("the whole run", &report.total.row)));
    let sampled = rows.filter_map(|(name, row)| Some((name, row, row.cpu_profile.as_ref()?)));
    sampled
        .filter(|(.., profile)| profile.samples >= MIN_SAMPLES && profile.on_weights_ns() > 0)
        .collect()
}

/// One table for each working phase. `limit` bounds its kinds of tensor.
pub fn tables(report: &Report, limit: usize) -> Vec<(String, Cells)> {
    let table = |(phase, _, profile): (&str, &Row, &CpuProfile)| {
        let whole_ns = profile.sampled_ns() as f64;
        let row = |name: &str, time: CpuShare, size_bytes: Option<u64>| {
            let [share, error] =
                [time.cpu_ns, time.cpu_error_ns].map(|ns| 100.0 * ns as f64 / whole_ns);
            let size = size_bytes.map_or(String::new(), |bytes| mebibytes(Some(bytes)));
            vec![
                name.to_owned(),
                Nanos(time.cpu_ns).to_string(),
                format!("{share:.1}%"),
                format!("±{error:.1}"),
                size,
            ]
        };
        let (listed, rest) = profile.kinds.split_at(limit.min(profile.kinds.len()));
        let mut rows = Vec::from_iter(
            listed.iter().map(|kind| row(&kind.name, kind.time, Some(kind.size_bytes))),
        );
        if let Some(time) = rest.iter().map(|kind| kind.time).reduce(CpuShare::plus) {
            let size_bytes = rest.iter().map(|kind| kind.size_bytes).sum();
            rows.push(row(&count(rest.len() as u64, "other kind"), time, Some(size_bytes)));
        }
        let others = outside_tensors(profile)
            .into_iter()
            .filter(|(_, time)| time.cpu_ns as f64 >= NOTABLE_SHARE * whole_ns);
        rows.extend(others.map(|(name, time)| row(name, time, None)));
        (
            caption(phase, profile),
            Cells { headings: vec!["computing on", "CPU time", "share", "error", "MiB"], rows },
        )
    };
    profiled(report).into_iter().filter(|_| limit > 0).map(table).collect()
}

fn caption(phase: &str, profile: &CpuProfile) -> String {
    let mut text = format!(
        "CPU time in {phase}, from {}, of which {:.0}% were placed in a tensor.",
        count(profile.samples, "sample"),
        100.0 * profile.placed_share
    );
    let layers = profile.layers.iter().map(|layer| (format!("Layer {}", layer.name), layer.time));
    let experts = profile
        .experts
        .iter()
        .map(|own| (format!("Expert {} of layer {}", own.expert, own.layer), own.time));
    text.extend(
        [standing_out(layers.collect()), standing_out(experts.collect())].into_iter().flatten(),
    );
    text
}

/// A sentence on the costliest of like parts, if chance cannot explain its lead over the usual one.
fn standing_out(mut parts: Vec<(String, CpuShare)>) -> Option<String> {
    parts.sort_by_key(|(_, time)| time.cpu_ns);
    let ((name, most), usual_ns) = (parts.last()?, parts[parts.len() / 2].1.cpu_ns);
    (most.cpu_ns.saturating_sub(2 * most.cpu_error_ns) > usual_ns).then(|| {
        format!(
            " {name} took {} (±{}), where the usual one took {}.",
            Nanos(most.cpu_ns),
            Nanos(most.cpu_error_ns),
            Nanos(usual_ns)
        )
    })
}

/// For each working phase: how fast it streamed its weights, beside how fast memory can be read.
pub fn speeds(report: &Report) -> Vec<String> {
    let sentences = report.working_phases().filter_map(|phase| {
        let mut text = format!(
            "{} went through {}/s of weights",
            phase.name,
            Bytes(phase.row.weight_bytes_per_second?)
        );
        if let Some(own) = &phase.row.memory_use {
            let (memory, threads) =
                (Bytes(own.memory_bytes_per_second), count(own.threads.into(), "thread"));
            text += &format!(
                ", which is {:.0}% of the {memory}/s that memory gives to {threads}",
                100.0 * own.share
            );
            text.extend(own.exceeded_because.map(|reason| format!("; {reason}")));
        }
        Some(text + ".")
    });
    sentences.collect()
}
