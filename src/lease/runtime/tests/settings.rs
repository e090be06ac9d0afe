use std::time::Duration;

use super::config;
use crate::lease::member_id;

#[test]
fn defaults_follow_the_duration() {
    let seconds = |text| {
        let lease = config(text).unwrap().lease;
        [lease.duration, lease.renew_interval, lease.challenge_stagger]
    };
    assert_eq!(seconds(""), [30, 10, 5].map(Duration::from_secs));
    assert_eq!(seconds("lease.duration = '6s'"), [6, 2, 1].map(Duration::from_secs));
}

#[test]
fn timings_that_cannot_work_are_refused() {
    for (text, message) in [
        ("lease.renew_interval = '30s'", "would end before its renewal"),
        ("lease.duration = '10ms'", "too short"),
        ("lease.challenge_stagger = '2h'", "too long"),
        ("lease.member = ''", "not a valid member"),
    ] {
        assert!(config(text).unwrap_err().contains(message), "{text}");
    }
}

#[test]
fn a_member_id_is_made_once_and_kept() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = config("").unwrap();
    config.data_dir = folder.path().join("data");
    assert_eq!(member_id(&config).unwrap(), member_id(&config).unwrap());

    let file = config.data_dir.join("member.json");
    std::fs::write(&file, include_str!("../../../../tests/formats/member-v1.json")).unwrap();
    assert_eq!(member_id(&config).unwrap(), "weir-5f0c9a1d3b7e2c48");
    std::fs::write(&file, r#"{"version": 2, "member": "m"}"#).unwrap();
    assert!(member_id(&config).unwrap_err().to_string().contains("from a later weir"));
    config.lease.member = Some("given".to_owned());
    assert_eq!(member_id(&config).unwrap(), "given");
}
