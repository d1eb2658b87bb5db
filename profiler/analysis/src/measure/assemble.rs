//! Puts the report together from the two passes.

use faultscope_engines::name;
use faultscope_phases::PhaseRole;
use faultscope_trace::{
    Header, PhaseSource, Rusage,
    Signal::{Command, Faults, FileHeaders, FileState, Kernel, MemorySpeed, Registers},
};

use super::{
    Access, FaultsWithoutEvent, File, Phase, Report, Row, SCHEMA_VERSION, System, Total,
    Unmeasured,
    books::Books,
    copies::{NOT_FOLLOWED, distinct_bytes},
    gaps::Gaps,
    outline::Outline,
    rows::Rows,
    sampled::NOT_TIMED,
};

const NO_END: &str = "the trace stops before its end record";

pub fn report(outline: &Outline, books: &Books, damaged: bool) -> Report {
    let rows = Rows::new(outline, books);
    let members = outline.timeline.phases();
    let phases = members.iter().enumerate().map(|(number, spans)| {
        let first = &outline.timeline.spans[spans[0]];
        let mut row = rows.row(Some(number), spans);
        if first.name == name::DECODE {
            count_mixed_batches(&mut row, outline);
        }
        Phase {
            name: first.name.clone(),
            role: PhaseRole::of(&first.name),
            start_ns: first.time.start,
            row,
            spans: spans.iter().map(|&span| rows.span(span)).collect(),
        }
    });

    let mut unmeasured = Unmeasured::default();
    let outcome = outline.outcome.as_ref().ok_or(NO_END);
    let exit_code = outcome.and_then(|end| end.exit_code.ok_or("the target was left running"));
    let killed = outcome.and_then(|end| {
        end.killed_for_memory.ok_or("the kernel's count of kills for memory could not be read")
    });
    let (header, gaps) = (&outline.header, &outline.gaps);
    let reasons = &mut unmeasured;
    let cold = gaps.note(reasons, "cold", &[Command, Kernel], Ok(header.cold));
    let limit = gaps.note(reasons, "memory_limit_bytes", &[Command], Ok(header.memory_limit_bytes));
    let signal =
        gaps.note(reasons, "signal", &[Command], Ok(outcome.ok().and_then(|end| end.signal)));
    let engine = outline.engine.clone().or_else(|| engine_by_library(outline));
    let (routing, expert_use) = outline.routes.summary(&books.expert_loads, gaps).unzip();
    let mut report = Report {
        schema_version: SCHEMA_VERSION,
        backend: header.backend.clone(),
        command: header.command.clone(),
        attached_pid: header.attached_pid,
        dropped_ns: Some(header.dropped_ns).filter(|&ns| ns > 0),
        cold,
        memory_limit_bytes: limit.flatten(),
        exit_code: gaps.note(reasons, "exit_code", &[Command, Kernel], exit_code),
        signal: signal.flatten(),
        killed_for_memory: gaps.note(reasons, "killed_for_memory", &[Command], killed),
        ended_on_request: outcome.is_ok_and(|end| end.on_request),
        complete: outcome.is_ok() && !damaged,
        lost_events: outline.lost.values().fold(0, |sum, &count| count.saturating_add(sum)),
        lost_events_by_cause: outline.lost.clone(),
        bounds: outline.bounds,
        engine: unmeasured.note("engine", engine.ok_or("no known engine was recorded")),
        engine_is_probed: outline.engine_is_probed,
        engine_has_recipe: outline.engine.is_some(),
        engines: header.engines.clone(),
        phase_source: match outline.phase_source {
            Some(PhaseSource::Markers) => "markers",
            Some(PhaseSource::Uprobes) => "uprobes",
            Some(PhaseSource::Breakpoints) => "breakpoints",
            Some(PhaseSource::Output) => "output",
            Some(PhaseSource::Scan) => "scan",
            None => "none",
        },
        approximate: outline.phase_source == Some(PhaseSource::Output),
        system: system(header, gaps),
        power: None,
        thermal: None,
        calibration: unmeasured.note(
            "calibration",
            outline.calibration.clone().ok_or("the storage was not calibrated"),
        ),
        memory_bytes_per_second: None,
        uncounted_work: rows.uncounted_work(),
        pinning: outline.pinning.clone(),
        is_paged: outline.pinning.is_some() || outline.has_seen_pager,
        threads: outline.threads,
        gpu_device: outline.gpu.clone(),
        may_compute_on_gpu: outline.may_compute_on_gpu(),
        gpu_shares_ram: outline.gpu_shares_ram,
        refused_locks: outline.refused_locks.clone(),
        written_files: outline.written_files.clone(),
        known_options: outline.known_options.clone(),
        cpu_quota: outline.cpu_quota,
        time_to_first_token_ns: None,
        loads: Vec::new(),
        context: None,
        memory_breakdown: None,
        has_every_file: outline.has_every_file,
        files: (0..outline.models.len()).map(|model| file(outline, books, model)).collect(),
        phases: phases.collect(),
        total: total(&rows),
        requests: books.requests.list(header.clock.realtime_ns, gaps, rows.coverage()),
        routing,
        expert_use,
        routes: outline.routes.routes(),
        evictions: match outline.bounds.evicted_bytes {
            Some(_) => Vec::new(),
            None => books.evictions.list(header.clock.realtime_ns),
        },
        evicted_at_rest_bytes: books.evictions.at_rest_bytes,
        findings: Vec::new(),
        warnings: outline.warnings.iter().cloned().chain(rows.uncounted_work()).collect(),
        unmeasured,
    };
    let speed = memory_speed(&report, outline);
    report.memory_bytes_per_second = report.unmeasured.note("memory_bytes_per_second", speed);
    report
}

/// On all the threads that were timed, if no phase says how many to take.
fn memory_speed<'a>(report: &Report, outline: &'a Outline) -> Result<u64, &'a str> {
    outline.gaps.check_field("memory_bytes_per_second", &[MemorySpeed, Registers])?;
    let of_main_phase =
        report.main_row().1.memory_use.as_ref().map(|own| own.memory_bytes_per_second);
    let of_all = || Some(outline.memory_speeds.as_ref()?.by_threads.last()?.bytes_per_second);
    of_main_phase.or_else(of_all).ok_or(NOT_TIMED)
}

/// Adds the decode tokens of mixed batches. The row's rate still counts only its own steps.
fn count_mixed_batches(row: &mut Row, outline: &Outline) {
    row.tokens = row.tokens.map(|own| own.saturating_add(outline.timeline.also_decoded()));
}

fn system(Header { system, .. }: &Header, gaps: &Gaps) -> System {
    let mut unmeasured = Unmeasured::default();
    let mut note = |key, value: &Option<String>| {
        unmeasured.note(key, value.clone().ok_or("the capture does not say"))
    };
    let (kernel, arch) = (note("kernel", &system.kernel), note("arch", &system.arch));
    let page_size = gaps.note(&mut unmeasured, "page_size", &[Kernel], Ok(system.page_size));
    System { kernel, arch, page_size, unmeasured }
}

/// A program may load a library that it never uses, so the model's format must match too.
fn engine_by_library(outline: &Outline) -> Option<String> {
    let largest = outline.models.iter().max_by_key(|model| model.file.size_bytes)?;
    let format = largest.file.format.as_deref();
    let loaded = outline.header.engines.iter().filter(|own| outline.libraries.contains(&own.name));
    let mut readers =
        loaded.filter(|own| own.reads(format) || own.weight_files.matches(&largest.file.path));
    readers.next().map(|engine| engine.name.clone())
}

fn file(outline: &Outline, books: &Books, index: usize) -> File {
    let (model, used, gaps) = (&outline.models[index], &books.files[index], &outline.gaps);
    let copy = books.copying.files[index].as_ref().copied().map_err(String::as_str);
    let on_device = match distinct_bytes(&used.on_device) {
        _ if !outline.follows_copies => Err(NOT_FOLLOWED),
        0 if outline.may_compute_on_gpu() && used.copied_by_call_bytes == 0 => {
            Err("a GPU is open, and no copying function was seen")
        }
        bytes => Ok(bytes),
    };
    let spans = books.spans.iter().filter_map(|span| span.evidence.get(&index));
    let seen_in_use_bytes = spans.map(|span| span.read_or_touched_bytes()).max().unwrap_or(0);
    let file = &model.file;
    // Engines that map their weights still read the header.
    let mostly_read = used.read_bytes + used.direct_bytes > file.size_bytes / 2;
    let access = match used.first_read_span {
        _ if model.was_mapped && !mostly_read => Ok(Access::Mmap),
        Some(_) if used.direct_bytes > used.read_bytes => Ok(Access::Direct),
        Some(_) => Ok(Access::Read),
        None => Err("the target neither mapped nor read the file while it was traced"),
    };
    let cached = file.cached_bytes.ok_or("the kernel does not show this user what is cached");
    let size = model.is_sized.then_some(file.size_bytes);
    // An import knows a file's header only if it was given a copy of the file.
    let no_format = gaps.check_field("format", &[FileHeaders]).err();
    let format = file.format.clone().ok_or(no_format.unwrap_or("not a format that is known"));
    let filesystem = file.filesystem.clone().ok_or("its mount was not found");
    let mut unmeasured = Unmeasured::default();
    let reasons = &mut unmeasured;
    File {
        id: file.id,
        seen_bytes: file.size_bytes,
        path: file.path.clone(),
        size_bytes: reasons.note("size_bytes", size.ok_or("no copy was given with --model")),
        access: gaps.note(reasons, "access", &[FileState], access),
        format: reasons.note("format", format),
        filesystem: gaps.note(reasons, "filesystem", &[FileState], filesystem),
        cached_at_start_bytes: gaps.note(reasons, "cached_at_start_bytes", &[FileState], cached),
        copied_bytes: reasons.note("copied_bytes", copy.map(|copy| copy.bytes)),
        copied_method: copy.ok().and_then(|copy| copy.method),
        device_bytes: reasons.note("device_bytes", on_device),
        seen_in_use_bytes,
        readahead_off: model.readahead_off,
        is_adapter: model.layout.regions.iter().all(|region| region.name.contains("lora_")),
        failed_read: model.failed_read.clone(),
        unmeasured,
    }
}

fn total(rows: &Rows) -> Total {
    let every_span: Vec<_> = (0..rows.books.spans.len()).collect();
    let mut row = rows.row(None, &every_span);
    count_mixed_batches(&mut row, rows.outline);
    let rusage = rows.outline.outcome.as_ref().ok_or(NO_END).and_then(|end| {
        match rows.outline.header.dropped_ns {
            0 => end.rusage.ok_or("the kernel's counters for the target could not be read"),
            _ => Err("the kernel's counters cover the whole run, of which only the end is kept"),
        }
    });
    let counts = &row.measures.counts;
    let seen =
        |model: Option<u64>, other: Option<u64>| other.map(|other| other + model.unwrap_or(0));
    let seen = seen(counts.major_faults, row.other_major_faults)
        .zip(seen(counts.minor_faults, row.other_minor_faults))
        .ok_or("faults were not recorded");
    let gaps = &rows.outline.gaps;
    let rest = match rusage {
        Ok(rusage) => seen.map(|seen| faults_without_event(&rusage, seen, rows.books)),
        Err(reason) => gaps.check_field("faults_without_event", &[Faults]).and(Err(reason)),
    };
    let unmeasured = &mut row.measures.unmeasured;
    gaps.explain(unmeasured);
    Total {
        rusage: gaps.note(unmeasured, "rusage", &[Command], rusage),
        faults_without_event: unmeasured.note("faults_without_event", rest),
        row,
    }
}

fn faults_without_event(rusage: &Rusage, seen: (u64, u64), books: &Books) -> FaultsWithoutEvent {
    let major = rusage.major_faults.wrapping_sub(seen.0) as i64;
    let minor = rusage.minor_faults.wrapping_sub(seen.1) as i64;
    // Any process takes a few major faults on its own code as it starts.
    let is_unexplained = minor >= 0
        && books.populating_calls == 0
        && major > (rusage.major_faults / 20).max(16) as i64;
    let explanation = if major < 0 || minor < 0 {
        "the kernel's count leaves out traced children that nobody waited for".to_owned()
    } else if books.populating_calls > 0 {
        format!(
            "populate and mlock raise the kernel's count without a fault event ({} on the \
             models); their time is in the stall and their bytes are in those loaded",
            faultscope_text::units::count(books.populating_calls, "such call")
        )
    } else if books.files.iter().any(|file| file.direct_bytes > 0) {
        "direct reads fault their buffers in without a fault event".to_owned()
    } else {
        "the kernel also counts the faults of starting a process and of populating other memory, \
         which raise no event"
            .to_owned()
    };
    FaultsWithoutEvent { major, minor, explanation, is_unexplained }
}
