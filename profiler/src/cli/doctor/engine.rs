//! Prints the result of `doctor ENGINE`: which probes can fire in it.

use std::io::{self, Write};

use anyhow::Result;
use faultscope_capture::inspection::{Evidence, EvidenceKind, Inspection, Match, Verdict};
use faultscope_text::terminal::{printable, wrapped};

const NO_STEP: &str = "No step function was found, so a trace would have no working phases. If the \
    program loads its engine while it runs, name that library instead. If the library is stripped, \
    keep its symbols (in Gradle, `keepDebugSymbols`). Otherwise write a --recipe, or send markers.";
const NO_CALLER: &str = "Nothing here calls a step function. If a program or a script does, name \
    that program, or the APK or wheel that holds both. Otherwise a trace would have no working \
    phases: write a --recipe, or send markers.";

pub fn print(found: &Inspection) -> Result<()> {
    let mut out = io::stdout().lock();
    for (index, verdict) in found.architectures.iter().enumerate() {
        let arch = match found.architectures.len() {
            1 => String::new(),
            _ => format!(", for {}", verdict.arch),
        };
        let gap = if index == 0 { "" } else { "\n" };
        writeln!(out, "{gap}{}", printable(&format!("{}{arch}: {}", found.path, name(verdict))))?;
        let matches = Vec::from_iter(found.matches.iter().filter(|hit| hit.arch == verdict.arch));
        print_matches(&mut out, &matches)?;
        if !verdict.has_steps {
            let advice = if matches.iter().any(|hit| hit.is_step) { NO_CALLER } else { NO_STEP };
            writeln!(out, "\n{}", wrapped(advice, 100))?;
        }
    }
    Ok(())
}

fn name(verdict: &Verdict) -> String {
    match &verdict.engine {
        None => "no known engine".to_owned(),
        Some(engine) if verdict.has_steps => engine.clone(),
        Some(engine) => format!("holds {engine}, but no probe on a step can fire"),
    }
}

fn print_matches(out: &mut impl Write, matches: &[&Match]) -> Result<()> {
    let width = matches.iter().map(|hit| hit.function.chars().count()).max().unwrap_or(0);
    for in_file in matches.chunk_by(|one, next| one.file == next.file) {
        writeln!(out, "\nIn {}:", printable(&in_file[0].file))?;
        for found in in_file {
            let answer = if found.can_fire { "can fire" } else { "no caller" };
            let phases = Vec::from_iter(found.phases.iter().map(String::as_str)).join(" or ");
            let gives = format!("{} {phases}", found.gives);
            let fallback = if found.fallback { ", if no other function steps" } else { "" };
            let (function, caller) = (&found.function, found.evidence.as_ref().map(caller));
            let (gives, caller) = (gives.trim_end(), caller.unwrap_or_default());
            let line = format!("  {answer:9}  {function:width$}  {gives}{fallback}{caller}");
            writeln!(out, "{}", printable(&line))?;
        }
    }
    Ok(())
}

/// Says who calls the function. Empty if the caller is in the same file.
fn caller(Evidence { kind, file }: &Evidence) -> String {
    let file = file.rsplit('/').next().unwrap_or(file);
    match kind {
        EvidenceKind::Call | EvidenceKind::Pointer => String::new(),
        EvidenceKind::Jni => " (called from Java)".to_owned(),
        EvidenceKind::Import => format!(" (imported by {file})"),
        EvidenceKind::Name => format!(" (named in {file})"),
    }
}
