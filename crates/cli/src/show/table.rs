//! Plain columns of text.

/// The first `text_columns` are aligned left, and the rest, which hold figures, right.
pub fn table<const N: usize>(
    heading: [&str; N],
    text_columns: usize,
    rows: Vec<[String; N]>,
) -> Vec<String> {
    let rows: Vec<[String; N]> = [heading.map(str::to_owned)]
        .into_iter()
        .chain(rows)
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .enumerate()
            .map(|(column, (cell, width))| {
                if column < text_columns {
                    format!("{cell:<width$}")
                } else {
                    format!("{cell:>width$}")
                }
            });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
