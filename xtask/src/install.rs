//! `cargo xtask check-install`: installs as a user would, and runs what was installed.

use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Installs the last commit from git, and the working tree from packages.
pub fn run(sh: &Shell) -> Result<()> {
    let (repository, work) = (
        sh.current_dir().canonicalize()?,
        Path::new("/var/tmp").join(format!("faultscope-install-{}", std::process::id())),
    );
    let checked =
        sh.create_dir(&work).map_err(Into::into).and_then(|_| check(sh, &repository, &work));
    sh.remove_path(work)?;
    checked
}

fn check(sh: &Shell, repository: &Path, work: &Path) -> Result<()> {
    // The build folder is shared only to spare building every dependency twice.
    let target = repository.join("target");
    let packages = published_packages(sh)?;
    let named = &Vec::from_iter(packages.iter().map(|name| format!("--package={name}")));
    cmd!(sh, "cargo package --locked --no-verify --allow-dirty --target-dir {target} {named...}")
        .run()?;
    // Cargo would take a build of the working tree for one of the commit, and the reverse.
    let forget =
        cmd!(sh, "cargo clean --release --manifest-path {repository}/Cargo.toml {named...}");
    forget.run()?;
    let _outside = sh.push_dir(work);
    cmd!(sh, "cargo install --locked --git file://{repository} faultscope --root from-git --target-dir {target}").run()?;
    forget.run()?;
    try_out(sh, &work.join("from-git"))?;

    for name in &packages {
        cmd!(sh, "tar -xf {target}/package/{name}-{VERSION}.crate").run()?;
    }
    let libraries = packages.iter().filter(|name| *name != "faultscope").map(|name| {
        format!("--config=patch.crates-io.{name}.path='{}/{name}-{VERSION}'", work.display())
    });
    cmd!(sh, "cargo install {libraries...} --path faultscope-{VERSION} --root from-packages --target-dir {target}").run()?;
    try_out(sh, &work.join("from-packages"))
}

fn published_packages(sh: &Shell) -> Result<Vec<String>> {
    let metadata = cmd!(sh, "cargo metadata --no-deps --format-version 1").read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let all = metadata["packages"].as_array().into_iter().flatten();
    let published = all.filter(|package| package["publish"].is_null());
    Ok(published.filter_map(|package| Some(package["name"].as_str()?.to_owned())).collect())
}

fn try_out(sh: &Shell, prefix: &Path) -> Result<()> {
    let faultscope = prefix.join("bin/faultscope");
    cmd!(sh, "{faultscope} demo --dir demo").run()?;
    let engine = ["run", "text", "-n", "2", "-m", "demo/generated-weights.gguf"];
    cmd!(sh, "{faultscope} trace -o run.trace -- {faultscope} {engine...}")
        .ignore_stdout()
        .ignore_stderr()
        .run()?;
    let page = cmd!(sh, "{faultscope} report run.trace --format html").read()?;
    ensure!(page.contains("<td>decode</td>"), "the installed program's report has no decode phase");
    Ok(())
}
