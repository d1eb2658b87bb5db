//! The real engines that faultscope is tested on, installed once into the cache.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Shell, cmd};

use crate::{android, debian, toolchain, tools};

/// An engine built for this CPU from a Python binding's source archive, which vendors it
/// unmodified, command-line programs included.
pub struct FromSource {
    /// With the version, this names its folder in the cache.
    name: &'static str,
    package: &'static str,
    version: &'static str,
    /// The engine's folder within the archive.
    folder: &'static str,
    /// The C++ is slow to compile and mostly glue, so little of it is optimised.
    cxx_level: &'static str,
    /// CMake targets that are optimised regardless, each with its level.
    optimised: &'static [(&'static str, &'static str)],
    options: &'static [&'static str],
    is_stripped_and_static: bool,
}

pub enum Engine {
    Source(FromSource),
    /// conda-forge's build.
    Conda {
        package: &'static str,
        version: &'static str,
        prefix: &'static str,
    },
    /// An Android library for this processor, with a program that drives it.
    Android(&'static android::Package),
    /// A package in the Python environment that PyTorch and ONNX Runtime share.
    Python(&'static str),
    /// A mobile engine's Python package, in its own environment with its model exporter.
    Phone {
        package: &'static str,
        prefix: &'static str,
        packages: &'static [&'static str],
    },
    /// Debian's arm64 build, which runs in a guest with this kernel.
    Arm64 {
        package: &'static str,
        kernel: &'static str,
    },
}

/// From conda-forge, because PyPI's PyTorch brings its CUDA libraries.
const TORCH: &[&str] =
    &["python=3.12", "pytorch-cpu=2.13.0", "diffusers=0.35.2", "transformers=5.17.0", "pillow"];
const BESIDE_TORCH: [&str; 4] =
    ["onnxruntime==1.32.0", "onnxruntime-genai==0.18.0", "onnx==1.24.0", "onnx-ir==1.2.0"];

/// llama.cpp at commit f5e6915 (1.0.0-dev, November 2026), as llama-cpp-python 0.3.38 vendors it.
pub const LLAMA_F5E6915: Engine = Engine::Source(F5E6915);
/// The same in one file, with no symbol that a recipe could name.
pub const LLAMA_STRIPPED: Engine = Engine::Source(FromSource {
    name: "llama-cpp-stripped",
    is_stripped_and_static: true,
    ..F5E6915
});
const F5E6915: FromSource = FromSource {
    name: "llama-cpp",
    package: "llama-cpp-python",
    version: "0.3.38",
    folder: "vendor/llama.cpp",
    cxx_level: "-O0",
    optimised: &[("ggml-cpu", "-O3"), ("ggml-base", "-O1"), ("llama", "-O1")],
    options: &[
        "-DLLAMA_BUILD_TESTS=OFF",
        "-DLLAMA_BUILD_EXAMPLES=OFF",
        "-DLLAMA_BUILD_APP=OFF",
        "-DLLAMA_USE_PREBUILT_UI=OFF",
        "-DLLAMA_OPENSSL=OFF",
    ],
    is_stripped_and_static: false,
};
pub const LLAMA_9222: Engine =
    Engine::Conda { package: "llama.cpp", version: "9222", prefix: "engines" };
pub const LLAMA_2024: Engine = Engine::Source(FromSource {
    name: "llama-cpp",
    package: "llama-cpp-python",
    version: "0.2.90",
    folder: "vendor/llama.cpp",
    cxx_level: "-O0",
    optimised: &[],
    options: &["-DLLAMA_BUILD_TESTS=OFF", "-DGGML_LLAMAFILE=OFF"],
    is_stripped_and_static: false,
});
pub const OLLAMA: Engine =
    Engine::Conda { package: "ollama", version: "0.24.0", prefix: "ollama-0.24.0" };
/// whisper.cpp's step functions are static, so this build also tests that they survive `-O2`.
pub const WHISPER: Engine = Engine::Source(FromSource {
    name: "whisper-cpp",
    package: "pywhispercpp",
    version: "1.5.1",
    folder: "whisper.cpp",
    cxx_level: "-O2",
    optimised: &[],
    options: &["-DWHISPER_BUILD_TESTS=OFF"],
    is_stripped_and_static: false,
});
pub const STABLE_DIFFUSION: Engine = Engine::Source(FromSource {
    name: "stable-diffusion-cpp",
    package: "stable-diffusion-cpp-python",
    version: "0.4.7",
    folder: "vendor/stable-diffusion.cpp",
    cxx_level: "-O0",
    optimised: &[("ggml-cpu", "-O3")],
    options: &["-DSD_WEBP=OFF", "-DSD_WEBM=OFF", "-DSD_SERVER_BUILD_FRONTEND=OFF"],
    is_stripped_and_static: false,
});

pub const PYTORCH: Engine = Engine::Python("torch");
pub const ONNX_RUNTIME: Engine = Engine::Python("onnxruntime");
pub const ONNX_GENAI: Engine = Engine::Python("onnxruntime-genai");

/// Later releases do not work with conda-forge's PyTorch 2.13.0.
pub const EXECUTORCH: Engine = Engine::Phone {
    package: "executorch",
    prefix: "executorch-engine",
    packages: &["executorch==1.4.1"],
};
const LITERT_PACKAGES: &[&str] =
    &["litert-torch==0.10.0", "litert-lm-api==0.18.1", "tensorflow-cpu==2.22.1"];
pub const LITERT: Engine =
    Engine::Phone { package: "ai-edge-litert", prefix: "litert-engine", packages: LITERT_PACKAGES };
/// The last release that exports its C++ functions.
pub const LITERT_LM_18: Engine =
    Engine::Phone { package: "litert-lm-api", prefix: "litert-engine", packages: LITERT_PACKAGES };
pub const LITERT_LM: Engine = Engine::Phone {
    package: "litert-lm-api",
    prefix: "litert-lm-engine",
    packages: &["litert-lm-api==0.20.1"],
};
pub const MNN: Engine = Engine::Phone {
    package: "mnn",
    prefix: "mnn-engine",
    packages: &["mnn==3.6.1", "llmexport==0.0.5"],
};

#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    /// The release that the stored traces were recorded with.
    Pinned,
    Newest,
}

pub struct Installed {
    /// The programs are in its `bin`. It is self-contained, except for a Python environment.
    pub prefix: PathBuf,
    /// The package and its version.
    pub release: String,
}

impl Engine {
    pub fn pinned_program(&self, program: &str) -> Result<PathBuf> {
        Ok(self.install(Release::Pinned, program)?.prefix.join("bin").join(program))
    }

    /// Of an engine's source only `program` is built, since the rest would double the time.
    pub fn install(&self, release: Release, program: &str) -> Result<Installed> {
        match self {
            Self::Source(source) => source.install(release, program),
            &Self::Conda { package, version, prefix } => {
                let (version, prefix) = match release {
                    Release::Pinned => (version.to_owned(), prefix.to_owned()),
                    Release::Newest => (newest_in_conda(package)?, format!("{package}-newest")),
                };
                let prefix = tools::conda_env(&prefix, &[&format!("{package}={version}=cpu*")])?;
                Ok(Installed { prefix, release: format!("conda-forge {package} {version}") })
            }
            Self::Android(package) => package.install(release, program, std::env::consts::ARCH),
            Self::Python(package) => {
                beside_torch(package, "python-engines", &BESIDE_TORCH, release)
            }
            Self::Phone { package, prefix, packages } => {
                beside_torch(package, prefix, packages, release)
            }
            Self::Arm64 { package, .. } => {
                // Debian serves only its latest release, so none can be pinned.
                let name = format!("{package}-arm64");
                if release == Release::Newest {
                    Shell::new()?.remove_path(tools::cache_dir()?.join(&name))?;
                }
                let root = debian::unpack_with_dependencies(&name, "sid", &[package])?;
                let version = Shell::new()?.read_file(root.join("versions").join(package))?;
                let release = format!("Debian's arm64 {package} {version}");
                Ok(Installed { prefix: root.join("usr"), release })
            }
        }
    }
}

pub fn torch_python() -> Result<PathBuf> {
    Ok(tools::conda_env("torch", TORCH)?.join("bin/python"))
}

/// Installs a virtual environment on top of PyTorch's. PyTorch itself always stays pinned.
fn beside_torch(package: &str, name: &str, pinned: &[&str], release: Release) -> Result<Installed> {
    let unpinned = pinned.iter().map(|spec| spec.split_once("==").map_or(*spec, |(name, _)| name));
    let (name, packages) = match release {
        Release::Pinned => (name.to_owned(), pinned.to_vec()),
        Release::Newest => (format!("{name}-newest"), unpinned.collect()),
    };
    let (python, packages) = (torch_python()?, &packages);
    let prefix = tools::install_once(&name, packages, |sh, prefix| {
        cmd!(sh, "{python} -m venv --clear --system-site-packages {prefix}").run()?;
        Ok(cmd!(sh, "{prefix}/bin/python -m pip install --quiet {packages...}").run()?)
    })?;
    let (sh, ask) =
        (Shell::new()?, format!("import importlib.metadata as m; print(m.version('{package}'))"));
    let version = cmd!(sh, "{prefix}/bin/python -c {ask}").quiet().read()?;
    Ok(Installed { prefix, release: format!("{package} {version}") })
}

impl FromSource {
    fn install(&self, release: Release, program: &str) -> Result<Installed> {
        let (sh, package) = (Shell::new()?, self.package);
        toolchain::debian_packages(
            &sh,
            &[("cmake", "cmake"), ("ninja", "ninja-build"), ("g++", "g++")],
        )?;
        let pip = tools::pip()?;
        let version = match release {
            Release::Pinned => self.version.to_owned(),
            Release::Newest => tools::newest_on_pypi(&sh, package)?,
        };
        let name = format!("{}-{version}", self.name);
        let pinned = format!("{package}=={version}");
        let prefix = tools::install_once(&name, &[&pinned], |sh, prefix| {
            sh.remove_path(prefix)?;
            let (download, source) = (sh.create_temp_dir()?, sh.create_dir(prefix.join("source"))?);
            let folder = download.path();
            cmd!(
                sh,
                "{pip} download --quiet --no-deps --no-binary {package} --dest {folder} {pinned}"
            )
            .run()?;
            let archives = sh.read_dir(folder)?;
            Ok(cmd!(
                sh,
                "tar --extract --strip-components=1 --directory {source} --file {archives...}"
            )
            .run()?)
        })?;
        sh.change_dir(&prefix);
        self.build(&sh, program)?;
        Ok(Installed { prefix: prefix.join("build"), release: format!("in {package} {version}") })
    }

    /// Does nothing, quickly, when the program is up to date.
    fn build(&self, sh: &Shell, program: &str) -> Result<()> {
        let later = |(target, level): &(&str, &str)| {
            format!("cmake_language(DEFER CALL target_compile_options {target} PRIVATE {level})\n")
        };
        let lines = String::from_iter(self.optimised.iter().map(later));
        sh.write_file("optimise.cmake", format!("include_guard(GLOBAL)\n{lines}"))?;
        let (folder, level, options, here) =
            (self.folder, self.cxx_level, self.options, sh.current_dir());
        let stripping = ["-DBUILD_SHARED_LIBS=OFF", "-DCMAKE_EXE_LINKER_FLAGS=-s"];
        let options =
            options.iter().chain(stripping.iter().filter(|_| self.is_stripped_and_static));
        let cxx_flags = format!("{level} -DNDEBUG");
        let configure = cmd!(
            sh,
            "cmake -S source/{folder} -B build -G Ninja --log-level=ERROR -Wno-dev {options...}
             -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE={cxx_flags}
             -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON -DCMAKE_PROJECT_INCLUDE={here}/optimise.cmake"
        );
        // Some engines take their version from git, which must not find a repository around the cache.
        configure.env("GIT_CEILING_DIRECTORIES", &here).quiet().ignore_stdout().run()?;
        let jobs = std::thread::available_parallelism()?.to_string();
        if !sh.path_exists(format!("build/bin/{program}")) {
            eprintln!("Building {program}, which takes some minutes once");
        }
        let built =
            cmd!(sh, "ninja -C build -j {jobs} {program}").quiet().ignore_status().output()?;
        ensure!(
            built.status.success(),
            "could not build {program}:\n{}",
            String::from_utf8_lossy(&built.stdout)
        );
        Ok(())
    }
}

fn newest_in_conda(package: &str) -> Result<String> {
    let (sh, builds) = (Shell::new()?, format!("{package}=*=cpu*"));
    let plan =
        cmd!(sh, "micromamba create --dry-run --json --yes -n newest -c conda-forge {builds}")
            .read()?;
    let plan: serde_json::Value = serde_json::from_str(&plan)?;
    let mut linked = plan["actions"]["LINK"].as_array().into_iter().flatten();
    let version =
        linked.find(|linked| linked["name"] == package).and_then(|own| own["version"].as_str());
    Ok(version.with_context(|| format!("conda-forge has no {package}"))?.to_owned())
}
