//! Lines that any mailer takes for text. Names in a record are their owner's to choose, and the
//! mailer runs as SlurmUser.

use textwrap::{Options, WordSplitter};

use super::sections::{Line, Sections};

const WIDTH: usize = 76;
/// SMTP allows 998.
const LONGEST_LINE: usize = 900;
const MOST_LINES: usize = 2000;

pub fn lines(sections: Sections) -> Vec<String> {
    let filled = sections.into_iter().filter(|it| !it.is_empty());
    let broken = filled.map(|it| Vec::from_iter(it.into_iter().flat_map(broken).map(inert)));
    let mut lines = Vec::from_iter(broken).join(&String::new());
    if lines.len() > MOST_LINES {
        lines.truncate(MOST_LINES);
        lines.push("The rest is left out.".into());
    }
    lines
}

fn broken(line: Line) -> Vec<String> {
    let options = Options::new(WIDTH)
        .subsequent_indent("  ")
        // An option must stay in one piece, to be copied.
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    match line {
        Line::Unbroken(text) => vec![ascii(&text)],
        Line::Prose(text) => Vec::from_iter(
            textwrap::wrap(&ascii(&text), options)
                .into_iter()
                .map(Into::into),
        ),
    }
}

/// MailProg has no locale, and some mailers then make an attachment of a body with other bytes.
fn ascii(text: &str) -> String {
    let shown = |byte: u8| match byte {
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    text.bytes().map(shown).collect()
}

/// mailx runs a line that begins with `~` as a command, and a lone `.` can end the mail.
fn inert(mut line: String) -> String {
    if line.len() > LONGEST_LINE {
        line.replace_range(LONGEST_LINE.., " [cut short]");
    }
    if line.starts_with(|it: char| it != ' ' && !it.is_ascii_alphanumeric()) {
        line.insert(0, ' ');
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_begin_a_line_with_an_escape_or_make_one_too_long() {
        let section = vec![
            Line::Prose("~!id\n.\né".into()),
            Line::Unbroken(".".into()),
            Line::Prose(format!("{} ~!id", "x".repeat(2000))),
        ];
        let long = "x".repeat(LONGEST_LINE) + " [cut short]";
        let expected = [r" ~!id\x0a.\x0a\xc3\xa9", " .", &long, "  ~!id"];
        assert_eq!(lines(vec![section]), expected);
    }
}
