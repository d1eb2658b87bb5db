//! Debian packages of any release, unpacked into the cache without touching the system's apt state.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::tools;

/// Unpacks the newest arm64 package of `suite` whose name matches `pattern` into `<cache>/<name>`.
pub fn unpack(name: &str, suite: &str, pattern: &str) -> Result<PathBuf> {
    tools::install_once(name, &[suite, pattern], |sh, prefix| {
        let state = sh.create_temp_dir()?;
        let options = &private_state(sh, state.path(), suite, "arm64")?;
        let found = cmd!(sh, "apt-cache {options...} search --names-only {pattern}").read()?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        let package = names.max_by_key(|name| version_numbers(name));
        let package =
            package.with_context(|| format!("Debian {suite} has no package like {pattern}"))?;
        download_and_extract(sh, options, &[package], prefix)
    })
}

/// Unpacks arm64 packages, and all that they depend on, into `<cache>/<name>`. Each one's version is
/// left there in `versions/<package>`.
pub fn unpack_with_dependencies(name: &str, suite: &str, packages: &[&str]) -> Result<PathBuf> {
    tools::install_once(name, &[&[suite], packages].concat(), |sh, prefix| {
        let state = sh.create_temp_dir()?;
        let options = &private_state(sh, state.path(), suite, "arm64")?;
        let archives = sh.create_dir(state.path().join("archives"))?;
        cmd!(
            sh,
            "apt-get -qq {options...} --download-only --no-install-recommends install {packages...}"
        )
        .run()?;
        sh.remove_path(prefix)?;
        for archive in sh.read_dir(archives)? {
            if archive.extension().is_some_and(|suffix| suffix == "deb") {
                cmd!(sh, "dpkg-deb --extract {archive} {prefix}").quiet().run()?;
                let field = |name: &str| cmd!(sh, "dpkg-deb --field {archive} {name}").read();
                sh.write_file(prefix.join("versions").join(field("Package")?), field("Version")?)?;
            }
        }
        Ok(())
    })
}

/// Unpacks packages for this machine into `<cache>/<name>`. No maintainer script runs, so no user
/// or service is added.
pub fn unpack_native(name: &str, suite: &str, packages: &[&str]) -> Result<PathBuf> {
    tools::install_once(name, &[&[suite], packages].concat(), |sh, prefix| {
        let (state, arch) = (sh.create_temp_dir()?, cmd!(sh, "dpkg --print-architecture").read()?);
        let options = &private_state(sh, state.path(), suite, &arch)?;
        download_and_extract(sh, options, packages, prefix)
    })
}

fn download_and_extract(sh: &Shell, apt: &[String], names: &[&str], prefix: &Path) -> Result<()> {
    let downloads = sh.create_temp_dir()?;
    let _inside = sh.push_dir(downloads.path());
    cmd!(sh, "apt-get -qq {apt...} download {names...}").run()?;
    sh.remove_path(prefix)?;
    for archive in sh.read_dir(".")? {
        cmd!(sh, "dpkg-deb --extract {archive} {prefix}").run()?;
    }
    Ok(())
}

/// Fetches the suite's package lists into `folder`, and returns the options that make apt use them.
fn private_state(sh: &Shell, folder: &Path, suite: &str, arch: &str) -> Result<Vec<String>> {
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
        format!("APT::Architecture={arch}"),
        format!("APT::Architectures={arch}"),
        "APT::Sandbox::User=root".to_owned(),
        "Dir::Etc::SourceParts=-".to_owned(),
        format!("Dir::Etc::SourceList={folder}/sources.list"),
        format!("Dir::State::Lists={folder}/lists"),
        format!("Dir::State::Status={folder}/status"),
        format!("Dir::Cache={folder}"),
    ];
    let options = &settings.map(|setting| format!("-o{setting}"));
    cmd!(sh, "apt-get -qq {options...} update").run()?;
    Ok(options.into())
}

fn version_numbers(name: &str) -> Vec<u32> {
    name.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}
