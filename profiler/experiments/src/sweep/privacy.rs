//! Masks credentials and prompts in everything that a sweep stores in its folder.

use faultscope_engines::recipe::Recipes;
use faultscope_text::input;
use faultscope_trace::masking::{self, Masked};
use serde::{Deserialize, Serialize};

use super::{
    plan::{Point, Work},
    template,
};

/// The first line of the journal.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct StoredWork {
    #[serde(flatten)]
    work: Work,
    /// Distinguishes masked prompts of equal length. `None` in an older journal, which is not
    /// masked.
    texts_checksum: Option<u16>,
}

impl StoredWork {
    pub fn of(work: &Work) -> Self {
        let [command, setup] = [&work.command, &work.setup].map(|words| masked(work, words));
        let trace = masked_options(&work.trace);
        let texts = Vec::from_iter([&command, &setup, &trace].into_iter().flat_map(Masked::texts));
        let texts_checksum = Some(checksum(&texts.join("\0")));
        let (trace, captures) = (trace.words[1..].to_vec(), work.captures.clone());
        let work = Work { command: command.words, setup: setup.words, trace, captures };
        Self { work, texts_checksum }
    }

    /// Masks an older journal's first line, so that it can be compared with a current one.
    pub fn masked(self) -> Self {
        if self.texts_checksum.is_some() { self } else { Self::of(&self.work) }
    }
}

/// Also knows the secret options of the files that the sweep gives to `trace --recipe`.
pub fn masked(work: &Work, words: &[String]) -> Masked {
    let options = Vec::from_iter(work.trace.iter().flat_map(|word| word.splitn(2, '=')));
    let paths = options.windows(2).filter(|pair| pair[0] == "--recipe").map(|pair| pair[1]);
    // `trace` itself refuses a file that cannot be read.
    let read = |path: &str| Recipes::parse(&input::text(path.as_ref()).ok()?, None).ok();
    let mut recipes = Recipes::default();
    paths.filter_map(read).for_each(|file| recipes.extend(file));
    Masked::with(words, &recipes.engines)
}

fn masked_options(options: &[String]) -> Masked {
    Masked::of(&[&["trace".to_owned()], options].concat())
}

/// Removes this point's credentials and prompts from text that its run printed.
pub fn scrub(work: &Work, point: &Point, printed: &str) -> String {
    [&work.command, &work.setup].into_iter().fold(printed.to_owned(), |printed, words| {
        masked(work, &template::expand(words, point).unwrap_or(words.clone())).scrub(&printed)
    })
}

/// The point with its secrets masked. Values label the rows, so they are kept unless they are
/// credentials, prompts or sentences.
pub fn shown(work: &Work, point: &Point) -> Point {
    let values = point.0.iter().map(|(axis, value)| {
        let alone = masked_options(&["--model".to_owned(), value.clone()]).words.remove(2);
        let is_private = alone != *value || fills_private_word(work, point, axis, value);
        match is_private && !masking::has_placeholder(value) {
            true => (axis.clone(), format!("<secret> {:04x}", checksum(value))),
            false => (axis.clone(), value.clone()),
        }
    });
    Point(values.collect())
}

/// Whether the value is substituted into a credential or a prompt. A small number is only a count,
/// as in `{input:words}`, and so is not private.
fn fills_private_word(work: &Work, point: &Point, axis: &str, value: &str) -> bool {
    let is_count = value.len() <= 5 && value.bytes().all(|byte| byte.is_ascii_digit());
    let marked = point.0.iter().map(|(name, own)| {
        (name.clone(), if name == axis { MARK.to_owned() } else { own.clone() })
    });
    let marked = Point(marked.collect());
    !is_count
        && [&work.command, &work.setup].into_iter().any(|words| {
            template::expand(words, &marked)
                .is_ok_and(|words| masked(work, &words).is_private(MARK))
        })
}

/// Substituted for a value, to find which argument it ends up in.
const MARK: &str = "\u{1}";

/// 16 bits are too few to reveal the text.
fn checksum(text: &str) -> u16 {
    crc32fast::hash(text.as_bytes()) as u16
}
