//! A record that outlives its batch.

use crate::wire::record::{Header, Headers, Record};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OwnedRecord {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    /// The encoded headers, or nothing if there are none.
    pub headers: Vec<u8>,
    pub timestamp: Option<i64>,
}

impl OwnedRecord {
    pub fn new(record: Record, timestamp: Option<i64>) -> Self {
        let key = record.key.map(Vec::from);
        let value = record.value.map(Vec::from);
        Self { key, value, headers: Vec::new(), timestamp }.with_headers(&Vec::from_iter(record.headers.iter()))
    }

    pub fn with_headers(self, headers: &[Header]) -> Self {
        let mut encoded = Vec::new();
        if !headers.is_empty() {
            Headers::encode(headers.iter().copied(), &mut encoded);
        }
        Self { headers: encoded, ..self }
    }

    pub fn record(&self) -> Record<'_> {
        let headers = Headers::parse(&self.headers).unwrap_or_default();
        Record { key: self.key.as_deref(), value: self.value.as_deref(), headers, ..Record::default() }
    }
}
