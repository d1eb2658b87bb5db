//! Classifies the words of a command: by their form, and by the option that they follow.

use std::sync::LazyLock;

use faultscope_engines::{Engine, Engines};
use regex_lite::Regex;

/// Whether the whole of a text matches.
macro_rules! is {
    ($text:expr, $($pattern:literal),+ $(,)?) => {{
        static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(concat!(r"\A(?:", $($pattern),+, r")\z")).expect("the pattern is valid")
        });
        PATTERN.is_match($text)
    }};
}

/// No path or setting is longer, so a longer word is hidden without being matched.
const MAX_PLAIN_BYTES: usize = 4096;
const MAX_DIGITS: usize = 12;
const MIN_RANDOM_CHARACTERS: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Secret,
    Prompt,
    /// `-p` is a prompt to most engines, and a number of tokens to benchmarks.
    PromptOrCount,
    /// The value of an option that affects memory or speed.
    Setting,
    Program,
    /// Commands for a shell.
    Script,
    Unknown,
}

impl Role {
    /// The role of the value of the option or environment variable `name`.
    pub fn after(name: &str, engines: &Engines) -> Self {
        let plain =
            |name: &str| name.trim_start_matches('-').to_lowercase().replace(['_', '.'], "-");
        let name = plain(name);
        let is_among = |options: fn(&Engine) -> &[String]| {
            engines.iter().flat_map(options).any(|option| {
                // A long option may come as a variable, behind a prefix such as `ENGINE_ARG_`.
                name.strip_suffix(&plain(option)).is_some_and(|prefix| {
                    prefix.is_empty() || (option.starts_with("--") && prefix.ends_with('-'))
                })
            })
        };
        if is_among(|engine| &engine.secret_options)
            || is!(
                &name,
                ".*(keys?|token|secret|passw(or)?d|passphrase|credentials?|authorization|cookie)|",
                "(.*-)?(pass|pwd|auth|bearer|header|signature|dsn)",
            )
        {
            Self::Secret
        } else if name == "p" {
            Self::PromptOrCount
        } else if is!(
            &name,
            "sys|system|(.*-)?(prompt|text|message|query|question)|in-(pre|suf)fix"
        ) {
            if is!(&name, "(n|max|num)-.*") { Self::Unknown } else { Self::Prompt }
        } else if is_among(|engine| &engine.setting_options)
            || is!(
                &name,
                "m|ld-preload|",
                "(.*-)?(model|model-path|model-id|lora|dtype|devices?|",
                "backend|provider|quantization|precision|numa|mode|pooling)",
            )
        {
            Self::Setting
        } else {
            Self::Unknown
        }
    }

    /// Whether a value that does not look like a credential may be shown.
    pub fn shows(self, value: &str) -> bool {
        let is_one_word = !value.contains(char::is_whitespace);
        value.len() <= MAX_PLAIN_BYTES
            && match self {
                Self::Secret | Self::Prompt | Self::Script => false,
                Self::PromptOrCount => is!(value, r"\d{1,5}([,:+*-]\d{1,5})*"),
                Self::Program => is_one_word || is_spaced_path(value),
                Self::Setting => {
                    is_one_word || is!(value, r"[./~].*|.*\.(gguf|bin|safetensors|onnx)")
                }
                Self::Unknown => is_number(value) || is_path(value) || is_common(value),
            }
    }
}

/// Whether a word is empty, a mask, a sweep's axis or a shell variable, none of which is private.
pub fn is_placeholder(word: &str) -> bool {
    is!(word, r"|<secret>|<\d+ characters>|\{[\w-]+(:words)?\}|\$([A-Z_]*|[\d@*?$!]|\{\w+\})")
}

pub fn is_name(word: &str) -> bool {
    is!(word, r"-{0,2}[A-Za-z_][\w.+-]*") && word.len() <= 64
}

pub fn is_option(word: &str) -> bool {
    word == "--" || (word.starts_with('-') && is_name(word) && !is_credential(word))
}

/// Stricter than `is_option`: rejects a random key or a sentence that happens to begin with a dash.
pub fn is_surely_option(word: &str) -> bool {
    is!(word, "-[a-z]{1,4}|-(-[a-z]+)+")
}

/// The prompt in a word such as `-pHello`. `None` for options such as `-pg` and `-port`.
pub fn attached_prompt(word: &str) -> Option<&str> {
    word.strip_prefix("-p").filter(|rest| !is!(rest, "[a-z]{0,3}|rompt|arallel|(-[a-z]+)+"))
}

pub fn is_dash_c(word: &str) -> bool {
    is!(word, "-[a-z]{0,3}c[a-z]{0,2}|--command")
}

pub fn is_shell(word: &str) -> bool {
    is!(word, "([^ ]*/)?((ba|da|a|z|k|mk|fi)?sh|script)")
}

/// Whether the word is a wrapper or a shell keyword, which another program's name follows.
pub fn is_wrapper(word: &str) -> bool {
    is!(
        word,
        "([^ ]*/)?(env|sudo|exec|time|timeout|nice|ionice|chrt|taskset|numactl|nohup|setsid|stdbuf|",
        r"unshare|busybox)|if|then|else|while|until|do|\{|!",
    )
}

/// Whether argv[0] is a process title: a process may overwrite it with its command, or any text.
pub fn is_title(word: &str) -> bool {
    word.contains(char::is_whitespace) && !is_spaced_path(word)
}

fn is_spaced_path(word: &str) -> bool {
    is!(word, r"[./~][^\s=]*( [^\s=/-][^\s=]*)*/[^\s=/]+")
}

/// Allows a unit, a list or a range. A number with many digits is rejected: it may be an account's.
pub fn is_number(word: &str) -> bool {
    word.split(',').all(|number| {
        is!(number, r"[-+]?\.?\d[\d.:x*+e-]*(%|[A-Za-z]|ms|[kKMGT]i?B)?|0x[0-9a-fA-F]{1,8}")
            && number.bytes().filter(u8::is_ascii_digit).count() <= MAX_DIGITS
    })
}

fn is_path(word: &str) -> bool {
    is!(word, r"-|\.\.?|(\.{0,2}|~|\$\w+)/[^\s:=?]*|[\w./+-]+\.[a-z][a-z0-9]{0,10}")
}

/// Subcommands, programs, number formats and other choices that say nothing of the user.
fn is_common(word: &str) -> bool {
    is_shell(word)
        || is!(
            word,
            "run|serve|server|bench|chat|generate|text|vision|audio|image|localhost|python3?|",
            "on|off|true|false|auto|none|all|default|json|jsonl|csv|md|",
            "cpu|gpu|cuda(:[0-9])?|vulkan|metal|mmap|mlock|read|direct|dio|populate|random|sequential|",
            "(?i:(bf|fp?|float|bfloat|u?int)[0-9]{1,2}|[it]?q[0-9](_[a-z0-9]{1,3}){0,2})",
        )
}

/// A password may begin like a program's name, but is unlikely to be this plain too.
pub fn may_be_command(word: &str) -> bool {
    is!(word, "[a-z-]{1,22}")
}

pub fn is_host(host: &str) -> bool {
    is!(host, r"([\w.-]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?") && !is_credential(host)
}

/// Whether a URL's path may be shown. Some paths are secrets, as a webhook's is.
pub fn is_public_path(path: &str) -> bool {
    is!(path, r"(v\d/?)?|[\w./+-]+\.[a-z][a-z0-9]{0,10}") && !is_credential(path)
}

/// Detects a credential by its issuer's prefix, an HTTP header's name, or a random-looking run.
pub fn is_credential(word: &str) -> bool {
    let is_random = |run: &str| {
        let kinds = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
        run.len() >= MIN_RANDOM_CHARACTERS && kinds.iter().all(|is| run.as_bytes().iter().any(is))
    };
    // After a name and `=`, the value is judged alone.
    let word = word.split_once('=').filter(|(name, _)| is_name(name)).map_or(word, |parts| parts.0);
    word.len() <= MAX_PLAIN_BYTES
        && (is!(word, r"(?i)([\w-]*(authorization|key|token|cookie|secret):.*|(bearer|basic) \S+)")
            || (!word.contains(char::is_whitespace)
                && (is!(
                    word,
                    r"(.*[^\w-])?((hf_|gh[pousr]_|gsk_|r8_|AKIA|ASIA)[A-Za-z0-9]{16}|",
                    r"(sk-|sk_live_|github_pat_|glpat-|xox[abps]-|nvapi-|AIza|eyJ)[\w-]{16}).*",
                ) || is!(word, "[0-9a-fA-F]{32,}|[A-Za-z0-9+/]{39,}=*")
                    && !is!(word, "[^A-Z]*/[^A-Z]*|/([a-z]+|Users)/.*")
                    || word.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random))))
}
