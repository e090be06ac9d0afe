//! Writes a batch in parts, as the request half does, a step at a time.

use std::time::Instant;

use super::broker::{Write, size};
use crate::proxy::sequence::table::SequenceTable;
use crate::proxy::sequence::{Key, Outcome, PartEvent, Ticket};
use crate::wire::code;

pub struct Split {
    pub ticket: Ticket,
    kept: Vec<u32>,
    /// The records that the broker has refused alone.
    oversized: Vec<u32>,
    /// The part that is in flight.
    sent: Vec<u32>,
    /// The most records to put in a part.
    max_records: usize,
}

pub enum Next {
    Send(Write),
    End(Outcome),
}

impl Split {
    pub fn new(ticket: Ticket, kept: Vec<u32>, max_records: usize) -> Self {
        Self { ticket, kept, oversized: Vec::new(), sent: Vec::new(), max_records }
    }

    pub fn is_waiting(&self) -> bool {
        !self.sent.is_empty()
    }

    /// Takes the response to the last part, if there was one. `accepted` is the largest size known to fit.
    pub fn step(
        &mut self,
        table: &mut SequenceTable,
        key: &Key,
        response: Option<(i16, i64)>,
        accepted: &mut usize,
        now: Instant,
    ) -> Next {
        let sent = std::mem::take(&mut self.sent);
        let mut event = match response {
            None => PartEvent::Begin,
            Some((code::NONE, base_offset)) => {
                *accepted = size(&sent).max(*accepted);
                PartEvent::Written { base_offset }
            }
            Some((code::MESSAGE_TOO_LARGE, _)) => {
                if let [alone] = sent[..] {
                    self.oversized.push(alone);
                }
                self.max_records = sent.len().div_ceil(2);
                PartEvent::TooLarge
            }
            Some((error, _)) => return Next::End(Outcome::Broker { error, base_offset: -1 }),
        };
        loop {
            let Some(next) = table.advance_part(key, self.ticket, event, now) else {
                return Next::End(Outcome::Unsent);
            };
            let rest = &self.kept[next.progress.done as usize..];
            let attempted = next.progress.attempted as usize;
            event = match (event, rest.first()) {
                (_, None) => return Next::End(Outcome::Local),
                (PartEvent::Sending(_), _) => {
                    let (producer, first) = next.numbering.unwrap();
                    self.sent = rest[..attempted].to_vec();
                    return Next::Send(Write {
                        partition: key.partition as usize,
                        producer,
                        first,
                        records: self.sent.clone(),
                    });
                }
                _ if attempted > 0 => PartEvent::Sending(attempted as i32),
                (_, Some(first)) if self.oversized.contains(first) => PartEvent::Skipped(1),
                _ => PartEvent::Sending(rest.len().min(self.max_records) as i32),
            };
        }
    }
}
