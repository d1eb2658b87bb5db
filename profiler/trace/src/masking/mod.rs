//! Takes credentials and the user's own text out of a command, before it is stored or shown.
//!
//! No list of secret options can be complete, and a prompt may be any word. So a word stays only if
//! it is known to be harmless: a program, an option, a number, a path or a setting. A credential
//! becomes `<secret>`, and anything else its length. Masking a masked command changes nothing.

mod script;
#[cfg(test)]
mod tests;
mod words;

use faultscope_engines::Engines;
use words::Role;

const SECRET: &str = "<secret>";
/// Shorter words would be found all over a program's output, by chance.
const LEAST_ECHO_CHARACTERS: usize = 4;
/// The same for a word that is hidden only because it is not known, and may be quite common.
const LEAST_UNKNOWN_ECHO_CHARACTERS: usize = 8;

/// A command as it may be shown, and what was taken out of it.
#[derive(Default)]
pub struct Masked {
    pub words: Vec<String>,
    hidden: Vec<(String, Role)>,
    engines: Engines,
}

/// What the earlier words of one command say about the next.
#[derive(Clone, Copy)]
struct Place {
    role: Role,
    awaits_program: bool,
    is_shell: bool,
}

impl Place {
    const START: Self = Self { role: Role::Unknown, awaits_program: true, is_shell: false };
}

pub fn command(words: &[String]) -> Vec<String> {
    Masked::of(words).words
}

/// Whether some of this text stands for what was taken out.
pub fn has_placeholder(text: &str) -> bool {
    text.contains(SECRET) || text.contains(" characters>")
}

impl Masked {
    pub fn of(words: &[String]) -> Self {
        Self::with(words, &Engines::default())
    }

    /// Also knows the options of a user's own engines.
    pub fn with(words: &[String], engines: &Engines) -> Self {
        let mut masked = Self { engines: engines.clone(), ..Self::default() };
        let mut place = Place::START;
        masked.words = words.iter().map(|word| masked.word(word, &mut place)).collect();
        masked
    }

    /// The hidden texts that are no credentials, and so may change what the command does.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.hidden.iter().filter(|(_, role)| *role != Role::Secret).map(|(text, _)| text.as_str())
    }

    /// Whether `value` is in something that was hidden as a credential or a prompt.
    pub fn is_private(&self, value: &str) -> bool {
        let is_known = |role| matches!(role, Role::Secret | Role::Prompt | Role::PromptOrCount);
        self.hidden.iter().any(|(text, role)| is_known(*role) && text.contains(value))
    }

    /// Takes the same things out of what the command printed, since engines echo their prompts.
    pub fn scrub(&self, printed: &str) -> String {
        let mut echoes = Vec::from_iter(self.hidden.iter().filter(|(text, role)| {
            let is_known = *role != Role::Unknown;
            text.chars().count()
                >= if is_known { LEAST_ECHO_CHARACTERS } else { LEAST_UNKNOWN_ECHO_CHARACTERS }
        }));
        // One may be part of another.
        echoes.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
        echoes.into_iter().fold(printed.to_owned(), |printed, (text, role)| {
            printed.replace(text, &placeholder(text, *role))
        })
    }

    fn word(&mut self, word: &str, place: &mut Place) -> String {
        let role = std::mem::replace(&mut place.role, Role::Unknown);
        match role {
            Role::Script if !words::is_option(word) => {
                place.is_shell = false;
                return self.script(word);
            }
            // The option before may have been a flag, such as `--cache-prompt`.
            _ if words::is_surely_option(word) => {}
            Role::Secret | Role::Prompt | Role::PromptOrCount => return self.value(word, role),
            _ => {}
        }
        if let Some((name, value)) = word.split_once('=').filter(|(name, _)| words::is_name(name))
            && (role != Role::Setting
                || Role::after(name, &self.engines) != Role::Unknown
                || name.starts_with('-'))
            && !words::is_credential(word)
        {
            return format!("{name}={}", self.value(value, Role::after(name, &self.engines)));
        }
        if let Some(prompt) = words::attached_prompt(word) {
            return format!("-p{}", self.value(prompt, Role::PromptOrCount));
        }
        if words::is_option(word) {
            let takes_script = (role == Role::Script && word == "--")
                || (place.is_shell && words::is_dash_c(word));
            place.role = if takes_script { Role::Script } else { Role::after(word, &self.engines) };
            return word.to_owned();
        }
        place.is_shell = words::is_shell(word);
        if !place.awaits_program || words::is_number(word) {
            return self.value(word, role);
        }
        place.awaits_program = words::is_wrapper(word);
        match words::is_title(word) {
            true => self.script(word),
            false => self.value(word, Role::Program),
        }
    }

    fn value(&mut self, value: &str, role: Role) -> String {
        if words::stands_for_another(value) {
            return value.to_owned();
        }
        if !matches!(role, Role::Secret | Role::Prompt | Role::PromptOrCount)
            && let Some(url) = self.url(value)
        {
            return url;
        }
        if words::is_credential(value) {
            // A header's token may be echoed without the rest.
            let token = value.rsplit([' ', ':', '=']).next().unwrap_or_default();
            self.hidden.push((token.to_owned(), Role::Secret));
            return self.hide(value, Role::Secret);
        }
        let is_command =
            || self.engines.iter().any(|own| own.commands.iter().any(|name| name == value));
        let is_shown = role.shows(value) || (role == Role::Unknown && is_command());
        if is_shown { value.to_owned() } else { self.hide(value, role) }
    }

    /// Keeps the host, and a path that names a file.
    fn url(&mut self, value: &str) -> Option<String> {
        let (scheme, rest) =
            value.split_once("://").filter(|(scheme, _)| words::is_name(scheme))?;
        if rest.contains(char::is_whitespace) {
            return None;
        }
        // A password may hold any of the characters that would end the host.
        let (user, rest) = rest.rsplit_once('@').map_or((None, rest), |(a, b)| (Some(a), b));
        let (address, query) = rest.split_at(rest.find(['?', '#', ';']).unwrap_or(rest.len()));
        let (host, path) = address.split_at(address.find('/').unwrap_or(address.len()));
        let password = user.and_then(|user| user.split_once(':')).map(|(_, password)| password);
        let values = query.split('&').filter_map(|pair| Some(pair.split_once('=')?.1));
        self.hidden.extend(values.chain(password).map(|text| (text.to_owned(), Role::Secret)));
        let mut part = |text: &str, is_harmless: bool| match is_harmless {
            true => text.to_owned(),
            false => self.hide(text, Role::Secret),
        };
        let user = user.map_or(String::new(), |user| part(user, false) + "@");
        let host = part(host, words::is_host(host) && !user_may_be_query(value));
        let path = path.strip_prefix('/').map_or(String::new(), |path| {
            "/".to_owned() + &part(path, words::is_public_path(path))
        });
        let query =
            query.get(1..).map_or(String::new(), |query| format!("?{}", part(query, false)));
        Some(format!("{scheme}://{user}{host}{path}{query}"))
    }

    fn hide(&mut self, text: &str, role: Role) -> String {
        if words::stands_for_another(text) {
            return text.to_owned();
        }
        self.hidden.push((text.to_owned(), role));
        placeholder(text, role)
    }
}

/// Whether the last `@` of a URL comes after a `?`, so that what follows it may be no host.
fn user_may_be_query(url: &str) -> bool {
    url.rsplit_once('@').is_some_and(|(before, _)| before.contains('?'))
}

fn placeholder(text: &str, role: Role) -> String {
    match role {
        Role::Secret => SECRET.to_owned(),
        _ => format!("<{} characters>", text.chars().count()),
    }
}
