//! Merges the broker's answer to a Produce request with weir's own.

use std::collections::HashMap;

use super::split::is_too_large;
use super::{Fate, Forwarded, InFlight, Slot};
use crate::proxy::Proxy;
use crate::proxy::closed::{Blame, Closed, Flow, Peer};
use crate::proxy::quirks::ProducerQuirks;
use crate::proxy::responses::Responses;
use crate::proxy::sequence::Outcome;
use crate::wire::endpoints::rewritten_hints;
use crate::wire::produce::{Answer, Response};
use crate::wire::{Malformed, code};

impl Responses<'_> {
    pub(in crate::proxy) async fn answer_produce(&mut self, in_flight: InFlight) -> Flow {
        let InFlight { call, topics, is_forwarded, quirks, throttle_time } = in_flight;
        let (mut upstream, mut hints) = (Response::default(), Vec::new());
        if is_forwarded {
            let frame = self.hold(call, false).await?.bytes;
            upstream = Response::parse(call, &frame).blame(Peer::Broker)?;
            if call.is_flexible() {
                hints = rewritten_hints(&frame[upstream.tags_at..], self.listener).blame(Peer::Broker)?;
            }
        }
        let mut answers = HashMap::new();
        for (topic, partitions) in upstream.topics {
            answers.extend(partitions.into_iter().map(|answer| ((topic.clone(), answer.index), answer)));
        }
        let has_claims = super::has_claims(&topics);
        let mut merged = Response { throttle_time: upstream.throttle_time.max(throttle_time), ..Response::default() };
        for (topic, slots) in topics {
            let settled = slots.into_iter().map(|slot| {
                let answer = answers.remove(&(topic.clone(), slot.index));
                settle(&self.listener.proxy, slot, answer, quirks).ok_or(Malformed::Invalid(super::LACKS_PARTITION))
            });
            let settled = settled.collect::<Result<_, _>>().blame(Peer::Broker)?;
            merged.topics.push((topic, settled));
        }
        // After a restart, a success that is not in the journal would hold back its successors.
        if has_claims && !self.listener.proxy.ledger.commit() {
            return Err(Closed::Internal("the journal cannot be written"));
        }
        self.outlet.send(&merged.into_frame(call, &hints)).await
    }
}

fn settle(proxy: &Proxy, slot: Slot, from_broker: Option<Answer>, quirks: ProducerQuirks) -> Option<Answer> {
    let (mut answer, outcome) = match slot.fate {
        Fate::Answer(answer) => (*answer, Outcome::Local),
        Fate::Forward(forwarded) => {
            let answer = for_client(proxy, &forwarded, from_broker?);
            let outcome = Outcome::Broker { error: answer.error, base_offset: answer.base_offset };
            (answer, outcome)
        }
    };
    let epoch = slot.transactional.map_or(-1, |producer| producer.epoch);
    match slot.claim.map(|claim| proxy.settle(claim, outcome, epoch, quirks)) {
        Some(Ok(base_offset)) => (answer.error, answer.base_offset) = (code::NONE, base_offset),
        Some(Err(error)) if error != answer.error => answer = Answer::new(slot.index, error),
        _ => {}
    }
    if answer.error == code::NONE && answer.base_offset < 0 {
        answer.base_offset = quirks.unknown_offset;
    }
    let retrying = slot.transactional.filter(|_| answer.error == code::TRY_AGAIN);
    let abort = retrying.and_then(|producer| proxy.forced_aborts.get(&producer));
    Some(abort.map_or(answer, |error| Answer::new(slot.index, error)))
}

/// The broker's answer, in terms of the batch that the client sent.
fn for_client(proxy: &Proxy, forwarded: &Forwarded, mut answer: Answer) -> Answer {
    if let Some((topic, size)) = forwarded.grown.as_ref().filter(|_| is_too_large(answer.error)) {
        // The topic's limit has been lowered. The retry is split.
        proxy.size_limits.update(topic, |limit| limit.note_refused(*size));
        return Answer::new(answer.index, code::TRY_AGAIN);
    }
    forwarded.origins.translate(&mut answer.record_errors, 0);
    if !forwarded.origins.are_unchanged() {
        answer.base_offset = -1;
    }
    if let Some((key, arrival)) = forwarded.untouched.as_ref().filter(|_| answer.error == code::NONE) {
        proxy.ledger.with(|table, now| table.note_written(key, arrival, answer.base_offset, now));
    }
    answer
}
