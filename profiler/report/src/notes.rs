//! The sentences around the tables: what was traced, and what a reader must know to trust it.

use std::{cmp::Reverse, collections::HashMap};

use faultscope_analysis::{Access, FileSet, Metric, Report};
use faultscope_text::units::{Bytes, Nanos, count};
use faultscope_trace::paging::{ExpertPaging, ExpertSource, Pinning};

const MAX_LISTED_FILES: usize = 10;
const MAX_LABEL_PARTS: usize = 8;

pub fn setting(report: &Report) -> String {
    let system = [&report.system.kernel, &report.system.arch].into_iter().flatten();
    let mut parts = vec![
        system.fold(format!("{} on Linux", report.backend), |text, word| text + " " + word),
        match report.phase_source {
            "none" => "no phases".to_owned(),
            "scan" => "phases from the scan of the weights".to_owned(),
            source => format!("phases from {source}"),
        },
    ];
    parts.splice(0..0, report.engine.clone());
    parts.extend((report.cold == Some(true)).then(|| "cold".to_owned()));
    parts.extend(report.memory_limit_bytes.map(|limit| format!("limit {}", Bytes(limit))));
    let mode = report.thermal.as_ref().and_then(|thermal| thermal.power_mode.as_ref());
    parts.extend(mode.map(|mode| format!("power mode {mode}")));
    parts.extend(report.pinning.as_ref().map(pinning));
    parts.join(", ")
}

pub fn pinning(pinning: &Pinning) -> String {
    let locked = match pinning.kept_bytes {
        0 => format!("{} pinned", Bytes(pinning.locked_bytes)),
        bytes => format!("{} kept without a lock", Bytes(bytes)),
    };
    match (pinning.experts, pinning.streamed_bytes) {
        _ if pinning.released_copy_bytes > 0 => {
            format!("{} released once the engine had copied it", Bytes(pinning.released_copy_bytes))
        }
        (Some(ExpertPaging { heard_by, held_bytes }), _) => {
            let when = match heard_by {
                ExpertSource::Routes => "as they are chosen",
                ExpertSource::Faults => "at their first fault",
            };
            let held = held_bytes.map(|bytes| format!(", {} of them kept", Bytes(bytes)));
            format!("{locked} and experts fetched {when}{}", held.unwrap_or_default())
        }
        (None, 0) if pinning.kept_bytes > 0 => {
            format!(
                "{} cannot be locked, and is read back after an eviction",
                Bytes(pinning.kept_bytes)
            )
        }
        (None, 0) => locked,
        (None, bytes) if pinning.reads_ahead => format!("{locked} and {} read ahead", Bytes(bytes)),
        (None, bytes) => format!("{locked} and {} left to the kernel", Bytes(bytes)),
    }
}

/// What a reader needs beside the tables.
pub fn remarks(report: &Report, is_verbose: bool) -> Vec<String> {
    let disagrees =
        report.total.faults_without_event.as_ref().is_some_and(|rest| rest.is_unexplained);
    let first = missing_phases(report).into_iter().chain(missing_working_sets(report));
    first
        .chain(uncounted_experts(report))
        .chain(page_use(report))
        .chain(power(report))
        .chain(reconciliation(report).filter(|_| is_verbose || disagrees))
        .collect()
}

fn uncounted_experts(report: &Report) -> Option<String> {
    let has_experts = report.total.row.tensors.iter().any(|tensor| tensor.experts.is_some());
    let was_tried = report.warnings.iter().any(|warning| warning.starts_with("--experts"));
    (has_experts && report.engine_is_probed && report.routing.is_none() && !was_tried)
        .then(|| "This is a mixture of experts: --experts records which ones it uses.".to_owned())
}

fn page_use(report: &Report) -> Option<String> {
    let total = &report.total.row;
    let resolution = Bytes(total.working_set_resolution_bytes?);
    let unused = total
        .measures
        .unused_loaded_bytes
        .filter(|&bytes| bytes > 0)
        .map(|bytes| format!(" At least {} was loaded and never used.", Bytes(bytes)));
    Some(format!(
        "A page counts as used within {resolution} of a touch.{}",
        unused.unwrap_or_default()
    ))
}

fn power(report: &Report) -> Option<String> {
    let power = report.power.as_ref()?;
    let counted = power.rails.iter().filter(|rail| rail.counted);
    let names = Vec::from_iter(counted.map(|rail| rail.name.as_str()));
    let source = (!names.is_empty()).then(|| {
        format!("Energy is that of {}, read every {}.", names.join(" + "), Nanos(power.interval_ns))
    });
    let idle = power.idle_watts.map(|watts| format!("Idle was {watts:.2} W."));
    let missing = report.total.row.measures.unmeasured.noted(Metric::Energy);
    let missing = missing.map(|why| format!("No total energy: {why}."));
    Some(Vec::from_iter([source, idle, missing].into_iter().flatten()).join(" "))
}

/// For each file, as much of the end of its path as tells it from the others.
pub fn file_labels(report: &Report) -> Vec<&str> {
    fn ends(path: &str) -> impl Iterator<Item = &str> {
        // An inode's name holds a slash too.
        let is_path = !path.starts_with("inode ");
        let slashes = path.rmatch_indices('/').filter(move |_| is_path);
        slashes.map(|(slash, _)| &path[slash + 1..]).take(MAX_LABEL_PARTS).chain([path])
    }
    let mut sharers = HashMap::<&str, usize>::new();
    for end in report.files.iter().flat_map(|file| ends(&file.path)) {
        *sharers.entry(end).or_default() += 1;
    }
    let paths = report.files.iter().map(|file| file.path.as_str());
    // Where any file needs its folder, a bare name such as `model.safetensors` says too little.
    let skipped = usize::from(
        paths.clone().filter_map(|path| ends(path).next()).any(|name| sharers[name] > 1),
    );
    paths
        .map(|path| ends(path).skip(skipped).find(|end| sharers[end] == 1).unwrap_or(path))
        .collect()
}

/// One line per file or set of files. If there are many, only those that loaded most.
pub fn files(report: &Report) -> Vec<String> {
    let rows = report.total.row.files.iter();
    let loaded: HashMap<_, _> =
        rows.filter_map(|row| Some((row.index, row.measures.counts.loaded_bytes?))).collect();
    let mut sets = Vec::from_iter(report.file_sets().into_iter().map(|set| {
        let each = set.members.iter().filter_map(|(index, _)| loaded.get(index).copied());
        (each.reduce(u64::saturating_add), set)
    }));
    if sets.len() > MAX_LISTED_FILES {
        sets.sort_by_key(|&(loaded, _)| Reverse(loaded));
    }
    let unlisted: u64 =
        sets.iter().skip(MAX_LISTED_FILES).map(|(_, set)| set.members.len() as u64).sum();
    let listed =
        sets.iter().take(MAX_LISTED_FILES).map(|(loaded, set)| file_set(report, set, *loaded));
    let rest = format!("and {}, listed by `report --format json`", count(unlisted, "more file"));
    listed.chain((unlisted > 0).then_some(rest)).collect()
}

fn file_set(report: &Report, set: &FileSet, loaded_bytes: Option<u64>) -> String {
    let loaded = loaded_bytes.filter(|&bytes| bytes > 0 || set.size_bytes().is_none());
    let loaded = loaded.map(|bytes| format!("{} loaded", Bytes(bytes)));
    let used = set.files().filter(|file| file.access.is_some());
    let access = match used.max_by_key(|file| file.size_bytes).and_then(|file| file.access) {
        Some(Access::Mmap) => "mapped",
        Some(Access::Read) => "read, not mapped",
        Some(Access::Direct) => "read with O_DIRECT, not mapped",
        None if report.bounds.loaded_bytes.is_some() => "bytes loaded are only bounded",
        None => loaded.as_deref().unwrap_or("no use seen"),
    };
    let size = set.size_bytes().map_or("size unknown".to_owned(), |size| Bytes(size).to_string());
    let copied = match set.sum(|file| file.copied_bytes) {
        None | Some(0) => String::new(),
        Some(bytes) if set.is_copy_inferred() => {
            format!(", about {} copied (inferred)", Bytes(bytes))
        }
        Some(bytes) => format!(", {} copied", Bytes(bytes)),
    };
    let files = match set.members.len() {
        1 => String::new(),
        many => format!(" in {many} files"),
    };
    format!("{}: {size}{files}, {access}{copied}", set.path)
}

/// Compares the recorded faults with the kernel's own count.
fn reconciliation(report: &Report) -> Option<String> {
    let total = &report.total;
    let (major, minor) = total.row.other_major_faults.zip(total.row.other_minor_faults)?;
    let mut text = format!("Outside the models: {major} major and {minor} minor faults.");
    if let Some((rusage, rest)) = total.rusage.zip(total.faults_without_event.as_ref()) {
        let (major, minor) = (rusage.major_faults, rusage.minor_faults);
        text += &format!(" The kernel counted {major} and {minor} in all");
        if (rest.major, rest.minor) != (0, 0) {
            let (major, minor, why) = (rest.major, rest.minor, &rest.explanation);
            text += &format!(", {major:+} and {minor:+} against those seen: {why}");
        }
        text.push('.');
    }
    Some(text)
}

/// How to get phases, for a run that has none.
fn missing_phases(report: &Report) -> Option<String> {
    let was_recorded_live = report.total.row.memory.is_some();
    let is_explained = report.engine_has_recipe
        || report.findings.iter().any(|finding| finding.id == "phases-missing");
    (report.phase_source == "none" && was_recorded_live && !is_explained)
        .then(|| "No phase was announced: send markers, or use --recipe or --phase-on.".to_owned())
}

/// Why the table's missing working sets are missing.
fn missing_working_sets(report: &Report) -> Vec<String> {
    let mut phases_by_reason: Vec<(&str, Vec<&str>)> = Vec::new();
    // A run without a model has its own message already.
    for phase in report.phases.iter().filter(|_| !report.files.is_empty()) {
        let Some(reason) = phase.row.measures.unmeasured.noted(Metric::WorkingSet) else {
            continue;
        };
        match phases_by_reason.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, phases)) => phases.push(&phase.name),
            None => phases_by_reason.push((reason, vec![&phase.name])),
        }
    }
    let sentence = |(reason, phases): (_, Vec<_>)| match report.phase_source {
        "none" => format!("No working set: {reason}."),
        _ => format!("No working set for {}: {reason}.", phases.join(", ")),
    };
    phases_by_reason.into_iter().map(sentence).collect()
}
