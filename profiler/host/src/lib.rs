//! What the commands share on the machine that runs them.

mod kind;
#[cfg(target_os = "linux")]
pub mod model_files;
pub mod options;
pub mod output;
pub mod package;
pub mod status;
