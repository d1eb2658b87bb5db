//! `faultscope mark`

/// Mark the start of a phase or a step from a traced shell script; does nothing if it is not traced
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  faultscope mark load\n  faultscope mark --step --tokens 1")]
pub struct Args {
    /// The name of the phase that begins, such as load or decode; `idle` only ends the current one
    #[arg(required_unless_present = "step", value_parser = faultscope_engines::name::checked)]
    name: Option<String>,
    /// Begin a step (such as one token) of the current phase, instead of a new phase
    #[arg(long, conflicts_with = "name")]
    step: bool,
    /// How many tokens the phase or step processes, for per-token figures
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let start = args.name.as_ref().map_or("step".to_owned(), |name| format!("phase {name}"));
    let tokens = args.tokens.map_or(String::new(), |tokens| format!(" tokens={tokens}"));
    faultscope_capture::send_marker(&(start + &tokens))
}
