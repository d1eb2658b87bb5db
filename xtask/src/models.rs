//! `cargo xtask models`: real engines and models for the tests, cached outside the repository.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::tools;

pub const PYTHON_PACKAGES: &[&str] =
    &["gguf==0.19.0", "numpy==2.4.6", "huggingface_hub==2.8.0", "pillow==13.0.0"];
const TORCH: &[&str] =
    &["python=3.12", "pytorch-cpu=2.13.0", "diffusers=0.35.2", "transformers=5.17.0", "pillow"];
const FORMAT_WRITERS: &[&str] = &[
    "onnx==1.24.0",
    "ai-edge-litert==2.4.1",
    "perfetto==0.59.1",
    "zstandard==0.25.0",
    "numpy==2.4.6",
];
/// Installed without their dependencies, among which are PyTorch's CUDA builds.
const EXECUTORCH: &[&str] =
    &["executorch==1.6.0", "torchao==0.18.0", "flatbuffers==26.12.11", "ruamel.yaml", "tabulate"];
/// What `speech.wav` says.
const SENTENCE: &str = "The capital of France is Paris.";

#[derive(clap::Args)]
pub struct Args {
    /// Also fetch the larger models that the study uses
    #[arg(long)]
    pub all: bool,
}

/// Makes whatever is missing from `<cache>/engines` and `<cache>/models`.
pub fn run(args: &Args) -> Result<()> {
    let store = Store::open()?;
    store.smollm("135M", &["q8_0", "q4_k_m"])?;
    store.whisper("tiny")?;
    store.smolvlm()?;
    store.make("speech.wav", |out| store.script("speak").arg(SENTENCE).arg(out))?;
    store.make("shape.png", |out| store.script("draw_shape").arg(out))?;
    store.make("seeded-types.gguf", |out| store.script("seeded_types").arg(out))?;
    store.format_samples()?;
    store.seeded_pipeline("tiny", "sd-tiny-seeded")?;
    store.seeded_pipeline("sd15", "sd15-seeded")?;
    if args.all {
        store.smollm("360M", &["q8_0"])?;
        store.whisper("small")?;
    }
    eprintln!("The models are in {}", store.dir.display());
    Ok(())
}

/// Redraws, with diffusers, the picture that the loader's image test must match.
pub fn redraw_reference() -> Result<()> {
    let store = Store::open()?;
    let (sh, pipeline) = (&store.sh, store.seeded_pipeline("tiny", "sd-tiny-seeded")?);
    let python = tools::conda_env("torch", TORCH)?.join("bin/python");
    let script = script_path("diffusers_reference");
    let picture = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../profiler/workloads/tests/loader/seeded-diffusers.png");
    Ok(cmd!(sh, "{python} {script} {pipeline} {picture}").run()?)
}

/// Exports again the tiny ExecuTorch files that are checked in, so that the tests need no PyTorch.
pub fn export_executorch(sh: &Shell) -> Result<()> {
    let python = tools::conda_env("torch", TORCH)?.join("bin/python");
    let packages = tools::install_once("executorch", EXECUTORCH, |sh, prefix| {
        let pip = cmd!(sh, "{python} -m pip install --quiet --no-deps --upgrade --target {prefix}");
        Ok(pip.args(EXECUTORCH).run()?)
    })?;
    let script = script_path("counting_executorch");
    let export = cmd!(sh, "{python} {script} profiler/weights/tests/generated");
    Ok(export.env("PYTHONPATH", packages).run()?)
}

/// Returns a prefix whose `bin` holds llama.cpp's programs and `whisper-cli`.
fn install_engines() -> Result<PathBuf> {
    let engines = tools::conda_env("engines", &["llama.cpp=9222=cpu*"])?;
    // Each package ships its own libggml, so the two cannot share a prefix.
    tools::conda_env("whisper", &["whisper.cpp=1.8.3"])?;
    let link = engines.join("bin/whisper-cli");
    if link.symlink_metadata().is_err() {
        std::os::unix::fs::symlink("../../whisper/bin/whisper-cli", link)?;
    }
    Ok(engines)
}

struct Store {
    sh: Shell,
    dir: PathBuf,
    engines: PathBuf,
    python: PathBuf,
}

impl Store {
    fn open() -> Result<Self> {
        let sh = Shell::new()?;
        Ok(Self {
            dir: sh.create_dir(tools::cache_dir()?.join("models"))?,
            engines: install_engines()?,
            python: tools::python_env("convert", PYTHON_PACKAGES)?.join("bin/python"),
            sh,
        })
    }

    fn smollm(&self, size: &str, quantizations: &[&str]) -> Result<()> {
        let stem = format!("smollm2-{}", size.to_lowercase());
        let folder = self.download(&stem, &format!("HuggingFaceTB/SmolLM2-{size}-Instruct"))?;
        let f16 = self.convert("convert_llama", &folder, &format!("{stem}-f16.gguf"))?;
        let (sh, quantize) = (&self.sh, self.engines.join("bin/llama-quantize"));
        for kind in quantizations {
            self.make(&format!("{stem}-{kind}.gguf"), |out| {
                cmd!(sh, "{quantize} {f16} {out} {kind}")
            })?;
        }
        Ok(())
    }

    fn whisper(&self, size: &str) -> Result<()> {
        let stem = format!("whisper-{size}");
        let folder = self.download(&stem, &format!("openai/{stem}"))?;
        self.convert("convert_whisper", &folder, &format!("{stem}.bin")).map(drop)
    }

    fn smolvlm(&self) -> Result<()> {
        let folder = self.download("smolvlm-256m", "HuggingFaceTB/SmolVLM-256M-Instruct")?;
        self.convert("convert_llama", &folder, "smolvlm-256m-f16.gguf")?;
        self.make("smolvlm-256m-mmproj-1-layer.gguf", |out| {
            self.script("convert_mmproj").arg(&folder).arg(out).arg("1")
        })?;
        self.convert("convert_mmproj", &folder, "smolvlm-256m-mmproj.gguf").map(drop)
    }

    /// ONNX, LiteRT and Perfetto files of generated numbers, written by those formats' own packages.
    fn format_samples(&self) -> Result<()> {
        let python = tools::python_env("formats", FORMAT_WRITERS)?.join("bin/python");
        for name in ["counting_onnx", "counting_tflite", "perfetto_traces"] {
            let script = script_path(name);
            self.make(&name.replace('_', "-"), |out| self.sh.cmd(&python).arg(script).arg(out))?;
        }
        Ok(())
    }

    fn seeded_pipeline(&self, size: &str, name: &str) -> Result<PathBuf> {
        self.make(name, |out| self.script("seeded_pipeline").arg(size).arg(out))
    }

    fn download(&self, name: &str, repository: &str) -> Result<PathBuf> {
        self.make(name, |out| self.script("download").arg(repository).arg(out))
    }

    fn convert(&self, script: &str, folder: &Path, name: &str) -> Result<PathBuf> {
        self.make(name, |out| self.script(script).arg(folder).arg(out))
    }

    fn script(&self, name: &str) -> Cmd<'_> {
        self.sh.cmd(&self.python).arg(script_path(name))
    }

    /// Has a command write `name` unless it exists. An interrupted run leaves only a `.partial`.
    fn make<'a>(&self, name: &str, command: impl FnOnce(&Path) -> Cmd<'a>) -> Result<PathBuf> {
        let path = self.dir.join(name);
        if path.exists() {
            return Ok(path);
        }
        eprintln!("Making {name}");
        let partial = self.dir.join(format!("{name}.partial"));
        self.sh.remove_path(&partial)?;
        let output = command(&partial).ignore_status().output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        anyhow::ensure!(output.status.success(), "could not make {name}:\n{errors}");
        fs::rename(&partial, &path).with_context(|| format!("could not put {name} in place"))?;
        Ok(path)
    }
}

fn script_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("python/{name}.py"))
}
