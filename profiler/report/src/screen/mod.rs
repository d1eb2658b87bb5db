//! The screen of `top`. It fits 80 by 24.

mod strip;

use std::collections::{HashMap, VecDeque};

use faultscope_analysis::{
    Request, file_name,
    live::frame::{Frame, Process},
};
use faultscope_text::{terminal::printable, units::Bytes};
use ratatui::{
    layout::{
        Constraint::{Fill, Length},
        Layout, Rect,
    },
    style::{Color, Modifier, Style},
    text::{Line, Span},
    widgets::{Paragraph, Sparkline, Wrap},
};

use super::grid::{NOT_MEASURED, number, time, time_of_day};

const MIB: f64 = (1 << 20) as f64;
const HISTORY_SECONDS: usize = 300;
const LISTED_PROCESSES: usize = 3;
const LISTED_REQUESTS: usize = 3;
const LABEL_WIDTH: u16 = 22;
const KEYS: &str = "↑↓ process   m model   p pause   s save the last minutes   q quit";
const NO_PROCESS: &str = "No process maps or has read a model yet.";

/// A label, and a process's figure.
type Curve = (&'static str, fn(&Process) -> Option<f64>);
const CURVES: [Curve; 4] = [
    ("tokens/s", |process| process.tokens_per_second),
    ("loaded MiB/s", |process| Some(process.loaded_bytes_per_second? / MIB)),
    ("re-read MiB/s", |process| Some(process.reloaded_bytes_per_second? / MIB)),
    ("stalled %", |process| Some(process.stall_share? * 100.0)),
];

#[derive(Clone, Copy)]
pub struct Palette {
    pub has_colour: bool,
}

impl Palette {
    fn of(self, colour: Color) -> Style {
        if self.has_colour { Style::new().fg(colour) } else { Style::new() }
    }
}

pub struct Screen {
    frame: Frame,
    /// By process: the figures of `CURVES`, the oldest first.
    histories: HashMap<u32, VecDeque<[Option<f64>; CURVES.len()]>>,
    chosen: Option<u32>,
    model: usize,
    palette: Palette,
    pub is_paused: bool,
    /// Shown in place of the keys.
    pub notice: Option<String>,
}

impl Screen {
    pub fn new(palette: Palette) -> Self {
        let (frame, histories) = Default::default();
        Self { frame, histories, chosen: None, model: 0, palette, is_paused: false, notice: None }
    }

    pub fn show(&mut self, frame: Frame) {
        if self.is_paused {
            return;
        }
        self.histories.retain(|&pid, _| frame.processes.iter().any(|process| process.pid == pid));
        for process in &frame.processes {
            let history = self.histories.entry(process.pid).or_default();
            history.drain(..(history.len() + 1).saturating_sub(HISTORY_SECONDS));
            history.push_back(CURVES.map(|(_, figure)| figure(process)));
        }
        self.frame = frame;
        self.choose(0);
    }

    pub fn chosen(&self) -> Option<u32> {
        self.chosen
    }

    /// Moves the selection this many rows down the list of processes.
    pub fn choose(&mut self, rows: isize) {
        let last = self.frame.processes.len().saturating_sub(1);
        let index = self.chosen_index().saturating_add_signed(rows).min(last);
        self.chosen = self.frame.processes.get(index).map(|process| process.pid);
    }

    pub fn next_model(&mut self) {
        self.model += 1;
    }

    pub fn draw(&self, canvas: &mut ratatui::Frame) {
        let listed = self.frame.processes.len().clamp(1, LISTED_PROCESSES) as u16;
        let heights = [
            Length(1),
            Length(1 + listed),
            Length(4),
            Length(5),
            Length(1 + LISTED_REQUESTS as u16),
            Fill(1),
            Length(1),
        ];
        let [title, processes, model, curves, requests, finding, keys] =
            Layout::vertical(heights).areas(canvas.area());
        let clock = printable(self.frame.time.get(11..19).unwrap_or_default());
        let paused = if self.is_paused { "   paused" } else { "" };
        let heading = format!("faultscope top   {clock} UTC{paused}");
        canvas.render_widget(Line::styled(heading, Modifier::BOLD), title);
        let footer = self.notice.as_deref().map_or(KEYS.to_owned(), printable);
        canvas.render_widget(Line::styled(footer, Modifier::DIM), keys);
        let wrapped = |lines: Vec<Line<'static>>| Paragraph::new(lines).wrap(Wrap { trim: true });
        let warnings = self.frame.warnings.iter().map(|warning| Line::from(printable(warning)));
        let Some(process) = self.frame.processes.get(self.chosen_index()) else {
            let lines = Vec::from_iter([Line::from(NO_PROCESS)].into_iter().chain(warnings));
            return canvas.render_widget(wrapped(lines), processes.union(finding));
        };
        canvas.render_widget(Paragraph::new(self.process_lines()), processes);
        canvas.render_widget(Paragraph::new(self.model_lines(process, model.width.into())), model);
        self.draw_curves(process, canvas, curves);
        canvas.render_widget(Paragraph::new(request_lines(&process.requests)), requests);
        let lines = Vec::from_iter(self.finding_lines(process).into_iter().chain(warnings));
        canvas.render_widget(wrapped(lines), finding);
    }

    fn chosen_index(&self) -> usize {
        self.frame
            .processes
            .iter()
            .position(|process| Some(process.pid) == self.chosen)
            .unwrap_or(0)
    }

    fn process_lines(&self) -> Vec<Line<'static>> {
        let line = |cells: [&str; 12]| {
            let [
                pid,
                program,
                phase,
                tokens,
                cached,
                loaded,
                reread,
                faults,
                stall,
                heap,
                swap,
                watts,
            ] = cells;
            format!(
                "{pid:>7} {program:12.12} {phase:7.7}{tokens:>6}{cached:>7}{loaded:>6}{reread:>7}{faults:>6}{stall:>6}{heap:>6}{swap:>5}{watts:>4}"
            )
        };
        let headings = [
            "pid", "program", "phase", "tok/s", "cached", "MiB/s", "reread", "maj/s", "stall",
            "heap", "swap", "W",
        ];
        let first = (self.chosen_index() + 1).saturating_sub(LISTED_PROCESSES);
        let rows = self.frame.processes.iter().skip(first).map(|process| {
            let percent = |share: Option<f64>| {
                share.map_or(NOT_MEASURED.to_owned(), |share| format!("{:.0}%", 100.0 * share))
            };
            let cells = [
                process.pid.to_string(),
                printable(&process.program),
                process.phase.as_deref().map_or(NOT_MEASURED.to_owned(), printable),
                match (process.tokens_per_second, process.steps_per_second) {
                    (None, steps @ Some(_)) => format!("{}*", short(steps)),
                    (tokens, _) => short(tokens),
                },
                percent(process.cached_share),
                short(CURVES[1].1(process)),
                short(CURVES[2].1(process)),
                short(process.major_faults_per_second.or(process.kernel_major_faults_per_second)),
                percent(process.stall_share),
                size(process.heap_bytes),
                size(process.swapped_bytes),
                short(process.watts),
            ];
            let style = if Some(process.pid) == self.chosen {
                Modifier::REVERSED
            } else {
                Modifier::empty()
            };
            Line::styled(line(cells.each_ref().map(String::as_str)), style)
        });
        [Line::styled(line(headings), Modifier::BOLD)].into_iter().chain(rows).collect()
    }

    fn model_lines(&self, process: &Process, width: usize) -> Vec<Line<'static>> {
        // Newest first: on a server that swaps models, that is the one in use.
        let Some(model) = process.models.iter().rev().nth(self.model % process.models.len().max(1))
        else {
            return Vec::new();
        };
        let (legend, name) = (strip::legend(self.palette), printable(file_name(&model.path)));
        let of_several = if process.models.len() > 1 {
            format!(", 1 of {}", process.models.len())
        } else {
            String::new()
        };
        let rest = format!(" {}{of_several}  ", Bytes(model.size_bytes));
        let room = width.saturating_sub(Line::from(legend.clone()).width() + rest.len());
        let heading = Line::from_iter(
            [Span::raw(format!("{name:room$.room$}{rest}"))].into_iter().chain(legend),
        );
        let device = process
            .device_bytes
            .map(|bytes| format!("The GPU holds {} of RAM, besides the heap.", Bytes(bytes)));
        [Line::from(device.unwrap_or_default()), heading]
            .into_iter()
            .chain(strip::lines(&model.parts, width, self.palette))
            .collect()
    }

    fn draw_curves(&self, process: &Process, canvas: &mut ratatui::Frame, area: Rect) {
        let Some(history) = self.histories.get(&process.pid) else { return };
        for (place, ((name, figure), row)) in CURVES.into_iter().zip(area.rows()).enumerate() {
            let [label, curve] = Layout::horizontal([Length(LABEL_WIDTH), Fill(1)]).areas(row);
            canvas.render_widget(
                Line::from(format!("{name:14}{:>6}", short(figure(process)))),
                label,
            );
            let recent = history.iter().skip(history.len().saturating_sub(curve.width.into()));
            let points = recent.map(|figures| figures[place].map(|figure| (figure * 10.0) as u64));
            canvas.render_widget(
                Sparkline::default().data(points).style(self.palette.of(Color::Cyan)),
                curve,
            );
        }
    }

    fn finding_lines(&self, process: &Process) -> Vec<Line<'static>> {
        let colour = match process.finding.id.as_str() {
            "healthy" | "idle" => Color::Green,
            "loading" | "inconclusive" => Color::Yellow,
            _ => Color::Red,
        };
        let id = Span::styled(
            format!("{}: ", printable(&process.finding.id)),
            self.palette.of(colour).add_modifier(Modifier::BOLD),
        );
        let finding = Line::from(vec![id, Span::raw(printable(&process.finding.message))]);
        let warnings =
            process.warnings.iter().map(|warning| Line::styled(printable(warning), Modifier::DIM));
        [Line::default(), finding].into_iter().chain(warnings).collect()
    }
}

fn request_lines(requests: &[Request]) -> Vec<Line<'static>> {
    let line = |[id, started, prompt, answer, first, lasted, stall, loaded]: [&str; 8]| {
        format!(
            "{id:>7.7} {started:>9}{prompt:>8}{answer:>8}{first:>13}{lasted:>9}{stall:>9}{loaded:>12}"
        )
    };
    let headings =
        ["request", "started", "prompt", "answer", "first token", "time", "stall", "loaded MiB"];
    let rows = requests.iter().rev().take(LISTED_REQUESTS).map(|request| {
        let cells = [
            printable(&request.id),
            printable(time_of_day(request.started.as_deref())),
            number(request.prompt_tokens),
            number(request.generated_tokens),
            time(request.time_to_first_token_ns),
            time(Some(request.duration_ns)),
            time(request.stall_ns),
            short(request.loaded_bytes.map(|bytes| bytes as f64 / MIB)),
        ];
        Line::from(line(cells.each_ref().map(String::as_str)))
    });
    [Line::styled(line(headings), Modifier::BOLD)].into_iter().chain(rows).collect()
}

/// In at most five characters.
fn short(figure: Option<f64>) -> String {
    match figure {
        None => NOT_MEASURED.to_owned(),
        Some(..0.05) => "0".to_owned(),
        Some(figure @ ..9.95) => format!("{figure:.1}"),
        Some(figure @ ..99_999.0) => format!("{figure:.0}"),
        Some(figure) => format!("{:.0}k", figure / 1000.0),
    }
}

fn size(bytes: Option<u64>) -> String {
    match bytes.map(|bytes| bytes as f64 / MIB) {
        Some(mebibytes @ 1000.0..) => short(Some(mebibytes / 1024.0)) + "G",
        Some(mebibytes @ 0.05..) => short(Some(mebibytes)) + "M",
        little => short(little),
    }
}
