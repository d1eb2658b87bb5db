//! `faultscope demo`

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use faultscope_analysis::Report;
use faultscope_experiments::demo::{Demo, DemoRuns};
use faultscope_report::comparison;
use faultscope_text::{
    terminal::{printable, wrapped},
    units::Bytes,
};

/// Try faultscope on a generated model: cold, warm and short of memory; needs no download
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  faultscope demo\n  faultscope demo --dir /mnt/sdcard/demo")]
pub struct Args {
    /// Where to write the 128 MiB model and the traces; must be on a disk, not tmpfs [default:
    /// ~/.cache/faultscope]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let demo = Demo::in_folder(args.dir.as_deref())?;
    let mut out = io::stdout();
    let shown = printable(&demo.folder.display().to_string());
    writeln!(out, "Writing a Llama model of generated weights to {shown}.")?;
    writeln!(out, "It computes and pages like a trained one, but its text is noise.\n")?;
    let DemoRuns { runs, limit_error } = demo.run()?;
    let mut remarks =
        Vec::from_iter(limit_error.map(|error| format!("No run short of memory: {error:#}.")));
    let rows: Vec<_> = runs.iter().map(|(name, report)| (name.clone(), report)).collect();
    writeln!(out, "{}\n", comparison::table(&rows))?;
    if let [_, (_, warm), (_, limited)] = &runs[..] {
        remarks.extend(cost_of_limit(warm, limited));
    }
    let (last, _) = runs.last().context("no run was made")?;
    remarks.extend(runs[0].1.warnings.iter().map(|warning| format!("Note: {warning}.")));
    for remark in remarks {
        writeln!(out, "{}\n", wrapped(&remark, 80))?;
    }
    writeln!(out, "Every phase and tensor:  faultscope report {shown}/{last}.trace")?;
    writeln!(
        out,
        "A picture of it:         faultscope report {shown}/{last}.trace -o report.html"
    )?;
    Ok(writeln!(out, "Your own engine:         faultscope trace -- llama-cli -m model.gguf …")?)
}

fn cost_of_limit(warm: &Report, limited: &Report) -> Option<String> {
    let slowdown = comparison::tokens_per_second(warm)? / comparison::tokens_per_second(limited)?;
    Some(format!(
        "Limited to {} for a model of {}, decode re-read {} for each token and took {slowdown:.1} \
         times as long as warm. Every token scans the weights, and the kernel evicts the oldest \
         pages, which are the ones that the scan needs next.",
        Bytes(limited.memory_limit_bytes?),
        Bytes(limited.files.first()?.size_bytes?),
        Bytes(comparison::reloaded_per_token(limited)?),
    ))
}
