//! What the commands share: recording options, output files, model files and the status pipe.

mod kind;
#[cfg(target_os = "linux")]
pub mod model_files;
pub mod options;
pub mod output;
pub mod package;
pub mod status;
