//! The step `mask`.

use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::common::kind::{ReadContext, StepKind};
use super::common::read::{allow_clear, hiding_keys, names_targets, refuse_key_change, targets};
use crate::codec::{Redact, RedactResult, RowErrors};
use crate::document::declare::declare_table;
use crate::document::values::Secret;
use crate::document::{Item, Table};
use crate::engine::context::ExecContext;
use crate::engine::edit::{self, Edit, EditKind, Replace};
use crate::engine::effects::{Effects, Hiding, Method, Targets, paths};
use crate::engine::expr::PlanError;
use crate::engine::step::{Step, StepPlan, StepPlanner};
use crate::schema::connect::Embedded;
use crate::schema::model::Schema;
use crate::schema::selection::FieldSelector;

const REPLACEMENTS: [(&str, &str); 4] = [("stars", "stars"), ("null", "null"), ("hmac", "hmac"), ("text", "text")];

declare_table! {
    mod keys {
        /// Hides values behind stars, null, an HMAC or a fixed text.
        mask: mask_keys::TABLE,
    }
}

declare_table! {
    mod mask_keys + hiding_keys {
        /// Masks everything but these paths, in place of `columns` and `tags`.
        except: List(&Text),
        /// What replaces a value: a star for each character, null, its HMAC-SHA-256 under `key`, or `text`.
        with: Choice(&REPLACEMENTS) => Default("stars"),
        /// How many characters stay at the start of a starred text.
        keep_first: Count => Default(0),
        /// How many characters stay at the end of a starred text.
        keep_last: Count => Default(0),
        /// The HMAC's secret itself.
        key: Text => RequiredAtTimes("${file:mask.key}"),
        /// The fixed text that replaces each text.
        text: Text => RequiredAtTimes("[redacted]"),
    }
}

pub const KIND: StepKind = StepKind { key: keys::mask, read };

#[derive(Debug)]
struct MaskStep {
    hiding: Hiding,
    with: MaskWith,
}

#[derive(Debug)]
enum MaskWith {
    Stars { keep_first: usize, keep_last: usize },
    Null,
    Hmac(Secret),
    Text(String),
}

fn read(item: Item, context: &ReadContext) -> Option<Arc<dyn Step>> {
    let table = item.table()?;
    let allow_clear = Some(allow_clear(&table));
    let named = targets(&table).unwrap_or_default();
    let except = table.get(mask_keys::except).map(Item::one_or_many);
    let except = except.map(|items| items.into_iter().filter_map(paths::value_path).collect());
    let with = read_with(&table);
    match with {
        Some(MaskWith::Stars { .. } | MaskWith::Null) => {
            refuse_key_change(context, &named, "stars and null would merge different keys")
        }
        Some(MaskWith::Text(_)) => refuse_key_change(context, &named, "a fixed text would merge different keys"),
        Some(MaskWith::Hmac(_)) | None => {}
    }
    let targets = match (names_targets(&table), except) {
        (true, None) => Targets::Named(named),
        (false, Some(except)) => Targets::AllBut(except),
        _ => {
            let remedy = "give it columns or tags, or else except";
            return table.problem("a mask must pick its columns in one way".to_owned(), remedy);
        }
    };
    let with = with?;
    let kept = match with {
        MaskWith::Stars { keep_first, keep_last } => keep_first.saturating_add(keep_last),
        MaskWith::Null | MaskWith::Hmac(_) | MaskWith::Text(_) => 0,
    };
    Some(Arc::new(MaskStep { hiding: Hiding { targets, method: Method::Mask { kept }, allow_clear }, with }))
}

fn read_with(table: &Table) -> Option<MaskWith> {
    let keep_first = table.value(mask_keys::keep_first, Item::count);
    let keep_last = table.value(mask_keys::keep_last, Item::count);
    let key = table.get(mask_keys::key);
    let with = table.get_or_default(mask_keys::with)?.choice(&REPLACEMENTS)?;
    if with != "text" && table.has(mask_keys::text) {
        return table.problem("only a fixed text takes `text`".to_owned(), "add with = \"text\", or remove the text");
    }
    match (with, key) {
        ("stars", None) => Some(MaskWith::Stars { keep_first, keep_last }),
        ("null" | "hmac" | "text", _) if table.has(mask_keys::keep_first) || table.has(mask_keys::keep_last) => {
            table.problem(format!("with = \"{with}\" keeps no characters"), "remove keep_first and keep_last")
        }
        ("null", None) => Some(MaskWith::Null),
        ("text", None) => Some(MaskWith::Text(table.require(mask_keys::text)?.text()?)),
        ("hmac", _) => match table.require(mask_keys::key)?.text()? {
            key if key.is_empty() => table.problem("the key is empty".to_owned(), "give a long random secret"),
            key => Some(MaskWith::Hmac(Secret(key))),
        },
        _ => table.problem("only an HMAC takes a key".to_owned(), "add with = \"hmac\", or remove the key"),
    }
}

impl Step for MaskStep {
    fn effects(&self) -> Effects {
        Effects::hiding(self.hiding.clone())
    }

    fn plan(&self, planner: &mut StepPlanner) -> Result<StepPlan, PlanError> {
        let mask = match self.with {
            MaskWith::Stars { keep_first, keep_last } => Some(Mask::Stars { keep_first, keep_last }),
            MaskWith::Hmac(ref key) => {
                Some(Mask::Hmac(Hmac::new_from_slice(key.0.as_bytes()).expect("HMAC takes a key of any length")))
            }
            MaskWith::Text(ref text) => Some(Mask::Text(text.clone())),
            MaskWith::Null => None,
        };
        edit::plan(planner, Masking(mask.map(Arc::new)))
    }
}

/// The edit of a mask. With no `Mask`, values become null.
struct Masking(Option<Arc<Mask>>);

impl Edit for Masking {
    fn kind(&self) -> EditKind {
        if self.0.is_some() { EditKind::Replace } else { EditKind::Null }
    }

    fn verbs(&self) -> (&'static str, &'static str) {
        ("mask", "masked")
    }

    fn apply(&self, _: &mut ExecContext, _: usize, _: &[u32], replace: Replace) -> RowErrors {
        let mut errors = RowErrors::new();
        replace(self.0.as_deref().map(|mask| mask as &dyn Redact), &mut errors);
        errors
    }

    fn check(&self, selector: &FieldSelector, schema: &Schema) -> Result<(), String> {
        let has_no_null = |ty| schema.null_branch(ty).is_none() && !schema.is_free_form(ty);
        match selector
            .selected
            .iter()
            .find(|(_, ty)| self.0.is_none() && has_no_null(*ty) && Embedded::of(schema).is_none())
        {
            Some((name, _)) => Err(format!("`{name}` cannot be masked with null, as its type has no null")),
            None => Ok(()),
        }
    }

    fn keeps_map_keys(&self) -> bool {
        true
    }

    fn mask(&self) -> Option<Arc<dyn Redact + Send + Sync>> {
        Some(self.0.clone()?)
    }
}

/// The replacement for text and bytes.
pub enum Mask {
    Stars { keep_first: usize, keep_last: usize },
    Hmac(Hmac<Sha256>),
    Text(String),
}

fn digest(keyed: &Hmac<Sha256>, bytes: &[u8]) -> [u8; 32] {
    keyed.clone().chain_update(bytes).finalize().into_bytes().into()
}

/// Writes stars for a text of `length` characters. `byte_at` gives where the character of an index starts.
#[inline(always)]
fn star(text: &[u8], length: usize, kept: (usize, usize), byte_at: impl Fn(usize) -> usize, out: &mut Vec<u8>) {
    // Keeping both ends of a short value would keep all of it.
    let (first, last) = if length > kept.0 + kept.1 { kept } else { (0, 0) };
    if first > 0 {
        out.extend_from_slice(&text[..byte_at(first)]);
    }
    out.resize(out.len() + length - first - last, b'*');
    out.extend_from_slice(&text[byte_at(length - last)..]);
}

impl Redact for Mask {
    #[inline]
    fn text(&self, text: &str, out: &mut Vec<u8>) -> RedactResult {
        let Self::Stars { keep_first, keep_last } = *self else { return self.bytes(text.as_bytes(), out) };
        if text.is_ascii() {
            star(text.as_bytes(), text.len(), (keep_first, keep_last), |index| index, out);
        } else {
            let byte_at = |index| text.char_indices().nth(index).map_or(text.len(), |(at, _)| at);
            star(text.as_bytes(), text.chars().count(), (keep_first, keep_last), byte_at, out);
        }
        Ok(())
    }

    fn unchecked_text(&self, text: &[u8], out: &mut Vec<u8>) -> Option<RedactResult> {
        match *self {
            Self::Stars { keep_first, keep_last } if text.is_ascii() => {
                star(text, text.len(), (keep_first, keep_last), |index| index, out);
                Some(Ok(()))
            }
            _ => Some(self.text(str::from_utf8(text).ok()?, out)),
        }
    }

    fn bytes(&self, bytes: &[u8], out: &mut Vec<u8>) -> RedactResult {
        const DIGITS: &[u8; 16] = b"0123456789abcdef";
        match self {
            Self::Stars { .. } => {}
            Self::Hmac(keyed) => out.extend(
                digest(keyed, bytes).iter().flat_map(|byte| [byte >> 4, byte & 15]).map(|digit| DIGITS[digit as usize]),
            ),
            Self::Text(text) => out.extend_from_slice(text.as_bytes()),
        }
        Ok(())
    }

    fn fixed_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    fn may_zero(&self) -> RedactResult {
        Ok(())
    }

    fn uuid(&self, text: &str) -> [u8; 16] {
        match self {
            Self::Stars { .. } | Self::Text(_) => [0; 16],
            Self::Hmac(keyed) => {
                let digest = digest(keyed, text.as_bytes());
                std::array::from_fn(|index| digest[index])
            }
        }
    }
}
