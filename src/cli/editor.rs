//! `weir schema` and `weir completions`: what helps editors and shells.

use std::io::Write;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Cli;
use crate::config::json_schema;

pub fn print_schema() -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{:#}", json_schema::generate())?)
}

#[derive(Args)]
pub struct Completions {
    /// The shell to complete in
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "weir", &mut script);
        Ok(std::io::stdout().write_all(&script)?)
    }
}
