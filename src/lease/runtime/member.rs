//! The id by which other members know this one.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::lease::rules::record;

const FILE: &str = "member.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    member: String,
}

/// Returns the configured id, or one that is made once and kept in `data_dir`.
pub fn member_id(config: &Config) -> anyhow::Result<String> {
    if let Some(member) = &config.lease.member {
        return Ok(member.clone());
    }
    let path = config.data_dir.join(FILE);
    let shown = path.display();
    match std::fs::read(&path) {
        Ok(bytes) => match serde_json::from_slice(&bytes) {
            Ok(Stored { version: VERSION, member }) if record::is_name(&member) => Ok(member),
            _ => bail!("{shown} is damaged or from a later weir; delete it to get a new id, or set lease.member"),
        },
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // Members must never share an id, and `fastrand` is seeded only by the clock and the thread.
            let member = format!("weir-{:016x}", getrandom::u64().context("cannot make a member id")?);
            match save(&member, &config.data_dir, &path) {
                // A member that comes back under a new id only waits for its old leases to run out.
                Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                    tracing::warn!("cannot write {shown}, so the next start gets another member id: {error}");
                }
                saved => saved
                    .with_context(|| format!("cannot write {shown}; make data_dir writable, or set lease.member"))?,
            }
            Ok(member)
        }
        Err(error) => Err(error).with_context(|| format!("cannot read {shown}")),
    }
}

fn save(member: &str, folder: &Path, path: &Path) -> std::io::Result<()> {
    let stored = Stored { version: VERSION, member: member.to_owned() };
    std::fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&serde_json::to_vec_pretty(&stored)?)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}
