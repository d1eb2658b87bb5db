//! What is known of an engine besides its functions: its files, its options and its advice.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::BUILT_IN;

/// The `[engine]` and `[advice]` tables of one file. Traces store it, so keep the field names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Engine {
    pub name: String,
    /// The name to use in messages, if it differs from `name`.
    pub title: Option<String>,
    /// Its program names, which a stored command keeps even behind an unknown wrapper.
    pub commands: Patterns,
    /// Loading one of these identifies an engine that has no function to probe.
    pub libraries: Patterns,
    /// Loading one of these shows that it may compute on a GPU.
    pub gpu_libraries: Patterns,
    /// The model formats that it reads, as a report names them.
    pub formats: Vec<String>,
    /// Its weight files, for those that have no known format's header or suffix.
    pub weight_files: Patterns,
    /// Packed weights that it writes, and then maps in place of its model.
    pub cache_files: Patterns,
    pub cache_formats: Vec<String>,
    /// Files that mark a folder as holding a model.
    pub folder_files: Vec<String>,
    /// Models that it reads into memory whatever its settings.
    pub never_maps: Patterns,
    /// `NAME=value`, by which `pin` keeps it from copying weights that would not fit.
    pub stop_copying_variable: Option<String>,
    /// Whether every batch is of a text request, even before a prompt has shown that.
    pub generates_text: bool,
    /// Whether, without a cache file, it packs its weights during its first steps.
    pub packs_while_working: bool,
    /// Options whose values are credentials.
    pub secret_options: Vec<String>,
    /// Options whose values affect memory or speed, and so are stored unmasked.
    pub setting_options: Vec<String>,
    /// The programs and libraries that hold the text of its options, which shows what a release has.
    pub option_files: Patterns,
    /// How many tokens it computes at once, unless an option says otherwise.
    pub batch_tokens: Option<u64>,
    /// The spellings of each [`Setting`]'s option, by its key in `[options]`.
    pub options: BTreeMap<String, Vec<String>>,
    /// The engine's ways to each [`Remedy`], by its key in `[advice]`, the newest release's first.
    pub advice: BTreeMap<String, Vec<String>>,
}

/// Makes an enum whose variants are the keys of a TOML table.
macro_rules! keys {
    ($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $variant:ident = $key:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq)]
        pub enum $name { $($(#[$note])* $variant),* }

        impl $name {
            pub(crate) const KEYS: &[&str] = &[$($key),*];
        }
    };
}

keys! {
    /// A change that a finding may advise.
    Remedy {
        /// Map the file rather than read it.
        Map = "map",
        /// Compute from the mapping rather than from a copy.
        StopCopying = "stop_copying",
        /// Keep the copy, and no mapping beside it.
        StopMapping = "stop_mapping",
        ShrinkHeap = "shrink_heap",
        /// Keep nothing from one request to the next.
        StopGrowth = "stop_growth",
        ShorterContext = "shorter_context",
        BypassCache = "bypass_cache",
        FewerThreads = "fewer_threads",
        /// Let it write its packed weights to a file.
        Cache = "cache",
        /// Leave out the warm-up, and any trial of loading.
        StartSooner = "start_sooner",
        KeepLoaded = "keep_loaded",
    }
}

keys! {
    /// What the size of a context depends on.
    Setting {
        ContextTokens = "context",
        BatchTokens = "batch",
        KeyType = "key_type",
        ValueType = "value_type",
    }
}

/// Case-insensitive patterns of file names, in which `*` matches any text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Patterns(pub(crate) Vec<String>);

impl Patterns {
    /// Only the last part of `path` counts.
    pub fn matches(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        self.0.iter().any(|pattern| is_like(name, pattern))
    }
}

/// Letter case does not count, and `*` in the pattern matches any text.
pub fn is_like(name: &str, pattern: &str) -> bool {
    glob_match(&pattern.to_lowercase(), &name.to_lowercase()).is_some()
}

fn glob_match(pattern: &str, name: &str) -> Option<()> {
    let Some((start, later)) = pattern.split_once('*') else {
        return (pattern == name).then_some(());
    };
    let (middle, end) = later.rsplit_once('*').unwrap_or(("", later));
    let between = name.strip_prefix(start)?.strip_suffix(end)?;
    middle.split('*').try_fold(between, |rest, part| Some(rest.split_once(part)?.1)).map(drop)
}

/// The engines that a user has described. Every look-up also searches the built-in ones, after
/// these, so a user's file can extend a built-in engine or override some of its advice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Engines(pub(crate) Vec<Engine>);

impl Engines {
    pub fn is_only_built_in(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Engine> {
        self.0.iter().chain(&BUILT_IN.engines.0)
    }

    /// Every description of the named engine, the user's first. Empty if `name` is `None`.
    pub fn named(&self, name: Option<&str>) -> impl Iterator<Item = &Engine> {
        self.iter().filter(move |engine| Some(engine.name.as_str()) == name)
    }

    /// The settings by which the engine makes this change, the newest release's first.
    pub fn ways(&self, name: Option<&str>, remedy: Remedy) -> &[String] {
        let key = Remedy::KEYS[remedy as usize];
        self.named(name).find_map(|engine| engine.advice.get(key)).map_or(&[], Vec::as_slice)
    }

    /// The value that a command gives last for a setting.
    pub fn given<'a>(
        &self,
        name: Option<&str>,
        setting: Setting,
        command: &'a [String],
    ) -> Option<&'a str> {
        let key = Setting::KEYS[setting as usize];
        let spellings = self.named(name).find_map(|engine| engine.options.get(key))?;
        let words = Vec::from_iter(command.iter().flat_map(|word| word.split([' ', '='])));
        let pair = words.windows(2).rfind(|pair| spellings.iter().any(|own| own == pair[0]))?;
        Some(pair[1])
    }

    /// Whether some engine keeps weights, packed or not, in files of this name.
    pub fn names_weights(&self, path: &str) -> bool {
        self.iter().any(|own| own.weight_files.matches(path) || own.cache_files.matches(path))
    }

    pub fn is_cache(&self, path: &str, format: Option<&str>) -> bool {
        self.iter().any(|engine| {
            engine.cache_files.matches(path)
                || engine.cache_formats.iter().any(|own| Some(own.as_str()) == format)
        })
    }
}

impl Engine {
    pub fn reads(&self, format: Option<&str>) -> bool {
        self.formats.iter().any(|own| Some(own.as_str()) == format)
    }
}

/// The words of a setting that are long options.
pub fn long_options(setting: &str) -> impl Iterator<Item = &str> {
    setting.split([' ', ',', '(', ')']).filter(|word| word.starts_with("--"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recipe::Recipes;

    #[test]
    fn a_star_stands_for_any_text_in_a_files_name() {
        let matches = |pattern: &str, path| Patterns(vec![pattern.to_owned()]).matches(path);
        assert!(matches("*.pack", "/a/B.PACK") && matches("a*b*c*", "a-b-c") && matches("a", "a"));
        assert!(!matches("*dir*", "/dir/file") && !matches("ab*ba", "aba") && !matches("a", "ab"));
    }

    #[test]
    fn a_users_file_replaces_only_the_advice_that_it_gives() {
        let text = "[engine]\nname = 'llama.cpp'\n[advice]\nfewer_threads = '--threads'";
        let engines = Recipes::parse(text, None).unwrap().engines;
        let setting = |remedy| engines.ways(Some("llama.cpp"), remedy).first().map(String::as_str);
        assert_eq!(setting(Remedy::FewerThreads), Some("--threads"));
        assert_eq!(setting(Remedy::StopCopying), Some("--no-repack"));
        assert!(engines.ways(None, Remedy::StopCopying).is_empty());
    }
}
