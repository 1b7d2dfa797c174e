//! A table of a page, as `tables.html` takes it.

use crate::table::Table;

pub struct Section {
    pub title: &'static str,
    pub heading: Vec<&'static str>,
    pub text_columns: usize,
    pub rows: Vec<Vec<String>>,
    pub footnote: Option<String>,
}

impl Section {
    pub fn of<const N: usize>(title: &'static str, table: Table<N>) -> Option<Self> {
        (!table.rows.is_empty()).then(|| Self {
            title,
            heading: table.heading.into(),
            text_columns: table.text_columns,
            footnote: table.footnote(),
            rows: table.rows.into_iter().map(Vec::from).collect(),
        })
    }
}
