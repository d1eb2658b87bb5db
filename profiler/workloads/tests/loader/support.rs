use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use clap::Parser;
use faultscope_workloads::{RunArgs, run_to, write_seeded_model};
use tempfile::TempDir;

#[derive(Parser)]
struct CommandLine {
    #[command(flatten)]
    args: RunArgs,
}

/// A workload's output, or its error.
pub fn run(workload: &str, model: &str, options: &[&str]) -> Result<String, String> {
    let line = ["run", workload, "--model", model, "--threads", "2"];
    let args = CommandLine::try_parse_from([&line, options].concat()).unwrap().args;
    let mut output = Vec::new();
    run_to(&args, &mut output).map_err(|error| format!("{error:#}"))?;
    Ok(String::from_utf8_lossy(&output).trim().to_owned())
}

#[track_caller]
pub fn assert_refused(result: Result<String, String>, cause: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(cause), "{error:?} does not say {cause:?}");
}

fn cached(name: &str) -> String {
    let cache = std::env::var("FAULTSCOPE_DEV_CACHE").expect("run this through `cargo xtask test`");
    let path = format!("{cache}/{name}");
    assert!(Path::new(&path).exists(), "{path} is missing; run `cargo xtask models`");
    path
}

pub fn model(name: &str) -> String {
    cached(&format!("models/{name}"))
}

fn engine(program: &str, args: &[&str]) -> String {
    let mut command = Command::new(cached(&format!("engines/bin/{program}")));
    let output = command.args(args).stdin(Stdio::null()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// llama.cpp's first 16 greedy tokens.
pub fn llama_cpp(model: &str, prompt: &str) -> String {
    let options = "-n 16 -c 512 -t 1 --temp 0 -no-cnv --no-display-prompt --no-warmup --ignore-eos";
    let args = ["-m", model, "-p", prompt].into_iter().chain(options.split(' '));
    engine("llama-completion", &args.collect::<Vec<_>>())
}

/// A temporary folder, on the disk that holds the build, since tmpfs may lack direct I/O.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// Holds links to everything in a model's folder, to be replaced one by one.
    pub fn mirror(folder: &str) -> Self {
        let scratch = Self::new();
        link_all(Path::new(folder), scratch.0.path());
        scratch
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        // Writing through a link would damage the cached model.
        let _ = fs::remove_file(&path);
        fs::write(&path, bytes).unwrap();
        path
    }

    /// Changes the first `old` in a file to `new`.
    pub fn edit(&self, name: &str, old: &[u8], new: &[u8]) -> String {
        let mut bytes = fs::read(self.path(name)).unwrap();
        let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
        bytes.splice(at..at + old.len(), new.iter().copied());
        self.write(name, bytes)
    }

    pub fn seeded_model(&self, name: &str) -> String {
        write_seeded_model(&PathBuf::from(self.path(name)), 1 << 20, 1).unwrap();
        self.path(name)
    }
}

fn link_all(source: &Path, target: &Path) {
    for entry in fs::read_dir(source).unwrap().map(Result::unwrap) {
        let link = target.join(entry.file_name());
        if entry.path().is_dir() {
            fs::create_dir(&link).unwrap();
            link_all(&entry.path(), &link);
        } else {
            symlink(entry.path(), link).unwrap();
        }
    }
}

/// Splits a GGUF file with llama.cpp's own tool, and returns the last part's name.
pub fn split_in_two(model: &str, prefix: &str, first_part_tensors: &str) -> String {
    engine("llama-gguf-split", &["--split-max-tensors", first_part_tensors, model, prefix]);
    format!("{prefix}-00002-of-00002.gguf")
}
