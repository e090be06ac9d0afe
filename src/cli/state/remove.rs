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

/// With the version that it belongs to, by its place in the inventory.
struct Deletion<'i>(usize, Thing<'i>);

enum Thing<'i> {
    Cuts,
    Topic(&'i str),
    Subject(&'i str),
    Group,
    Leases,
    Snapshots,
    Manifest,
}

pub fn run(session: &Session, scope: Scope, is_confirmed: bool) -> Result<()> {
    let (name, command) = (&session.topology.name, if scope == Scope::All { "clean" } else { "reset" });
    let listed = Inventory::take(session, scope)?;
    let lines = describe_all(session, &listed, scope);
    if lines.is_empty() {
        println!("Topology {name} has nothing to {command}.");
    } else {
        println!("`weir {command} {name}` deletes:");
    }
    lines.iter().for_each(|line| println!("  {line}"));
    listed.kept.iter().for_each(|kept| println!("It keeps the {kept}"));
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

fn deletions(inventory: &Inventory, scope: Scope) -> Vec<Deletion<'_>> {
    let (mut all, versions) = (Vec::new(), || inventory.versions.iter().enumerate());
    for (index, version) in versions().filter(|(_, version)| version.has_state()) {
        let cuts = (!version.cuts.by_epoch.is_empty()).then_some(Thing::Cuts);
        let things =
            cuts.into_iter().chain(version.topics.iter().map(|topic| Thing::Topic(topic))).chain([Thing::Group]);
        let things = things.chain((version.leases.count() > 0).then_some(Thing::Leases));
        all.extend(things.chain(version.has_snapshots.then_some(Thing::Snapshots)).map(|thing| Deletion(index, thing)));
    }
    all.extend(inventory.outputs.iter().map(|topic| Deletion(0, Thing::Topic(topic))));
    all.extend(inventory.subjects.iter().map(|subject| Deletion(0, Thing::Subject(subject))));
    for (index, version) in versions().filter(|(_, version)| version.history.is_some()) {
        all.push(Deletion(
            index,
            if scope == Scope::All { Thing::Topic(&version.names.manifest) } else { Thing::Manifest },
        ));
    }
    all
}

fn describe_all(session: &Session, inventory: &Inventory, scope: Scope) -> Vec<String> {
    let describe = |Deletion(version, thing): &Deletion| thing.describe(session, &inventory.versions[*version]);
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
    for (done, Deletion(index, thing)) in all.iter().enumerate() {
        let (version, what) = (&inventory.versions[*index], thing.describe(session, &inventory.versions[*index]));
        leases.iter_mut().try_for_each(|lease| session.tend(lease, || format!("deleting the {what}")))?;
        thing.delete(session, inventory, version, &mut leases[*index])?;
        eprintln!("deleted the {what} ({} of {})", done + 1, all.len());
    }
    Ok(())
}

impl Thing<'_> {
    fn describe(&self, session: &Session, Version { names, cuts, .. }: &Version) -> String {
        match self {
            Self::Cuts => format!("cuts {:?} of {}", Vec::from_iter(cuts.by_epoch.keys()), names.prefix),
            Self::Topic(topic) => format!("topic {topic}"),
            Self::Subject(subject) => format!("subject {subject}"),
            Self::Group => format!("group {}", names.prefix),
            Self::Leases => format!("leases and heartbeats of {} in {}", names.prefix, session.config.lease.topic),
            Self::Snapshots => format!("folder {}", names.snapshots(session.config).display()),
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
            Self::Topic(topic) => session.topics.delete(topic),
            Self::Subject(subject) => {
                let registry = inventory.registry.as_ref().context("the config names no registry")?;
                let deleted = tokio::runtime::Handle::current().block_on(registry.delete_subject(subject));
                deleted.with_context(|| format!("cannot delete the subject {subject}"))
            }
            Self::Group => session.topics.delete_group(&names.prefix),
            Self::Leases => Ok(lease.erase(&version.leases)?),
            Self::Snapshots => {
                let folder = names.snapshots(session.config);
                std::fs::remove_dir_all(&folder).with_context(|| format!("cannot delete {}", folder.display()))
            }
            Self::Manifest => session.note(lease, names, Note::Reset(true)),
        }
    }
}
