//! Looks up the engine's setting for a finding's advice. An unknown engine has none.

pub use faultscope_engines::Remedy;

use crate::measure::{Access, Report};

/// Ends a sentence of advice, with the engine's own setting if it has one.
pub fn with_setting(report: &Report, advice: &str, remedy: Remedy) -> String {
    let setting = setting(report, remedy).filter(|_| !is_in_use(report, remedy));
    setting.map_or(format!("{advice}."), |setting| format!("{advice}: {setting}."))
}

/// Whether the run shows that the remedy is already in use.
pub fn is_in_use(report: &Report, remedy: Remedy) -> bool {
    let mut accesses = report.files.iter().filter_map(|file| file.access).peekable();
    accesses.peek().is_some()
        && accesses.all(|access| match remedy {
            Remedy::Map => access == Access::Mmap,
            Remedy::StopMapping => access != Access::Mmap,
            Remedy::BypassCache => access == Access::Direct,
            Remedy::StopCopying | Remedy::ShrinkHeap | Remedy::FewerThreads | Remedy::Cache => {
                false
            }
        })
}

pub fn setting(report: &Report, remedy: Remedy) -> Option<&str> {
    report.engines.setting(report.engine.as_deref(), remedy)
}
