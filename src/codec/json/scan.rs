//! The scanner: checks a datum, and notes where the probed values lie.

use super::embedded::{JsonText, Scope};
use super::evidence::{Evidence, is_vacant};
use super::machine::{IGNORE, Machine, NodeId, OPAQUE, StepId};
use super::site::{Met, Site};
use super::sniff::may_hold_json;
use super::syntax::{Head, Next, byte, expect, finish, first_token, head, open, proceed, skip, token, unquote};
use super::{Checked, Problem, spend};

/// A site, and the edit that it may get.
const SITE_COST: usize = 80;

/// Walks datums, and gathers the sites of each probe in the order of the rows.
pub struct Walk<'a, 'm> {
    machine: &'m mut Machine,
    pub sites: Vec<Vec<Site>>,
    pub texts: Vec<JsonText>,
    /// Of the machine's tracked paths, in the datum at hand.
    pub evidence: Vec<Evidence>,
    pub room: usize,
    text: &'a str,
    row: u32,
    unescaped: String,
}

impl<'a, 'm> Walk<'a, 'm> {
    pub fn new(machine: &'m mut Machine, rows: usize, room: usize) -> Self {
        let sites = (0..machine.probe_count()).map(|_| Vec::with_capacity(rows)).collect();
        let evidence = vec![Evidence::default(); machine.tracked.len()];
        Self { machine, sites, texts: Vec::new(), evidence, room, text: "", row: 0, unescaped: String::new() }
    }

    /// Gives the datum's value, without the white space around it.
    #[inline]
    pub fn datum(&mut self, row: u32, datum: &'a str, max_nesting: usize) -> Checked<&'a str> {
        let root = self.machine.start()?;
        let value = self.document(root, row, datum, max_nesting)?;
        for index in 0..self.evidence.len() {
            let evidence = std::mem::take(&mut self.evidence[index]);
            if evidence.is_entered && !evidence.is_satisfied() {
                let (probe, path) = self.machine.tracked[index];
                let origin = Some(path as u32);
                self.note(probe, Site { row, member: 0, start: 0, end: 0, met: Met::Nothing, origin, is_flat: false })?;
            }
        }
        Ok(value)
    }

    /// Walks a whole text, and gives its value.
    #[inline]
    pub fn document(&mut self, step: StepId, row: u32, text: &'a str, max_nesting: usize) -> Checked<&'a str> {
        self.text = text;
        self.row = row;
        let start = first_token(text.as_bytes()).1;
        let end = self.value(step, start, start, max_nesting)?;
        finish(text.as_bytes(), end)?;
        Ok(&text[start..end])
    }

    /// Forgets the last datum, which has turned out flawed.
    #[cold]
    pub fn retract(&mut self, row: u32) {
        self.evidence.fill(Evidence::default());
        self.sites.iter_mut().for_each(|sites| sites.truncate(sites.partition_point(|site| site.row < row)));
    }

    fn note(&mut self, probe: usize, site: Site) -> Checked<()> {
        spend(&mut self.room, SITE_COST)?;
        self.sites[probe].push(site);
        Ok(())
    }

    fn value(&mut self, mut step: StepId, member: usize, start: usize, depth: usize) -> Checked<usize> {
        let bytes = self.text.as_bytes();
        let first = byte(bytes, start);
        if first == b'{' {
            step = self.machine.steps[step as usize].for_object.unwrap_or(step);
        }
        let node = self.machine.steps[step as usize].node;
        let is_flat = self.machine.steps[step as usize].is_flat;
        let end = match first {
            b'{' if node != OPAQUE => self.object(node, start, depth)?,
            b'[' if node != OPAQUE => self.array(node, start, depth)?,
            first => skip(bytes, first, start, depth)?,
        };
        let site = Site {
            row: self.row,
            member: member as u32,
            start: start as u32,
            end: end as u32,
            met: Met::Nothing,
            origin: None,
            is_flat,
        };
        if node != OPAQUE {
            self.leave(step, site, depth)?;
        }
        let step = &self.machine.steps[step as usize];
        for capture in &step.captures {
            spend(&mut self.room, SITE_COST)?;
            self.sites[capture.probe].push(Site { met: capture.met, origin: capture.origin, ..site });
        }
        step.found.iter().for_each(|path| self.evidence[*path].is_found = true);
        Ok(end)
    }

    /// Notes what the probes that pass through a value have made of it.
    #[inline(always)]
    fn leave(&mut self, step: StepId, site: Site, depth: usize) -> Checked<()> {
        let bytes = self.text.as_bytes();
        let first = byte(bytes, site.start as usize);
        let id = self.machine.steps[step as usize].node;
        let is_searched = first == b'"'
            && (may_hold_json(bytes, site.start as usize) || self.machine.nodes[id as usize].is_json_text);
        let is_vacant_text = is_searched && self.search(id, site, depth)?;
        let node = &self.machine.nodes[id as usize];
        let waypoints = &self.machine.steps[step as usize].waypoints;
        if !(waypoints.is_empty() && node.entering.is_empty()) {
            let is_vacant = is_vacant_text || is_vacant(&bytes[site.range()]);
            waypoints.iter().for_each(|waypoint| self.evidence[waypoint.path].pass(waypoint, is_vacant));
            node.entering.iter().for_each(|path| self.evidence[*path].is_entered |= !is_vacant);
        }
        if !matches!(first, b'{' | b'[' | b'n') {
            for probe in &node.scalar_takers {
                if !(is_searched && has_site_in(&self.sites[*probe], &site)) {
                    spend(&mut self.room, SITE_COST)?;
                    let origin = self.machine.selector(*probe).is_inverse().then_some(0);
                    self.sites[*probe].push(Site { met: Met::Scalar(node.declared), origin, ..site });
                }
            }
        }
        for (probe, behind) in &node.columns {
            let sites = &mut self.sites[*probe];
            if has_site_in(sites, &site) {
                continue;
            }
            let met = match first {
                b'{' => Met::Vacancy(*behind),
                b'n' => Met::DeadEnd(*behind),
                b'[' if node.allows_array => Met::DeadEnd(*behind),
                b'[' => Met::WrongShape,
                _ if node.allows_scalar => Met::DeadEnd(*behind),
                _ => Met::WrongShape,
            };
            spend(&mut self.room, SITE_COST)?;
            sites.push(Site { met, ..site });
        }
        Ok(())
    }

    /// Lets each probe look for JSON text in a string. True if that text stands for no value.
    #[inline(never)]
    fn search(&mut self, node: NodeId, site: Site, depth: usize) -> Checked<bool> {
        let mut unescaped = std::mem::take(&mut self.unescaped);
        let text = unquote(site.text(self.text), &mut unescaped);
        let mut is_vacant = false;
        for searcher in 0..self.machine.nodes[node as usize].searchers.len() {
            let node = &self.machine.nodes[node as usize];
            let place = node.place.clone();
            let (probe, positions) = &place.state[node.searchers[searcher]];
            let is_covered = place.covered.contains(probe);
            let scope = Scope { positions, is_declared: node.is_json_text, max_nesting: depth, room: self.room };
            match JsonText::search(self.machine, *probe, text, scope) {
                Ok(Some(found)) => {
                    is_vacant |= found.is_vacant();
                    self.adopt(*probe, site, found, is_covered)?;
                }
                Err(Problem::OutOfMemory) => return Err(Problem::OutOfMemory),
                // The record is bad only if it gets as far as the probe's step.
                Err(problem) if !is_covered => self.note(*probe, Site { met: Met::Broken(problem), ..site })?,
                Ok(None) | Err(_) => {}
            }
        }
        self.unescaped = unescaped;
        Ok(is_vacant)
    }

    fn adopt(&mut self, probe: usize, site: Site, found: JsonText, is_covered: bool) -> Checked<()> {
        self.evidence.iter_mut().zip(&found.evidence).for_each(|(own, inner)| own.merge(inner));
        if is_covered {
            let mut origins = Vec::new();
            found.matches(&mut |origin| origins.push(Some(origin as u32)));
            return origins
                .into_iter()
                .try_for_each(|origin| self.note(probe, Site { met: Met::Covered, origin, ..site }));
        }
        spend(&mut self.room, found.size)?;
        self.note(probe, Site { met: Met::Text(self.texts.len() as u32), ..site })?;
        self.texts.push(found);
        Ok(())
    }

    #[inline(never)]
    fn object(&mut self, node: NodeId, at: usize, depth: usize) -> Checked<usize> {
        let bytes = self.text.as_bytes();
        let (depth, mut next) = (depth.checked_sub(1).ok_or(Problem::TooDeep)?, open(bytes, at, b'}'));
        loop {
            let key = match next {
                Next::Member(at) => expect(bytes, at, b'"')?,
                Next::End(end) => return Ok(end),
            };
            let Head { after_key, has_escapes, first, start } = head(bytes, key)?;
            let step = match self.machine.member(node, &bytes[key..after_key - 1]) {
                Some(step) if !has_escapes => step,
                _ => self.machine.learn(node, unquote(&self.text[key - 1..after_key], &mut self.unescaped))?,
            };
            let end = if step == IGNORE {
                skip(bytes, first, start, depth)?
            } else {
                self.value(step, key - 1, start, depth)?
            };
            next = proceed(bytes, end, b'}')?;
        }
    }

    #[inline(never)]
    fn array(&mut self, node: NodeId, at: usize, depth: usize) -> Checked<usize> {
        let (bytes, step) = (self.text.as_bytes(), self.machine.item(node)?);
        let (depth, mut next) = (depth.checked_sub(1).ok_or(Problem::TooDeep)?, open(bytes, at, b']'));
        loop {
            let start = match next {
                Next::Member(at) => token(bytes, at).1,
                Next::End(end) => return Ok(end),
            };
            next = proceed(bytes, self.value(step, start, start, depth)?, b']')?;
        }
    }
}

/// Whether a probe has met something at or inside the value that the walk has just left.
#[inline(always)]
fn has_site_in(sites: &[Site], value: &Site) -> bool {
    let mut inside = sites.iter().rev().take_while(|site| site.row == value.row && site.start >= value.start);
    inside.any(|site| site.met != Met::Part)
}
