//! Prometheus's text format. One bad line voids a whole file, so no input can produce one.

use std::collections::BTreeMap;

use steptally_core::name::printable;

const LONGEST_LABEL_CHARS: usize = 128;

/// By Prometheus's convention it is a counter if its name ends in `_total`, and otherwise a gauge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Metric {
    /// Without `steptally_`.
    pub name: &'static str,
    pub help: &'static str,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels(BTreeMap<&'static str, String>);

impl Labels {
    /// An empty value is left out, as Prometheus takes it for no label.
    pub fn with(&self, name: &'static str, value: impl ToString) -> Self {
        let text = printable(&value.to_string());
        let text = String::from_iter(text.chars().take(LONGEST_LABEL_CHARS));
        let mut labels = self.clone();
        if !text.is_empty() {
            labels.0.insert(name, text);
        }
        labels
    }

    fn text(&self) -> String {
        let escaped = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"");
        let pairs = (self.0.iter()).map(|(name, value)| format!("{name}=\"{}\"", escaped(value)));
        match Vec::from_iter(pairs).join(",") {
            none if none.is_empty() => none,
            pairs => format!("{{{pairs}}}"),
        }
    }
}

#[derive(Debug, Default)]
pub struct Exposition(BTreeMap<Metric, BTreeMap<Labels, f64>>);

impl Exposition {
    /// What was not measured gets no series. Of two with the same labels, the later one stays.
    pub fn set(&mut self, metric: Metric, labels: &Labels, value: impl Into<Option<f64>>) {
        if let Some(value) = value.into().filter(|it| it.is_finite()) {
            (self.0.entry(metric).or_default()).insert(labels.clone(), value);
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (Metric { name, help }, series) in &self.0 {
            let kind = match name.ends_with("_total") {
                true => "counter",
                false => "gauge",
            };
            lines.push(format!("# HELP steptally_{name} {help}"));
            lines.push(format!("# TYPE steptally_{name} {kind}"));
            for (labels, value) in series {
                lines.push(format!("steptally_{name}{} {value}", labels.text()));
            }
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THINGS: Metric = Metric {
        name: "things",
        help: "Things.",
    };

    #[test]
    fn labels_that_come_out_alike_make_one_series() {
        let (mut out, none) = (Exposition::default(), Labels::default());
        let long = "é".repeat(LONGEST_LABEL_CHARS);
        out.set(THINGS, &none.with("a", format!("{long}1")), 1.0);
        out.set(THINGS, &none.with("a", format!("{long}2")), 2.0);
        out.set(THINGS, &none, 3.0);
        out.set(THINGS, &none.with("a", ""), 4.0);
        let cut = format!("steptally_things{{a=\"{long}\"}} 2");
        assert_eq!(out.lines()[2..], ["steptally_things 4", &cut]);
    }

    #[test]
    fn what_is_no_number_leaves_no_line() {
        let mut out = Exposition::default();
        for value in [None, Some(f64::NAN), Some(f64::INFINITY)] {
            out.set(THINGS, &Labels::default(), value);
        }
        assert_eq!(out.lines(), [""; 0]);
    }
}
