//! When a slot holds its sources for a cut, and when nothing more can reach it through the shuffle.
//!
//! A slot sends each of its marks to all slots, behind what it has sent before. It makes a step once
//! every slot has made the last one, so after n steps the nodes at depth n have all their rows. The
//! marks are part of the state, so a cut outlasts a change of owner.

use crate::topology::encoding::{Read, Reader};
use crate::wire::varint;

/// The step after which a slot reads its sources again, with or without a snapshot.
const OVER: i64 = i64::MAX;

/// How far a slot has come in a cut. At step 0 it only holds its sources.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark {
    pub epoch: i64,
    pub step: i64,
}

impl Mark {
    const NONE: Self = Self { epoch: -1, step: OVER };

    pub fn given_up(self) -> Self {
        Self { step: OVER, ..self }
    }

    pub fn write(self, out: &mut Vec<u8>) {
        varint::write(out, self.epoch);
        varint::write(out, self.step);
    }

    pub fn read(reader: &mut Reader) -> Read<Self> {
        Ok(Self { epoch: reader.long()?, step: reader.long()? })
    }
}

pub struct Barrier {
    /// The steps that drain the shuffle. One more says that the snapshot is stored.
    rounds: i64,
    own: Mark,
    /// The last mark of each slot. Empty with no shuffle.
    heard: Vec<Mark>,
}

impl Barrier {
    pub fn new(rounds: usize, peers: usize, stored: Option<&[u8]>) -> Read<Self> {
        let mut reader = stored.map(Reader);
        let mut mark = || reader.as_mut().map_or(Ok(Mark::NONE), Mark::read);
        Ok(Self { rounds: rounds as i64, own: mark()?, heard: (0..peers).map(|_| mark()).collect::<Read<_>>()? })
    }

    pub fn is_holding(&self) -> bool {
        self.own.step != OVER
    }

    /// The mark that is due. `is_drained` says that the slot has sent all that follows from what it has read.
    pub fn next(&self, requested: Option<i64>, is_drained: bool) -> Option<Mark> {
        let Mark { epoch, step } = self.own;
        if !self.is_holding() {
            // Never the same cut twice: others may have a snapshot from before the sources were read again.
            return requested.filter(|requested| *requested > epoch).map(|epoch| Mark { epoch, step: 0 });
        }
        if requested != Some(epoch) || self.heard.iter().any(|mark| *mark >= self.own.given_up()) {
            return Some(self.own.given_up());
        }
        let have_all_come = step == 0 || self.heard.iter().all(|mark| *mark >= self.own);
        (have_all_come && is_drained).then_some(Mark { epoch, step: if step > self.rounds { OVER } else { step + 1 } })
    }

    /// Whether the slot's snapshot must be stored by the commit that holds this mark.
    pub fn needs_snapshot(&self, mark: Mark) -> bool {
        mark.step == self.rounds + 1
    }

    /// Gives the number of slots that must hear of it.
    pub fn make(&mut self, mark: Mark) -> usize {
        self.own = mark;
        if mark.step == 0 { 0 } else { self.heard.len() }
    }

    pub fn hear(&mut self, sender: usize, mark: Mark) {
        if let Some(held) = self.heard.get_mut(sender) {
            *held = mark;
        }
    }

    pub fn encoded(&self) -> Vec<u8> {
        let mut out = Vec::new();
        [&self.own].into_iter().chain(&self.heard).for_each(|mark| mark.write(&mut out));
        out
    }
}
