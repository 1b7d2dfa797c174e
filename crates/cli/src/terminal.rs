//! What standard output can show.

use std::env;
use std::io::{IsTerminal, stdout};

const NARROWEST: usize = 20;

/// The width of the output. `None` for a pipe or a file, whose lines stay whole unless `COLUMNS`
/// says otherwise.
pub fn width() -> Option<usize> {
    let chosen = env::var("COLUMNS").ok().and_then(|it| it.parse().ok());
    let real = || terminal_size::terminal_size_of(stdout()).map(|(width, _)| width.0.into());
    chosen.or_else(real).map(|it: usize| it.max(NARROWEST))
}

pub fn has_unicode() -> bool {
    let mut locales = ["LC_ALL", "LC_CTYPE", "LANG"]
        .into_iter()
        .flat_map(env::var);
    let locale = locales.find(|it| !it.is_empty()).unwrap_or_default();
    locale
        .to_ascii_lowercase()
        .replace('-', "")
        .contains("utf8")
}

#[derive(Debug, Clone, Copy)]
pub enum Style {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub fn paint(style: Style, text: &str) -> String {
    let is_refused = env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty())
        || env::var_os("TERM").is_some_and(|it| it == "dumb");
    if stdout().is_terminal() && !is_refused {
        format!("\x1b[{}m{text}\x1b[0m", style as u8)
    } else {
        text.to_owned()
    }
}

/// `text` after `first`, broken between words to fit. Further lines begin with `rest`.
pub fn wrap(first: &str, rest: &str, text: &str) -> Vec<String> {
    let options = textwrap::Options::new(width().unwrap_or(usize::MAX))
        .initial_indent(first)
        .subsequent_indent(rest)
        // An option or a path must stay in one piece, to be copied.
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::wrap(text, options)
        .into_iter()
        .map(Into::into)
        .collect()
}
