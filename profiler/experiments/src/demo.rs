//! The demo's runs: a generated model, traced cold, warm and short of memory.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use faultscope_analysis::Report;
use faultscope_sys::user::{Invoker, as_user};
use faultscope_trace::Reader;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};

use super::child_trace::{self, quoting};

const MODEL_BYTES: u64 = 128 << 20;
const MODEL_NAME: &str = "generated-weights.gguf";
const SEED: u64 = 1;
const WORK: [&str; 5] = ["--prompt", "Hello", "--tokens", "9", "--ignore-eos"];

pub struct Demo {
    /// Where the model is kept, and each run's `NAME.trace`.
    pub folder: PathBuf,
    user: Option<Invoker>,
}

pub struct DemoRuns {
    /// Each run's name and report, in order.
    pub runs: Vec<(String, Report)>,
    /// Why the memory-limited run is missing. Not every user may set a limit.
    pub limit_error: Option<anyhow::Error>,
}

impl Demo {
    /// Without `given`, the folder is in the user's cache.
    pub fn in_folder(given: Option<&Path>) -> Result<Self> {
        let user = Invoker::behind_sudo();
        Ok(Self { folder: as_user(&user, || choose_folder(given, &user))?, user })
    }

    pub fn run(&self) -> Result<DemoRuns> {
        let model = self.folder.join(MODEL_NAME);
        as_user(&self.user, || {
            faultscope_workloads::write_seeded_model(&model, MODEL_BYTES, SEED)
        })?;
        let run = |name: &str, options: &[&str]| {
            let output = self.folder.join(format!("{name}.trace"));
            trace(&model, &output, options).map(|report| (name.to_owned(), report))
        };
        // The cold run leaves the model cached for the warm one.
        let mut runs = vec![run("cold", &["--cold"])?, run("warm", &[])?];
        let limited = run("limited", &["--memory-limit", "75%"]);
        let limit_error = limited.map(|limited| runs.push(limited)).err();
        Ok(DemoRuns { runs, limit_error })
    }
}

fn trace(model: &Path, output: &Path, options: &[&str]) -> Result<Report> {
    let is_ours = |word: &String| word.ends_with(MODEL_NAME);
    ensure!(
        Reader::open(output).map_or(true, |earlier| earlier.header().command.iter().any(is_ours)),
        "{} is not the demo's trace, and is left as it is; choose another folder with --dir",
        output.display()
    );
    let named = ["--model".as_ref(), model.as_os_str()];
    let options = Vec::from_iter(options.iter().map(OsStr::new).chain(named));
    let myself = env::current_exe()?;
    let engine = [myself.as_os_str(), "run".as_ref(), "text".as_ref()].into_iter().chain(named);
    let run =
        child_trace::trace(&options, &Vec::from_iter(engine.chain(WORK.map(OsStr::new))), output)?;
    if let Some(code @ 1..) = run.report.exit_code {
        let ended = || quoting(format!("the traced run ended with status {code}"), &run.stderr);
        bail!(run.tracer_error.unwrap_or_else(ended));
    }
    Ok(run.report)
}

/// The folder must not be on tmpfs, whose files cannot be evicted.
fn choose_folder(given: Option<&Path>, user: &Option<Invoker>) -> Result<PathBuf> {
    let usable = |folder: &Path| -> Result<PathBuf> {
        fs::create_dir_all(folder)?;
        tempfile::tempfile_in(folder)?;
        if statfs(folder)?.filesystem_type() == TMPFS_MAGIC {
            bail!("it is in memory (tmpfs)");
        }
        Ok(folder.canonicalize()?)
    };
    if let Some(folder) = given {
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
    // These are world-writable, so a fixed name could be taken by another user. Use a random one.
    let fresh =
        |shared| tempfile::Builder::new().prefix("faultscope-demo-").tempdir_in(shared).ok();
    let mut folders = ["/var/tmp", "/data/local/tmp", "/tmp"].into_iter().filter_map(fresh);
    let folder = folders.find(|folder| usable(folder.path()).is_ok());
    Ok(folder.context("found no writable folder on a disk; name one with --dir")?.keep())
}
