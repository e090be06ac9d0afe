use crate::cli::init::personal::{Context, is_personal_name, is_personal_tag};

/// Returns a snake_case name in each usual case style.
fn case_styles(name: &str) -> [String; 5] {
    let capitalised = |word: &str| word[..1].to_uppercase() + &word[1..];
    let pascal: String = name.split('_').map(capitalised).collect();
    let camel = pascal[..1].to_lowercase() + &pascal[1..];
    [name.to_owned(), name.to_uppercase(), name.replace('_', "-"), pascal, camel]
}

#[test]
fn personal_names_are_found_in_every_case_style() {
    let names = "email e_mail emails customer_email email_address backup_email_2 phone phone_number home_phone mobile \
        mobile_no first_name last_name surname full_name customer_name user_name username card card_number \
        credit_card_number card_holder_name cvv iban ssn ssn_last4 social_security_number tax_id passport_no \
        date_of_birth dob birth_date address address_line1 shipping_address street zip zip_code billing_zip \
        postal_code ip ip_address client_ip source_ip ipv4 latitude password password_hash";
    for name in names.split(' ').flat_map(case_styles) {
        assert!(is_personal_name(&name, Context::default()), "{name}");
    }
    for name in ["CUSTOMEREMAIL", "FIRSTNAME", "phonenumber", "clientIPAddress", "userIPs", "IPv6", "customerSSN"] {
        assert!(is_personal_name(name, Context::default()), "{name}");
    }
}

#[test]
fn a_term_inside_a_word_or_about_something_else_is_no_hit() {
    let names = "gzip zipped zip_file description ship tip recipient_count topic_name file_name hostname product_name \
        name namespace discard cardinality wild_card card_type company span japan microphone iphone_model mobile_app \
        email_verified email_sent_at is_email has_phone phone_type address_id num_addresses broker_address server_ip \
        ip_version adobe lesson_count essex translation max_age age id user_id amount status country";
    for name in names.split(' ').flat_map(case_styles) {
        assert!(!is_personal_name(&name, Context::default()), "{name}");
    }
}

#[test]
fn a_bare_name_is_personal_only_in_a_person() {
    let in_person = Context { is_in_person: true, holds_records: false };
    assert!(is_personal_name("name", in_person) && is_personal_name("displayName", in_person));
    assert!(!is_personal_name("topic_name", in_person) && !is_personal_name("planName", in_person));
}

#[test]
fn tags_are_judged_by_their_words() {
    for tag in ["PII", "pii", "PII_HIGH", "Sensitive", "PRIVATE", "PersonalData", "gdpr:erase", "EMAIL"] {
        assert!(is_personal_tag(tag), "{tag}");
    }
    for tag in ["PUBLIC", "NON_PII", "not-sensitive", "NoPII", "DEPRECATED", "graphics"] {
        assert!(!is_personal_tag(tag), "{tag}");
    }
}
