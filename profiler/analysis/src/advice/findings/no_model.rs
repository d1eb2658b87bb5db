//! An import that was not about a model, so that nothing can be said of weights.

use faultscope_text::units::{Nanos, count, significant};

use super::imported;
use crate::measure::{Finding, Report};

pub fn find(report: &Report) -> Option<Finding> {
    let total = &report.total.row;
    if report.has_every_file {
        let message = format!(
            "No model was named, so this is all that the capture has: {}, {}.",
            count(report.files.len() as u64, "file"),
            imported::bytes_in_words(report)
        );
        let advice = "For a verdict on a model, import it again with --inode or --model.";
        return Some(Finding::new("inconclusive", message, advice));
    }
    (report.backend == "tegrastats").then(|| {
        let time = Nanos(total.duration_ns);
        let message = match total.measures.energy_joules {
            Some(joules) => format!("The device used {} J in {time}.", significant(joules)),
            None => format!("The log covers {time}, and gives no total energy."),
        };
        let advice =
            "For the energy of each phase, add the log to a trace of that time with --onto.";
        Finding::new("inconclusive", message + " A tegrastats log shows no paging.", advice)
    })
}
