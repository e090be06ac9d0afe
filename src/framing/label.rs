//! What a framing writes to name a schema.

use crate::schema::Format;
use crate::wire::record::Header;

/// The prefix and the headers that name one schema. The default names none.
#[derive(Debug, Clone, Default)]
pub struct Label {
    pub prefix: Vec<u8>,
    pub(super) headers: Vec<(&'static [u8], Vec<u8>)>,
    /// The schema's format, if headers name the schema.
    pub(super) format: Option<Format>,
    /// The name of the Protobuf message, if a header may give it in place of the prefix.
    pub(super) message: Option<Vec<u8>>,
}

impl Label {
    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> + Clone {
        self.headers.iter().map(|(name, value)| (*name, Some(&value[..])))
    }
}
