//! The commands that look after a topology's state.

use clap::Subcommand;

use super::Options;

#[derive(Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(self, _: &Options) -> anyhow::Result<()> {
        match self {}
    }
}
