//! Programs that the tasks need, installed once into a cache outside the repository.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::toolchain::{debian_packages, install_packages};

/// `$FAULTSCOPE_DEV_CACHE`, else `faultscope-dev` in the user's cache folder. It is created.
pub fn cache_dir() -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let user_cache =
        || variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    let dir = variable("FAULTSCOPE_DEV_CACHE")
        .or_else(|| Some(user_cache()?.join("faultscope-dev")))
        .context("there is no home folder; set FAULTSCOPE_DEV_CACHE to a folder for downloads")?;
    Shell::new()?.create_dir(dir).map_err(Into::into)
}

/// `$FAULTSCOPE_BINARY`, else faultscope built with optimisation.
pub fn release_binary(sh: &Shell) -> Result<PathBuf> {
    if let Some(given) = env::var_os("FAULTSCOPE_BINARY") {
        return Path::new(&given).canonicalize().context("FAULTSCOPE_BINARY names no file");
    }
    let target = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target");
    cmd!(sh, "cargo build --quiet --locked --release -p faultscope --target-dir {target}").run()?;
    Ok(target.join("release/faultscope").canonicalize()?)
}

/// Installs conda-forge packages in `<cache>/<name>` and returns that prefix.
pub fn conda_env(name: &str, specs: &[&str]) -> Result<PathBuf> {
    install_once(name, specs, |sh, prefix| {
        cmd!(sh, "micromamba --version").quiet().read().with_context(|| {
            format!("micromamba is needed to install {}; put it on PATH", specs.join(", "))
        })?;
        let verb = if prefix.join("conda-meta").is_dir() { "install" } else { "create" };
        Ok(cmd!(sh, "micromamba {verb} -y -q -p {prefix} -c conda-forge {specs...}").run()?)
    })
}

/// Installs Python packages in a virtual environment at `<cache>/<name>` and returns that prefix.
pub fn python_env(name: &str, packages: &[&str]) -> Result<PathBuf> {
    install_once(name, packages, |sh, prefix| {
        // Debian leaves this module out of its Python.
        if cmd!(sh, "python3 -c 'import ensurepip'").quiet().ignore_stderr().run().is_err() {
            install_packages(sh, &["python3-venv"])?;
        }
        cmd!(sh, "python3 -m venv --clear {prefix}")
            .run()
            .context("Python 3.11 or later is needed, with its venv module")?;
        let pip = prefix.join("bin/pip");
        Ok(cmd!(sh, "{pip} install --quiet --disable-pip-version-check {packages...}").run()?)
    })
}

pub fn pip() -> Result<PathBuf> {
    Ok(python_env("pip", &["pip"])?.join("bin/pip"))
}

pub fn newest_on_pypi(sh: &Shell, package: &str) -> Result<String> {
    let listed = sh.cmd(pip()?).args(["index", "versions", package]).read()?;
    Ok(listed.split(['(', ')']).nth(1).context("pip listed no version")?.to_owned())
}

/// Installs the JavaScript linters, and the viewers in which the tests open faultscope's exports.
pub fn node_packages(sh: &Shell) -> Result<()> {
    if !is_newer(sh, "node_modules/.package-lock.json", "package-lock.json") {
        debian_packages(sh, &[("npm", "npm")])?;
        cmd!(sh, "npm ci --loglevel=error --no-audit --no-fund --ignore-scripts").run()?;
    }
    Ok(())
}

fn is_newer(sh: &Shell, path: &str, than: &str) -> bool {
    let modified =
        |path| sh.current_dir().join(path).metadata().and_then(|metadata| metadata.modified()).ok();
    modified(path) > modified(than)
}

/// Runs `install` unless `<cache>/<name>` already has these packages. Environments cannot be
/// renamed into place, so a stamp written last marks a finished one.
pub fn install_once(
    name: &str,
    packages: &[&str],
    install: impl FnOnce(&Shell, &Path) -> Result<()>,
) -> Result<PathBuf> {
    let sh = Shell::new()?;
    let prefix = cache_dir()?.join(name);
    let (stamp, wanted) = (prefix.join(".installed"), packages.join("\n"));
    if sh.read_file(&stamp).ok().as_ref() != Some(&wanted) {
        install(&sh, &prefix)?;
        sh.write_file(stamp, wanted)?;
    }
    Ok(prefix)
}
