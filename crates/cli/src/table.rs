//! Plain columns of text.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::terminal;

const GAP: &str = "  ";
/// Slurm takes no longer job name. A forged one would have every other row padded to its width.
pub const WIDEST_COLUMN: usize = 1024;

/// The first `text_columns` are aligned left, and the rest, which hold figures, right.
/// A narrow terminal gets shorter text, and then loses the last columns.
pub fn table<'a>(
    heading: impl AsRef<[&'a str]>,
    text_columns: usize,
    rows: Vec<impl AsRef<[String]>>,
) -> Vec<String> {
    long_table(heading.as_ref(), text_columns, rows.iter()).collect()
}

/// The same as [`table`], but it goes through the rows twice and keeps none of them.
pub fn long_table(
    heading: &[&str],
    text_columns: usize,
    rows: impl Iterator<Item = impl AsRef<[String]>> + Clone,
) -> impl Iterator<Item = String> {
    let layout = Layout::fit(heading, text_columns, rows.clone(), terminal::width());
    let heading = layout.line(heading);
    [heading]
        .into_iter()
        .chain(rows.map(move |it| layout.line(it.as_ref())))
}

pub struct Table<const N: usize> {
    pub heading: [&'static str; N],
    pub text_columns: usize,
    pub rows: Vec<[String; N]>,
    /// How many rows there were before the least telling were left out.
    pub total: usize,
}

impl<const N: usize> Table<N> {
    pub fn footnote(&self) -> Option<String> {
        let more = self.total - self.rows.len();
        (more > 0).then(|| format!("and {more} smaller; --json has all"))
    }

    pub fn lines(self) -> Vec<String> {
        if self.rows.is_empty() {
            return Vec::new();
        }
        let footnote = self.footnote();
        let mut lines = table(self.heading, self.text_columns, self.rows);
        lines.extend(footnote);
        lines
    }
}

struct Layout {
    widths: Vec<usize>,
    text_columns: usize,
}

impl Layout {
    fn fit(
        heading: &[&str],
        text_columns: usize,
        rows: impl IntoIterator<Item = impl AsRef<[String]>>,
        room: Option<usize>,
    ) -> Self {
        const SHORTEST_TEXT: usize = 13;
        let mut widths = Vec::from_iter(heading.iter().map(|it| it.len()));
        for row in rows {
            for (width, cell) in widths.iter_mut().zip(row.as_ref()) {
                *width = cell.width().min(WIDEST_COLUMN).max(*width);
            }
        }
        let room = room.unwrap_or(usize::MAX - GAP.len()) + GAP.len();
        while widths.iter().map(|it| it + GAP.len()).sum::<usize>() > room {
            // The first column says what the row is about, so it stays whole.
            let columns = widths.len();
            let texts = widths.iter_mut().take(text_columns).skip(1);
            match texts.filter(|it| **it > SHORTEST_TEXT).max() {
                Some(widest) => *widest -= 1,
                None if columns > 1 => drop(widths.pop()),
                None => break,
            }
        }
        Self {
            widths,
            text_columns,
        }
    }

    fn line(&self, row: &[impl AsRef<str>]) -> String {
        let mut line = String::new();
        for (column, (cell, width)) in row.iter().zip(&self.widths).enumerate() {
            let cell = shorten(cell.as_ref(), *width);
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if column < self.text_columns {
                line.extend([&*cell, &padding, GAP]);
            } else {
                line.extend([&padding, &*cell, GAP]);
            }
        }
        line.truncate(line.trim_end().len());
        line
    }
}

/// Shortens text to a width, with a `+` at the cut, as sacct does it.
pub fn shorten(text: &str, width: usize) -> std::borrow::Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 0;
    let fits = |letter: &char| {
        used += letter.width().unwrap_or(0);
        used < width
    };
    text.chars().take_while(fits).chain(['+']).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_terminal_shortens_text_and_then_drops_columns() {
        let row = ["7", "計算計算計算計算", "1 GiB"].map(String::from);
        let line = |room| {
            Layout::fit(
                &["Job", "Name", "Peak"],
                2,
                std::slice::from_ref(&row),
                room,
            )
            .line(&row)
        };
        assert_eq!(line(None), "7    計算計算計算計算  1 GiB");
        assert_eq!(line(Some(25)), "7    計算計算計算+  1 GiB");
        assert_eq!(line(Some(20)), "7    計算計算計算+");
    }
}
