//! The kernel refused a read of a model.

use super::remedies::{Remedy, Settings};
use crate::measure::{Finding, Report, file_name};

pub fn find(report: &Report) -> Option<Finding> {
    let (file, failure) =
        report.files.iter().find_map(|file| Some((file, file.failed_read.as_ref()?)))?;
    let message = format!(
        "A {}read of {}{} failed with {}, and the command {}.",
        if failure.is_direct { "direct " } else { "" },
        file_name(&file.path),
        file.filesystem.as_ref().map_or(String::new(), |kind| format!(", on {kind},")),
        failure.error,
        report.failure().map_or("went on".to_owned(), |code| format!("ended with status {code}")),
    );
    let advice = match failure.is_direct && failure.error.starts_with("EINVAL") {
        true => Settings::of(report).advise(
            "The filesystem refuses such direct reads, so load it without them",
            Remedy::Map,
            None,
        ),
        false => "Check the storage with `dmesg`, and copy the model again.".to_owned(),
    };
    Some(Finding::new("read-failed", message, advice))
}

/// An engine that works after a direct read was refused has done without such reads.
pub fn may_be_fatal(report: &Report) -> bool {
    let mut failures = report.files.iter().filter_map(|file| file.failed_read.as_ref());
    let has_recovered = report.has_work() && failures.all(|failure| failure.is_direct);
    report.failure().is_some() && report.killed_for_memory != Some(true) && !has_recovered
}
