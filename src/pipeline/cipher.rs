//! `encrypt` and `decrypt`, on scanned rows.

use std::collections::HashSet;
use std::sync::{Arc, Once};

use tracing::warn;

use super::outcome::{ErrorClass, Exit};
use super::run::Run;
use crate::codec::{CipherError, CodecError, Redact, RowErrors, Scan};
use crate::config::{Action, CipherConfig, CipherWay};
use crate::kms::envelope::Salt;
use crate::kms::{KeyError, Keyring};
use crate::operator::{Decrypt, Encrypt};
use crate::schema::model::{Kind, Logical, Schema};
use crate::schema::selection::FieldSelector;

pub struct Cipher {
    pub probe: usize,
    pub label: String,
    way: CipherWay,
    keyring: Arc<Keyring>,
    has_withheld: Once,
}

impl Cipher {
    pub fn new(config: &CipherConfig, probe: usize, label: String) -> Self {
        Self { probe, label, way: config.way, keyring: Keyring::of(&config.key), has_withheld: Once::new() }
    }

    /// Any other type could not hold its ciphertext. Free-form JSON shows its types only in each record.
    pub fn check(&self, probe: &FieldSelector, schema: &Schema) -> Result<(), String> {
        let mut seen = HashSet::new();
        for (name, ty) in &probe.selected {
            let mut queue = vec![*ty];
            while let Some(ty) = queue.pop() {
                let own = &schema[ty];
                let may_hold_text = own.is_text_or_bytes() || own.logical == Logical::Json;
                if !may_hold_text && !own.is_container() && !matches!(own.kind, Kind::Null) {
                    return Err(format!("`{name}` cannot be {}ed: {}", self.way.verb(), CipherError::NotText));
                }
                queue.extend(own.children().into_iter().filter(|child| seen.insert(*child)));
            }
        }
        Ok(())
    }

    pub fn run(&self, run: &mut Run, step: usize, alive: &[u32], scan: &mut dyn Scan) {
        self.apply(run, step, alive, |how, errors| scan.mask(self.probe, alive, Some(how), errors));
    }

    /// Calls `replace`, unless the rows may not have the key. That must stop at the first refusal in each row.
    pub fn apply(&self, run: &mut Run, step: usize, alive: &[u32], replace: impl FnOnce(&dyn Redact, &mut RowErrors)) {
        let mut errors = RowErrors::new();
        match self.way {
            CipherWay::Encrypt => match self.encrypt() {
                Ok(encrypt) => replace(&encrypt, &mut errors),
                Err(exit) => run.leave_all(alive, step, &exit),
            },
            CipherWay::Decrypt { allows_anonymous: false, .. } if run.chain.is_anonymous => {
                self.withhold(run, step, alive);
            }
            CipherWay::Decrypt { allows_plaintext, .. } => {
                let decrypt = Decrypt::new(&self.keyring, allows_plaintext);
                replace(&decrypt, &mut errors);
                let waiting = errors.iter().filter(|(_, error)| *error == CodecError::Refused(CipherError::NoKeyYet));
                for ((row, _), question) in waiting.zip(decrypt.into_questions()) {
                    run.leave(*row, step, Exit::Waiting(question));
                }
            }
        }
        run.flawed(step, errors, || format!("{} cannot be {}ed", self.label, self.way.verb()));
    }

    fn encrypt(&self) -> Result<Encrypt, Exit> {
        let (mut salt, unable) = (Salt::default(), |why: &str| Exit::bad(ErrorClass::Unsupported, why));
        getrandom::fill(&mut salt).map_err(|_| unable("the system gives no random bytes"))?;
        match self.keyring.sealer(salt) {
            Ok(sealer) => Ok(Encrypt::new(sealer)),
            Err(KeyError::Waiting(question)) => Err(Exit::Waiting(question)),
            Err(KeyError::Unknown) => Err(unable("there is no key to encrypt with")),
        }
    }

    /// The ciphertext stays. A later condition was written for the plaintext, and might let through what it should not.
    fn withhold(&self, run: &mut Run, step: usize, alive: &[u32]) {
        let config = &run.pipeline().config;
        self.has_withheld.call_once(|| {
            warn!(pipeline = config.name, "a client that has not logged in gets no decrypt; see allow_anonymous");
        });
        let judges = |action: &Action| matches!(action, Action::Filter(_) | Action::Require(_) | Action::Divert { .. });
        let names_metadata = config.steps[step].action.metadata().is_some();
        let may_read = |action: &Action| names_metadata || action.reads_value();
        if config.steps[step..].iter().any(|later| judges(&later.action) && may_read(&later.action)) {
            let why = "a client that has not logged in gets no decrypt, and a later condition may depend on it";
            run.leave_all(alive, step, &Exit::bad(ErrorClass::Unsupported, why));
        }
    }
}
