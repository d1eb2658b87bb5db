//! `faultscope mark`

/// Begin a phase or a step from a shell script; does nothing when the script is not traced
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  faultscope mark load\n  faultscope mark --step --tokens 1")]
pub struct Args {
    /// The phase that begins; `idle` ends one without starting work
    #[arg(required_unless_present = "step", value_parser = faultscope_engines::name::checked)]
    name: Option<String>,
    /// Begin a step of the current phase instead
    #[arg(long, conflicts_with = "name")]
    step: bool,
    /// The tokens that the phase or step works on
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let start = args.name.as_ref().map_or("step".to_owned(), |name| format!("phase {name}"));
    let tokens = args.tokens.map_or(String::new(), |tokens| format!(" tokens={tokens}"));
    faultscope_capture::send_marker(&(start + &tokens))
}
