//! `faultscope man`

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;
use faultscope_host::output;

/// Print the manual page, or write one for each subcommand
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  faultscope man | man -l -\n  faultscope man --dir ~/.local/share/man/man1"
)]
pub struct Args {
    /// Write faultscope.1, faultscope-trace.1 and so on into this folder, instead of printing
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let mut command = super::Cli::command().disable_help_subcommand(true);
    command.build();
    let Some(folder) = &args.dir else {
        return output::write_to(None, |out| Ok(clap_mangen::Man::new(command).render(out)?));
    };
    std::fs::create_dir_all(folder).with_context(|| output::cannot_write(folder))?;
    let pages = [&command]
        .into_iter()
        .chain(command.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()));
    pages.map(|command| clap_mangen::Man::new(command.clone())).try_for_each(|page| {
        output::write_to(Some(&folder.join(page.get_filename())), |out| Ok(page.render(out)?))
    })
}
