//! `trace --pin`: gives the pager's side process to the recording as its companion.

use std::path::PathBuf;

use anyhow::Result;

use crate::{
    capture::{Companion, CompanionEnd},
    options::PinSize,
    pager::side_process::{Ending, SideProcess},
    trace::Fact,
};

pub struct PinCompanion {
    size: PinSize,
    /// An earlier trace, which shows the weights that are worth pinning.
    from: Option<PathBuf>,
    process: Option<SideProcess>,
}

impl PinCompanion {
    pub fn boxed(size: PinSize, from: Option<PathBuf>) -> Box<dyn Companion> {
        Box::new(Self { size, from, process: None })
    }
}

impl Companion for PinCompanion {
    fn start(&mut self, target: u32, models: &[PathBuf]) -> Result<Vec<String>> {
        let (process, warnings) =
            SideProcess::start(target, models, self.size, self.from.as_deref())?;
        self.process = Some(process);
        Ok(warnings)
    }

    fn finish(&mut self) -> CompanionEnd {
        let Some(process) = self.process.take() else { return CompanionEnd::default() };
        let Ending { pinning, warning, was_killed } = process.finish();
        let warning = warning.map(|message| Fact::Warning { message });
        let facts = warning.into_iter().chain(pinning.map(Fact::Pinning)).collect();
        CompanionEnd { facts, was_killed }
    }
}
