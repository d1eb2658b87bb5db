//! Recording on this machine, for its user or for a host.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};

use super::{
    args::{Args, Backend},
    outputs::Outputs,
};
use crate::{
    capture::{self, Invoker, Request, Target},
    options::BackendKind,
    output::cannot_write,
    package::Package,
};

/// Gives the exit status.
pub fn run(args: Args) -> Result<u8> {
    let (output, json) = match &args.for_host {
        Some(path) => (path, None),
        None => (&args.output, args.json.as_deref()),
    };
    let mut outputs = Outputs::create(output, json, &args.model)?;
    let pid = args.package.as_ref().map(Package::find_process).transpose()?.or(args.pid);
    let has_terminal = io::stderr().is_terminal() || args.host_has_terminal;
    let request = Request {
        target: pid.map_or(Target::Command(args.command), Target::Running),
        models: args.model,
        cold: args.cold,
        memory_limit: args.memory_limit,
        backend: match args.backend {
            Backend::Auto => None,
            Backend::Ebpf => Some(BackendKind::Ebpf),
            Backend::Perf => Some(BackendKind::Perf),
            Backend::Proc => Some(BackendKind::Proc),
        },
        working_set: args.working_set,
        stacks: args.stacks,
        power: args.power,
        duration: args.duration,
        probes: args.probe,
        output_rules: args.phase_on,
        progress: has_terminal && (args.progress || pid.is_some()),
        user: Invoker::behind_sudo(),
    };
    let trace = outputs.trace_file()?;
    let recorded = capture::record(&request, trace.try_clone()?, || outputs.publish_trace())?;
    outputs.finish_trace()?;
    if args.for_host.is_none() {
        outputs.report(trace)?;
    }
    recorded.write_error.map_or(Ok(()), Err).with_context(|| cannot_write(output))?;
    // A process that was only attached to is not this command's to answer for.
    Ok(recorded.outcome.exit_code.filter(|_| pid.is_none()).unwrap_or(0) as u8)
}
