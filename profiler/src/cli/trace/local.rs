//! Records on this machine, for a local user or for a host that is connected over adb or ssh.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, BufReader, IsTerminal, Seek, SeekFrom},
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use anyhow::{Context, Result, bail};
use faultscope_analysis::{Listing, analyse};
use faultscope_capture::{Request, Target};
use faultscope_engines::recipe::Recipes;
use faultscope_host::{
    options::{BackendKind, SampleRate},
    output::cannot_write,
    package::Package,
    status,
};
use faultscope_import::android::{self, tools::Perfetto};
use faultscope_pager::calibration::calibrate_for;
use faultscope_sys::{cgroup::MemoryLimit, user::Invoker};
use faultscope_trace::{Fact, Reader, append_fact};

use super::{
    args::{Args, Backend},
    outputs::{Outputs, Ready},
    pin::PinCompanion,
};
use crate::cli::recipes;

/// Returns the exit status.
pub fn run(args: Args) -> Result<u8> {
    let (output, json, ready) = match &args.device.for_host {
        Some(path) => (path, None, None),
        None => (&args.output, args.json.as_deref(), args.ready.as_deref()),
    };
    if let Some(package) = args.package.as_ref().filter(|package| needs_perfetto(package)) {
        let outputs = Outputs::create(output, json, &args.model)?;
        return record_with_perfetto(&args, package, &outputs, &Ready::prepare(ready, [output])?);
    }
    let texts = match args.device.for_host {
        Some(_) => args.recipe_text,
        None => recipes::read(&args.recipe)?,
    };
    // Reversed, so that the last --probe on a function wins.
    let mut recipes =
        Recipes { functions: args.probe.into_iter().rev().collect(), ..Recipes::default() };
    recipes.extend(recipes::parse(&args.recipe, &texts)?);
    if args.calibrate || args.memory_limit.is_some() {
        // This may re-exec faultscope in a cgroup of its own.
        status::keep_across_exec(MemoryLimit::make_possible);
    }
    let named = args.model.iter().chain(&args.pin_from).chain(&args.recipe).cloned();
    let inputs = Vec::from_iter(named.chain(files_in(&args.command)));
    let outputs = Outputs::create(output, json, &inputs)?;
    let ready = Ready::prepare(ready, inputs.iter().chain([output]))?;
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
        is_passive: args.passive,
        follows: args.ptrace,
        working_set: args.working_set,
        sample_rate: match (args.backend, args.sample_rate) {
            // This back end is chosen to have no perf events at all.
            (Backend::Proc, SampleRate::Auto) => SampleRate::Never,
            (_, rate) => rate,
        },
        stacks: args.stacks,
        experts: args.experts,
        pin: args.pin,
        power: args.power,
        duration: args.duration,
        keep: args.keep,
        phase_method: args.phase_source,
        recipes,
        uses_built_in_recipes: !args.no_recipes,
        output_rules: args.phase_on,
        section_rules: args.phase,
        progress: has_terminal && (args.progress || pid.is_some()),
        user: Invoker::behind_sudo(),
    };
    let pinner = args.pin.map(|size| PinCompanion::boxed(size, args.pin_from));
    let recorded = faultscope_capture::record(&request, outputs.trace.clone(), pinner, || {
        outputs.trace.publish().and_then(|()| ready.announce())
    })?;
    if args.calibrate && recorded.write_error.is_none() {
        add_calibration(&outputs.trace.file()?).with_context(|| cannot_write(output))?;
    }
    outputs.trace.finish()?;
    if args.device.for_host.is_none() {
        outputs.report(args.quiet)?;
    }
    recorded.write_error.map_or(Ok(()), Err).with_context(|| cannot_write(output))?;
    // Only a launched command's exit status is passed on, never an attached process's.
    Ok(recorded.outcome.exit_code.filter(|_| pid.is_none()).unwrap_or(0) as u8)
}

/// The files among a command's arguments, given alone or as `--option=PATH`.
fn files_in(command: &[OsString]) -> impl Iterator<Item = PathBuf> {
    let paths = command.iter().flat_map(|word| {
        let value = word.as_bytes().splitn(2, |&byte| byte == b'=').nth(1);
        [word.as_os_str()].into_iter().chain(value.map(OsStr::from_bytes)).map(PathBuf::from)
    });
    paths.filter(|path| path.is_file())
}

fn needs_perfetto(package: &Package) -> bool {
    Perfetto::is_for_this_user() && package.find_process().is_err()
}

fn record_with_perfetto(
    args: &Args,
    package: &Package,
    outputs: &Outputs,
    ready: &Ready,
) -> Result<u8> {
    if let Some(option) = args.option_that_needs_access() {
        bail!(
            "{option} needs root or a debuggable build of the app; without either, only Perfetto can record it"
        );
    }
    let (phases, duration) = (args.phase.clone(), args.duration);
    let request = android::Request { package, models: &args.model, phases, duration };
    let trace = outputs.trace.file()?;
    // The agent reports that recording has begun when the trace appears under its final name.
    let recording = android::record(request, &trace, || match args.device.for_host {
        Some(_) => outputs.trace.publish(),
        None => ready.announce(),
    })?;
    outputs.trace.finish()?;
    if args.device.for_host.is_none() {
        outputs.report(args.quiet)?;
    }
    recording.remove_if_redundant();
    Ok(0)
}

fn add_calibration(mut trace: &File) -> Result<()> {
    trace.rewind()?;
    let report = analyse(&mut Reader::new(BufReader::new(trace))?, Listing::TOTALS)?;
    let fact = calibrate_for(&report).map_or_else(
        |error| Fact::Warning { message: format!("--calibrate: {error:#}") },
        Fact::Calibration,
    );
    trace.seek(SeekFrom::End(0))?;
    Ok(append_fact(trace, fact)?)
}
