//! Finds what each column of a sample holds, and whether that is still there once pipelines have run.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::detect::{self, Evidence, Hint, Hit, Kind};
use super::leaves::{Leaf, Location};

pub type Subject = (Location, Kind);

/// What one record holds.
pub struct Found<'l> {
    leaves: &'l [Leaf],
    hits: Vec<(&'l Leaf, Hit<'l>)>,
}

/// Searches the leaves of each record.
///
/// One id in ten has the right check digit for a card, so a number that has nothing else for it counts only if most
/// of its column's numbers of that length are valid too.
pub fn search(records: &[Vec<Leaf>]) -> Vec<Found<'_>> {
    let mut hints = HashMap::new();
    let mut all = Vec::new();
    for leaves in records {
        let mut hits = Vec::new();
        for leaf in leaves {
            let hint = *hints.entry(&leaf.name).or_insert_with(|| Hint::of(&leaf.name));
            hits.extend(detect::find(&leaf.text, hint).into_iter().map(|hit| (leaf, hit)));
        }
        all.push(Found { leaves, hits });
    }
    let mut seen = HashSet::new();
    let mut balances: HashMap<_, i64> = HashMap::new();
    for (leaf, hit) in all.iter().flat_map(|found| &found.hits) {
        if seen.insert((&leaf.location, hit.text)) {
            let vote = if hit.evidence == Evidence::Against { -1 } else { 1 };
            *balances.entry((&leaf.location, hit.kind as u8, hit.text.len())).or_default() += vote;
        }
    }
    for found in &mut all {
        found.hits.retain(|(leaf, hit)| match hit.evidence {
            Evidence::Certain => true,
            Evidence::Checked => balances.get(&(&leaf.location, hit.kind as u8, hit.text.len())) > Some(&0),
            Evidence::Against => false,
        });
    }
    all
}

impl Found<'_> {
    pub fn subjects(&self) -> BTreeSet<Subject> {
        self.hits.iter().map(|(leaf, hit)| (leaf.location.clone(), hit.kind)).collect()
    }

    /// Returns the subjects that a reader can still read in `delivered`: where they were, or in a leaf that is new, as
    /// after a copy, a rename or a change of case.
    pub fn subjects_in(&self, delivered: &[Leaf]) -> BTreeSet<Subject> {
        let stored: HashSet<_> = self.leaves.iter().collect();
        let (kept, new): (HashSet<_>, HashSet<_>) = delivered.iter().partition(|leaf| stored.contains(leaf));
        let new: String = new.iter().map(|leaf| leaf.text.to_lowercase() + "\n").collect();
        let clear =
            self.hits.iter().filter(|(leaf, hit)| kept.contains(leaf) || new.contains(&hit.text.to_lowercase()));
        clear.map(|(leaf, hit)| (leaf.location.clone(), hit.kind)).collect()
    }

    /// Removes the hits that `stored` has too, and those in the place of one of its own, as a mask's text is.
    pub fn remove_known(&mut self, stored: &Found) {
        let places: HashSet<_> = stored.hits.iter().map(|(leaf, _)| &leaf.location).collect();
        let texts: HashSet<_> = stored.hits.iter().map(|(_, hit)| hit.text.to_lowercase()).collect();
        self.hits.retain(|(leaf, hit)| !places.contains(&leaf.location) && !texts.contains(&hit.text.to_lowercase()));
    }
}

/// Returns in how many records each subject was found.
pub fn count(records: &[Found]) -> BTreeMap<Subject, usize> {
    let mut counts = BTreeMap::new();
    for subject in records.iter().flat_map(Found::subjects) {
        *counts.entry(subject).or_default() += 1;
    }
    counts
}
