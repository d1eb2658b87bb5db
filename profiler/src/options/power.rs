//! The options about power sensors.

#[derive(Clone, clap::Args)]
pub struct PowerOptions {}
