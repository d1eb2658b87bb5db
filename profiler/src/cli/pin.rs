//! `faultscope pin`

use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: &Args) -> Result<u8> {
    anyhow::bail!("todo")
}
