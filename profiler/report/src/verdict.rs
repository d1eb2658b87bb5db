//! A gate's verdict, for a terminal, a pull request or a CI server.

use faultscope_analysis::gate::Verdict;
use faultscope_text::{terminal::printable, units::count};

use super::escape::{markdown, markdown_table, markup};

fn failures(verdict: &Verdict) -> usize {
    verdict.checks.iter().filter(|check| !check.passed).count()
}

fn summary(verdict: &Verdict) -> String {
    let all = count(verdict.checks.len() as u64, "check");
    if verdict.passed {
        format!("passed: {all}")
    } else {
        format!("failed: {} of {all}", failures(verdict))
    }
}

/// Checks that passed are listed only with `all`.
pub fn table(verdict: &Verdict, all: bool) -> String {
    let shown = verdict.checks.iter().filter(|check| all || !check.passed).map(|check| {
        let line = format!(
            "{} {} {}: {}",
            if check.passed { "ok  " } else { "FAIL" },
            check.phase,
            check.key,
            check.detail
        );
        line.trim_end_matches(": ").to_owned()
    });
    let finding = verdict.finding.iter().flat_map(|own| {
        [format!("finding: {}: {}", own.id, own.message), format!("→ {}", own.advice)]
    });
    let lines = finding
        .chain(shown)
        .chain(verdict.warnings.iter().map(|warning| format!("warning: {warning}")))
        .chain([summary(verdict)]);
    lines.map(|line| printable(&line) + "\n").collect()
}

pub fn as_markdown(verdict: &Verdict) -> String {
    let table = |passed: bool| {
        let checks = verdict.checks.iter().filter(|check| check.passed == passed);
        markdown_table(
            &["phase", "key", "result"],
            checks.map(|check| vec![check.phase.clone(), check.key.clone(), check.detail.clone()]),
        )
    };
    let mut text = format!("## faultscope check {}\n\n", summary(verdict));
    text.extend(verdict.finding.iter().map(|own| {
        format!("**{}**: {}\n\n> {}\n\n", own.id, markdown(&own.message), markdown(&own.advice))
    }));
    if !verdict.passed {
        text += &(table(false) + "\n");
    }
    text.extend(
        verdict.warnings.iter().map(|warning| format!("Warning: {}\n\n", markdown(warning))),
    );
    text + &format!("<details><summary>Passed</summary>\n\n{}\n</details>\n", table(true))
}

pub fn junit(verdict: &Verdict) -> String {
    let counts =
        format!(r#"tests="{}" failures="{}" errors="0""#, verdict.checks.len(), failures(verdict));
    let cases = verdict.checks.iter().map(|check| {
        let [phase, key, detail] =
            [&check.phase, &check.key, &check.detail].map(|text| markup(text));
        let outcome = match check.passed {
            true => format!("<system-out>{detail}</system-out>"),
            false => format!(r#"<failure message="{phase} {key}: {detail}">{detail}</failure>"#),
        };
        format!(
            "    <testcase classname=\"faultscope.{phase}\" name=\"{key}\">{outcome}</testcase>\n"
        )
    });
    let finding =
        verdict.finding.iter().map(|own| format!("{}: {} {}", own.id, own.message, own.advice));
    let notes = finding.chain(verdict.warnings.iter().cloned());
    let warnings = Vec::from_iter(notes.map(|note| markup(&note))).join("\n");
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite name=\"faultscope\" {counts}>\n{}    <system-err>{warnings}</system-err>\n  </testsuite>\n</testsuites>\n",
        String::from_iter(cases)
    )
}
