//! Error policies, side outputs, and which pipelines apply to a record.

use super::*;

fn numbers(schemas: &Schemas, batch: Option<&Batch>) -> Vec<(i64, i64)> {
    map_records(batch, |offset, record| (offset, schemas.decode(record.value.unwrap())["n"].as_i64().unwrap()))
}

fn produce(keys: &str, ns: &[i64]) -> BatchOutput {
    let schemas = numbered();
    schemas.rewrite(&chain(keys), batch_of(&ns.iter().map(|n| number(&schemas, *n)).collect::<Vec<_>>()), Mode::Produce)
}

#[test]
fn an_unchanged_batch_is_not_copied() {
    let schemas = numbered();
    let chain = chain("steps = [{ filter = 'n > 0' }, { with_columns = { n = 'abs(n)' } }]");
    let batch = batch_of(&[number(&schemas, 1), number(&schemas, 2)]);
    assert_eq!(
        schemas.rewrite(&chain, batch.clone(), Mode::Produce).batch.unwrap().bytes.as_ptr(),
        batch.bytes.as_ptr()
    );
}

#[test]
fn results_do_not_depend_on_batch_boundaries() {
    let schemas = numbered();
    let chain =
        chain("on_error = 'skip'\nsteps = [{ filter = '1000 / (n % 7) > 200' }, { with_columns = { n = '-n' } }]");
    let values: Vec<_> = (0..2500).map(|n| number(&schemas, n)).collect();
    let expected: Vec<_> = (0..2500).filter(|n| (1..5).contains(&(n % 7))).map(|n| -n).collect();
    for size in [1, 3, 1024, 2500] {
        let inputs: Vec<_> =
            values.chunks(size).map(|values| BatchInput::new(batch_of(values), 0, Mode::Produce)).collect();
        let mut kept = Vec::new();
        for output in schemas.rewrite_all(&chain, &inputs).outputs {
            let (offsets, ns): (Vec<_>, Vec<_>) = numbers(&schemas, output.unwrap().batch.as_ref()).into_iter().unzip();
            assert!(offsets.into_iter().eq(0..ns.len() as i64));
            kept.extend(ns);
        }
        assert_eq!(kept, expected, "batches of {size}");
    }
}

#[test]
fn each_step_may_have_its_own_policy() {
    let keys = "on_error = 'skip'\ndead_letter_topic = 'dead'\nsteps = [{ require = 'n <> 1' }, \
        { require = 'n <> 2', on_error = 'dead-letter' }, { require = 'n <> 3', on_error = 'fail', name = 'three' }]";
    let passed = produce(keys, &[0, 1, 2, 4]);
    assert_eq!((numbers(&numbered(), passed.batch.as_ref()), passed.left_out), (vec![(0, 0), (1, 4)], vec![1, 2]));
    assert_eq!(passed.side.iter().map(|dead_letter| dead_letter.position).collect::<Vec<_>>(), [2]);
    let refused = produce(keys, &[3, 0, 3]);
    assert_eq!((refused.batch, refused.blocked.len()), (None, 2));
    assert_eq!(refused.blocked[1].reason.to_string(), "pipeline p, step three: the requirement on `n` is not met");
}

#[test]
fn a_dead_letter_is_its_pipelines_input_and_a_diverted_record_its_steps() {
    let keys = "steps = [{ mask = { columns = ['card'] } }]\n[[pipeline]]\nname = 'q'\non = 'produce'\ntopics = ['orders']\n\
        on_error = 'dead-letter'\ndead_letter_topic = 'dead'\nallow_clear = 'n'\nsteps = [{ with_columns = { n = 'n * 10' } }, \
        { divert = { when = 'n = 10', topic = 'tens' } }, { require = 'n > 20' }]";
    let side_outputs: Vec<_> = produce(keys, &[1, 2, 3])
        .side
        .iter()
        .map(|side| (side.topic.to_string(), numbered().decode(side.record().value.unwrap())))
        .collect();
    assert_eq!(
        side_outputs,
        [
            ("tens".to_owned(), json!({ "n": 10, "card": "****" })),
            ("dead".to_owned(), json!({ "n": 2, "card": "****" }))
        ]
    );
}

#[test]
fn a_bad_record_in_a_transaction_fails_its_batch_unless_that_is_waived() {
    let schemas = numbered();
    let batch = batch_of(&[number(&schemas, -1), number(&schemas, 1)]).with_header(|header| header.attributes = 0x10);
    for (waived, blocked) in [(false, 1), (true, 0)] {
        let chain =
            chain(&format!("on_error = 'skip'\npartial_transactions = {waived}\nsteps = [{{ require = 'n > 0' }}]"));
        assert_eq!(schemas.rewrite(&chain, batch.clone(), Mode::Produce).blocked.len(), blocked);
    }
}

#[test]
fn tombstones_skip_only_the_steps_that_read_the_value() {
    let batch = batch_of_records([b"stay", b"gone"].map(|key| Record { key: Some(key), ..Record::default() }).into());
    let steps = "steps = [{ require = 'n > 0' }, { filter = \"__key <> 'gone'\" }]";
    let kept = |keys: &str| values_of(numbered().rewrite(&chain(keys), batch.clone(), Mode::Produce).batch.as_ref());
    assert_eq!(kept(steps), [(0, None)]);
    assert_eq!(kept(&format!("tombstones = 'drop'\n{steps}")), []);
}

#[test]
fn an_observing_pipeline_counts_and_changes_nothing() {
    let steps = "steps = [{ filter = 'n > 1' }, { require = 'n > 2' }, { mask = { columns = ['card'] } }]";
    let (pipelines, metrics) = pipelines(&format!("{PIPELINE}mode = 'observe'\n{steps}"));
    let schemas = numbered();
    let chain = pipelines.chain("app", Direction::Produce, &"orders".into(), None).unwrap();
    let batch = batch_of(&[1, 2, 3, 4].map(|n| number(&schemas, n)));
    let output = schemas.rewrite(&chain, batch.clone(), Mode::Produce);
    assert_eq!((output.batch, chain.can_drop()), (Some(batch), false));
    chain.count(&output.counts);
    assert_eq!(
        ["dropped", "failed", "kept"].map(|outcome| metrics.records.with_label_values(&["p", outcome]).get()),
        [1, 1, 2]
    );
}

#[test]
fn an_unknown_principal_gets_every_hiding_pipeline() {
    let applies = |keys: &str, principal: Option<&str>| {
        let (pipelines, _) = pipelines(&format!("{PIPELINE}{keys}"));
        pipelines.chain("app", Direction::Produce, &"orders".into(), principal.map(Arc::from).as_ref()).is_some()
    };
    let mask = "steps = [{ mask = { columns = ['card'] } }]";
    let filter = "steps = [{ filter = 'n > 0' }]";
    let for_each = |keys: String| [Some("alice"), Some("bob"), None].map(|principal| applies(&keys, principal));
    assert_eq!(for_each(format!("principals = ['alice']\n{mask}")), [true, false, true]);
    assert_eq!(for_each(format!("except_principals = ['alice']\n{mask}")), [false, true, true]);
    assert_eq!(for_each(format!("principals = ['alice']\n{filter}")), [true, false, false]);
}

#[test]
fn globs_match_no_dead_letters_and_nothing_that_weir_keeps_for_itself() {
    let (all, _) = pipelines(
        "[lease]\ntopic = 'leases'\n\
        [[pipeline]]\nname = 'p'\non = 'fetch'\ntopics = ['*']\nsteps = [{ require = 'n > 0' }]\n\
        on_error = 'dead-letter'\ndead_letter_topic = 'dead'\n\
        [[topology]]\nname = 't'\non_error = 'dead-letter'\ndead_letter_topic = 'refused'\n\
        node = [{ name = 'in', source.topics = ['orders'] }, { name = 'out', from = 'in', sink.topic = 'copy' }]",
    );
    let topics = ["orders", "copy", "dead", "refused", "leases", "weir-t-v1-changelog", "__consumer_offsets"];
    let matched = topics.into_iter().filter(|topic| all.iter().any(|pipeline| all.has_topic(pipeline, topic)));
    assert_eq!(Vec::from_iter(matched), ["orders", "copy"]);
}
