//! Traces one row's engine in an arm64 guest.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use xshell::{Shell, cmd};

use super::{
    letters,
    row::{Row, User},
    run::{Printed, TRACE},
};
use crate::{engines::Engine, models, tools, vm};

/// `prefix` becomes the guest's /usr. Returns the engine's output and the trace's path.
pub fn trace(sh: &Shell, row: &Row, prefix: &Path) -> Result<(Printed, PathBuf)> {
    let Engine::Arm64 { kernel, .. } = row.engine else { bail!("{} has no guest", row.name) };
    let is_letters = letters::is_model_of(row);
    if is_letters {
        models::known_mixture(letters::MODEL)?;
    }
    let user = if row.user == User::Root { "root" } else { "nobody" };
    let script = format!("user={user}\n{}", include_str!("guest.sh"));
    let results = vm::run_job(sh, &row.name, kernel, &script, |disk| {
        let (usr, folder) = (sh.create_dir(disk.join("usr"))?, sh.create_dir(disk.join("models"))?);
        cmd!(sh, "cp --archive {prefix}/bin {prefix}/lib {usr}").quiet().run()?;
        let stored = tools::cache_dir()?.join("models");
        for model in row.command.split(' ').map(|word| stored.join(word)) {
            if model.is_file() {
                sh.copy_file(model, &folder)?;
            }
        }
        let Row { options, command, .. } = row;
        let line = format!("faultscope trace --quiet -o ../results/{TRACE} {options} -- {command}");
        Ok(sh.write_file(disk.join("command.sh"), line)?)
    })?;
    let read = |name| {
        let bytes = sh.read_binary_file(results.join(name));
        bytes.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let printed =
        Printed { stdout: read("stdout")?, stderr: read("stderr")?, ..Printed::default() };
    if is_letters {
        letters::check_answer(&printed.stdout)?;
    }
    Ok((printed, results.join(TRACE)))
}
