//! Embeds every TOML file in `built-in`, so that adding an engine needs no change to the code.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=built-in");
    let mut paths = Vec::new();
    for entry in fs::read_dir("built-in")? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|suffix| suffix == "toml"));
    paths.sort();
    let texts = paths.iter().map(fs::read_to_string).collect::<io::Result<Vec<_>>>()?;
    let folder = env::var_os("OUT_DIR").expect("Cargo sets it");
    fs::write(Path::new(&folder).join("built_in.rs"), format!("&{texts:?}"))
}
