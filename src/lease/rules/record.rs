//! The records of the lease topic, byte for byte as krabka has them.

const VERSION: [u8; 2] = [0, 0];
const REGISTRATION: i16 = 0;
const LEASE: i16 = 1;
const LONGEST_NAME: usize = 249;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lease {
    pub member: String,
    /// The producer id and epoch, for other readers. Owners are ordered by the record's offset.
    pub token: (i64, i16),
    pub granted_at: i64,
    pub deadline: i64,
}

impl Lease {
    pub fn is_live(&self, now: i64) -> bool {
        now < self.deadline
    }
}

/// A record of the lease topic. One with no `at` or no `lease` is a tombstone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Record {
    Registration { role: String, member: String, at: Option<i64> },
    Lease { role: String, lease: Option<Lease> },
}

impl Record {
    pub fn role(&self) -> &str {
        let (Self::Registration { role, .. } | Self::Lease { role, .. }) = self;
        role
    }

    pub fn key(&self) -> Vec<u8> {
        let (kind, member) = match self {
            Self::Registration { member, .. } => (REGISTRATION, member.as_str()),
            Self::Lease { .. } => (LEASE, ""),
        };
        [&VERSION[..], &kind.to_be_bytes(), &text(self.role()), &text(member)].concat()
    }

    pub fn value(&self) -> Option<Vec<u8>> {
        match self {
            Self::Registration { member, at, .. } => {
                at.map(|at| [&VERSION[..], &text(member), &at.to_be_bytes()].concat())
            }
            Self::Lease { lease, .. } => lease.as_ref().map(|Lease { member, token, granted_at, deadline }| {
                let id = token.0.to_be_bytes();
                let epoch = token.1.to_be_bytes();
                [&VERSION[..], &text(member), &id, &epoch, &granted_at.to_be_bytes(), &deadline.to_be_bytes()].concat()
            }),
        }
    }

    /// Decodes a record, or returns `None` if its key or its value is malformed.
    pub fn decode(key: Option<&[u8]>, value: Option<&[u8]>) -> Option<Self> {
        let (kind, role, member) =
            read_whole(key?, |key| Some((i16::from_be_bytes(key.take()?), key.name()?, key.text()?)))?;
        let value = value.filter(|value| !value.is_empty());
        match kind {
            REGISTRATION if is_name(&member) => {
                let read = |value: &mut Fields| value.name().and_then(|_| value.long());
                let at = if let Some(value) = value { Some(read_whole(value, read)?) } else { None };
                Some(Self::Registration { role, member, at })
            }
            LEASE if member.is_empty() => {
                let lease = if let Some(value) = value { Some(read_whole(value, Fields::lease)?) } else { None };
                Some(Self::Lease { role, lease })
            }
            _ => None,
        }
    }
}

pub fn is_name(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len())
}

/// Returns the partition of all of a role's records. They share one, so that their offsets order them.
pub fn partition_of(role: &str, partitions: i32) -> i32 {
    (murmur2(role.as_bytes()) & 0x7fff_ffff) as i32 % partitions.max(1)
}

/// Returns Kafka's variant of the Murmur2 hash, with its seed.
pub fn murmur2(bytes: &[u8]) -> u32 {
    const M: u32 = 0x5bd1_e995;
    let (words, rest) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(0x9747_b28c ^ bytes.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(M);
        hash.wrapping_mul(M) ^ (word ^ (word >> 24)).wrapping_mul(M)
    });
    if !rest.is_empty() {
        hash = (hash ^ rest.iter().rev().fold(0, |word, byte| (word << 8) | u32::from(*byte))).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    hash ^ (hash >> 15)
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as i16).to_be_bytes(), text.as_bytes()].concat()
}

/// Reads a key or a value. It checks the version, and that `read` leaves no byte over.
fn read_whole<'a, T>(bytes: &'a [u8], read: impl FnOnce(&mut Fields<'a>) -> Option<T>) -> Option<T> {
    let mut fields = Fields(bytes.strip_prefix(&VERSION)?);
    read(&mut fields).filter(|_| fields.0.is_empty())
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn long(&mut self) -> Option<i64> {
        self.take().map(i64::from_be_bytes)
    }

    fn text(&mut self) -> Option<String> {
        let length = usize::try_from(i16::from_be_bytes(self.take()?)).ok()?;
        str::from_utf8(self.0.split_off(..length)?).ok().map(str::to_owned)
    }

    fn name(&mut self) -> Option<String> {
        self.text().filter(|name| is_name(name))
    }

    fn lease(&mut self) -> Option<Lease> {
        let member = self.name()?;
        let token = (self.long()?, i16::from_be_bytes(self.take()?));
        let lease = Lease { member, token, granted_at: self.long()?, deadline: self.long()? };
        (token.0 >= 0 && token.1 >= 0).then_some(lease)
    }
}
