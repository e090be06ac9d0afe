use super::*;

fn positions(pattern: &str, name: &str) -> Vec<usize> {
    let mut reached = Vec::new();
    Pattern::parse(pattern).unwrap().advance(0, name, &[], &mut |position| reached.push(position));
    reached
}

#[test]
fn a_name_with_dots_is_one_part_and_several() {
    assert_eq!(positions("client.ip", "client.ip"), [2]);
    assert_eq!(positions("client?ip", "client.ip"), [1]);
    assert_eq!(positions("*.ip", "client.ip"), [1, 2]);
    assert_eq!(positions("**.ip", "a.b.ip"), [0, 2]);
    assert_eq!(positions("a.b.c", "a.b"), [2]);
    assert_eq!(positions("client.ip", "client.ipv6"), [0; 0]);
}

#[test]
fn a_path_but_no_column_ends_inside_a_name() {
    assert_eq!(positions("client", "client.ip"), [1]);
    Pattern::parse("client").unwrap().advance_exactly(0, "client.ip", &[], &mut |_| panic!("it matched"));
}
