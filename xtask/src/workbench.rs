//! A folder of private copies of the test models, in which commands are traced by short names.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::{toolchain, tools};

/// A trace stores its models' full paths, which must not reveal anything about this machine.
const NEUTRAL_FOLDER: &str = "/var/tmp/models";

pub struct Workbench {
    sh: Shell,
}

impl Workbench {
    /// faultscope and the engines are found through `PATH`, so no trace names where they are.
    pub fn open(folder: &Path) -> Result<Self> {
        let sh = Shell::new()?;
        sh.change_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
        let faultscope = tools::release_binary(&sh)?;
        sh.change_dir(sh.create_dir(folder)?);
        let mut workbench = Self { sh };
        workbench.add_programs(&tools::cache_dir()?.join("engines/bin"))?;
        workbench.add_programs(faultscope.parent().context("faultscope is in no folder")?)?;
        Ok(workbench)
    }

    /// For traces that are to be stored. The folder is removed afterwards.
    pub fn in_neutral_folder<T>(work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        fs::create_dir(NEUTRAL_FOLDER)
            .with_context(|| format!("cannot make {NEUTRAL_FOLDER} for the models"))?;
        let outcome =
            Self::open(Path::new(NEUTRAL_FOLDER)).and_then(|mut workbench| work(&mut workbench));
        fs::remove_dir_all(NEUTRAL_FOLDER)?;
        outcome
    }

    pub fn add_programs(&mut self, folder: &Path) -> Result<()> {
        let path = self.sh.var_os("PATH").unwrap_or_default();
        let folders = [folder.to_owned()].into_iter().chain(std::env::split_paths(&path));
        self.sh.set_var("PATH", std::env::join_paths(folders)?);
        Ok(())
    }

    /// Copies in the scripts that drive the engines which are Python packages.
    pub fn add_python_scripts(&self) -> Result<()> {
        let scripts = self.sh.read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/python/engines"))?;
        let mut scripts = scripts.iter().filter(|path| path.is_file());
        Ok(scripts.try_for_each(|script| self.sh.copy_file(script, "."))?)
    }

    /// `faultscope trace OPTIONS -o TRACE -- COMMAND`, as root. The command's models are copied in.
    pub fn trace(&self, options: &str, trace: &Path, command: &str) -> Result<Cmd<'_>> {
        let trace = shlex::try_quote(trace.to_str().context("the path is not UTF-8")?)?;
        self.as_root(&format!("faultscope trace {options} -o {trace} -- {command}"))
    }

    /// Any command, as root. Models named in its arguments are copied in.
    pub fn as_root(&self, command: &str) -> Result<Cmd<'_>> {
        let words = words_of(command)?;
        for word in &words {
            self.copy_if_model(word)?;
        }
        let (sh, sudo, path) = (&self.sh, toolchain::sudo(&self.sh)?, self.sh.var("PATH")?);
        Ok(cmd!(sh, "env {sudo...} env PATH={path} {words...}").quiet())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.sh.current_dir().join(name)
    }

    /// Runs a command that must succeed, and returns its stdout and stderr.
    pub fn output(&self, command: &str) -> Result<(String, String)> {
        let output = self.as_root(command)?.ignore_status().output()?;
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        anyhow::ensure!(output.status.success(), "{command} failed:\n{stderr}");
        Ok((stdout, stderr))
    }

    pub fn json(&self, name: &str) -> Result<serde_json::Value> {
        Ok(serde_json::from_str(&self.sh.read_file(name)?)?)
    }

    /// Writes a trace's report as JSON.
    pub fn report(&self, trace: &Path, json: &Path) -> Result<()> {
        Ok(cmd!(self.sh, "env faultscope report {trace} --format json -o {json}").quiet().run()?)
    }

    /// Reads the command's models into the page cache.
    pub fn cache_models(&self, command: &str) -> Result<()> {
        let mut models = words_of(command)?;
        models.retain(|word| self.sh.path_exists(word));
        if models.is_empty() {
            return Ok(());
        }
        let read = cmd!(self.sh, "find {models...} -type f -exec cat '{}' +");
        Ok(read.quiet().ignore_stdout().run()?)
    }

    /// Copies rather than links: a link would share the page cache with the model's other users.
    pub fn copy_if_model(&self, path: &str) -> Result<()> {
        // A model in a folder may refer to the files beside it.
        let name = path.split('/').next().unwrap_or(path);
        let original = tools::cache_dir()?.join("models").join(name);
        let copy = self.sh.current_dir().join(name);
        if name.is_empty() || !original.exists() || copy.exists() {
            return Ok(());
        }
        let (sh, partial) = (&self.sh, copy.with_added_extension("partial"));
        sh.remove_path(&partial)?;
        cmd!(sh, "cp -R {original} {partial}").quiet().run()?;
        // Otherwise the first run would share the disk with the copy's write-back.
        cmd!(sh, "find {partial} -type f -exec sync '{}' +").quiet().run()?;
        Ok(fs::rename(partial, copy)?)
    }
}

fn words_of(command: &str) -> Result<Vec<String>> {
    shlex::split(command).with_context(|| format!("bad quoting in {command}"))
}
