//! Decides which names and tags suggest personal data.
//!
//! A name is split into words, and a term must be whole words of it, so `gzip` has no `zip`. A term is written
//! without spaces, so `firstname` is found in `first_name`, `firstName` and `FIRSTNAME`.

/// Terms that are personal wherever they stand in a name.
const TERMS: &str = "accesstoken accountnumber addr address apikey birth birthdate birthday bloodtype cardholder \
    ccnumber cellphone creditcard cvc cvv debitcard diagnosis dob driverlicense driverslicence driverslicense \
    drivinglicence email emailid ethnicity familyname fax firstname fname forename fullname gender givenname \
    housenumber iban imei imsi ip ipv lastname latitude latlng legalname licenceplate licenseplate lname longitude \
    maidenname maritalstatus middlename msisdn nationalid nationalinsurance nationality nickname passport passwd \
    password phone postal postcode preferredname refreshtoken religion routingnumber salary sexualorientation \
    socialsecurity ssn street surname taxid taxnumber telephone zipcode";

/// Terms that are personal at the end of a name, alone or behind a person or a qualifier: `billing_zip`, but not
/// `zip_file`.
const SHORT_TERMS: &str = "card lat lng lon mail mobile pan pin pwd secret sex tel zip";

/// Terms that are personal only if they are a person's: `customer_name`, or `name` in a customer, but not `topic_name`.
const ATTRIBUTES: &str = "age displayname login name";

const PEOPLE: &str = "applicant assignee author beneficiary billing buyer candidate cardholder child client contact \
    customer cust doctor driver employee father guest holder manager member mother owner passenger patient payee payer \
    people person profile recipient rider seller sender shipping spouse staff student subscriber teacher user visitor";

/// Columns that make their record a person. A shop has an address too, and a server an IP.
const SIGNS_OF_PERSON: &str = "birthdate birthday dateofbirth dob email gender lastname phone ssn surname";

/// Words that say which of a person's values it is.
const QUALIFIERS: &str = "bank credit debit delivery dropoff geo gps home mailing new old payment personal pickup \
    primary secondary work";

/// Words behind a term that leave its meaning as it is: `card_number`.
const SUFFIXES: &str = "addr address code line no nr num number";

/// Words behind a term that make the name say something about it: `email_verified`, `phone_type`.
const ASPECTS: &str = "at brand campaign changed confirmed consent count country date domain enabled format frequency \
    id kind length model opt optin policy preference protocol provider rate required sent service setting size source \
    status subject template time timestamp type updated valid verification verified version";

/// First words of a name that make it a flag or a count.
const COUNTERS: &str = "count has is max min num number total";

/// Words before a term that make it a machine's: `broker_address`.
const MACHINES: &str = "base bind broker cluster contract gateway host listen listener memory node pod proxy server \
    service";

/// Words that do not say what a record is about: `UserCreatedEvent` is about a user.
const FILLERS: &str = "after avro before body cdc change changed created data deleted detail dto entity envelope event \
    info item json list message msg object payload proto record registered request response row schema stream topic \
    updated v value";

const TAG_TERMS: &str = "confidential gdpr hipaa pci personal personaldata phi pii private restricted secret sensitive";

const NEGATIONS: &str = "no non not";

/// The facts about a column that its name is judged with.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// Whether the record that has the column describes a person.
    pub is_in_person: bool,
    /// Whether the column holds records, which a mask would hide whole.
    pub holds_records: bool,
}

pub fn is_personal_name(name: &str, context: Context) -> bool {
    let mut words = words(name);
    if words.first().is_some_and(|first| is_among(first, COUNTERS)) {
        return false;
    }
    while words.len() > 1 && words.last().is_some_and(|last| is_among(last, FILLERS) && !is_among(last, ASPECTS)) {
        words.pop();
    }
    let mut spans =
        (0..words.len()).flat_map(|start| (start + 1..=words.len().min(start + 3)).map(move |end| start..end));
    spans.any(|span| {
        let before = words[..span.start].last().map(String::as_str);
        let after = &words[span.end..];
        is_personal_span(before, &words[span].concat(), after, context)
    })
}

fn is_personal_span(before: Option<&str>, span: &str, after: &[String], context: Context) -> bool {
    if before.is_some_and(|word| is_among(word, MACHINES)) {
        return false;
    }
    let is_last = after.is_empty();
    // A name in one case, as `CUSTOMEREMAIL`, is a single word.
    let has_term = |terms: &str, prefixes: &str| {
        prefixes.split(' ').any(|prefix| span.strip_prefix(prefix).is_some_and(|rest| is_term(rest, terms)))
    };
    if is_term(span, TERMS) || has_term(TERMS, PEOPLE) || has_term(TERMS, QUALIFIERS) {
        return is_last || !(context.holds_records || after.iter().any(|word| is_among(word, ASPECTS)));
    }
    let is_alone = before.is_none();
    is_last
        && (has_term(SHORT_TERMS, PEOPLE)
            || has_term(SHORT_TERMS, QUALIFIERS)
            || has_term(ATTRIBUTES, PEOPLE)
            || is_alone && is_term(span, SHORT_TERMS)
            || is_alone && context.is_in_person && is_among(span, ATTRIBUTES))
}

fn is_term(text: &str, terms: &str) -> bool {
    is_among(text, terms)
        || SUFFIXES.split(' ').any(|suffix| text.strip_suffix(suffix).is_some_and(|rest| is_among(rest, terms)))
}

pub fn is_personal_tag(tag: &str) -> bool {
    let words = words(tag);
    let is_negated = words.iter().any(|word| is_among(word, NEGATIONS));
    !is_negated && (words.iter().any(|word| is_among(word, TAG_TERMS)) || is_personal_name(tag, Context::default()))
}

/// Returns whether the name of a record, field or topic is that of a person, or `None` if it names nothing in
/// particular.
pub fn names_person(name: &str) -> Option<bool> {
    words(name).iter().rfind(|word| !is_among(word, FILLERS)).map(|subject| is_among(subject, PEOPLE))
}

pub fn is_sign_of_person(name: &str) -> bool {
    is_term(&words(name).concat(), SIGNS_OF_PERSON)
}

/// Returns true if every word of a name is listed here, so that it cannot be someone's data.
pub fn is_common_name(name: &str) -> bool {
    let lists = [TERMS, SHORT_TERMS, ATTRIBUTES, PEOPLE, QUALIFIERS, SUFFIXES, ASPECTS, COUNTERS, MACHINES, FILLERS];
    let words = words(name);
    let is_listed = |word: &str| lists.iter().any(|list| is_among(word, list));
    !words.is_empty() && (is_listed(&words.concat()) || words.iter().all(|word| is_listed(word)))
}

/// Returns true if `list` has the word, or its singular.
fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| matches!(word.strip_prefix(listed), Some("" | "s" | "es")))
}

/// Splits a name into words in lower case, without digits: `clientIPAddress2` has `client`, `ip` and `address`.
pub fn words(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for run in name.split(|character: char| !character.is_alphabetic()) {
        let letters: Vec<_> = run.chars().collect();
        for (index, letter) in letters.iter().enumerate() {
            if index == 0 || starts_word(&letters, index) {
                words.push(String::new());
            }
            if let Some(word) = words.last_mut() {
                word.extend(letter.to_lowercase());
            }
        }
    }
    words
}

fn starts_word(letters: &[char], index: usize) -> bool {
    // The lower-case letters of `IPs` and `IPv6` belong to the acronym.
    let ends_acronym = match letters[index + 1..] {
        [] | ['s' | 'v'] => false,
        [next, ..] => next.is_lowercase(),
    };
    letters[index].is_uppercase() && (letters[index - 1].is_lowercase() || ends_acronym)
}
