//! Columns as sacct lays them out: of fixed widths, or between delimiters.

use unicode_width::UnicodeWidthStr;

use crate::fields::{Column, Field};
use crate::table::{WIDEST_COLUMN, shorten};

/// `ending` is what `-p` adds and `-P` leaves out.
pub fn delimited(cells: &[impl AsRef<str>], delimiter: &str, has_ending: bool) -> String {
    // No cell holds the delimiter's first letter, so none can hold or complete a delimiter.
    let first: String = delimiter.chars().take(1).collect();
    let escaped: String = first.bytes().map(|it| format!("\\x{it:02x}")).collect();
    let cells = cells.iter().map(|it| it.as_ref().replace(&first, &escaped));
    let ending = has_ending.then(String::new);
    Vec::from_iter(cells.chain(ending)).join(delimiter)
}

/// A column without a width is as wide as its widest cell.
pub fn aligned(columns: &[Column], rows: &[Vec<String>], has_header: bool) -> Vec<String> {
    let layout = |(place, column): (usize, &Column)| match column.width {
        Some(width) => (width.unsigned_abs() as usize, width < 0),
        None => {
            let widest = rows.iter().map(|it| it[place].width()).max().unwrap_or(0);
            let is_left = matches!(column.field, Field::JobId | Field::JobIdRaw);
            (widest.clamp(column.title.len(), WIDEST_COLUMN), is_left)
        }
    };
    let layouts: Vec<(usize, bool)> = columns.iter().enumerate().map(layout).collect();
    let line = |cells: &Vec<String>| {
        let padded = cells.iter().zip(&layouts).map(|(cell, &(width, is_left))| {
            let cell = shorten(cell, width);
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            if is_left {
                format!("{cell}{padding}")
            } else {
                format!("{padding}{cell}")
            }
        });
        Vec::from_iter(padded).join(" ").trim_end().to_owned()
    };
    let titles = columns.iter().zip(&layouts);
    let titles = titles.map(|(column, (width, _))| column.title.chars().take(*width).collect());
    let header = [
        titles.collect(),
        layouts.iter().map(|it| "-".repeat(it.0)).collect(),
    ];
    header
        .iter()
        .filter(|_| has_header)
        .chain(rows)
        .map(line)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_forges_a_column() {
        assert_eq!(delimited(&["a|b", ""], "|", true), r"a\x7cb||");
        for delimiter in ["|", "||", ", ", "│", "-x"] {
            let first: String = delimiter.chars().take(1).collect();
            let line = delimited(&[delimiter, &first, "x"], delimiter, false);
            let cells: Vec<&str> = line.split(delimiter).collect();
            assert_eq!((cells.len(), cells[2]), (3, "x"), "{line}");
        }
    }
}
