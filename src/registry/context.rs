//! Contexts: separate spaces of subjects and ids in one registry.

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Context {
    /// The name without its leading dot. It is empty for the default context.
    name: String,
}

impl Context {
    /// Parses `.name` or `:.name:`.
    pub fn named(name: &str) -> Self {
        let name = name.trim_matches(':');
        Self { name: name.strip_prefix('.').unwrap_or(name).to_owned() }
    }

    pub fn is_default(&self) -> bool {
        self.name.is_empty()
    }

    /// Returns the prefix of a qualified subject. Alone, it stands for the context in `?subject=`.
    pub fn prefix(&self) -> String {
        format!(":.{}:", self.name)
    }

    /// Parses a subject. It is in this context unless it names its own, as `:.other:name` does.
    pub fn subject(&self, subject: &str) -> Subject {
        match subject.strip_prefix(":.").and_then(|rest| rest.split_once(':')) {
            Some((context, name)) => Subject { context: Self { name: context.to_owned() }, name: name.to_owned() },
            None => Subject { context: self.clone(), name: subject.to_owned() },
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subject {
    pub context: Context,
    pub name: String,
}

impl Subject {
    /// Parses a subject as a registry writes it in its responses.
    pub fn from_response(subject: &str) -> Self {
        Context::default().subject(subject)
    }

    /// Returns the name that means the same in every context.
    pub fn qualified(&self) -> String {
        format!("{}{}", self.context.prefix(), self.name)
    }

    /// Returns the name for a request. In the default context it is one that every registry knows.
    pub fn request_name(&self) -> String {
        if self.context.is_default() { self.name.clone() } else { self.qualified() }
    }

    /// Returns false for a name with which `/config/{subject}` would be the settings of a context or of the registry.
    pub fn is_addressable(&self) -> bool {
        !matches!(self.name.as_str(), "" | "." | ".." | "__GLOBAL") && !self.name.contains(char::is_control)
    }
}
