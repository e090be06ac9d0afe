use crate::proxy::inflight::Origins;

#[test]
fn record_errors_name_the_records_that_the_client_sent() {
    let origins = Origins { left_out: vec![0, 3], expanded: vec![(2, 3)], count: 5 };
    assert_eq!(origins.to_vec(), [1, 2, 2, 2, 4]);
    let mut errors = [0, 1, 3, 9].map(|index| (index, String::new())).to_vec();
    origins.translate(&mut errors, 1);
    assert_eq!(Vec::from_iter(errors.iter().map(|(index, _)| *index)), [2, 4]);
}
