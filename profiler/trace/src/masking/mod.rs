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
/// `scrub` skips shorter texts, which would match all over a program's output by chance.
const MIN_ECHO_CHARACTERS: usize = 4;
/// The same limit for a word that was hidden only for being unknown, and may be a common one.
const MIN_UNKNOWN_ECHO_CHARACTERS: usize = 8;

/// A command as it may be shown, and what was taken out of it.
#[derive(Default)]
pub struct Masked {
    pub words: Vec<String>,
    hidden: Vec<(String, Role)>,
    engines: Engines,
}

/// Parser state: what the earlier words of a command imply about the next.
#[derive(Clone, Copy)]
struct State {
    role: Role,
    awaits_program: bool,
    is_shell: bool,
}

impl State {
    const START: Self = Self { role: Role::Unknown, awaits_program: true, is_shell: false };
}

pub fn command(words: &[String]) -> Vec<String> {
    Masked::of(words).words
}

/// Whether the text contains a placeholder that masking inserts.
pub fn has_placeholder(text: &str) -> bool {
    text.contains(SECRET) || text.contains(" characters>")
}

impl Masked {
    pub fn of(words: &[String]) -> Self {
        Self::with(words, &Engines::default())
    }

    /// Like `of`, but also recognises the options of the user's own engines.
    pub fn with(words: &[String], engines: &Engines) -> Self {
        let mut masked = Self { engines: engines.clone(), ..Self::default() };
        let mut state = State::START;
        masked.words = words.iter().map(|word| masked.word(word, &mut state)).collect();
        masked
    }

    /// The hidden texts other than credentials. Unlike a credential, they may affect the workload.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.hidden.iter().filter(|(_, role)| *role != Role::Secret).map(|(text, _)| text.as_str())
    }

    /// Whether `value` is in something that was hidden as a credential or a prompt.
    pub fn is_private(&self, value: &str) -> bool {
        let is_known = |role| matches!(role, Role::Secret | Role::Prompt | Role::PromptOrCount);
        self.hidden.iter().any(|(text, role)| is_known(*role) && text.contains(value))
    }

    /// Masks the hidden texts in the command's output too, since engines echo their prompts.
    pub fn scrub(&self, printed: &str) -> String {
        let mut echoes = Vec::from_iter(self.hidden.iter().filter(|(text, role)| {
            let is_known = *role != Role::Unknown;
            text.chars().count()
                >= if is_known { MIN_ECHO_CHARACTERS } else { MIN_UNKNOWN_ECHO_CHARACTERS }
        }));
        // Longest first, since one text may contain another.
        echoes.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
        echoes.into_iter().fold(printed.to_owned(), |printed, (text, role)| {
            printed.replace(text, &placeholder(text, *role))
        })
    }

    fn word(&mut self, word: &str, state: &mut State) -> String {
        let role = std::mem::replace(&mut state.role, Role::Unknown);
        match role {
            Role::Script if !words::is_option(word) => {
                state.is_shell = false;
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
                || (state.is_shell && words::is_dash_c(word));
            state.role = if takes_script { Role::Script } else { Role::after(word, &self.engines) };
            return word.to_owned();
        }
        state.is_shell = words::is_shell(word);
        if !state.awaits_program || words::is_number(word) {
            return self.value(word, role);
        }
        state.awaits_program = words::is_wrapper(word);
        match words::is_title(word) {
            true => self.script(word),
            false => self.value(word, Role::Program),
        }
    }

    fn value(&mut self, value: &str, role: Role) -> String {
        if words::is_placeholder(value) {
            return value.to_owned();
        }
        if !matches!(role, Role::Secret | Role::Prompt | Role::PromptOrCount)
            && let Some(url) = self.url(value)
        {
            return url;
        }
        if words::is_credential(value) {
            // An HTTP header's token may be echoed without the rest of the header.
            let token = value.rsplit([' ', ':', '=']).next().unwrap_or_default();
            self.hidden.push((token.to_owned(), Role::Secret));
            return self.hide(value, Role::Secret);
        }
        let is_command = || {
            words::may_be_command(value)
                && self.engines.iter().any(|own| own.commands.matches(value))
        };
        let is_shown = role.shows(value) || (role == Role::Unknown && is_command());
        if is_shown { value.to_owned() } else { self.hide(value, role) }
    }

    /// Masks a URL, keeping its host, and its path if that names a file. `None` if it is not a URL.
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
        if words::is_placeholder(text) {
            return text.to_owned();
        }
        self.hidden.push((text.to_owned(), role));
        placeholder(text, role)
    }
}

/// Whether a URL's last `@` follows a `?`, in which case the text after it may not be a host.
fn user_may_be_query(url: &str) -> bool {
    url.rsplit_once('@').is_some_and(|(before, _)| before.contains('?'))
}

fn placeholder(text: &str, role: Role) -> String {
    match role {
        Role::Secret => SECRET.to_owned(),
        _ => format!("<{} characters>", text.chars().count()),
    }
}
