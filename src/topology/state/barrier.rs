//! The barrier of a cut: it pauses a slot's sources, and tells when nothing more can come through the shuffle.
//!
//! A slot sends each of its marks to all slots, behind what it has sent before. It makes a step once
//! every slot has made the last one, so after n steps the nodes at depth n have all their rows. The
//! marks are part of the state, so a cut outlasts a change of owner.

use crate::store::encoding::{CorruptState, Reader};
use crate::wire::varint;

/// The step after which a slot reads its sources again, with or without a snapshot.
const OVER: i64 = i64::MAX;

/// A slot's progress in a cut. At step 0 it has only paused its sources.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub epoch: i64,
    pub step: i64,
}

impl Mark {
    const NONE: Self = Self { epoch: -1, step: OVER };

    /// Returns the mark with which a slot abandons this cut.
    pub fn abandoned(self) -> Self {
        Self { step: OVER, ..self }
    }

    pub fn write(self, out: &mut Vec<u8>) {
        varint::write(out, self.epoch);
        varint::write(out, self.step);
    }

    pub fn read(reader: &mut Reader) -> Result<Self, CorruptState> {
        Ok(Self { epoch: reader.long()?, step: reader.long()? })
    }
}

pub struct Barrier {
    /// The number of steps that drain the shuffle. One more step says that the snapshot is stored.
    rounds: i64,
    own: Mark,
    /// The last mark received from each slot. It is empty if the topology has no shuffle.
    received: Vec<Mark>,
}

impl Barrier {
    pub fn new(rounds: usize, peers: usize, stored: Option<&[u8]>) -> Result<Self, CorruptState> {
        let mut reader = stored.map(Reader);
        let mut mark = || reader.as_mut().map_or(Ok(Mark::NONE), Mark::read);
        Ok(Self {
            rounds: rounds as i64,
            own: mark()?,
            received: (0..peers).map(|_| mark()).collect::<Result<_, CorruptState>>()?,
        })
    }

    /// Returns whether the slot's sources are paused for a cut.
    pub fn are_sources_paused(&self) -> bool {
        self.own.step != OVER
    }

    /// Returns the mark that is due. `is_drained` says that the slot has sent all that follows from what it has read.
    pub fn next_mark(&self, requested: Option<i64>, is_drained: bool) -> Option<Mark> {
        let Mark { epoch, step } = self.own;
        if !self.are_sources_paused() {
            // Never the same cut twice: others may have a snapshot from before the sources were read again.
            return requested.filter(|requested| *requested > epoch).map(|epoch| Mark { epoch, step: 0 });
        }
        if requested != Some(epoch) || self.received.iter().any(|mark| *mark >= self.own.abandoned()) {
            return Some(self.own.abandoned());
        }
        let have_all_arrived = step == 0 || self.received.iter().all(|mark| *mark >= self.own);
        let next_step = if step > self.rounds { OVER } else { step + 1 };
        (have_all_arrived && is_drained).then_some(Mark { epoch, step: next_step })
    }

    /// Returns whether the slot's snapshot must be stored by the commit that holds this mark.
    pub fn needs_snapshot(&self, mark: Mark) -> bool {
        mark.step == self.rounds + 1
    }

    /// Makes `mark` the slot's own, and returns the number of slots that it must be sent to.
    pub fn set_own(&mut self, mark: Mark) -> usize {
        self.own = mark;
        if mark.step == 0 { 0 } else { self.received.len() }
    }

    /// Records a mark that has come through the shuffle.
    pub fn receive(&mut self, sender: usize, mark: Mark) {
        if let Some(last) = self.received.get_mut(sender) {
            *last = mark;
        }
    }

    pub fn encoded(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.own.write(&mut out);
        for mark in &self.received {
            mark.write(&mut out);
        }
        out
    }
}
