//! Sorts JSON keys or values by the schema that Kafka Connect has embedded in them.

use std::sync::{Arc, LazyLock};

use super::group::{Sorted, sort};
use crate::codec::json::Wrapper;
use crate::engine::context::{Cache, ExecContext};
use crate::framing::Part;
use crate::schema::{Parsed, Registered, connect};

type Parse = Result<Arc<Registered>, Arc<str>>;

/// The rows that have a wrapper, in groups by the text of their schema.
pub struct Wrapped<'a> {
    pub groups: Sorted<&'a [u8]>,
    /// The wrappers by row. It is empty if no row has one.
    wrappers: Vec<Option<Wrapper>>,
}

impl<'a> Wrapped<'a> {
    /// Takes the rows that have a wrapper out of `selection`.
    #[inline]
    pub fn extract(context: &ExecContext<'_, 'a>, part: Part, selection: &mut Vec<u32>) -> Self {
        let mut wrappers = Vec::new();
        let mut last_schema: &[u8] = &[];
        let groups = sort(selection, |row| {
            let bytes = part.of(&context.row(row).record)?;
            let wrapper = Wrapper::find(bytes, last_schema)?;
            last_schema = &bytes[wrapper.schema.clone()];
            wrappers.resize(context.rows.len(), None);
            wrappers[row as usize] = Some(wrapper);
            Some(last_schema)
        });
        if !groups.is_empty() {
            selection.retain(|row| wrappers[*row as usize].is_none());
        }
        Self { groups, wrappers }
    }

    /// Returns the wrapper of a row of one of the groups.
    pub fn of(&self, row: u32) -> &Wrapper {
        self.wrappers[row as usize].as_ref().expect("each row of a group has a wrapper")
    }
}

/// Parses an embedded schema, or finds it in the cache. With `has_wrapper`, its root is the wrapper.
pub fn schema(text: &[u8], has_wrapper: bool) -> Parse {
    static SCHEMAS: LazyLock<[Cache<[u8], Parse>; 2]> = LazyLock::new(|| [Cache::new(), Cache::new()]);
    SCHEMAS[usize::from(has_wrapper)].get_with(text, || match connect::parse(text, has_wrapper) {
        Ok(schema) => {
            let parsed = Parsed::One(Arc::new(schema));
            let weight = parsed.weight(text.len());
            (Ok(Registered::new(None, Ok(parsed))), weight)
        }
        Err(why) => (Err(why.into()), 0),
    })
}
