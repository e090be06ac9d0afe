//! Follows one secret through steps: where in a record it can be, and whether it is still in the clear.

use weir_sql::Extent;

use crate::config::dataflow::{Cause, Secret};
use crate::engine::effects::{Assignment, Column, Columns, Method, Overlap, Root, Writes};
use crate::engine::step::StepConfig;
use crate::glob::Glob;
use crate::path::{Part, Pattern};

/// A column that holds some of what its origin held when the lineage began.
#[derive(Clone)]
pub struct TaintedColumn {
    pub column: Column,
    pub origin: Column,
    /// The extent to which the column discloses its origin.
    pub extent: Extent,
    /// True if the column is its origin under a new name, and no copy of it.
    is_renamed: bool,
    /// The columns that steps have hidden since this one was written, each with the method.
    hidden: Vec<(Columns, Method)>,
}

impl TaintedColumn {
    fn new(column: Column) -> Self {
        Self { origin: column.clone(), column, extent: Extent::Identity, is_renamed: false, hidden: Vec::new() }
    }

    /// Returns whether the column differs from its origin.
    fn has_moved(&self) -> bool {
        self.column != self.origin
    }

    /// Returns whether a step has computed the column from another.
    pub fn is_copy(&self) -> bool {
        self.has_moved() && !self.is_renamed
    }

    fn is_untouched(&self) -> bool {
        !self.has_moved() && self.extent == Extent::Identity
    }

    /// Returns the part of this column that lies in `column`.
    fn within(&self, column: &Column) -> Option<Self> {
        let Some(names) = column.inside(&self.column) else { return self.column.inside(column).map(|_| self.clone()) };
        let origin = if self.extent == Extent::Identity { self.origin.join(names) } else { self.origin.clone() };
        Some(Self { column: column.clone(), origin, ..self.clone() })
    }
}

/// The columns of a record that can hold one secret, after the steps that were followed so far.
#[derive(Clone)]
pub struct Lineage<'a> {
    pub secret: &'a Secret<'a>,
    tainted_columns: Vec<TaintedColumn>,
    /// True until the secret's step is passed. Until then, whatever is written to its columns becomes the secret.
    is_before_secret_step: bool,
    /// True while the record's schema still has its tags.
    has_tags: bool,
    /// The most characters that a mask may keep in the clear, and still count as hiding.
    max_kept: usize,
    /// The step that will look the secret up in a table, and the columns that then hold it.
    in_table: Option<(&'a StepConfig, Vec<TaintedColumn>)>,
}

impl<'a> Lineage<'a> {
    /// Starts the lineage of a secret in a record that no step has seen.
    pub fn new(secret: &'a Secret<'a>) -> Self {
        let tainted_columns = vec![TaintedColumn::new(Column::whole(secret.columns.root()))];
        Self {
            secret,
            tainted_columns,
            is_before_secret_step: true,
            has_tags: true,
            max_kept: usize::MAX,
            in_table: None,
        }
    }

    /// Turns the lineage of a table's record into that of a record which has yet to pass the step that looks it up.
    pub fn looked_up_by(&self, step: &'a StepConfig) -> Self {
        let column = Column::new(Root::Value, step.effects.lookup().map_or(&[], |lookup| &lookup.column));
        let in_value = self.clear_columns().filter(|(tainted, _)| tainted.column.root == Root::Value);
        let moved = in_value.map(|(tainted, _)| TaintedColumn {
            column: column.join(&tainted.column.names),
            is_renamed: false,
            hidden: Vec::new(),
            ..tainted.clone()
        });
        Self {
            tainted_columns: Vec::new(),
            is_before_secret_step: false,
            has_tags: false,
            in_table: Some((step, moved.collect())),
            ..self.clone()
        }
    }

    /// Returns whether the record has yet to look the secret up.
    pub fn is_before_lookup(&self) -> bool {
        self.in_table.is_some()
    }

    /// Starts a lineage in which a mask counts only if it is as strong as the secret's own.
    pub fn strict(secret: &'a Secret<'a>) -> Self {
        let max_kept = if let Cause::Hidden(Method::Mask { kept }) = secret.cause { kept } else { 0 };
        Self { max_kept, ..Self::new(secret) }
    }

    /// Returns the lineage of a secret's own columns after some steps.
    ///
    /// A copy is either hidden in its own right, or checked as a copy.
    pub fn without_copies(secret: &'a Secret<'a>, steps: &[&'a StepConfig]) -> Self {
        let mut lineage = Self::new(secret);
        lineage.follow(steps.iter().copied());
        // What `select` and `except` keep is named as the renames have left it.
        let names_what_stays = matches!(secret.columns, Columns::AllBut(..));
        lineage.retain(|tainted| if names_what_stays { !tainted.has_moved() } else { !tainted.is_copy() });
        lineage
    }

    /// Returns whether the record has yet to pass the step that makes the columns a secret.
    pub fn is_before_secret_step(&self) -> bool {
        self.is_before_secret_step
    }

    /// Treats the secret's step as passed. From here on, only what the record holds now is the secret.
    pub fn pass_secret_step(&mut self) {
        self.is_before_secret_step = false;
    }

    pub fn lose_tags(&mut self) {
        self.has_tags = false;
    }

    pub fn retain(&mut self, keeps: impl Fn(&TaintedColumn) -> bool) {
        self.tainted_columns.retain(keeps);
    }

    /// Keeps only the copies that the secret's step should have hidden too.
    pub fn retain_copies(&mut self) {
        let secret = self.secret;
        let is_allowed = |column: &Column| {
            let allow_clear = secret.step.effects.allow_clear();
            allow_clear.is_some_and(|paths| paths.columns().iter().any(|allowed| allowed.include(column)))
        };
        let is_copy = |tainted: &TaintedColumn| match tainted.column.root {
            _ if !tainted.has_moved() => false,
            Root::Value | Root::Headers if secret.is_hashed() => tainted.extent >= Extent::Copy,
            Root::Value if tainted.is_renamed => secret.is_named(),
            // A copy and a drop move a column, and `except` names all that may stay.
            Root::Value => {
                tainted.extent >= Extent::Copy
                    && secret.is_named()
                    && !matches!(secret.cause, Cause::Hidden(Method::Remove))
            }
            // An exact copy is found in each record.
            Root::Headers => tainted.extent == Extent::Copy && !is_allowed(&tainted.column),
            Root::Key | Root::Timestamp => false,
        };
        self.tainted_columns.retain(is_copy);
    }

    /// Returns the columns that may hold the secret in the clear.
    pub fn clear_columns(&self) -> impl Iterator<Item = (&TaintedColumn, Overlap)> {
        let overlaps = self.tainted_columns.iter().map(|tainted| (tainted, self.overlap(tainted)));
        overlaps.filter(|(tainted, overlap)| *overlap != Overlap::None && !self.is_hidden(tainted))
    }

    /// Returns whether `allow_clear` names a tainted column, or the part of the secret that it holds.
    pub fn is_allowed(&self, tainted: &TaintedColumn, allowed: &[Columns]) -> bool {
        let origin = TaintedColumn::new(tainted.origin.clone());
        allowed.iter().any(|columns| columns.include(&tainted.column))
            || self.is_covered(&origin, &Vec::from_iter(allowed))
    }

    /// Propagates the taint through steps.
    pub fn follow(&mut self, steps: impl IntoIterator<Item = &'a StepConfig>) {
        for step in steps {
            let effects = &step.effects;
            self.assign(&effects.assignments());
            if let Some(lookup) = effects.lookup() {
                self.look_up(step, Column::new(Root::Value, &lookup.column));
            }
            for (from, to) in effects.renames() {
                self.rename(&from, &to);
            }
            if let Writes::Plaintext { targets, .. } = &effects.writes {
                self.decrypt(&targets.columns());
            }
            if let Some(hiding) = &effects.hides {
                for columns in hiding.targets.columns() {
                    self.hide(columns, hiding.method);
                }
            }
            if effects.explodes().is_some() {
                self.lose_tags();
            }
            if std::ptr::eq(step, self.secret.step) {
                self.pass_secret_step();
            }
        }
    }

    /// Sets columns from expressions, each of which sees the record as it was.
    pub fn assign(&mut self, assignments: &[Assignment]) {
        let written = self.tainted_by(assignments);
        for Assignment { column: target, .. } in assignments {
            self.hide(Columns::only(target), Method::Remove);
        }
        self.tainted_columns.extend(written);
    }

    /// Taints the column that a step fills from a table.
    fn look_up(&mut self, step: &StepConfig, column: Column) {
        if let Some((_, columns)) = self.in_table.take_if(|(own, _)| std::ptr::eq(*own, step)) {
            self.tainted_columns.extend(columns);
        } else if self.is_before_secret_step && !std::ptr::eq(step, self.secret.step) {
            self.tainted_columns.push(TaintedColumn::new(column));
        }
    }

    /// Moves a column's taint to its new name. That name keeps its own taint, as a record may come with it.
    fn rename(&mut self, from: &Column, to: &Column) {
        let mut renamed = Vec::new();
        for tainted in &self.tainted_columns {
            let Some(part) = tainted.within(from) else { continue };
            if self.overlap(&part) != Overlap::None && !self.is_hidden(&part) {
                let moved = |column: &Column| Some(to.join(column.inside(from)?));
                // What was hidden inside the column stays so, unless a wildcard named it.
                let hidden = part.hidden.iter().flat_map(|(columns, method)| match columns {
                    Columns::Tag(_) => Some((columns.clone(), *method)),
                    Columns::Path(root, path) if path.is_literal_to(path.parts.len()) => {
                        Some((Columns::only(&moved(&Column::new(*root, &path.names()))?), *method))
                    }
                    Columns::Path(..) | Columns::AllBut(..) => None,
                });
                renamed.push(TaintedColumn {
                    column: moved(&part.column).unwrap_or_else(|| to.clone()),
                    is_renamed: !part.is_copy(),
                    hidden: hidden.collect(),
                    ..part
                });
            }
        }
        let is_secret = |column| self.secret.columns.overlap(column) == Overlap::Certain;
        if self.is_before_secret_step && is_secret(to) && !is_secret(from) {
            renamed.push(TaintedColumn::new(to.clone()));
        }
        self.hide(Columns::only(from), Method::Remove);
        self.tainted_columns.extend(renamed);
    }

    /// Replaces the record with a new row that has only the assigned columns, and the timestamp.
    pub fn project(&mut self, assignments: &[Assignment]) {
        let written = self.tainted_by(assignments);
        self.tainted_columns.retain(|tainted| tainted.column.root == Root::Timestamp);
        self.tainted_columns.extend(written);
    }

    /// Starts again on a row whose columns have a prefix, if the secret is in the clear and can have that too.
    pub fn restart_with_prefix(&mut self, prefix: &str) {
        let can_have_prefix = match &self.secret.columns {
            Columns::Path(Root::Value, path) if let Some(Part::Name(name)) = path.parts.first() => {
                name.starts_with(prefix)
            }
            _ => true,
        };
        let is_clear = self.clear_columns().any(|(_, overlap)| overlap == Overlap::Certain);
        self.tainted_columns =
            if can_have_prefix && is_clear { Self::new(self.secret).tainted_columns } else { Vec::new() };
    }

    fn overlap(&self, tainted: &TaintedColumn) -> Overlap {
        let most = if self.secret.is_certain() { Overlap::Certain } else { Overlap::Possible };
        self.secret.columns.overlap(&tainted.origin).min(most)
    }

    fn is_hidden(&self, tainted: &TaintedColumn) -> bool {
        let hidden: Vec<_> = tainted.hidden.iter().map(|(columns, _)| columns).collect();
        self.is_covered(tainted, &hidden)
    }

    /// Returns whether the columns `by` include all that a tainted column holds of the secret.
    fn is_covered(&self, tainted: &TaintedColumn, by: &[&Columns]) -> bool {
        let includes = |column: &Column| by.iter().any(|columns| columns.include(column));
        let keeps_tags = tainted.is_renamed && matches!(self.secret.columns, Columns::Tag(_));
        if includes(&tainted.column) || (tainted.is_untouched() || keeps_tags) && by.contains(&&self.secret.columns) {
            return true;
        }
        let samples = self.secret.columns.samples_inside(&tainted.origin);
        tainted.extent == Extent::Identity
            && !samples.is_empty()
            && samples.iter().all(|names| includes(&tainted.column.join(names)))
    }

    /// Returns the columns that the assignments taint.
    fn tainted_by(&self, assignments: &[Assignment]) -> Vec<TaintedColumn> {
        let is_secret = |column: &Column| self.secret.columns.overlap(column) == Overlap::Certain;
        let mut written = Vec::new();
        for Assignment { column: target, value } in assignments {
            let is_own = matches!(self.secret.cause, Cause::Replaced { by, .. } if by.is_same_as(*value));
            if is_own && is_secret(target) {
                continue;
            }
            for disclosure in value.disclosures() {
                let Some(input) = Column::of(&disclosure.input) else { continue };
                if self.is_before_secret_step && is_secret(target) && !is_secret(&input) {
                    written.push(TaintedColumn::new(target.clone()));
                }
                let parts = self.tainted_columns.iter().filter_map(|tainted| tainted.within(&input));
                for part in parts.filter(|part| self.overlap(part) != Overlap::None && !self.is_hidden(part)) {
                    let names = part.column.inside(&input).filter(|_| disclosure.extent == Extent::Identity);
                    let column = target.join(names.unwrap_or_default());
                    written.push(TaintedColumn {
                        column,
                        origin: part.origin,
                        extent: part.extent.min(disclosure.extent),
                        is_renamed: false,
                        hidden: Vec::new(),
                    });
                }
            }
        }
        written
    }

    fn hide(&mut self, columns: Columns, method: Method) {
        match (&columns, method) {
            (_, Method::Mask { kept }) if kept > self.max_kept => {}
            (Columns::Tag(_), _) if !self.has_tags => {}
            (Columns::AllBut(root, kept), _) => self.keep_only(*root, kept),
            _ => {
                for tainted in &mut self.tainted_columns {
                    tainted.hidden.push((columns.clone(), method));
                }
            }
        }
    }

    fn keep_only(&mut self, root: Root, kept: &[Pattern]) {
        for tainted in std::mem::take(&mut self.tainted_columns) {
            if tainted.column.root != root {
                self.tainted_columns.push(tainted);
                continue;
            }
            for path in kept {
                let names = path.leading_names();
                if names.len() == path.parts.len() || !tainted.is_untouched() || self.may_be_kept_by(root, path) {
                    self.tainted_columns.extend(tainted.within(&Column { root, names }));
                }
            }
        }
    }

    /// Returns whether a path with wildcards can match a part of the secret.
    fn may_be_kept_by(&self, root: Root, kept: &Pattern) -> bool {
        let secret = &self.secret.columns;
        match secret {
            Columns::Path(Root::Headers, path) => match (Glob::parse(&path.text), Glob::parse(&kept.text)) {
                (Ok(one), Ok(other)) => !one.common_samples(&other).is_empty(),
                _ => true,
            },
            Columns::Path(_, path) if path.is_literal_to(path.parts.len()) => {
                !Columns::AllBut(root, vec![kept.clone()]).include(&Column { root, names: path.names() })
            }
            Columns::AllBut(..) => {
                Columns::Path(root, kept.clone()).samples().iter().any(|column| secret.overlap(column) != Overlap::None)
            }
            Columns::Path(..) | Columns::Tag(_) => true,
        }
    }

    fn decrypt(&mut self, decrypted: &[Columns]) {
        let touches = |one: &Columns, other: &Columns| {
            matches!(one, Columns::Tag(_))
                || one.samples().iter().any(|column| other.overlap(column) == Overlap::Certain)
        };
        let is_decrypted =
            |columns: &Columns| decrypted.iter().any(|other| touches(other, columns) || touches(columns, other));
        for tainted in &mut self.tainted_columns {
            tainted.hidden.retain(|(columns, method)| *method != Method::Encrypt || !is_decrypted(columns));
        }
    }
}
