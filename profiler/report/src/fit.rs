//! The prediction of `faultscope fit`, for a terminal.

use faultscope_analysis::advice::fit::{Fit, Point};
use faultscope_text::{terminal::wrapped, units::Bytes};
use faultscope_trace::paging::Spread;

use super::grid::{NOT_MEASURED, align, mebibytes};

pub fn headline(fit: &Fit) -> String {
    let needed = Bytes(fit.ram_needed_bytes);
    if let Some(killed) = fit.killed_at_bytes.filter(|&bytes| bytes >= fit.ram_needed_bytes) {
        return format!(
            "It needs more than {}, where it was killed for memory. The trace suggested {needed}, \
             so it missed a peak or this run differs; verify at larger sizes with --at.",
            Bytes(killed)
        );
    }
    let peak =
        fit.peak_phase.as_ref().map(|phase| format!(" The heap's peak in {phase} sets that."));
    let device = fit.device_bytes.map(|bytes| format!(" The GPU holds {} of that.", Bytes(bytes)));
    let context = fit.context_tokens.zip(fit.context_bytes).map(|(tokens, bytes)| {
        format!(
            " That allows for a context of {tokens} tokens, which takes {}, and for a full batch.",
            Bytes(bytes)
        )
    });
    let claim = match fit.is_lower_bound {
        true => {
            format!("It needs at least {needed}, and perhaps more, since the run did not finish")
        }
        false => format!("It needs {needed} to run {} without re-reading", fit.phase),
    };
    let parts = format!(
        "{claim}: {} for the mapped weights in use, and {} for other memory and headroom.",
        Bytes(fit.weights_in_use_bytes),
        Bytes(fit.other_memory_bytes),
    );
    String::from_iter([Some(parts), context, device, peak].into_iter().flatten())
}

pub fn table(fit: &Fit) -> String {
    let is_verified = fit.points.iter().any(|point| point.measured.is_some());
    let (bytes, rate) = (format!("MiB/{}", fit.unit), format!("{}s/s", fit.unit));
    let is_replayed = fit.points.iter().any(|point| point.optimum.is_some());
    let pairs = [["re-read", "speed"], ["pinned", "pinned"]]
        .into_iter()
        .chain(is_replayed.then_some(["optimum", "optimum"]))
        .chain(is_verified.then_some(["measured", "measured"]));
    let headings =
        Vec::from_iter(pairs.flat_map(|[a, b]| [format!("{a}\n{bytes}"), format!("{b}\n{rate}")]));
    let has_context = fit.context_tokens.is_some();
    let first =
        ["memory\nMiB", "\nfits"].into_iter().chain(has_context.then_some("longest\ncontext"));
    let headings = Vec::from_iter(first.chain(headings.iter().map(String::as_str)));
    let columns = 0..headings.len();
    let grid = align(headings, fit.points.iter().map(|point| row(fit, point)), columns);
    let mut notes = Vec::new();
    if fit.points.iter().any(|point| !point.runs) {
        notes.push("killed: the engine's own memory does not fit.".to_owned());
    }
    if is_replayed {
        notes.push("optimum: a pager that knew every route beforehand.".to_owned());
    }
    if let Some(storage) = &fit.calibration {
        let speeds = [storage.paging_bytes_per_second, storage.bulk_bytes_per_second];
        let [paging, bulk] = speeds.map(|speed| Bytes(speed.expected));
        notes.push(format!(
            "This storage reads {bulk}/s in large requests, and {paging}/s when the kernel pages a model that does not fit."
        ));
    }
    notes.extend(fit.warnings.iter().map(|warning| format!("warning: {warning}")));
    let prose = |text: &String| wrapped(text, 100) + "\n";
    format!("{}\n{grid}\n\n{}", prose(&headline(fit)), String::from_iter(notes.iter().map(prose)))
        .trim_end()
        .to_owned()
        + "\n"
}

fn row(fit: &Fit, point: &Point) -> Vec<String> {
    let answer = match point.fits {
        true if fit.is_lower_bound => "perhaps",
        true => "yes",
        false => "no",
    };
    let mut cells = vec![mebibytes(Some(point.memory_bytes)), answer.to_owned()];
    cells.extend(fit.context_tokens.map(|_| {
        point.longest_context_tokens.map_or("none".to_owned(), |tokens| tokens.to_string())
    }));
    if !point.runs {
        cells.push("killed".to_owned());
        return cells;
    }
    let whole = |bytes: u64| format!("{:.0}", bytes as f64 / f64::from(1 << 20));
    let rate = |rate: f64| format!("{rate:.1}");
    for cost in [&point.cost, &point.pinned] {
        cells.extend([
            range(cost.reloaded_bytes_per_token, whole),
            range(cost.tokens_per_second, rate),
        ]);
    }
    if let Some(optimum) = &point.optimum {
        let bytes = optimum.reloaded_bytes_per_token.map(|bytes| whole(bytes.expected));
        let speed = optimum.tokens_per_second.map(|speed| rate(speed.expected));
        cells.extend([bytes, speed].map(|cell| cell.unwrap_or(NOT_MEASURED.to_owned())));
    }
    if let Some(measured) = &point.measured {
        let why = |key| measured.unmeasured.0.get(key).cloned().unwrap_or_default();
        cells.push(
            measured
                .reloaded_bytes_per_token
                .map_or_else(|| why("reloaded_bytes_per_token"), whole),
        );
        cells.push(measured.tokens_per_second.map_or(NOT_MEASURED.to_owned(), rate));
    }
    cells
}

fn range<T>(spread: Option<Spread<T>>, show: impl Fn(T) -> String) -> String {
    let Some(Spread { low, expected, high }) = spread else { return NOT_MEASURED.to_owned() };
    match [low, expected, high].map(show) {
        [low, expected, high] if low == high => expected,
        [low, expected, high] => format!("{expected} ({low} to {high})"),
    }
}
