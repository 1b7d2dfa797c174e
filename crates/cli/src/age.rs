//! How old a record must be for `prune` to remove it.

use crate::moment;
use crate::span::Span;

#[derive(Debug, Clone)]
pub struct Age {
    /// Unix time.
    pub before_ms: u64,
    /// `None` if a date was given.
    span: Option<Span>,
    typed: String,
}

impl Age {
    /// A bare number is refused, as a mistake about its unit would delete records. So is a date
    /// without its year.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const FORMS: &str =
            "write an age with its unit, such as 90d, 3months or 1y, or a date such as 2026-03-01";
        let (typed, now) = (text.trim().to_owned(), moment::now());
        let span = Span::parse(&typed).filter(|_| typed.parse::<f64>().is_err());
        let is_date = typed.split('-').count() > 2 && typed.find('-') == Some(4);
        let before_ms = match span {
            // An age beyond the calendar is older than any record.
            Some(span) => span.from(&now, -1).map_or(0, |it| it.max(0) as u64),
            None if is_date || typed.starts_with("now-") => moment::parse(&typed).or(Err(FORMS))?,
            None => return Err(FORMS),
        };
        if before_ms > moment::now().timestamp().as_millisecond() as u64 {
            return Err("that date is still to come, so every record would go");
        }
        let span = span.or_else(|| Span::parse(typed.strip_prefix("now-")?));
        Ok(Self {
            before_ms,
            span,
            typed,
        })
    }

    /// `2026-03-01T14:30:00, 90 days ago`
    pub fn cut_off(&self) -> String {
        let date = moment::local(self.before_ms).unwrap_or_default();
        match self.span {
            Some(span) => format!("{date}, {span} ago"),
            None => date,
        }
    }

    /// For an age that is often misread.
    pub fn reading(&self) -> Option<String> {
        let span = self.span.filter(|it| it.has_lone_m)?;
        let count = self.typed.trim_end_matches(['m', 'M', ' ']);
        Some(format!(
            "{} means {span}; for months, write {count}months",
            self.typed
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_needs_a_unit_and_a_date_its_year() {
        for good in [
            "2d",
            "1-12:00:00",
            "3months",
            "1y",
            "2020-03-01",
            "2020-03-01T14:30:00",
            "now-9days",
            "9999999y",
        ] {
            assert!(Age::parse(good).is_ok(), "{good}");
        }
        for bad in [
            "90",
            "1.5",
            "-1d",
            "0301",
            "03/01",
            "today",
            "9999-01-01",
            "",
        ] {
            assert!(Age::parse(bad).is_err(), "{bad}");
        }
    }
}
