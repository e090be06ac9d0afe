//! `weir reset` and `weir clean`.
//!
//! A note in the manifest topic keeps members off the state from the first deletion to the last, and
//! that topic is changed last. So a run that is cut short can be repeated, and still knows what weir made.

use anyhow::{Context, Result, bail};

use super::inventory::{Inventory, Scope, Version};
use super::session::Session;
use crate::document::problem::ConfigError;
use crate::lease::CommandLease;
use crate::topology::history::Note;

/// One thing to delete.
struct Deletion<'i> {
    /// The index in the inventory of the version that it belongs to.
    version: usize,
    resource: Resource<'i>,
}

enum Resource<'i> {
    Cuts,
    Topic(&'i str),
    Subject(&'i str),
    Group,
    Leases,
    Snapshots,
    Manifest,
}

pub fn run(session: &Session, scope: Scope, is_confirmed: bool) -> Result<()> {
    let name = &session.topology.name;
    let command = if scope == Scope::All { "clean" } else { "reset" };
    let listed = Inventory::take(session, scope)?;
    let lines = describe_all(session, &listed, scope);
    if lines.is_empty() {
        println!("Topology {name} has nothing to {command}.");
    } else {
        println!("`weir {command} {name}` deletes:");
    }
    for line in &lines {
        println!("  {line}");
    }
    for kept in &listed.kept {
        println!("It keeps the {kept}");
    }
    if lines.is_empty() {
        return Ok(());
    }
    if !is_confirmed {
        bail!(ConfigError::about("weir", "nothing has been deleted".to_owned(), "add --yes to delete what is listed"));
    }

    let leases = listed.versions.iter().map(|version| session.take_lease(&version.names, command));
    let mut leases = leases.collect::<Result<Vec<_>>>()?;
    // Taking the leases may have meant waiting for another command.
    let inventory = Inventory::take(session, scope)?;
    if describe_all(session, &inventory, scope) != lines {
        bail!("topology {name} has changed since it was listed, and nothing has been deleted; try again");
    }
    delete_all(session, &inventory, scope, &mut leases)
        .with_context(|| format!("topology {name} may not start until `weir {command}` is run again and finishes"))?;
    println!("Done.");
    Ok(())
}

/// Lists the deletions in the order in which they are done.
fn deletions<'i>(inventory: &'i Inventory, scope: Scope) -> Vec<Deletion<'i>> {
    let mut deletions = Vec::new();
    let mut add = |version, resource: Resource<'i>| deletions.push(Deletion { version, resource });
    for (index, version) in inventory.versions.iter().enumerate() {
        if !version.has_state() {
            continue;
        }
        if !version.cuts.by_epoch.is_empty() {
            add(index, Resource::Cuts);
        }
        for topic in &version.topics {
            add(index, Resource::Topic(topic));
        }
        add(index, Resource::Group);
        if version.leases.count() > 0 {
            add(index, Resource::Leases);
        }
        if version.has_snapshots {
            add(index, Resource::Snapshots);
        }
    }
    for topic in &inventory.outputs {
        add(0, Resource::Topic(topic));
    }
    for subject in &inventory.subjects {
        add(0, Resource::Subject(subject));
    }
    for (index, version) in inventory.versions.iter().enumerate() {
        if version.history.is_some() {
            let manifest =
                if scope == Scope::All { Resource::Topic(&version.names.manifest) } else { Resource::Manifest };
            add(index, manifest);
        }
    }
    deletions
}

fn describe_all(session: &Session, inventory: &Inventory, scope: Scope) -> Vec<String> {
    let describe = |deletion: &Deletion| deletion.resource.describe(session, &inventory.versions[deletion.version]);
    deletions(inventory, scope).iter().map(describe).collect()
}

fn delete_all(session: &Session, inventory: &Inventory, scope: Scope, leases: &mut [CommandLease]) -> Result<()> {
    for (version, lease) in inventory.versions.iter().zip(&mut *leases) {
        if version.history.is_some() {
            session.note(lease, &version.names, Note::Removing(true))?;
        }
        session.fence_slots(lease, &version.roles)?;
    }
    let all = deletions(inventory, scope);
    for (done, deletion) in all.iter().enumerate() {
        let version = &inventory.versions[deletion.version];
        let what = deletion.resource.describe(session, version);
        for lease in &mut *leases {
            session.keep_alive(lease, || format!("deleting the {what}"))?;
        }
        deletion.resource.delete(session, inventory, version, &mut leases[deletion.version])?;
        eprintln!("deleted the {what} ({} of {})", done + 1, all.len());
    }
    Ok(())
}

impl Resource<'_> {
    fn describe(&self, session: &Session, Version { names, cuts, .. }: &Version) -> String {
        match self {
            Self::Cuts => format!("cuts {:?} of {}", Vec::from_iter(cuts.by_epoch.keys()), names.prefix),
            Self::Topic(topic) => format!("topic {topic}"),
            Self::Subject(subject) => format!("subject {subject}"),
            Self::Group => format!("group {}", names.prefix),
            Self::Leases => format!("leases and heartbeats of {} in {}", names.prefix, session.config.lease.topic),
            Self::Snapshots => format!("folder {}", names.snapshot_folder(session.config).display()),
            Self::Manifest => format!("manifest in {}", names.manifest),
        }
    }

    fn delete(
        &self,
        session: &Session,
        inventory: &Inventory,
        version: &Version,
        lease: &mut CommandLease,
    ) -> Result<()> {
        let names = &version.names;
        match self {
            Self::Cuts => version.cuts.write(lease, version.cuts.by_epoch.keys().map(|epoch| (*epoch, None))),
            Self::Topic(topic) => session.admin.delete_topic(topic),
            Self::Subject(subject) => {
                let registry = inventory.registry.as_ref().context("the config names no registry")?;
                let deleted = tokio::runtime::Handle::current().block_on(registry.delete_subject(subject));
                deleted.with_context(|| format!("cannot delete the subject {subject}"))
            }
            Self::Group => session.admin.delete_group(&names.prefix),
            Self::Leases => Ok(lease.erase(&version.leases)?),
            Self::Snapshots => {
                let folder = names.snapshot_folder(session.config);
                std::fs::remove_dir_all(&folder).with_context(|| format!("cannot delete {}", folder.display()))
            }
            Self::Manifest => session.note(lease, names, Note::Reset(true)),
        }
    }
}
