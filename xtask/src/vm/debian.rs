//! arm64 packages of other Debian releases, fetched without touching the system's apt state.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::tools;

/// Unpacks the newest package of `suite` whose name matches `pattern` into `<cache>/<name>`.
pub fn unpack(name: &str, suite: &str, pattern: &str) -> Result<PathBuf> {
    tools::install_once(name, &[suite, pattern], |sh, prefix| {
        let state = sh.create_temp_dir()?;
        let options = &private_state(sh, state.path().to_owned(), suite)?;
        cmd!(sh, "apt-get -qq {options...} update").run()?;
        let found = cmd!(sh, "apt-cache {options...} search --names-only {pattern}").read()?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        let package = names.max_by_key(|name| version_numbers(name));
        let package =
            package.with_context(|| format!("Debian {suite} has no package like {pattern}"))?;
        let _in_state = sh.push_dir(sh.create_dir(state.path().join("download"))?);
        cmd!(sh, "apt-get -qq {options...} download {package}").run()?;
        let archives = sh.read_dir(".")?;
        sh.remove_path(prefix)?;
        Ok(cmd!(sh, "dpkg-deb --extract {archives...} {prefix}").run()?)
    })
}

fn private_state(sh: &Shell, folder: PathBuf, suite: &str) -> Result<Vec<String>> {
    let format = "$(REPO_URI)";
    let mirrors = cmd!(sh, "apt-get indextargets --no-release-info --format {format}").read()?;
    let mirror = mirrors.lines().find(|uri| uri.ends_with("/debian/"));
    let mirror = mirror.context("this task needs a Debian mirror among apt's sources")?;
    let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
    sh.write_file(
        folder.join("sources.list"),
        format!("deb [signed-by={keyring}] {mirror} {suite} main\n"),
    )?;
    sh.write_file(folder.join("status"), "")?;
    sh.create_dir(folder.join("lists/partial"))?;
    let folder = folder.display();
    let settings = [
        "APT::Architecture=arm64".to_owned(),
        "APT::Architectures=arm64".to_owned(),
        "APT::Sandbox::User=root".to_owned(),
        "Dir::Etc::SourceParts=-".to_owned(),
        format!("Dir::Etc::SourceList={folder}/sources.list"),
        format!("Dir::State::Lists={folder}/lists"),
        format!("Dir::State::Status={folder}/status"),
        format!("Dir::Cache={folder}"),
    ];
    Ok(settings.map(|setting| format!("-o{setting}")).into())
}

fn version_numbers(name: &str) -> Vec<u32> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}
