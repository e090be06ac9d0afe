//! `weir schema` and `weir completions`, which serve editors and shells.

use clap::Args;
use clap_complete::Shell;

use super::common::{config_json_schema, print};
use crate::config::Extensions;

pub fn print_schema(extensions: &Extensions) -> anyhow::Result<()> {
    print(config_json_schema(extensions))
}

#[derive(Args)]
pub struct Completions {
    /// The shell to complete in
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut command: clap::Command) -> anyhow::Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "weir", &mut script);
        print(script)
    }
}
