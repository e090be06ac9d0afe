//! Tumbling and hopping windows. The state of a window is stored under its end.

use arrow::datatypes::{DataType, Field, TimeUnit};
use serde_json::{Value, json};

use crate::document::Table;
use crate::document::declare::declare_table;
use crate::operators::api::read::{self, IS_FINAL, stateful_keys};
use crate::operators::api::{Delay, PRESENT, Window, nullable};
use crate::schema::arrow_type::UTC;
use crate::wire::varint;

pub const WINDOW_COLUMNS: [&str; 2] = ["window_start", "window_end"];
pub const WINDOW_END_LEN: usize = size_of::<i64>();

/// The most windows that one row may be in. A week that hops by the minute has fewer.
const MAX_OVERLAP: i64 = 20_000;

declare_table! {
    pub mod window_keys + stateful_keys {
        /// The length of the windows. It adds the columns `window_start` and `window_end`.
        window: Scalar,
        /// How often a window starts. By default, when the one before ends.
        every: Scalar,
        /// Whether results come out at each commit, or once when their window closes.
        emit: Choice(&IS_FINAL) => Default("updates"),
    }
}

/// The windows of a node. With no `window`, every row is in one that ends at 0 and never closes.
#[derive(Debug, Clone, Copy)]
pub struct Windows {
    pub window: Option<Window>,
    /// The time from the start of one window to the start of the next.
    every: i64,
    pub is_final: bool,
}

impl Windows {
    /// Reads the keys of [`window_keys`] but for `shuffle`. `has_sessions` says that `grace` and `emit` are for those.
    pub fn read(table: &Table, has_sessions: bool) -> Option<Self> {
        let is_final = table.value(window_keys::emit, |item| item.choice(&IS_FINAL));
        let every = table.get(window_keys::every);
        let Some(size) = table.get(window_keys::window) else {
            let has_grace = table.get(stateful_keys::grace).is_some();
            if every.is_some() || !has_sessions && (is_final || has_grace) {
                let message = "`every`, `grace` and emit = \"final\" need a window".to_owned();
                return table.problem(message, "add window = \"1m\"");
            }
            return Some(Self { window: None, every: 1, is_final });
        };
        let window = read::window(table, Some(size), !is_final)?;
        let Some(item) = every else { return Some(Self { window: Some(window), every: window.size, is_final }) };
        match read::milliseconds(item)? {
            every if every > window.size => {
                item.problem("rows between two windows would be in none".to_owned(), "make it at most `window`")
            }
            every if window.size > every.saturating_mul(MAX_OVERLAP) => {
                item.problem(format!("a row would be in over {MAX_OVERLAP} windows"), "make it longer")
            }
            every => Some(Self { window: Some(window), every, is_final }),
        }
    }

    pub fn fingerprint(&self) -> Value {
        match self.window {
            Some(window) if window.size == self.every => json!([window.size, window.least_grace]),
            Some(window) => json!([window.size, window.least_grace, self.every]),
            None => Value::Null,
        }
    }

    /// Returns the end of the last window that a time is in.
    #[inline]
    pub fn last_end(&self, time: i64) -> i64 {
        self.window.map_or(0, |window| time.saturating_add(window.size - time.rem_euclid(self.every)))
    }

    /// Returns how many of the windows that a time is in are open at the event time `now`.
    #[inline]
    pub fn count_open(&self, time: i64, now: i64) -> i64 {
        let Some(window) = self.window else { return 1 };
        let ended = time.max(now.saturating_sub(window.grace));
        match self.last_end(time).saturating_sub(ended) {
            ..=0 => 0,
            ahead if ahead <= self.every => 1,
            ahead => (ahead - 1) / self.every + 1,
        }
    }

    /// Returns the ends of so many windows, from the one that ends at `last` backwards.
    pub fn ends(&self, last: i64, count: i64) -> impl Iterator<Item = i64> + use<> {
        let every = self.every;
        (0..count).map(move |back| last.saturating_sub(back * every))
    }

    pub fn is_closed(&self, end: i64, now: i64) -> bool {
        self.window.is_some_and(|window| end.saturating_add(window.grace) <= now)
    }

    /// Returns how far behind a row is. It is late only once all its windows have closed.
    pub fn delay(&self, time: i64, now: i64) -> Delay {
        let end = self.last_end(time);
        match self.window {
            _ if self.is_closed(end, now) => Delay::Late,
            Some(window) if end.saturating_add(window.least_grace) <= now => Delay::Straggler,
            _ => Delay::OnTime,
        }
    }

    pub fn can_close_early(&self) -> bool {
        self.window.is_some_and(Window::can_close_early)
    }

    /// Returns how far behind the watermark a result's time can be. An update has the time of one of its rows.
    pub fn output_delay(&self) -> i64 {
        self.window.map_or(0, |window| window.grace + if self.is_final { 0 } else { window.size })
    }

    /// Appends the columns of the window with this end, if there are windows.
    pub fn write_edges(&self, end: i64, out: &mut Vec<u8>) {
        if let Some(window) = self.window {
            write_edges(end.saturating_sub(window.size), end, out);
        }
    }
}

pub fn window_fields() -> [Field; 2] {
    WINDOW_COLUMNS.map(|name| nullable(name, DataType::Timestamp(TimeUnit::Millisecond, Some(UTC.into()))))
}

/// Appends the values of [`WINDOW_COLUMNS`].
pub fn write_edges(start: i64, end: i64, out: &mut Vec<u8>) {
    for edge in [start, end] {
        out.push(PRESENT);
        varint::write(out, edge);
    }
}
