use crate::document::values::Secret;
use crate::kafka::auth::scram::Scram;

#[test]
fn a_challenge_that_weakens_or_replays_the_authentication_is_refused() {
    let scram = Scram::new("SCRAM-SHA-256", "a,b=", &Secret("password".to_owned()));
    let first = scram.client_first_with("mine".to_owned());
    assert_eq!(first.message, "n,,n=a=2Cb=3D,r=mine");
    let refusal = |challenge| scram.client_final(&first, challenge).err().map(|error| error.to_string());
    assert_eq!(refusal("r=mine+theirs,s=c2FsdA==,i=4096"), None);
    assert!(refusal("r=other,s=c2FsdA==,i=4096").unwrap().contains("another login"));
    assert!(refusal("r=mine+theirs,s=c2FsdA==,i=1").unwrap().contains("1 iterations"));
    assert!(refusal("r=mine+theirs,s=c2FsdA==,i=4000000000").unwrap().contains("iterations"));
    assert!(refusal("r=mine+theirs").unwrap().contains("lacks a field"));
}
