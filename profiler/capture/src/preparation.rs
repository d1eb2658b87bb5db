//! Checks and resolves a request before anything is started.

use std::{fs::File, path::PathBuf};

use anyhow::{Context, Result, ensure};
use faultscope_host::{
    model_files,
    options::{BackendKind, WorkingSet},
};
use faultscope_sys::{clock, proc};
use faultscope_text::units::SizeOrShare;
use faultscope_trace::{Clock, Header, System};

use super::{Request, Target, phase_sources::PhaseSources};

pub struct Preparation {
    /// The files that `--model` names, watched from the start.
    pub named_models: Vec<(File, PathBuf)>,
    /// Also set by a memory limit, which would not apply to pages charged to another cgroup.
    pub evicts: bool,
    pub memory_limit_bytes: Option<u64>,
    pub phases: PhaseSources,
    command: Vec<String>,
    attached_pid: Option<u32>,
}

impl Preparation {
    pub fn of(request: &Request) -> Result<Self> {
        ensure!(
            !request.is_passive || request.working_set != WorkingSet::Pages,
            "--working-set pages stops the target; leave out that or --passive"
        );
        ensure!(
            !request.is_passive || !request.experts,
            "--experts stops the target at each layer; leave out that or --passive"
        );
        let named = model_files::expand_named(&request.models, &request.recipes.engines)?;
        let evicts = request.cold || request.memory_limit.is_some();
        let (command, attached_pid) = match &request.target {
            Target::Command(words) => {
                (words.iter().map(|word| word.to_string_lossy().into()).collect(), None)
            }
            &Target::Running(pid) => (command_of(pid)?, Some(pid)),
        };
        let known = match &request.target {
            Target::Command(words) if named.is_empty() && (evicts || request.pin.is_some()) => {
                model_files::in_command(words, &request.recipes.engines)
            }
            _ => named.clone(),
        };
        let needs = |option| {
            format!(
                "{option} needs the model before the command starts, and none is among its \
                 arguments; name it with --model"
            )
        };
        ensure!(!request.cold || attached_pid.is_some() || !known.is_empty(), needs("--cold"));
        ensure!(
            request.pin.is_none() || attached_pid.is_some() || !known.is_empty(),
            needs("--pin")
        );
        let is_share = matches!(request.memory_limit, Some(SizeOrShare::Percent(_)));
        ensure!(!is_share || !known.is_empty(), needs("--memory-limit N%"));
        let limit = request.memory_limit.map(|limit| model_files::limit_bytes(limit, &known));
        let memory_limit_bytes = limit.transpose()?;

        Ok(Self {
            named_models: named.into_iter().map(open).collect::<Result<_>>()?,
            evicts,
            memory_limit_bytes,
            phases: PhaseSources::choose(request)?,
            command,
            attached_pid,
        })
    }

    /// Opens the models among the command's arguments, for `--pin` or when syscalls go unseen.
    pub fn models_in_command(&self, request: &Request) -> Vec<(File, PathBuf)> {
        let paths = match &request.target {
            Target::Command(words) if self.named_models.is_empty() => {
                model_files::in_command(words, &request.recipes.engines)
            }
            _ => Vec::new(),
        };
        paths.into_iter().filter_map(|path| open(path).ok()).collect()
    }

    /// Time 0 of the trace is the moment of this call.
    pub fn header(&self, backend: BackendKind) -> Result<Header> {
        Ok(Header {
            faultscope: env!("CARGO_PKG_VERSION").to_owned(),
            backend: backend.name().to_owned(),
            command: self.command.clone(),
            attached_pid: self.attached_pid,
            system: system()?,
            clock: Clock {
                monotonic_ns: clock::now_ns(),
                boottime_ns: clock::since_boot_ns(),
                realtime_ns: clock::since_epoch_ns(),
            },
            cold: self.evicts,
            dropped_ns: 0,
            engines: self.phases.recipes.engines.clone(),
            memory_limit_bytes: self.memory_limit_bytes,
        })
    }
}

pub fn system() -> Result<System> {
    let names = nix::sys::utsname::uname()?;
    Ok(System {
        kernel: Some(names.release().to_string_lossy().into()),
        arch: Some(names.machine().to_string_lossy().into()),
        page_size: procfs::page_size(),
    })
}

fn open(path: PathBuf) -> Result<(File, PathBuf)> {
    let file = File::open(&path).with_context(|| format!("--model {}", path.display()))?;
    Ok((file, path.canonicalize()?))
}

fn command_of(pid: u32) -> Result<Vec<String>> {
    let process = proc::status_number(pid, "Tgid")
        .with_context(|| format!("there is no process {pid}; check the number with `ps`"))?;
    ensure!(process == pid, "{pid} is a thread; attach to its process with --pid {process}");
    Ok(proc::command(pid)?)
}
