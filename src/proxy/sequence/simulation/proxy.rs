//! The real table and journal format, driven as a connection's two halves drive them.

use std::collections::VecDeque;
use std::time::Instant;

use xxhash_rust::xxh3::xxh3_64;

use super::broker::{Broker, CLIENT_ID, MAX_SIZE, Write, size};
use super::client::{Reply, Sent};
use super::split::{Next, Split};
use super::{Link, Scenario};
use crate::proxy::journal;
use crate::proxy::sequence::{
    Arrival, Decision, Holdback, Key, Outcome, Passage, Reset, Resumption, Selection, Table, Ticket, Verdict,
};
use crate::wire::code;
use crate::wire::producers::Identity;

pub struct Proxy {
    scenario: Scenario,
    seed: u64,
    table: Table,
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

enum Fate {
    Answered(Result<i64, i16>),
    Local(Ticket),
    Forwarded(Ticket),
    Untouched(Arrival),
    /// Never in an answer: the session writes the parts first.
    Split(Split),
}

#[derive(Default)]
pub struct Session {
    id: u64,
    /// The request being admitted: what is left of it, and what is done.
    unread: VecDeque<Sent>,
    admitted: Vec<(Sent, Fate)>,
    writes: Vec<Write>,
    /// What must wait for the earlier answers.
    need: Option<Decision>,
    split: Option<Split>,
    holdback: Holdback,
    rounds: u32,
    pending: VecDeque<Vec<(Sent, Fate)>>,
}

fn key(batch: &Sent) -> Key {
    Key { producer_id: CLIENT_ID, topic: "orders".into(), partition: batch.partition as i32 }
}

fn digest(records: &[u32]) -> u64 {
    xxh3_64(&records.iter().flat_map(|record| record.to_be_bytes()).collect::<Vec<_>>())
}

impl Proxy {
    pub fn new(scenario: Scenario, seed: u64) -> Self {
        let table = Table::new(100);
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
        for (batch, fate) in session.pending.into_iter().flatten().chain(session.admitted) {
            if let Fate::Local(ticket) | Fate::Forwarded(ticket) = fate {
                self.table.settle(&key(&batch), ticket, Outcome::Lost, self.now).ok();
            }
        }
    }

    pub fn restart(&mut self) {
        self.resets.append(&mut self.table.changes.resets);
        self.table = Table::new(100);
        if !self.scenario.loses_journal {
            journal::restore(&self.journal, "boot", &mut self.table, self.now).unwrap();
        }
        self.journal = journal::snapshot("boot", &self.table);
        self.version += u64::from(self.scenario.changes_verdicts);
        self.restarts += 1;
        // The limit is not known, is described, or has been lowered since.
        self.accepted = [0, MAX_SIZE, MAX_SIZE * 2][self.restarts % 3];
    }

    pub fn issued(&mut self, identity: Identity) {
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
    pub fn read_request(&mut self, link: &mut Link, broker: &mut Broker) {
        let may_go_on =
            |session: &&mut Session| session.need.is_none() && session.split.is_none() || session.pending.is_empty();
        let Some(session) = link.session.as_mut().filter(may_go_on) else { return };
        if session.unread.is_empty() {
            session.unread.extend(link.to_proxy.pop_front().into_iter().flatten());
        }
        let Some(batch) = session.unread.front().cloned() else { return };
        let fate = match session.need.take().and_then(|need| self.provide(need, &batch, broker)) {
            Some(error) => Fate::Answered(Err(error)),
            None if let Some(split) = &mut session.split => {
                let response = link.from_broker.pop_front().map(|answers| answers[0]);
                if split.is_waiting() && response.is_none() {
                    return;
                }
                let ticket = split.ticket;
                match split.step(&mut self.table, &key(&batch), response, &mut self.accepted, self.now) {
                    Next::Send(write) => {
                        self.commit();
                        return link.to_broker.push_back(vec![write]);
                    }
                    Next::End(outcome) => {
                        session.split = None;
                        Fate::Answered(self.settle(&batch, ticket, outcome))
                    }
                }
            }
            None if session.rounds == 5 => Fate::Answered(Err(code::TRY_AGAIN)),
            None => match self.admit(session, &batch) {
                Ok(Fate::Split(split)) => return session.split = Some(split),
                Ok(fate) => fate,
                Err(need) => return (session.need, session.rounds) = (Some(need), session.rounds + 1),
            },
        };
        session.unread.pop_front();
        session.admitted.push((batch, fate));
        session.rounds = 0;
        if session.unread.is_empty() {
            self.commit();
            session.pending.push_back(std::mem::take(&mut session.admitted));
            link.to_broker.extend(Some(std::mem::take(&mut session.writes)).filter(|writes| !writes.is_empty()));
        }
    }

    fn provide(&mut self, need: Decision, batch: &Sent, broker: &mut Broker) -> Option<i16> {
        match need {
            Decision::NeedIdentity => self.table.assign(&key(batch), broker.new_identity()),
            Decision::NeedState => {
                match self.table.resume(&key(batch), batch.epoch, broker.describe(batch.partition), self.now) {
                    Resumption::Resumed => {}
                    Resumption::MustAbort => return Some(code::UNKNOWN_PRODUCER_ID),
                    Resumption::Answer(error) => return Some(error),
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

    fn admit(&mut self, session: &mut Session, batch: &Sent) -> Result<Fate, Decision> {
        let kept: Vec<u32> = batch.records.iter().copied().filter(|record| self.keeps(*record, self.version)).collect();
        let verdict = if self.registry_down_for > 0 {
            self.registry_down_for -= 1;
            Verdict::Later
        } else if batch.records.iter().any(|record| self.is_bad(*record)) {
            Verdict::Refuse
        } else {
            let left_out = (0..).zip(&batch.records).filter(|(_, record)| !kept.contains(record));
            Verdict::Keep(Selection::new(kept.len() as i32, &Vec::from_iter(left_out.map(|(index, _)| index))))
        };
        let (transactional, count, content) =
            (self.scenario.transactional, batch.records.len() as i32, digest(&batch.records));
        let arrival = Arrival {
            connection: session.id,
            epoch: batch.epoch,
            transactional,
            first: batch.first,
            count,
            content,
            verdict,
            needs_parts: self.scenario.grows && matches!(verdict, Verdict::Keep(_)) && size(&kept) > self.accepted,
        };
        // A batch that may fit is never cut. Each attempt cuts any other in a new way.
        let most = if size(&kept) <= MAX_SIZE { kept.len() } else { 1 + batch.attempt as usize % 8 };
        let split = |ticket| Fate::Split(Split::new(ticket, kept.clone(), most));
        if self.scenario.untouched {
            if arrival.needs_parts && !session.pending.is_empty() {
                return Err(Decision::Wait);
            }
            if !session.holdback.admits(&key(batch), batch.epoch, batch.first, self.now) {
                return Ok(Fate::Answered(Err(code::TRY_AGAIN)));
            }
            let passage = match verdict {
                Verdict::Later => Passage::Answer(code::TRY_AGAIN),
                _ => self.table.pass(&key(batch), &arrival, self.now),
            };
            if passage == Passage::Answer(code::TRY_AGAIN) {
                session.holdback.hold(key(batch), batch.epoch, batch.first, self.now);
            }
            return Ok(match passage {
                Passage::Forward => {
                    let producer = Identity { id: CLIENT_ID, epoch: batch.epoch };
                    session.writes.push(Write {
                        partition: batch.partition,
                        producer,
                        first: batch.first,
                        records: kept,
                    });
                    Fate::Untouched(arrival)
                }
                Passage::Written(base_offset) => Fate::Answered(Ok(base_offset)),
                Passage::Split(ticket) => split(ticket),
                Passage::Answer(error) => Fate::Answered(Err(error)),
            });
        }
        Ok(match self.table.admit(&key(batch), &arrival, self.now) {
            Decision::Forward(ticket, producer, first) => {
                session.writes.push(Write { partition: batch.partition, producer, first, records: kept });
                Fate::Forwarded(ticket)
            }
            Decision::Absorb(ticket) | Decision::Replay(ticket) => Fate::Local(ticket),
            Decision::Split(ticket) => split(ticket),
            Decision::Answer(error) => Fate::Answered(Err(error)),
            Decision::GiveVerdict => Fate::Answered(Err(code::INVALID_RECORD)),
            need => return Err(need),
        })
    }

    pub fn write_answer(&mut self, link: &mut Link) {
        let is_forwarded = |slots: &[(Sent, Fate)]| {
            slots.iter().any(|(_, fate)| matches!(fate, Fate::Forwarded(_) | Fate::Untouched(_)))
        };
        let is_due = |slots: &mut Vec<_>| !is_forwarded(slots) || !link.from_broker.is_empty();
        let Some(slots) = link.session.as_mut().and_then(|session| session.pending.pop_front_if(is_due)) else {
            return;
        };
        let mut answers = is_forwarded(&slots).then(|| link.from_broker.pop_front()).flatten().into_iter().flatten();
        let mut replies = Vec::new();
        for (batch, fate) in slots {
            let mut from_broker = || match answers.next().unwrap() {
                (code::MESSAGE_TOO_LARGE, _) if self.scenario.grows => {
                    self.accepted = 0;
                    (code::TRY_AGAIN, -1)
                }
                answer => answer,
            };
            let settled = match fate {
                Fate::Answered(settled) => settled,
                Fate::Local(ticket) => self.settle(&batch, ticket, Outcome::Local),
                Fate::Forwarded(ticket) => {
                    let (error, base_offset) = from_broker();
                    self.settle(&batch, ticket, Outcome::Broker { error, base_offset })
                }
                Fate::Untouched(arrival) => match from_broker() {
                    (code::NONE, base_offset) => {
                        self.table.note_written(&key(&batch), &arrival, base_offset, self.now);
                        Ok(base_offset)
                    }
                    (error, _) => Err(error),
                },
                Fate::Split(_) => unreachable!(),
            };
            let error = settled.err().unwrap_or(code::NONE);
            replies.push(Reply { attempt: batch.attempt, partition: batch.partition, error });
            if let Ok(base_offset @ 0..) = settled {
                self.offsets_given.push((batch, base_offset));
            }
        }
        link.to_client.push_back(replies);
        self.commit();
    }
}
