//! `faultscope demo`

use std::{
    env,
    ffi::OsStr,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use crate::{
    analysis::Report,
    experiments::child_trace,
    files::terminal::printable,
    report::comparison,
    sys::user::{Invoker, as_user},
    units::Bytes,
};

const MODEL_BYTES: u64 = 128 << 20;
const MODEL_NAME: &str = "generated-weights.gguf";
const SEED: u64 = 1;
const WORK: [&str; 5] = ["--prompt", "Hello", "--tokens", "9", "--ignore-eos"];
/// Each run's name and options. The warm one lives off the cold one before it.
const RUNS: [(&str, &[&str]); 3] =
    [("cold", &["--cold"]), ("warm", &[]), ("limited", &["--memory-limit", "75%"])];

/// Trace a generated model cold, warm and short of memory; needs no model and no network
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  faultscope demo\n  faultscope demo --dir /mnt/sdcard/demo")]
pub struct Args {
    /// Where to keep the 128 MiB model and the traces; it must be on a disk [default: the user's
    /// cache folder]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    let user = Invoker::behind_sudo();
    let folder = as_user(&user, || choose_folder(args, &user))?;
    let model = folder.join(MODEL_NAME);
    let mut out = io::stdout();
    let shown = printable(&folder.display().to_string());
    writeln!(out, "Writing a Llama model of generated weights to {shown}.")?;
    writeln!(out, "It computes and pages like a trained one, but its text is noise.\n")?;
    as_user(&user, || faultscope_workloads::write_seeded_model(&model, MODEL_BYTES, SEED))?;

    let (mut runs, mut remarks) = (Vec::new(), Vec::new());
    for (name, options) in RUNS {
        match trace(&model, &folder.join(format!("{name}.trace")), options) {
            Ok(report) => runs.push((name.to_owned(), report)),
            Err(error) if name == "limited" => {
                remarks.push(format!("No run short of memory: {error:#}."))
            }
            Err(error) => return Err(error),
        }
    }
    let rows: Vec<_> = runs.iter().map(|(name, report)| (name.clone(), report)).collect();
    writeln!(out, "{}\n", comparison::table(&rows))?;
    if let [_, (_, warm), (_, limited)] = &runs[..] {
        remarks.extend(cost_of_limit(warm, limited));
    }
    let (last, _) = runs.last().context("no run was made")?;
    remarks.extend(runs[0].1.warnings.iter().map(|warning| format!("Note: {warning}.")));
    for remark in remarks {
        writeln!(out, "{}\n", textwrap::fill(&printable(&remark), 80))?;
    }
    writeln!(out, "Every phase and tensor:  faultscope report {shown}/{last}.trace")?;
    writeln!(
        out,
        "A picture of it:         faultscope report {shown}/{last}.trace -o report.html"
    )?;
    Ok(writeln!(out, "Your own engine:         faultscope trace -- llama-cli -m model.gguf …")?)
}

fn trace(model: &Path, output: &Path, options: &[&str]) -> Result<Report> {
    let named = ["--model".as_ref(), model.as_os_str()];
    let options = Vec::from_iter(options.iter().map(OsStr::new).chain(named));
    let myself = env::current_exe()?;
    let engine = [myself.as_os_str(), "run".as_ref(), "text".as_ref()].into_iter().chain(named);
    let run =
        child_trace::trace(&options, &Vec::from_iter(engine.chain(WORK.map(OsStr::new))), output)?;
    if let Some(code @ 1..) = run.report.exit_code {
        let cause = run.printed.lines().find_map(|line| line.strip_prefix("faultscope: "));
        bail!(cause.map_or(format!("the traced run ended with status {code}"), str::to_owned));
    }
    Ok(run.report)
}

fn cost_of_limit(warm: &Report, limited: &Report) -> Option<String> {
    let slowdown = comparison::tokens_per_second(warm)? / comparison::tokens_per_second(limited)?;
    Some(format!(
        "Limited to {} for a model of {}, decode re-read {} for each token and took {slowdown:.1} \
         times as long as warm. Every token scans the weights, and the kernel evicts the oldest \
         pages, which are the ones that the scan needs next.",
        Bytes(limited.memory_limit_bytes?),
        Bytes(limited.files.first()?.size_bytes?),
        Bytes(comparison::reloaded_per_token(limited)?),
    ))
}

/// A file in memory could be neither cold nor evicted.
fn choose_folder(args: &Args, user: &Option<Invoker>) -> Result<PathBuf> {
    let usable = |folder: &Path| -> Result<PathBuf> {
        fs::create_dir_all(folder)?;
        tempfile::tempfile_in(folder)?;
        if statfs(folder)?.filesystem_type() == TMPFS_MAGIC {
            bail!("it is in memory (tmpfs)");
        }
        Ok(folder.canonicalize()?)
    };
    if let Some(folder) = &args.dir {
        return usable(folder).with_context(|| {
            format!("cannot use --dir {}; name a writable folder on a disk", folder.display())
        });
    }
    let home = user.as_ref().map_or_else(|| env::var_os("HOME"), Invoker::home);
    let set = |value: Option<std::ffi::OsString>| {
        value.map(PathBuf::from).filter(|path| path.is_absolute())
    };
    let caches = set(env::var_os("XDG_CACHE_HOME"))
        .into_iter()
        .chain(set(home).map(|home| home.join(".cache")));
    if let Some(folder) =
        caches.map(|cache| cache.join("faultscope")).find_map(|folder| usable(&folder).ok())
    {
        return Ok(folder);
    }
    // Anyone can plant a name in these, so the folder gets a new one.
    let fresh =
        |shared| tempfile::Builder::new().prefix("faultscope-demo-").tempdir_in(shared).ok();
    let mut folders = ["/var/tmp", "/data/local/tmp", "/tmp"].into_iter().filter_map(fresh);
    let folder = folders.find(|folder| usable(folder.path()).is_ok());
    Ok(folder.context("found no writable folder on a disk; name one with --dir")?.keep())
}
