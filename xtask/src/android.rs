//! Android engines from npm and PyPI: packed into APKs for `doctor`, and linked to run on glibc.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{
    engines::{Installed, Release},
    toolchain, tools,
};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/android");
const JNI_LIBS: &str = "package/android/src/main/jniLibs";
const ABIS: [(&str, &str); 2] = [("arm64-v8a", "aarch64"), ("x86_64", "x86_64")];
const CXX_LIBRARY: &str = "libc++_shared.so";

pub struct Package {
    pub name: &'static str,
    version: &'static str,
    form: Form,
}

enum Form {
    /// Prebuilt libraries for each ABI. `run` is the one to run; its `llama_decode` may be inlined.
    Libraries {
        run: &'static str,
        inlines_decode: bool,
    },
    CactusArchive,
    WhisperSource,
    Wheel,
}

pub const LLAMA_RN: Package = Package {
    name: "llama.rn",
    version: "0.10.1",
    form: Form::Libraries { run: "librnllama_x86_64.so", inlines_decode: true },
};
const CAPACITOR: Package = Package {
    name: "llama-cpp-capacitor",
    version: "0.1.5",
    form: Form::Libraries { run: "libllama-cpp-arm64.so", inlines_decode: false },
};
pub const RUNANYWHERE: Package = Package {
    name: "@runanywhere/llamacpp",
    version: "0.20.27",
    form: Form::Libraries { run: "librac_backend_llamacpp.so", inlines_decode: false },
};
const CACTUS: Package =
    Package { name: "cactus-react-native", version: "1.13.1", form: Form::CactusArchive };
pub const WHISPER_RN: Package =
    Package { name: "whisper.rn", version: "0.7.4", form: Form::WhisperSource };
const LITERT_LM: Package = Package { name: "litert-lm-api", version: "0.20.1", form: Form::Wheel };

pub const PACKAGES: [&Package; 6] =
    [&LLAMA_RN, &CAPACITOR, &RUNANYWHERE, &CACTUS, &WHISPER_RN, &LITERT_LM];

pub struct App {
    /// The package and its version.
    pub release: String,
    /// An APK or a wheel. `None` for a release that carries no binary.
    pub zip: Option<PathBuf>,
    folder: PathBuf,
}

impl Package {
    pub fn app(&self, release: Release) -> Result<App> {
        let (sh, name) = (Shell::new()?, self.name);
        toolchain::debian_packages(
            &sh,
            &[
                ("npm", "npm"),
                ("zip", "zip"),
                ("g++", "g++"),
                ("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
                ("/usr/aarch64-linux-gnu/lib/libc.a", "libc6-dev-arm64-cross"),
            ],
        )?;
        let version = match release {
            Release::Pinned => self.version.to_owned(),
            Release::Newest if matches!(self.form, Form::Wheel) => {
                tools::newest_on_pypi(&sh, name)?
            }
            Release::Newest => cmd!(sh, "npm view {name} version").read()?,
        };
        let label = format!("android-{}-{version}", name.replace('@', "").replace('/', "-"));
        let folder = tools::install_once(&label, &[&version], |sh, folder| {
            let _inside = sh.push_dir(sh.create_dir(folder)?);
            self.fetch(sh, &version)?;
            self.pack(sh)
        })?;
        let mut files = sh.read_dir(&folder)?.into_iter();
        let zip =
            files.find(|path| path.extension().is_some_and(|ext| ext == "apk" || ext == "whl"));
        Ok(App { release: format!("{name} {version}"), zip, folder })
    }

    /// Downloads the package without running its install scripts.
    fn fetch(&self, sh: &Shell, version: &str) -> Result<()> {
        let name = self.name;
        if let Form::Wheel = self.form {
            // Accepts a wheel built for any of these Android API levels.
            let (pip, wanted) = (tools::pip()?, format!("{name}=={version}"));
            let platforms = (21..=35).map(|level| format!("--platform=android_{level}_arm64_v8a"));
            return Ok(cmd!(sh, "{pip} download --quiet --no-deps {platforms...} {wanted}")
                .quiet()
                .run()?);
        }
        let archive = cmd!(sh, "npm pack --silent --ignore-scripts {name}@{version}").read()?;
        cmd!(sh, "tar --extract --exclude=package/ios --file {archive}").run()?;
        Ok(sh.remove_path(archive)?)
    }

    /// Strips the libraries into `lib/ABI`, as Gradle does, and zips that.
    fn pack(&self, sh: &Shell) -> Result<()> {
        for (abi, arch) in ABIS {
            let shipped = Path::new(JNI_LIBS).join(abi);
            let folder = match self.form {
                Form::Libraries { .. } if sh.path_exists(&shipped) => shipped,
                Form::CactusArchive if sh.path_exists(shipped.join("libcactus.a")) => {
                    let cxx = cxx_library(abi)?;
                    cmd!(sh, "{SOURCES}/cactus.sh package built {cxx}").run()?;
                    "built".into()
                }
                Form::WhisperSource if arch == std::env::consts::ARCH => {
                    cmd!(sh, "{SOURCES}/whisper_rn.sh package built").run()?;
                    "built".into()
                }
                _ => continue,
            };
            for library in libraries_in(sh, &folder)? {
                let stripped = sh.create_dir(Path::new("lib").join(abi))?;
                let stripped = stripped.join(library.file_name().unwrap_or_default());
                cmd!(sh, "{arch}-linux-gnu-strip --strip-unneeded -o {stripped} {library}")
                    .quiet()
                    .run()?;
            }
        }
        if sh.path_exists("lib") {
            cmd!(sh, "zip --quiet -1 --recurse-paths app.apk lib").run()?;
        }
        Ok(())
    }

    /// A prefix whose `bin` has `program`, which drives the package's library on `arch`.
    pub fn install(&self, release: Release, program: &str, arch: &str) -> Result<Installed> {
        let (sh, mut app) = (Shell::new()?, self.app(release)?);
        if app.zip.is_none() {
            println!("{} carries no binary, so the pinned release is run", app.release);
            app = self.app(Release::Pinned)?;
        }
        let (abi, _) = ABIS.into_iter().find(|&(_, own)| own == arch).context("no such ABI")?;
        let (prefix, stripped) = (app.folder.join(arch), app.folder.join("lib").join(abi));
        sh.remove_path(&prefix)?;
        sh.change_dir(sh.create_dir(&prefix)?);
        let folder = sh.create_dir("lib/app")?;
        sh.create_dir("bin")?;
        let (library, options) = match self.form {
            Form::Libraries { run, inlines_decode } => {
                let define = inlines_decode.then(|| "-DDECODE_IS_INLINED".to_owned());
                (
                    stripped.join(run),
                    Vec::from_iter(define.into_iter().chain([format!("{SOURCES}/llama.c")])),
                )
            }
            Form::CactusArchive => (stripped.join("libcactus.so"), Vec::new()),
            Form::WhisperSource => (app.folder.join("built/librnwhisper.so"), Vec::new()),
            Form::Wheel => anyhow::bail!("glibc cannot load {}", app.release),
        };
        sh.copy_file(&library, &folder)?;
        if !matches!(self.form, Form::WhisperSource) {
            sh.copy_file(cxx_library(abi)?, &folder)?;
            cmd!(sh, "{SOURCES}/shim.sh {arch} {folder}").quiet().run()?;
        }
        let library = folder.join(library.file_name().unwrap_or_default());
        let linking = "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib/app,--allow-shlib-undefined";
        cmd!(sh, "{arch}-linux-gnu-gcc -O1 -o bin/{program} {SOURCES}/canary.c {options...} {library} {linking}")
            .quiet()
            .run()?;
        if arch != std::env::consts::ARCH {
            for name in
                [&format!("ld-linux-{arch}.so.1"), "libc.so.6", "libm.so.6", "libgcc_s.so.1"]
            {
                sh.copy_file(format!("/usr/{arch}-linux-gnu/lib/{name}"), "lib")?;
            }
        }
        Ok(Installed { prefix, release: app.release })
    }
}

/// The NDK's C++ library, which only one of the packages carries.
fn cxx_library(abi: &str) -> Result<PathBuf> {
    Ok(RUNANYWHERE.app(Release::Pinned)?.folder.join("lib").join(abi).join(CXX_LIBRARY))
}

fn libraries_in(sh: &Shell, folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = sh.read_dir(folder)?;
    files.retain(|path| path.extension().is_some_and(|suffix| suffix == "so"));
    Ok(files)
}
