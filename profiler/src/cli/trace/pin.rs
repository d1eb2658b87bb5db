//! `trace --pin`: runs the pager's side process for the length of a recording.

use std::path::PathBuf;

use anyhow::{Context, Result};
use faultscope_capture::{Companion, CompanionEnd, SideFacts};
use faultscope_host::options::PinSize;
use faultscope_pager::{
    News, Role,
    side_process::{Ending, SideProcess, Task},
};
use faultscope_sys::clock::now_ns;
use faultscope_trace::Fact;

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
    fn start(&mut self, engine: u32, models: &[PathBuf], facts: SideFacts) -> Result<Vec<String>> {
        let task = Task {
            role: Role::Trace,
            engine,
            models,
            size: self.size,
            trace: self.from.as_deref(),
        };
        let record = move |news| {
            let _ = match news {
                News::Routed { time_ns, route } => facts.send((time_ns, Fact::Routed(route))),
                News::Remark(remark) => {
                    facts.send((now_ns(), Fact::Warning { message: format!("--pin: {remark}") }))
                }
                News::Locked(_) => Ok(()),
            };
        };
        let (process, warnings) = SideProcess::start(&task, record).context("--pin")?;
        self.process = Some(process);
        Ok(warnings.iter().map(|warning| format!("--pin: {warning}")).collect())
    }

    fn finish(&mut self) -> CompanionEnd {
        let Some(process) = self.process.take() else { return CompanionEnd::default() };
        let Ending { pinning, warning, was_killed } = process.finish();
        let warning = warning.map(|message| Fact::Warning { message });
        let facts = warning.into_iter().chain(pinning.map(Fact::Pinning)).collect();
        CompanionEnd { facts, was_killed }
    }
}
