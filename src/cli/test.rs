//! `weir test`.

use std::io::Write;

use anyhow::ensure;
use clap::Args;

use super::common::Options;
use crate::config::cases;
use crate::document::problem::{ConfigError, printable};
use crate::testing;

/// The most lines that are printed for one failed test.
const MAX_LINES: usize = 40;

#[derive(Args)]
pub struct Test {
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

impl Test {
    pub fn run(self, options: &Options) -> anyhow::Result<()> {
        let config = cases::load_offline(options.path(), &options.include, &options.extensions)?;
        let filter = self.filter.unwrap_or_default();
        let chosen: Vec<_> = config.cases.iter().filter(|case| case.name.contains(&filter)).collect();
        // A job in CI that tests nothing must not pass.
        if chosen.is_empty() {
            let (message, remedy) = if config.cases.is_empty() {
                ("there are no tests".to_owned(), "add a [[test]]")
            } else {
                (format!("no test has \"{filter}\" in its name"), "leave it out to run them all")
            };
            return Err(ConfigError::about(&options.path().display().to_string(), message, remedy).into());
        }
        let mut out = std::io::stdout().lock();
        let mut failed = 0;
        for case in &chosen {
            let Err(report) = testing::cases::run(&config, case) else {
                writeln!(out, "ok      {}", printable(&case.name))?;
                continue;
            };
            failed += 1;
            writeln!(out, "FAILED  {} ({})", printable(&case.name), case.location)?;
            let report = report.to_string();
            for line in report.lines().take(MAX_LINES) {
                writeln!(out, "          {}", printable(line))?;
            }
            if let more @ 1.. = report.lines().skip(MAX_LINES).count() {
                writeln!(out, "          and {more} more line(s)")?;
            }
        }
        writeln!(out, "\n{} passed, {failed} failed", chosen.len() - failed)?;
        ensure!(failed == 0, "{failed} test(s) failed");
        Ok(())
    }
}
