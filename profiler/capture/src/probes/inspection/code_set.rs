//! The files of code that are inspected together, since they may call one another.

use std::{
    collections::HashSet,
    env,
    fs::{self, File},
    path::{Path, PathBuf},
};

use faultscope_sys::symbols::Code;
use object::{Architecture, Object, elf, read::elf::Dyn};

pub struct CodeFile {
    pub path: PathBuf,
    /// For the user: its path, or its name in a zip.
    pub name: String,
    pub code: Code,
}

/// Python, JavaScript or Dalvik code, which can reach a native function only by its name.
pub struct Script {
    pub name: String,
    pub path: PathBuf,
}

impl CodeFile {
    pub fn open(path: PathBuf, name: String) -> Option<Self> {
        let code = Code::read(&File::open(&path).ok().filter(|_| path.is_file())?, 0)?;
        Some(Self { path, name, code })
    }

    /// `None` for an architecture on which faultscope does not run.
    pub fn arch(&self) -> Option<&'static str> {
        match self.code.elf()?.architecture() {
            Architecture::Aarch64 => Some("aarch64"),
            Architecture::X86_64 => Some("x86_64"),
            _ => None,
        }
    }

    /// For each library that it needs, the paths where that may be.
    fn needs(&self) -> Option<Vec<Vec<PathBuf>>> {
        let elf = self.code.elf()?;
        let (endian, data, sections) = (elf.endian(), elf.data(), elf.elf_section_table());
        let (entries, strings) = sections.dynamic(endian, data).ok()??;
        let strings = sections.strings(endian, data, strings).ok()?;
        let texts = |tag| {
            let tagged = entries.iter().filter(move |entry| entry.tag(endian) == tag);
            tagged.filter_map(|entry| str::from_utf8(entry.string(endian, strings).ok()?).ok())
        };
        let origin = self.path.parent()?.to_string_lossy();
        let own =
            texts(elf::DT_RUNPATH).chain(texts(elf::DT_RPATH)).flat_map(|list| list.split(':'));
        let own = own
            .map(|folder| folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin).into());
        let multiarch = format!("/usr/lib/{}-linux-gnu", self.arch()?);
        let usual =
            [&*origin, "/usr/local/lib", &multiarch, "/usr/lib64", "/usr/lib", "/system/lib64"];
        let folders = Vec::from_iter(
            folders_of("LD_LIBRARY_PATH").chain(own).chain(usual.map(PathBuf::from)),
        );
        let places = |name| folders.iter().map(|folder| folder.join(name)).collect();
        Some(texts(elf::DT_NEEDED).map(places).collect())
    }
}

/// The program and its plugins, and the libraries that they need, as far as those can be found.
pub fn with_libraries(program: CodeFile, plugins: impl Iterator<Item = PathBuf>) -> Vec<CodeFile> {
    let arch = program.arch();
    let open = |path: PathBuf| {
        let path = path.canonicalize().ok()?;
        let name = path.display().to_string();
        CodeFile::open(path, name).filter(|file| file.arch() == arch)
    };
    let mut pending = Vec::from_iter(plugins.filter_map(open).chain([program]));
    let (mut seen, mut files) = (HashSet::new(), Vec::new());
    while let Some(file) = pending.pop() {
        if seen.insert(file.path.clone()) {
            let needs = file.needs().into_iter().flatten();
            pending.extend(needs.filter_map(|places| places.into_iter().find_map(open)));
            files.push(file);
        }
    }
    files
}

/// `name` is a path, or a program on `PATH`.
pub fn locate(name: &Path) -> Option<PathBuf> {
    let on_path = folders_of("PATH").map(|folder| folder.join(name));
    let on_path = on_path.filter(|_| name.components().count() == 1);
    [name.to_owned()].into_iter().chain(on_path).find_map(|path| path.canonicalize().ok())
}

pub fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_file()).collect()
}

fn folders_of(variable: &str) -> impl Iterator<Item = PathBuf> {
    Vec::from_iter(env::split_paths(&env::var_os(variable).unwrap_or_default())).into_iter()
}
