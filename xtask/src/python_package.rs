//! `cargo xtask check-python`: installs the Python package from a wheel, and runs its README.

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{engines::torch_python, models, tools, workbench::Workbench};

pub const PYTEST: &str = "pytest==9.2.0";
const PACKAGE: &str = "profiler/markers/python";
const MODEL: &str = "smollm2-135m";

pub fn run(sh: &Shell) -> Result<()> {
    models::run(&models::Args { all: false })?;
    let scratch = sh.create_dir(tools::cache_dir()?.join("check-python"))?;
    sh.remove_path(&scratch)?;
    let (workbench, python) = (Workbench::open(&scratch)?, torch_python()?);
    cmd!(sh, "{python} -m venv --system-site-packages {scratch}/env").run()?;
    let pip = scratch.join("env/bin/pip");
    cmd!(sh, "{pip} wheel --quiet --wheel-dir {scratch}/wheels ./{PACKAGE}").run()?;
    let wheels = sh.read_dir(scratch.join("wheels"))?;
    cmd!(sh, "{pip} install --quiet {wheels...} {PYTEST}").run()?;

    let readme = sh.read_file(format!("{PACKAGE}/README.md"))?;
    let mut examples =
        readme.split("```python\n").skip(1).filter_map(|rest| rest.split("```").next());
    for name in ["generate.py", "test_paging.py"] {
        sh.write_file(scratch.join(name), examples.next().context("the README lacks an example")?)?;
    }
    workbench.copy_if_model(MODEL)?;
    let pytest = format!("env MODEL={MODEL} env/bin/pytest -q test_paging.py");
    print!("{}", workbench.output(&pytest)?.0);

    // The same gate must stop a run that is short of memory.
    let test = sh.read_file(scratch.join("test_paging.py"))?;
    let limited = test.replace(r#""--cold""#, r#""--memory-limit", "440M""#);
    sh.write_file(scratch.join("test_paging.py"), limited)?;
    let said = workbench.as_root(&pytest)?.ignore_status().read()?;
    ensure!(said.contains("over the limit of 0"), "the gate passed a thrashing run:\n{said}");
    println!("Short of memory, the same test fails.");
    Ok(sh.remove_path(scratch)?)
}
