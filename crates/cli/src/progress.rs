//! A bar on standard error, if that is a terminal and the work takes a while.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use steptally_core::name::printable;
use steptally_store::StoreError;

const QUIET_START: Duration = Duration::from_millis(500);

pub struct Progress {
    bar: ProgressBar,
    quiet_until: Instant,
}

impl Progress {
    pub fn new(steps: usize) -> Self {
        let bar = ProgressBar::with_draw_target(Some(steps as u64), ProgressDrawTarget::hidden());
        if let Ok(style) = ProgressStyle::with_template("Reading records {wide_bar} {percent}%") {
            bar.set_style(style);
        }
        Self {
            bar,
            quiet_until: Instant::now() + QUIET_START,
        }
    }

    pub fn advance(&self) {
        if self.bar.is_hidden() && Instant::now() >= self.quiet_until {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.inc(1);
    }

    pub fn skip(&self, problem: &StoreError) {
        self.bar
            .suspend(|| log::warn!("skipping {}", printable(&problem.to_string())));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::process::Command;

    use super::*;

    const QUIET_SECONDS: &str = "STEPTALLY_TEST_QUIET_SECONDS";

    /// It runs itself again under `script`, as only a process of its own can be given a terminal.
    #[test]
    fn only_long_work_shows_a_bar_and_only_where_stderr_is_a_terminal() {
        if let Ok(seconds) = env::var(QUIET_SECONDS) {
            let mut progress = Progress::new(2);
            progress.quiet_until = Instant::now() + Duration::from_secs(seconds.parse().unwrap());
            return progress.advance();
        }
        for (quiet_seconds, redirection, has_bar) in [
            ("0", "| cat", true),
            ("0", "2>&1 | cat", false),
            ("86400", "", false),
        ] {
            let again = format!(r#""$TESTS" only_long_work_shows_a_bar {redirection}"#);
            let output = Command::new("script")
                .args(["-qc", &again, "/dev/null"])
                .env("TESTS", env::current_exe().unwrap())
                .envs([
                    (QUIET_SECONDS, quiet_seconds),
                    ("SHELL", "/bin/sh"),
                    ("TERM", "xterm"),
                ])
                .output();
            let Ok(output) = output else {
                return eprintln!("skipped: needs script");
            };
            let screen = String::from_utf8_lossy(&output.stdout);
            assert!(screen.contains("1 passed"), "{screen}");
            assert_eq!(screen.contains("Reading records"), has_bar, "{screen}");
            assert_eq!(screen.contains("50%"), has_bar, "{screen}");
        }
    }
}
