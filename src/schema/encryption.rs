//! What the rule set of a registered schema says is ciphertext.

use super::model::{Field, Kind, Schema};
use super::versions::leaves;

#[derive(Debug, Clone, Default)]
pub struct Encryption {
    /// Whether an `ENCRYPT_PAYLOAD` rule covers all that follows the schema prefix.
    pub of_payload: bool,
    /// The tags of each `ENCRYPT` rule. A rule with none covers every field.
    pub of_tags: Vec<Vec<String>>,
}

impl Encryption {
    pub fn is_none(&self) -> bool {
        !self.of_payload && self.of_tags.is_empty()
    }

    /// Returns whether readers will decrypt a field. A rule reaches through unions, arrays and maps, but not into
    /// records.
    pub fn covers(&self, schema: &Schema, field: &Field) -> bool {
        let selects = |tags: &Vec<String>| tags.is_empty() || tags.iter().any(|tag| field.has_own_tag(tag));
        let is_text_or_bytes = |ty| matches!(schema[ty].kind, Kind::String | Kind::Bytes | Kind::BareBytes);
        self.of_tags.iter().any(selects) && leaves(schema, field.ty).into_iter().any(is_text_or_bytes)
    }
}
