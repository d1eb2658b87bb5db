//! The engine's own setting for a finding's advice. An unknown engine has none.

pub use faultscope_engines::Remedy;
use faultscope_engines::{Engines, long_options};

use crate::measure::{Access, Report};

/// What is known of the engine that ran.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub engines: &'a Engines,
    pub engine: Option<&'a str>,
    pub command: &'a [String],
    /// The options that its release has, if they were looked for.
    pub known_options: Option<&'a [String]>,
}

impl<'a> Settings<'a> {
    pub fn of(report: &'a Report) -> Self {
        Self {
            engines: &report.engines,
            engine: report.engine.as_deref(),
            command: &report.command,
            known_options: report.known_options.as_deref(),
        }
    }

    /// `None` if the release has no such setting, or the command has it already.
    pub fn setting(self, remedy: Remedy, value: Option<u64>) -> Option<String> {
        let value = value.map_or("N".to_owned(), |value| value.to_string());
        let mut ways =
            self.engines.ways(self.engine, remedy).iter().map(|way| way.replace("{}", &value));
        let Some(known) = self.known_options else {
            let newest = self.without_given(&ways.next()?)?;
            let older = ways.next().and_then(|way| self.without_given(&way));
            return Some(
                newest + &older.map_or(String::new(), |way| format!(" (in older releases, {way})")),
            );
        };
        self.without_given(
            &ways.find(|way| {
                long_options(way).all(|option| known.iter().any(|own| own == option))
            })?,
        )
    }

    /// Ends a sentence of advice, with the setting if there is one.
    pub fn advise(self, advice: &str, remedy: Remedy, value: Option<u64>) -> String {
        self.setting(remedy, value)
            .map_or(format!("{advice}."), |setting| format!("{advice}: {setting}."))
    }

    /// Leaves out each option that the command has, with the same values.
    fn without_given(self, setting: &str) -> Option<String> {
        if !setting.starts_with('-') {
            return Some(setting.to_owned());
        }
        let command = format!(" {} ", self.command.join(" ").replace('=', " "));
        let words = Vec::from_iter(setting.split(' '));
        let options =
            words.chunk_by(|_, next| !next.starts_with('-')).map(|option| option.join(" "));
        let missing =
            Vec::from_iter(options.filter(|option| !command.contains(&format!(" {option} "))));
        (!missing.is_empty()).then(|| missing.join(" "))
    }
}

/// Ends a sentence of advice, with the engine's own setting unless the run shows it to be in use.
pub fn with_setting(report: &Report, advice: &str, remedy: Remedy) -> String {
    match is_in_use(report, remedy) {
        true => format!("{advice}."),
        false => Settings::of(report).advise(advice, remedy, None),
    }
}

/// Whether the run shows that the remedy is already in use.
pub fn is_in_use(report: &Report, remedy: Remedy) -> bool {
    let mut accesses = report.files.iter().filter_map(|file| file.access).peekable();
    accesses.peek().is_some()
        && accesses.all(|access| match remedy {
            Remedy::Map => access == Access::Mmap,
            Remedy::StopMapping => access != Access::Mmap,
            Remedy::BypassCache => access == Access::Direct,
            _ => false,
        })
}

pub fn setting(report: &Report, remedy: Remedy) -> Option<String> {
    Settings::of(report).setting(remedy, None)
}
