//! How far event time has come.

use crate::operators::api::Window;
use crate::store::encoding::{CorruptState, Reader};
use crate::wire::varint;

/// The time before any record.
pub const NEVER: i64 = i64::MIN;

/// The event time of a partition, or of all that one slot sends to a node.
#[derive(Debug, Clone, Copy)]
pub struct Progress {
    pub time: i64,
    pub is_idle: bool,
    /// When that was seen to be so, in Unix milliseconds.
    pub as_of: i64,
}

impl Progress {
    const START: Self = Self { time: NEVER, is_idle: false, as_of: NEVER };

    /// Combines progress: the slowest that is not idle. If all are, it is the furthest, whichever fell idle last.
    pub fn of_all(all: impl Iterator<Item = Self>, now: i64) -> Self {
        let combined = all.fold(Self { time: NEVER, is_idle: true, as_of: now }, |one, other| {
            match (one.is_idle, other.is_idle) {
                (true, true) => {
                    Self { time: one.time.max(other.time), is_idle: true, as_of: one.as_of.min(other.as_of) }
                }
                (false, false) => Self { time: one.time.min(other.time), ..one },
                (false, true) => one,
                (true, false) => other,
            }
        });
        Self { as_of: if combined.is_idle { combined.as_of } else { now }, ..combined }
    }

    fn differs_from(self, other: Self) -> bool {
        (self.time, self.is_idle) != (other.time, other.is_idle)
    }

    fn write(self, out: &mut Vec<u8>) {
        varint::write(out, self.time);
        out.push(self.is_idle.into());
        varint::write(out, self.as_of);
    }

    fn read(reader: &mut Reader) -> Result<Self, CorruptState> {
        Ok(Self { time: reader.long()?, is_idle: reader.fixed()? != [0], as_of: reader.long()? })
    }
}

/// The message in which one slot tells all slots of its input to a node.
#[derive(Debug, Clone, Copy)]
pub struct Announcement {
    progress: Progress,
    /// The slot sends no more rows that are late by this time. It never goes back.
    promise: i64,
}

impl Announcement {
    pub fn write(self, out: &mut Vec<u8>) {
        self.progress.write(out);
        varint::write(out, self.promise);
    }

    pub fn read(reader: &mut Reader) -> Result<Self, CorruptState> {
        Ok(Self { progress: Progress::read(reader)?, promise: reader.appended_long()?.unwrap_or(NEVER) })
    }
}

/// What a node in one slot has heard from every slot, and what it has told them.
///
/// The watermark is the least of all slots' promises. So a row is found late in the slot that reads it,
/// which still has it whole. An idle slot promises what the others have reached, but only once it
/// has seen that it is still idle after their news: it may have lost its owner, and have a backlog.
pub struct Watermarks {
    window: Option<Window>,
    senders: Vec<Announcement>,
    pub time: i64,
    /// The end of the last window that is closed. It stays closed under any later `grace`.
    closed_until: i64,
    /// This slot's own promise.
    pub promise: i64,
    /// The last time that a sender had news.
    moved_at: i64,
    /// The next promise, and from when on this slot must be seen idle to make it.
    proposed: Option<(i64, i64)>,
    announced: Option<Announcement>,
}

impl Watermarks {
    pub fn new(window: Option<Window>, slots: usize, stored: Option<&[u8]>) -> Result<Self, CorruptState> {
        let mut watermarks = Self {
            window,
            senders: vec![Announcement { progress: Progress::START, promise: NEVER }; slots],
            time: NEVER,
            closed_until: NEVER,
            promise: NEVER,
            moved_at: NEVER,
            proposed: None,
            announced: None,
        };
        if let Some(stored) = stored {
            watermarks.read(&mut Reader(stored))?;
        }
        Ok(watermarks)
    }

    fn read(&mut self, reader: &mut Reader) -> Result<(), CorruptState> {
        self.time = reader.long()?;
        self.moved_at = reader.long()?;
        for sender in &mut self.senders {
            sender.progress = Progress::read(reader)?;
        }
        // The first release stored no more, and closed every window after the least grace.
        self.closed_until = reader.appended_long()?.unwrap_or(self.closable_until());
        self.promise = reader.appended_long()?.unwrap_or(self.time);
        for sender in &mut self.senders {
            sender.promise = reader.appended_long()?.unwrap_or(self.time);
        }
        Ok(())
    }

    pub fn encoded(&self) -> Vec<u8> {
        let mut out = Vec::new();
        varint::write(&mut out, self.time);
        varint::write(&mut out, self.moved_at);
        for sender in &self.senders {
            sender.progress.write(&mut out);
        }
        varint::write(&mut out, self.closed_until);
        varint::write(&mut out, self.promise);
        for sender in &self.senders {
            varint::write(&mut out, sender.promise);
        }
        out
    }

    pub fn receive(&mut self, sender: usize, Announcement { progress, promise }: Announcement) {
        let Some(held) = self.senders.get_mut(sender) else { return };
        if progress.differs_from(held.progress) {
            self.moved_at = self.moved_at.max(progress.as_of);
        }
        *held = Announcement { progress, promise: promise.max(held.promise) };
        self.time = self.senders.iter().map(|sender| sender.promise).min().unwrap_or(NEVER);
        self.closed_until = self.closed_until.max(self.time.saturating_sub(self.grace()));
    }

    /// Returns what this slot must tell all slots now that its input has made this `progress`, unless they know it.
    pub fn announce(&mut self, progress: Progress) -> Option<Announcement> {
        if progress.is_idle {
            self.follow_others(progress.as_of);
        } else {
            self.promise = self.promise.max(progress.time);
        }
        let is_known = |told: Announcement| told.promise == self.promise && !progress.differs_from(told.progress);
        if self.announced.is_some_and(is_known) {
            return None;
        }
        self.announced = Some(Announcement { progress, promise: self.promise });
        self.announced
    }

    fn follow_others(&mut self, idle_as_of: i64) {
        let reached = Progress::of_all(self.senders.iter().map(|sender| sender.progress), NEVER).time;
        for (time, since) in self.proposed.take().into_iter().chain([(reached, self.moved_at)]) {
            if idle_as_of >= since {
                self.promise = self.promise.max(time.min(reached));
            } else {
                self.proposed.get_or_insert((time, since));
            }
        }
    }

    fn grace(&self) -> i64 {
        self.window.map_or(0, |window| window.grace)
    }

    /// Returns the watermark, or the time at which the windows that were closed early would have closed.
    pub fn closing_time(&self) -> i64 {
        if self.closed_until == NEVER { self.time } else { self.closed_until.saturating_add(self.grace()) }
    }

    /// Returns the end of the last window that may close early. Rows for it come one by one, so they can still become
    /// dead letters.
    fn closable_until(&self) -> i64 {
        self.time.saturating_sub(self.window.map_or(0, |window| window.least_grace))
    }

    pub fn is_closed(&self, end: i64) -> bool {
        end <= self.closed_until
    }

    /// Closes the window that ends at `end`, if it is open and has had the least grace. Returns whether it did.
    pub fn close_early(&mut self, end: i64) -> bool {
        let closes = !self.is_closed(end) && end <= self.closable_until();
        if closes {
            self.closed_until = end;
        }
        closes
    }
}
