//! `weir status`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::Context;
use clap::Args;

use super::Options;
use crate::admin::{Section, Status};
use crate::config::Config;

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct StatusCommand {
    /// Print JSON, as the admin port's /status gives it
    #[arg(long)]
    json: bool,
}

impl StatusCommand {
    pub async fn run(self, options: &Options) -> anyhow::Result<()> {
        // With --admin there is no need of a config, or of the secrets that it names.
        let mut admin =
            if options.admin.is_some() { Config::parse("", "", &options.overrides()?)? } else { options.load()? }.admin;
        match admin.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => admin.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => admin.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        crate::tls::crypto_provider();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build()?;
        let answer =
            async { client.get(format!("http://{admin}/status")).send().await?.error_for_status()?.text().await };
        let text =
            answer.await.with_context(|| format!("no weir answers at {admin}; --admin names another address"))?;
        let status: Status =
            serde_json::from_str(&text).ok().with_context(|| format!("what answers at {admin} is not weir"))?;
        let shown = if self.json { text } else { status.sections().iter().map(as_text).collect::<Vec<_>>().join("\n") };
        println!("{}", shown.trim_end());
        Ok(())
    }
}

fn as_text(Section { title, columns, rows, problems }: &Section) -> String {
    let head = (!rows.is_empty()).then(|| columns.iter().map(ToString::to_string).collect());
    let table: Vec<&Vec<String>> = head.iter().chain(rows).collect();
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let lines = table.iter().map(|row| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
        cells.collect::<Vec<_>>().join("  ")
    });
    let lines = lines.chain(problems.iter().cloned()).map(|line| format!("  {}", line.trim_end()));
    // A field's name comes from a schema that any producer may have registered.
    std::iter::once(title.clone()).chain(lines).map(|line| line.replace(char::is_control, " ") + "\n").collect()
}
