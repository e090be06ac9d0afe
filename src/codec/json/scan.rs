//! Walks a datum, to check it and to note the spans of the selected values.

use super::embedded::{JsonText, Scope};
use super::matching::automaton::{Automaton, IGNORE, NodeId, OPAQUE, StepId};
use super::matching::evidence::{Evidence, is_vacant};
use super::matching::finding::Finding;
use super::span::ValueSpan;
use super::text::error::{Checked, JsonError, spend};
use super::text::flaws::has_flawed_key;
use super::text::sniff::may_hold_json;
use super::text::syntax::{Head, Next, byte, expect, finish, first_token, head, open, proceed, skip, token, unquote};

/// The bytes that a span takes, with the edit that it may get.
const SPAN_COST: usize = 80;

/// Walks datums, and gathers the spans of each selector in the order of the rows.
pub struct Walk<'a, 'm> {
    automaton: &'m mut Automaton,
    pub spans: Vec<Vec<ValueSpan>>,
    pub texts: Vec<JsonText>,
    /// The evidence for the automaton's tracked paths, in the current datum.
    pub evidence: Vec<Evidence>,
    pub budget: usize,
    /// Whether a selector has met a value of one that it follows, in any datum.
    pub has_overlaps: bool,
    text: &'a str,
    row: u32,
    unescaped: String,
}

impl<'a, 'm> Walk<'a, 'm> {
    pub fn new(automaton: &'m mut Automaton, rows: usize, budget: usize) -> Self {
        let spans = (0..automaton.selector_count()).map(|_| Vec::with_capacity(rows)).collect();
        let evidence = vec![Evidence::default(); automaton.tracked.len()];
        Self {
            automaton,
            spans,
            texts: Vec::new(),
            evidence,
            budget,
            has_overlaps: false,
            text: "",
            row: 0,
            unescaped: String::new(),
        }
    }

    /// Walks a datum, and returns its value without the white space around it.
    #[inline]
    pub fn datum(&mut self, row: u32, datum: &'a str, max_nesting: usize) -> Checked<&'a str> {
        let root = self.automaton.start()?;
        let step = if first_token(datum.as_bytes()).0 == b'[' { root.array } else { root.other };
        let value = self.document(step, row, datum, max_nesting)?;
        for index in 0..self.evidence.len() {
            let evidence = std::mem::take(&mut self.evidence[index]);
            if evidence.is_entered && !evidence.is_satisfied() {
                let (selector_index, path) = self.automaton.tracked[index];
                let origin = Some(path as u32);
                self.note(
                    selector_index,
                    ValueSpan { row, member: 0, start: 0, end: 0, finding: Finding::NoMatch, origin, is_flat: false },
                )?;
            }
        }
        Ok(value)
    }

    /// Walks a whole text, and returns its value.
    #[inline]
    pub fn document(&mut self, step: StepId, row: u32, text: &'a str, max_nesting: usize) -> Checked<&'a str> {
        self.text = text;
        self.row = row;
        let start = first_token(text.as_bytes()).1;
        let end = self.value(step, start, start, max_nesting)?;
        finish(text.as_bytes(), end)?;
        Ok(&text[start..end])
    }

    /// Walks the text that stands in for a datum which is not UTF-8. Only the strings among its values may have flaws.
    #[cold]
    pub fn flawed_datum(&mut self, row: u32, text: &'a str, datum: &[u8], max_nesting: usize) -> Checked<&'a str> {
        spend(&mut self.budget, text.len())?;
        let value = match self.datum(row, text, max_nesting) {
            Err(JsonError::Syntax | JsonError::TrailingBytes) => return Err(JsonError::NotUtf8),
            walked => walked?,
        };
        if has_flawed_key(datum) {
            return Err(JsonError::NotUtf8);
        }
        // JSON text is written anew, and would keep the stand-ins.
        for span in self.spans.iter_mut().flat_map(|spans| spans.iter_mut().rev().take_while(|span| span.row == row)) {
            if matches!(span.finding, Finding::Text(_)) && str::from_utf8(&datum[span.range()]).is_err() {
                span.finding = Finding::Broken(JsonError::NotUtf8);
            }
        }
        Ok(value)
    }

    /// Forgets the last datum, which has turned out to have an error.
    #[cold]
    pub fn retract(&mut self, row: u32) {
        self.evidence.fill(Evidence::default());
        for spans in self.spans.iter_mut() {
            spans.truncate(spans.partition_point(|span| span.row < row));
        }
    }

    fn note(&mut self, selector_index: usize, span: ValueSpan) -> Checked<()> {
        spend(&mut self.budget, SPAN_COST)?;
        self.spans[selector_index].push(span);
        Ok(())
    }

    fn value(&mut self, mut step: StepId, member: usize, start: usize, depth: usize) -> Checked<usize> {
        let bytes = self.text.as_bytes();
        let first = byte(bytes, start);
        if first == b'{' {
            step = self.automaton.steps[step as usize].for_object.unwrap_or(step);
        }
        let node = self.automaton.steps[step as usize].node;
        let is_flat = self.automaton.steps[step as usize].is_flat;
        let end = match first {
            b'{' if node != OPAQUE => self.object(node, start, depth)?,
            b'[' if node != OPAQUE => self.array(node, start, depth)?,
            first => skip(bytes, first, start, depth)?,
        };
        let span = ValueSpan {
            row: self.row,
            member: member as u32,
            start: start as u32,
            end: end as u32,
            finding: Finding::NoMatch,
            origin: None,
            is_flat,
        };
        if node != OPAQUE {
            self.leave(step, span, depth)?;
        }
        let step = &self.automaton.steps[step as usize];
        self.has_overlaps |= step.has_overlap;
        for capture in &step.captures {
            spend(&mut self.budget, SPAN_COST)?;
            self.spans[capture.selector_index].push(ValueSpan {
                finding: capture.finding,
                origin: capture.origin,
                ..span
            });
        }
        for path in step.found.iter() {
            self.evidence[*path].is_found = true;
        }
        Ok(end)
    }

    /// Notes what the selectors that pass through a value have made of it.
    #[inline(always)]
    fn leave(&mut self, step: StepId, span: ValueSpan, depth: usize) -> Checked<()> {
        let bytes = self.text.as_bytes();
        let first = byte(bytes, span.start as usize);
        let id = self.automaton.steps[step as usize].node;
        let is_searched = first == b'"'
            && (may_hold_json(bytes, span.start as usize) || self.automaton.nodes[id as usize].is_json_text);
        let is_vacant_text = is_searched && self.search(id, span, depth)?;
        let node = &self.automaton.nodes[id as usize];
        let waypoints = &self.automaton.steps[step as usize].waypoints;
        if !(waypoints.is_empty() && node.entering.is_empty()) {
            let is_vacant = is_vacant_text || is_vacant(&bytes[span.range()]);
            for waypoint in waypoints.iter() {
                self.evidence[waypoint.path].pass(waypoint, is_vacant);
            }
            for path in node.entering.iter() {
                self.evidence[*path].is_entered |= !is_vacant;
            }
        }
        let is_kept_key = node.keeps_pair_key && starts_pair(bytes, &span);
        if !matches!(first, b'{' | b'[' | b'n') && !is_kept_key {
            self.has_overlaps |= node.is_shared;
            for selector_index in &node.scalar_takers {
                if !(is_searched && has_span_in(&self.spans[*selector_index], &span)) {
                    spend(&mut self.budget, SPAN_COST)?;
                    let origin = self.automaton.selector(*selector_index).is_inverse().then_some(0);
                    self.spans[*selector_index].push(ValueSpan {
                        finding: Finding::Scalar(node.declared),
                        origin,
                        ..span
                    });
                }
            }
        }
        for (selector_index, behind) in &node.columns {
            let spans = &mut self.spans[*selector_index];
            if has_span_in(spans, &span) {
                continue;
            }
            let finding = match first {
                b'{' => Finding::AbsentKey(*behind),
                b'n' => Finding::DeadEnd(*behind),
                b'[' if node.allows_array => Finding::DeadEnd(*behind),
                b'[' => Finding::WrongShape(*behind),
                _ if node.allows_scalar => Finding::DeadEnd(*behind),
                _ => Finding::WrongShape(*behind),
            };
            spend(&mut self.budget, SPAN_COST)?;
            spans.push(ValueSpan { finding, ..span });
        }
        Ok(())
    }

    /// Lets each selector look for JSON text in a string. Returns true if that text stands for no value.
    #[inline(never)]
    fn search(&mut self, node: NodeId, span: ValueSpan, depth: usize) -> Checked<bool> {
        let mut unescaped = std::mem::take(&mut self.unescaped);
        let text = unquote(span.text(self.text), &mut unescaped);
        let mut is_vacant = false;
        for searcher in 0..self.automaton.nodes[node as usize].searchers.len() {
            let node = &self.automaton.nodes[node as usize];
            let location = node.location.clone();
            let (selector_index, positions) = &location.state[node.searchers[searcher]];
            let is_covered = location.covered.contains(selector_index);
            let scope = Scope { positions, is_declared: node.is_json_text, max_nesting: depth, budget: self.budget };
            match JsonText::search(self.automaton, *selector_index, text, scope) {
                Ok(Some(found)) => {
                    is_vacant |= found.is_vacant();
                    self.add_text(*selector_index, span, found, is_covered)?;
                }
                Err(JsonError::OutOfMemory) => return Err(JsonError::OutOfMemory),
                // The record is bad only if it gets as far as the selector's step.
                Err(error) if !is_covered => {
                    self.note(*selector_index, ValueSpan { finding: Finding::Broken(error), ..span })?
                }
                Ok(None) | Err(_) => {}
            }
        }
        self.unescaped = unescaped;
        Ok(is_vacant)
    }

    fn add_text(&mut self, selector_index: usize, span: ValueSpan, found: JsonText, is_covered: bool) -> Checked<()> {
        for (own, inner) in self.evidence.iter_mut().zip(&found.evidence) {
            own.merge(inner);
        }
        if is_covered {
            let mut origins = Vec::new();
            found.matches(&mut |origin| origins.push(Some(origin as u32)));
            return origins.into_iter().try_for_each(|origin| {
                self.note(selector_index, ValueSpan { finding: Finding::Covered, origin, ..span })
            });
        }
        spend(&mut self.budget, found.size)?;
        self.note(selector_index, ValueSpan { finding: Finding::Text(self.texts.len() as u32), ..span })?;
        self.texts.push(found);
        Ok(())
    }

    #[inline(never)]
    fn object(&mut self, node: NodeId, at: usize, depth: usize) -> Checked<usize> {
        let bytes = self.text.as_bytes();
        let depth = depth.checked_sub(1).ok_or(JsonError::TooDeep)?;
        let mut next = open(bytes, at, b'}');
        loop {
            let key = match next {
                Next::Member(at) => expect(bytes, at, b'"')?,
                Next::End(end) => return Ok(end),
            };
            let Head { after_key, has_escapes, first, start } = head(bytes, key)?;
            let step = match self.automaton.member(node, &bytes[key..after_key - 1]) {
                Some(step) if !has_escapes => step,
                _ => self.automaton.learn(node, unquote(&self.text[key - 1..after_key], &mut self.unescaped))?,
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
        let bytes = self.text.as_bytes();
        let step = self.automaton.item(node)?;
        let depth = depth.checked_sub(1).ok_or(JsonError::TooDeep)?;
        let mut next = open(bytes, at, b']');
        loop {
            let start = match next {
                Next::Member(at) => token(bytes, at).1,
                Next::End(end) => return Ok(end),
            };
            next = proceed(bytes, self.value(step, start, start, depth)?, b']')?;
        }
    }
}

/// Returns whether an item is the first of several.
fn starts_pair(bytes: &[u8], item: &ValueSpan) -> bool {
    bytes[..item.start as usize].trim_ascii_end().ends_with(b"[") && token(bytes, item.end as usize).0 == b','
}

/// Returns whether a selector has met something at or inside the value that the walk has just left.
#[inline(always)]
fn has_span_in(spans: &[ValueSpan], value: &ValueSpan) -> bool {
    let mut inside = spans.iter().rev().take_while(|span| span.row == value.row && span.start >= value.start);
    inside.any(|span| span.finding != Finding::Part)
}
