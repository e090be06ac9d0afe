//! The real table and journal format, driven as a connection's two halves drive them.

use std::collections::VecDeque;
use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64;

use super::broker::{Broker, CLIENT_ID, MAX_SIZE, Write, size};
use super::client::{PartitionResponse, Sent};
use super::split::{Next, Split};
use super::{Connection, Scenario};
use crate::proxy::sequence::table::SequenceTable;
use crate::proxy::sequence::{
    BatchVerdict, Decision, IncomingBatch, Key, Outcome, PassDecision, Reset, Resumption, RetryGate, Selection, Ticket,
    journal,
};
use crate::wire::batch::ProducerIdAndEpoch;
use crate::wire::code;

pub struct Proxy {
    scenario: Scenario,
    seed: u64,
    table: SequenceTable,
    journal: Vec<u8>,
    connections: u64,
    now: Instant,
    /// The version of the pipeline's config.
    pub version: u64,
    pub registry_down_for: u32,
    pub restarts: usize,
    pub resets: Vec<Reset>,
    /// The largest size that the broker is known, or wrongly believed, to take.
    accepted: usize,
    /// The batches that were acknowledged with a base offset.
    pub offsets_given: Vec<(Sent, i64)>,
}

enum Action {
    Responded(Result<i64, i16>),
    Local(Ticket),
    Forwarded(Ticket),
    Untouched(IncomingBatch),
    /// It is never in a response: the session writes the parts first.
    Split(Split),
}

#[derive(Default)]
pub struct Session {
    id: u64,
    /// The request being admitted: what is left of it, and what is done.
    unread: VecDeque<Sent>,
    admitted: Vec<(Sent, Action)>,
    writes: Vec<Write>,
    /// What must wait for the earlier responses.
    need: Option<Decision>,
    split: Option<Split>,
    retry_gate: RetryGate,
    rounds: u32,
    pending: VecDeque<Vec<(Sent, Action)>>,
}

fn key(batch: &Sent) -> Key {
    Key { producer_id: CLIENT_ID, topic: "orders".into(), partition: batch.partition as i32 }
}

fn digest(records: &[u32]) -> u64 {
    xxh3_64(&records.iter().flat_map(|record| record.to_be_bytes()).collect::<Vec<_>>())
}

impl Proxy {
    pub fn new(scenario: Scenario, seed: u64) -> Self {
        let table = SequenceTable::new(100);
        let journal = journal::snapshot("boot", &table);
        Self {
            scenario,
            seed,
            table,
            journal,
            connections: 0,
            now: Instant::now(),
            version: 0,
            registry_down_for: 0,
            restarts: 0,
            resets: Vec::new(),
            accepted: 0,
            offsets_given: Vec::new(),
        }
    }

    /// Drops single records, and runs long enough to empty batches. A new version changes some of both.
    pub fn keeps(&self, record: u32, version: u64) -> bool {
        let drawn = |what: u32, salt: u64, one_in: u64| {
            xxhash_rust::xxh3::xxh3_64_with_seed(&what.to_be_bytes(), self.seed ^ salt << 32).is_multiple_of(one_in)
        };
        self.scenario.untouched
            || !(drawn(record, 1, 4)
                || drawn(record / 12, 2, 4)
                || drawn(record, 3 + version % 2, 8)
                || drawn(record / 8, 5 + version % 2, 8))
    }

    pub fn is_bad(&self, record: u32) -> bool {
        self.scenario.refusals && record % 97 == 50
    }

    pub fn accept(&mut self) -> Session {
        self.connections += 1;
        Session { id: self.connections, ..Session::default() }
    }

    pub fn close(&mut self, session: Session) {
        if let (Some(split), Some(batch)) = (session.split, session.unread.front()) {
            self.table.settle(&key(batch), split.ticket, Outcome::Lost, self.now).ok();
        }
        for (batch, action) in session.pending.into_iter().flatten().chain(session.admitted) {
            if let Action::Local(ticket) | Action::Forwarded(ticket) = action {
                self.table.settle(&key(&batch), ticket, Outcome::Lost, self.now).ok();
            }
        }
    }

    pub fn restart(&mut self) {
        self.resets.append(&mut self.table.changes.resets);
        self.table = SequenceTable::new(100);
        if !self.scenario.loses_journal {
            journal::restore(&self.journal, "boot", &mut self.table, self.now).unwrap();
        }
        self.journal = journal::snapshot("boot", &self.table);
        self.version += u64::from(self.scenario.changes_verdicts);
        self.restarts += 1;
        // The limit is not known, is described, or has been lowered since.
        self.accepted = [0, MAX_SIZE, MAX_SIZE * 2][self.restarts % 3];
    }

    pub fn issued(&mut self, identity: ProducerIdAndEpoch) {
        self.table.issued(identity, self.now);
        self.commit();
    }

    fn commit(&mut self) {
        self.resets.append(&mut self.table.changes.resets);
        for key in std::mem::take(&mut self.table.changes.dirty) {
            journal::encode(&key, self.table.get(&key), &mut self.journal);
        }
    }

    /// Admits one batch, and forwards its request if that was the last.
    pub fn read_request(&mut self, connection: &mut Connection, broker: &mut Broker) {
        let may_go_on =
            |session: &&mut Session| session.need.is_none() && session.split.is_none() || session.pending.is_empty();
        let Some(session) = connection.session.as_mut().filter(may_go_on) else { return };
        if session.unread.is_empty() {
            session.unread.extend(connection.to_proxy.pop_front().into_iter().flatten());
        }
        let Some(batch) = session.unread.front().cloned() else { return };
        let action = match session.need.take().and_then(|need| self.provide(need, &batch, broker)) {
            Some(error) => Action::Responded(Err(error)),
            None if let Some(split) = &mut session.split => {
                let response = connection.from_broker.pop_front().map(|responses| responses[0]);
                if split.is_waiting() && response.is_none() {
                    return;
                }
                let ticket = split.ticket;
                match split.step(&mut self.table, &key(&batch), response, &mut self.accepted, self.now) {
                    Next::Send(write) => {
                        self.commit();
                        return connection.to_broker.push_back(vec![write]);
                    }
                    Next::End(outcome) => {
                        session.split = None;
                        Action::Responded(self.settle(&batch, ticket, outcome))
                    }
                }
            }
            None if session.rounds == 5 => Action::Responded(Err(code::TRY_AGAIN)),
            None => match self.admit(session, &batch) {
                Ok(Action::Split(split)) => {
                    session.split = Some(split);
                    return;
                }
                Ok(action) => action,
                Err(need) => {
                    session.need = Some(need);
                    session.rounds += 1;
                    return;
                }
            },
        };
        session.unread.pop_front();
        session.admitted.push((batch, action));
        session.rounds = 0;
        if session.unread.is_empty() {
            self.commit();
            session.pending.push_back(std::mem::take(&mut session.admitted));
            if !session.writes.is_empty() {
                connection.to_broker.push_back(std::mem::take(&mut session.writes));
            }
        }
    }

    fn provide(&mut self, need: Decision, batch: &Sent, broker: &mut Broker) -> Option<i16> {
        match need {
            Decision::NeedIdentity => self.table.assign(&key(batch), broker.new_identity()),
            Decision::NeedState => {
                match self.table.resume(&key(batch), batch.epoch, broker.describe(batch.partition), self.now) {
                    Resumption::Resumed => {}
                    Resumption::MustAbort => return Some(code::UNKNOWN_PRODUCER_ID),
                    Resumption::Error(error) => return Some(error),
                }
            }
            Decision::MustAbort => return Some(code::UNKNOWN_PRODUCER_ID),
            _ => {}
        }
        None
    }

    fn settle(&mut self, batch: &Sent, ticket: Ticket, outcome: Outcome) -> Result<i64, i16> {
        match self.table.settle(&key(batch), ticket, outcome, self.now) {
            Err(code::OUT_OF_ORDER_SEQUENCE_NUMBER) if !self.scenario.untouched => Err(code::UNKNOWN_PRODUCER_ID),
            settled => settled,
        }
    }

    fn admit(&mut self, session: &mut Session, batch: &Sent) -> Result<Action, Decision> {
        let kept: Vec<u32> = batch.records.iter().copied().filter(|record| self.keeps(*record, self.version)).collect();
        let verdict = if self.registry_down_for > 0 {
            self.registry_down_for -= 1;
            BatchVerdict::Later
        } else if batch.records.iter().any(|record| self.is_bad(*record)) {
            BatchVerdict::Refuse
        } else {
            let left_out = (0..).zip(&batch.records).filter(|(_, record)| !kept.contains(record));
            BatchVerdict::Keep(Selection::new(kept.len() as i32, &Vec::from_iter(left_out.map(|(index, _)| index))))
        };
        let transactional = self.scenario.transactional;
        let count = batch.records.len() as i32;
        let content = digest(&batch.records);
        let incoming = IncomingBatch {
            connection: session.id,
            epoch: batch.epoch,
            transactional,
            first: batch.first,
            count,
            content,
            verdict,
            needs_parts: self.scenario.grows && matches!(verdict, BatchVerdict::Keep(_)) && size(&kept) > self.accepted,
        };
        // A batch that may fit is never cut. Each attempt cuts any other in a new way.
        let max_records = if size(&kept) <= MAX_SIZE { kept.len() } else { 1 + batch.attempt as usize % 8 };
        let split = |ticket| Action::Split(Split::new(ticket, kept.clone(), max_records));
        if self.scenario.untouched {
            if incoming.needs_parts && !session.pending.is_empty() {
                return Err(Decision::Wait);
            }
            if !session.retry_gate.admits(&key(batch), batch.epoch, batch.first, self.now) {
                return Ok(Action::Responded(Err(code::TRY_AGAIN)));
            }
            let decision = match verdict {
                BatchVerdict::Later => PassDecision::Error(code::TRY_AGAIN),
                _ => self.table.pass(&key(batch), &incoming, self.now),
            };
            if decision == PassDecision::Error(code::TRY_AGAIN) {
                session.retry_gate.hold(key(batch), batch.epoch, batch.first, self.now);
            }
            return Ok(match decision {
                PassDecision::Forward => {
                    let producer = ProducerIdAndEpoch { id: CLIENT_ID, epoch: batch.epoch };
                    session.writes.push(Write {
                        partition: batch.partition,
                        producer,
                        first: batch.first,
                        records: kept,
                    });
                    Action::Untouched(incoming)
                }
                PassDecision::AlreadyWritten(base_offset) => Action::Responded(Ok(base_offset)),
                PassDecision::Split(ticket) => split(ticket),
                PassDecision::Error(error) => Action::Responded(Err(error)),
            });
        }
        Ok(match self.table.admit(&key(batch), &incoming, self.now) {
            Decision::Forward(ticket, producer, first) => {
                session.writes.push(Write { partition: batch.partition, producer, first, records: kept });
                Action::Forwarded(ticket)
            }
            Decision::Absorb(ticket) | Decision::Replay(ticket) => Action::Local(ticket),
            Decision::Split(ticket) => split(ticket),
            Decision::Error(error) => Action::Responded(Err(error)),
            Decision::GiveVerdict => Action::Responded(Err(code::INVALID_RECORD)),
            need => return Err(need),
        })
    }

    pub fn write_response(&mut self, connection: &mut Connection) {
        let is_forwarded = |batches: &[(Sent, Action)]| {
            batches.iter().any(|(_, action)| matches!(action, Action::Forwarded(_) | Action::Untouched(_)))
        };
        let is_due = |batches: &mut Vec<_>| !is_forwarded(batches) || !connection.from_broker.is_empty();
        let Some(batches) = connection.session.as_mut().and_then(|session| session.pending.pop_front_if(is_due)) else {
            return;
        };
        let mut responses =
            is_forwarded(&batches).then(|| connection.from_broker.pop_front()).flatten().into_iter().flatten();
        let mut to_client = Vec::new();
        for (batch, action) in batches {
            let mut from_broker = || match responses.next().unwrap() {
                (code::MESSAGE_TOO_LARGE, _) if self.scenario.grows => {
                    self.accepted = 0;
                    (code::TRY_AGAIN, -1)
                }
                response => response,
            };
            let settled = match action {
                Action::Responded(settled) => settled,
                Action::Local(ticket) => self.settle(&batch, ticket, Outcome::Local),
                Action::Forwarded(ticket) => {
                    let (error, base_offset) = from_broker();
                    self.settle(&batch, ticket, Outcome::Broker { error, base_offset })
                }
                Action::Untouched(incoming) => match from_broker() {
                    (code::NONE, base_offset) => {
                        self.table.note_written(&key(&batch), &incoming, base_offset, self.now);
                        Ok(base_offset)
                    }
                    (error, _) => Err(error),
                },
                Action::Split(_) => unreachable!(),
            };
            let error = settled.err().unwrap_or(code::NONE);
            to_client.push(PartitionResponse { attempt: batch.attempt, partition: batch.partition, error });
            if let Ok(base_offset @ 0..) = settled {
                self.offsets_given.push((batch, base_offset));
            }
        }
        connection.to_client.push_back(to_client);
        self.commit();
    }
}
