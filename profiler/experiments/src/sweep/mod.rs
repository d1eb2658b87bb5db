//! Runs a command over a grid of settings, tracing each run. See `docs/sweeps.md`.

mod figures;
mod journal;
pub mod plan;
mod privacy;
mod summary;
mod template;

use std::{
    collections::HashSet,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use faultscope_analysis::sweep::{Status, Summary};
use faultscope_analysis::{Report, gate};
use faultscope_host::output::{self, Kind};
use faultscope_text::terminal::{self, printable};
use indicatif::{ProgressBar, ProgressStyle};
use journal::{Entry, Journal, LAST_LOG, LAST_TRACE};
use plan::{Point, SweepPlan};
use summary::summarise;

use super::child_trace::{self, TracedRun};

const DEFAULT_REPEATS: u32 = 3;
const DEFAULT_WARMUP: u32 = 1;
const MAX_NOTE_CHARACTERS: usize = 200;
const BAR: &str = "{bar:24} {pos}/{len} points, {eta} left  {wide_msg}";

struct Sweep<'a> {
    plan: &'a SweepPlan,
    folder: &'a Path,
    journal: Journal,
    /// The last set-up command that succeeded, which need not run again.
    last_setup: Vec<String>,
}

/// `on_progress` is given the rows so far after each point.
pub fn run(
    plan: &SweepPlan,
    folder: &Path,
    retry: bool,
    mut on_progress: impl FnMut(&Summary) -> Result<()>,
) -> Result<Summary> {
    let points = plan.points()?;
    let shown = Vec::from_iter(points.iter().map(|point| privacy::shown(&plan.work, point)));
    ensure!(
        HashSet::<_>::from_iter(shown.iter().map(Point::identity)).len() == shown.len(),
        "two prompts or keys of an axis would get the same label; change one a little"
    );
    let journal = Journal::open(folder, &plan.work)?;
    let repeats = plan.repeats.unwrap_or(DEFAULT_REPEATS) as usize;
    let runs_left = |point| {
        let entries = journal.of(point);
        let has_failed = entries.last().is_some_and(|entry| entry.status != Status::Ok);
        if has_failed && !retry {
            0
        } else {
            repeats.saturating_sub(entries.len() - usize::from(has_failed))
        }
    };
    let pending = Vec::from_iter(
        (points.iter().zip(&shown).map(|(point, shown)| (point, shown, runs_left(shown))))
            .filter(|&(.., runs)| runs > 0),
    );
    if pending.len() < points.len() {
        terminal::say(format_args!(
            "resuming: {} of {} points are done",
            points.len() - pending.len(),
            points.len()
        ));
    }
    // The bar draws nothing unless stderr is a terminal.
    let bar = ProgressBar::new(pending.len() as u64).with_style(ProgressStyle::with_template(BAR)?);
    let mut sweep = Sweep { plan, folder, journal, last_setup: Vec::new() };
    for (point, as_shown, runs) in pending {
        bar.set_message(printable(&as_shown.label()));
        if let Some(failure) = sweep.run_point(point, as_shown, runs)? {
            bar.suspend(|| terminal::say(format_args!("{}: {failure}", as_shown.label())));
        }
        on_progress(&summarise(plan, &shown, &sweep.journal, false))?;
        bar.inc(1);
    }
    bar.finish_and_clear();
    Ok(summarise(plan, &shown, &sweep.journal, true))
}

impl Sweep<'_> {
    /// Makes a point's runs. Returns why the point failed, if it did; an `Err` ends the whole
    /// sweep.
    fn run_point(&mut self, point: &Point, shown: &Point, runs: usize) -> Result<Option<String>> {
        let (plan, warmup) = (self.plan, self.plan.warmup.unwrap_or(DEFAULT_WARMUP) as usize);
        let scrub = |text: &str| privacy::scrub(&plan.work, point, text);
        for number in 0..warmup + runs {
            let mut entry = Entry {
                point: shown.clone(),
                status: Status::Failed,
                notes: Vec::new(),
                figures: Default::default(),
            };
            match self.set_up(point).and_then(|()| self.trace(point)) {
                Ok(run) => {
                    let printed = run.printed();
                    let (log, logged) = (self.folder.join(LAST_LOG), scrub(&printed));
                    output::write_as(Kind::OfSweep, Some(&log), |out| {
                        Ok(out.write_all(logged.as_bytes())?)
                    })?;
                    let error = run.tracer_error.as_deref().map(scrub);
                    (entry.status, entry.notes) = outcome(&run.report, &logged, error.as_deref());
                    entry.figures = figures::of(&run.report, &printed, point, &plan.patterns()?);
                    // The reason for a missing figure may quote the command's output.
                    let reasons = entry.figures.values_mut().filter_map(|slot| slot.as_mut().err());
                    reasons.for_each(|reason| *reason = scrub(reason));
                }
                Err(error) => entry.notes.push(scrub(&format!("{error:#}"))),
            }
            let failure = (entry.status != Status::Ok).then(|| entry.notes.join("; "));
            if failure.is_some() || number >= warmup {
                self.journal.add(entry)?;
            }
            if failure.is_some() {
                return Ok(failure);
            }
        }
        Ok(None)
    }

    fn set_up(&mut self, point: &Point) -> Result<()> {
        let words = template::expand(&self.plan.work.setup, point)?;
        let Some((program, arguments)) = words.split_first().filter(|_| words != self.last_setup)
        else {
            return Ok(());
        };
        self.last_setup.clear();
        let ran = Command::new(program).args(arguments).stdin(Stdio::null()).output();
        let ran = ran.with_context(|| format!("cannot run the set-up command {program}"))?;
        let stderr = String::from_utf8_lossy(&ran.stderr);
        ensure!(
            ran.status.success(),
            "the set-up command ended with {}: {}",
            ran.status,
            stderr.trim().lines().last().unwrap_or_default()
        );
        self.last_setup = words;
        Ok(())
    }

    fn trace(&self, point: &Point) -> Result<TracedRun> {
        let mut options = template::expand(&self.plan.work.trace, point)?;
        options.extend(point.memory_limit().map(|limit| format!("--memory-limit={limit}")));
        child_trace::trace(
            &options,
            &template::expand(&self.plan.work.command, point)?,
            &self.folder.join(LAST_TRACE),
        )
    }
}

fn outcome(report: &Report, printed: &str, tracer_error: Option<&str>) -> (Status, Vec<String>) {
    let mut notes =
        Vec::from_iter(gate::defects(report).into_iter().filter_map(|(_, defect)| defect));
    let status = match report.exit_code {
        _ if report.killed_for_memory == Some(true) => {
            notes = vec!["killed for memory".to_owned()];
            Status::Killed
        }
        Some(0) if report.complete && !report.ended_on_request => Status::Ok,
        Some(code) if notes.is_empty() => {
            notes.push(format!("the command was ended, with status {code}"));
            Status::Failed
        }
        _ => Status::Failed,
    };
    let last_line = tracer_error.or(printed.trim_end().lines().last());
    let last_line = last_line.filter(|_| status == Status::Failed);
    notes.extend(last_line.map(|line| line.chars().take(MAX_NOTE_CHARACTERS).collect()));
    let throttled = report.thermal.iter().filter(|thermal| thermal.throttled == Some(true));
    notes.extend(throttled.map(|_| "throttled".to_owned()));
    (status, notes)
}
