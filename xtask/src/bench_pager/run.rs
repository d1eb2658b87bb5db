//! One untraced run in a memory limit, with figures from the engine's log and the disk's counters.

use std::{
    fs,
    io::Read,
    os::unix::fs::MetadataExt,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result, ensure};

use crate::{json::MIB, workbench::Workbench};

const SECTOR_BYTES: f64 = 512.0;
/// It may read any folder, since the engines are in the caller's cache. That gives the pager nothing.
const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups \
                         --inh-caps +dac_read_search --ambient-caps +dac_read_search";

/// Who chooses which weights are in memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    Kernel,
    Root,
    User,
}

pub struct Machine<'a> {
    pub workbench: &'a Workbench,
    /// In MiB a second.
    pub rate: Option<u64>,
}

pub struct Outcome {
    pub text: String,
    pub log: String,
    /// From the launch to the first output, and to the end.
    pub first_seconds: f64,
    pub seconds: f64,
    /// Read from the disk by those times.
    pub first_mib: f64,
    pub mib: f64,
}

pub fn llama(model: &str, prompt: &str, tokens: u32) -> String {
    let count = tokens + 1;
    format!(
        "llama-completion -m {model} -p '{prompt}' -n {count} -c 256 -no-cnv -t 2 --temp 0 --ignore-eos --no-display-prompt"
    )
}

impl Machine<'_> {
    /// The size of a model's file or folder, which is made the user's own.
    pub fn model_bytes(&self, model: &str) -> Result<u64> {
        self.workbench.output(&format!("chown -R 65534 {model}"))?;
        let (sizes, _) = self.workbench.output(&format!("du -sb {model}"))?;
        Ok(sizes.split_whitespace().next().unwrap_or_default().parse()?)
    }

    pub fn run_cold(
        &self,
        model: &str,
        limit_bytes: u64,
        way: Way,
        command: &str,
    ) -> Result<Outcome> {
        self.workbench.output(&format!("vmtouch -qe {model}"))?;
        self.run(limit_bytes, way, command)
    }

    /// A limit of 0 means none.
    pub fn run(&self, limit_bytes: u64, way: Way, command: &str) -> Result<Outcome> {
        let device = self.workbench.path("").metadata()?.dev();
        let device =
            format!("{}:{}", (device >> 8) & 0xfff, (device & 0xff) | ((device >> 12) & 0xfff00));
        let read_mib = || -> Result<f64> {
            let counts = fs::read_to_string(format!("/sys/dev/block/{device}/stat"))?;
            let sectors: f64 = counts.split_whitespace().nth(2).unwrap_or_default().parse()?;
            Ok(sectors * SECTOR_BYTES / MIB)
        };
        let pager = match way {
            Way::Kernel => String::new(),
            Way::Root => "faultscope pin --".to_owned(),
            Way::User => format!("{AS_NOBODY} faultscope pin --"),
        };
        let (script, log) = (self.workbench.path("confine.sh"), self.workbench.path("log"));
        fs::write(script, include_str!("confine.sh"))?;
        let rate = self.rate.unwrap_or(0) << 20;
        let line = format!("sh confine.sh {limit_bytes} {rate} {device} {pager} {command}");
        let mut child = Command::from(self.workbench.as_root(&line)?);
        child.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(fs::File::create(&log)?);
        let (before_mib, mut child) = (read_mib()?, child.spawn()?);
        let (mut stdout, mut text) = (child.stdout.take().context("it has no output")?, Vec::new());
        stdout.by_ref().take(1).read_to_end(&mut Vec::new())?;
        let launched = Instant::now();
        stdout.by_ref().take(1).read_to_end(&mut text)?;
        let (first_seconds, first_mib) =
            (launched.elapsed().as_secs_f64(), read_mib()? - before_mib);
        stdout.read_to_end(&mut text)?;
        let (status, seconds) = (child.wait()?, launched.elapsed().as_secs_f64());
        let log = String::from_utf8_lossy(&fs::read(log)?).into_owned();
        ensure!(status.success(), "{line} failed:\n{log}");
        let text = String::from_utf8_lossy(&text).trim().to_owned();
        Ok(Outcome { text, log, first_seconds, seconds, first_mib, mib: read_mib()? - before_mib })
    }
}

impl Outcome {
    pub fn prefill_seconds(&self) -> f64 {
        self.logged("prompt eval time =").0
    }

    pub fn tokens_per_second(&self) -> f64 {
        let (seconds, tokens) = self.logged("  eval time =");
        tokens / seconds
    }

    pub fn mib_per_token(&self) -> f64 {
        (self.mib - self.first_mib) / self.logged("  eval time =").1
    }

    /// From a line such as `eval time = 66.85 ms / 8 runs`. Without it, no target can be met.
    fn logged(&self, label: &str) -> (f64, f64) {
        let words = self.log.split_once(label).map_or("", |(_, rest)| rest).split_whitespace();
        let number = |index| words.clone().nth(index).and_then(|word| word.parse().ok());
        (number(0).unwrap_or(f64::NAN) / 1e3, number(3).unwrap_or(f64::NAN))
    }
}
