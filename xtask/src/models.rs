//! `cargo xtask models`: real engines and models for the tests, cached outside the repository.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use crate::{
    engines::{self, Engine, LLAMA_9222, ONNX_RUNTIME, Release, torch_python},
    toolchain::debian_packages,
    tools,
};

pub const PYTHON_PACKAGES: &[&str] =
    &["gguf==0.19.0", "numpy==2.4.6", "huggingface_hub==2.8.0", "pillow==13.0.0"];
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

/// Makes whatever is missing or stale in `<cache>/engines` and `<cache>/models`.
pub fn run(args: &Args) -> Result<()> {
    let store = Store::open()?;
    debian_packages(&store.sh, &[("espeak-ng", "espeak-ng")])?;
    store.smollm("135M", &["q8_0", "q4_k_m", "q4_0"])?;
    store.whisper("tiny")?;
    store.smolvlm()?;
    store.make("speech.wav", |out| store.script("speak").arg(SENTENCE).arg(out))?;
    store.make("shape.png", |out| store.script("draw_shape").arg(out))?;
    store.make("seeded-types.gguf", |out| store.script("seeded_types").arg(out))?;
    store.format_samples()?;
    store.seeded_pipeline("tiny", "sd-tiny-seeded")?;
    store.seeded_pipeline("sd15", "sd15-seeded")?;
    if args.all {
        store.smollm("360M", &["q8_0", "q4_0"])?;
        store.whisper("small")?;
        for_the_pager()?;
    }
    eprintln!("The models are in {}", store.dir.display());
    Ok(())
}

/// Makes the large models that the pager is measured on.
pub fn for_the_pager() -> Result<()> {
    let store = Store::open()?;
    store.smollm("1.7B", &["q8_0"])?;
    store.language_model("granite-1b", "ibm-granite/granite-3.1-1b-a400m-instruct", &["q8_0"])?;
    store.seeded_pipeline("sd15", "sd15-seeded").map(drop)
}

/// Makes a mixture-of-experts model with generated weights and known routing.
pub fn known_mixture(name: &str) -> Result<()> {
    let store = Store::open()?;
    store.make(name, |out| store.script("engines/letters_mixture").arg(out)).map(drop)
}

/// Makes the ONNX models, which only `cargo xtask field` and `bench-fit` need.
pub fn for_onnx_runtime() -> Result<()> {
    let store = Store::open()?;
    let python = ONNX_RUNTIME.pinned_program("python")?;
    let (sh, script) = (&store.sh, script_path("engines/fetch_minilm"));
    store.make("minilm", |out| cmd!(sh, "{python} {script} {out}"))?;
    let (source, scratch) = (store.dir.join("smollm2-135m"), sh.create_temp_dir()?);
    let (scratch, builder) = (scratch.path(), script_path("engines/build_genai"));
    store.make("smollm2-135m-genai", |out| {
        cmd!(
            sh,
            "{python} {builder} -i {source} -o {out} -c {scratch}
             -p fp32 -e cpu --extra_options hf_token=false"
        )
    })?;
    Ok(())
}

/// Exports SmolLM2 with each phone engine's own tool, which takes a quarter of an hour.
pub fn for_phones() -> Result<()> {
    let store = Store::open()?;
    let prefix = |engine: Engine| anyhow::Ok(engine.install(Release::Pinned, "python")?.prefix);
    let (executorch, litert, mnn) =
        (prefix(engines::EXECUTORCH)?, prefix(engines::LITERT)?, prefix(engines::MNN)?);
    let (sh, source) = (&store.sh, store.dir.join("smollm2-135m"));
    let script = script_path("engines/export_executorch");
    store.make("smollm2-135m-executorch", |out| {
        cmd!(sh, "{executorch}/bin/python {script} {source} {out}")
    })?;
    let bundle = store.make("smollm2-135m-litert-lm", |out| {
        cmd!(
            sh,
            "{litert}/bin/python -m litert_torch.generative.export_hf {source} {out}
             --prefill_lengths=[32] --cache_length=128"
        )
    })?;
    store.make("smollm2-135m-litert", |out| {
        cmd!(sh, "{litert}/bin/litert-lm-peek --litertlm_file {bundle}/model.litertlm --dump_files_dir {out}")
    })?;
    // The exporter's installed command cannot find its own modules, and it leaves a log where it runs.
    let _elsewhere = sh.push_dir(&mnn);
    let exporter = "lib/python3.12/site-packages/llmexport/llmexport.py";
    store.make("smollm2-135m-mnn", |out| {
        cmd!(sh, "{mnn}/bin/python {exporter} --path {source} --export mnn --dst_path {out}")
    })?;
    Ok(())
}

/// Redraws, with diffusers, the picture that the loader's image test must match.
pub fn redraw_reference() -> Result<()> {
    let store = Store::open()?;
    let (sh, pipeline) = (&store.sh, store.seeded_pipeline("tiny", "sd-tiny-seeded")?);
    let python = torch_python()?;
    let script = script_path("diffusers_reference");
    let picture = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../profiler/workloads/tests/loader/seeded-diffusers.png");
    Ok(cmd!(sh, "{python} {script} {pipeline} {picture}").run()?)
}

/// Regenerates the tiny model files that are checked in, so that the tests need no PyTorch.
pub fn export_fixtures(sh: &Shell) -> Result<()> {
    let (store, folder) = (Store::open()?, "profiler/weights/tests/generated");
    store.format_samples()?;
    let litert = engines::LITERT.install(Release::Pinned, "python")?.prefix;
    let (script, models) = (script_path("engines/counting_phone"), &store.dir);
    cmd!(sh, "{litert}/bin/python {script} {models}/counting-tflite/inline.tflite {folder}")
        .run()?;

    let python = torch_python()?;
    let packages = tools::install_once("executorch", EXECUTORCH, |sh, prefix| {
        let pip = cmd!(sh, "{python} -m pip install --quiet --no-deps --upgrade --target {prefix}");
        Ok(pip.args(EXECUTORCH).run()?)
    })?;
    let script = script_path("counting_executorch");
    let export = cmd!(sh, "{python} {script} {folder}");
    Ok(export.env("PYTHONPATH", packages).run()?)
}

/// Returns a prefix whose `bin` holds llama.cpp's programs and `whisper-cli`.
fn install_engines() -> Result<PathBuf> {
    let engines = LLAMA_9222.install(Release::Pinned, "llama-completion")?.prefix;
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
    /// A digest of the scripts, so that changing one regenerates the models.
    digest: String,
}

impl Store {
    fn open() -> Result<Self> {
        let sh = Shell::new()?;
        Ok(Self {
            dir: sh.create_dir(tools::cache_dir()?.join("models"))?,
            engines: install_engines()?,
            python: tools::python_env("convert", PYTHON_PACKAGES)?.join("bin/python"),
            digest: scripts_digest(&sh)?,
            sh,
        })
    }

    fn smollm(&self, size: &str, quantizations: &[&str]) -> Result<()> {
        let stem = format!("smollm2-{}", size.to_lowercase());
        self.language_model(&stem, &format!("HuggingFaceTB/SmolLM2-{size}-Instruct"), quantizations)
    }

    fn language_model(&self, stem: &str, repository: &str, quantizations: &[&str]) -> Result<()> {
        let folder = self.download(stem, repository)?;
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
        match self.dir.join(name) {
            path if path.exists() => Ok(path),
            _ => self.make(name, |out| self.script("download").arg(repository).arg(out)),
        }
    }

    fn convert(&self, script: &str, folder: &Path, name: &str) -> Result<PathBuf> {
        self.make(name, |out| self.script(script).arg(folder).arg(out))
    }

    fn script(&self, name: &str) -> Cmd<'_> {
        self.sh.cmd(&self.python).arg(script_path(name))
    }

    /// Runs `command` to write `name` unless it is up to date. An interruption leaves a `.partial`.
    fn make<'a>(&self, name: &str, command: impl FnOnce(&Path) -> Cmd<'a>) -> Result<PathBuf> {
        let (path, stamp) = (self.dir.join(name), self.dir.join(format!(".{name}.digest")));
        if path.exists() && self.sh.read_file(&stamp).is_ok_and(|digest| digest == self.digest) {
            return Ok(path);
        }
        eprintln!("Making {name}");
        let partial = self.dir.join(format!("{name}.partial"));
        self.sh.remove_path(&partial)?;
        let output = command(&partial).ignore_status().output()?;
        let errors = String::from_utf8_lossy(&output.stderr);
        anyhow::ensure!(output.status.success(), "could not make {name}:\n{errors}");
        self.sh.remove_path(&path)?;
        fs::rename(&partial, &path).with_context(|| format!("could not put {name} in place"))?;
        self.sh.write_file(stamp, &self.digest)?;
        Ok(path)
    }
}

fn script_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("python/{name}.py"))
}

fn scripts_digest(sh: &Shell) -> Result<String> {
    let mut hasher = DefaultHasher::new();
    (SENTENCE, PYTHON_PACKAGES, FORMAT_WRITERS).hash(&mut hasher);
    let files = sh.read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("python"))?;
    for script in files.iter().filter(|path| path.extension().is_some_and(|suffix| suffix == "py"))
    {
        fs::read(script)?.hash(&mut hasher);
    }
    Ok(format!("{:016x}", hasher.finish()))
}
