//! `weir status`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use anyhow::Context;
use clap::Args;

use super::common::Options;
use crate::admin::{Section, Status};
use crate::config::{Config, Overrides};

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
        let flags = Overrides { include: Vec::new(), ..options.overrides()? };
        let config = if options.admin.is_some() { Config::parse("", "", &flags)? } else { options.load()? };
        let mut admin = config.admin;
        match admin.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => admin.set_ip(Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => admin.set_ip(Ipv6Addr::LOCALHOST.into()),
            _ => {}
        }
        crate::tls::crypto_provider();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT).build()?;
        let request = client.get(format!("http://{admin}/status"));
        let response = async { request.send().await?.error_for_status()?.text().await }.await;
        let text = response.with_context(|| format!("no weir answers at {admin}; --admin names another address"))?;
        let status: Status =
            serde_json::from_str(&text).ok().with_context(|| format!("what answers at {admin} is not weir"))?;
        let shown =
            if self.json { text } else { status.sections().iter().map(format_section).collect::<Vec<_>>().join("\n") };
        println!("{}", shown.trim_end());
        Ok(())
    }
}

fn format_section(Section { title, columns, rows, problems }: &Section) -> String {
    let header = (!rows.is_empty()).then(|| columns.iter().map(ToString::to_string).collect());
    let table: Vec<&Vec<String>> = header.iter().chain(rows).collect();
    let width = |column: usize| table.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let table_lines = table.iter().map(|row| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("{cell:0$}", width(column)));
        cells.collect::<Vec<_>>().join("  ")
    });
    let body = table_lines.chain(problems.iter().cloned()).map(|line| format!("  {}", line.trim_end()));
    let lines = std::iter::once(title.clone()).chain(body);
    // A field's name comes from a schema that any producer may have registered.
    lines.map(|line| line.replace(char::is_control, " ") + "\n").collect()
}
