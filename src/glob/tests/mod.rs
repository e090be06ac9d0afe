use super::*;

fn common_names(one: &str, other: &str) -> Vec<String> {
    let names = Glob::parse(one).unwrap().common_samples(&Glob::parse(other).unwrap());
    names.iter().map(|name| name.replace(FILLER, "…").replace('\u{1}', "_")).collect()
}

#[test]
fn two_globs_share_a_name_if_any_matches_both() {
    assert_eq!(common_names("orders-*", "*-eu"), ["orders-…-eu"]);
    assert_eq!(common_names("orders-{eu,us}", "*"), ["orders-eu", "orders-us"]);
    assert_eq!(common_names("shard-[3-9]", "shard-[!3]"), ["shard-4"]);
    assert_eq!(common_names("a?c", "*c"), ["a_c"]);
    assert_eq!(common_names("orders", "ord*"), ["orders"]);
    assert_eq!(common_names("orders-*", "payments-*"), [""; 0]);
    assert_eq!(common_names("a?", "a??*"), [""; 0]);
}

#[test]
fn a_certificates_subject_matches_itself_whatever_it_has_in_it() {
    for subject in [r"CN=Acme\, Inc,OU=[ops]", "CN=*.acme.example", "CN={a}"] {
        assert!(Glob::parse(subject).unwrap().matches(subject));
    }
    assert!(Glob::parse(r"CN=*,O=Acme\, Inc").unwrap().matches(r"CN=till/1,O=Acme\, Inc"));
}
