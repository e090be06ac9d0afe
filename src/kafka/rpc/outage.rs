//! Tells which failures of a task that retries are worth a line in the log.

/// The cause of the outage that a task is in, if it is in one.
#[derive(Default)]
pub struct Outage(Option<String>);

impl Outage {
    /// Notes a failure, and returns whether it starts an outage or gives it another cause. The details of a cause do
    /// not count, as they may name another broker each time.
    pub fn note(&mut self, cause: &anyhow::Error) -> bool {
        let cause = cause.to_string();
        self.0.replace(cause.clone()) != Some(cause)
    }

    /// Notes a success, and returns whether it ends an outage.
    pub fn end(&mut self) -> bool {
        self.0.take().is_some()
    }
}
