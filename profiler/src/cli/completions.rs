//! `faultscope completions`

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::{Generator, Shell};
use faultscope_host::output;

const EXAMPLES: &str = "Examples:
  faultscope completions bash > ~/.local/share/bash-completion/completions/faultscope
  faultscope completions fish > ~/.config/fish/completions/faultscope.fish";

/// Print the tab-completion script for a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The shell that will load the script
    #[arg(value_enum, ignore_case = true)]
    shell: Shell,
}

pub fn run(args: &Args) -> Result<()> {
    let all = super::Cli::command();
    let shown = all.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned();
    let mut command = clap::Command::new("faultscope")
        .bin_name("faultscope")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(shown);
    command.build();
    output::write_to(None, |out| Ok(args.shell.try_generate(&command, out)?))
}
