use super::*;
use crate::config::hiding::{SchemaColumn, exposure};
use crate::engine::effects::{Column, Root};

#[test]
fn each_kind_of_reader_is_told_apart() {
    let config = passes(&[
        on_produce("", "{ with_columns.email = 'lower(email)' }, { encrypt = { tags = 'PCI', key = 'k' } }"),
        pipeline(
            "billing",
            "fetch",
            "orders",
            "principals = 'billing'",
            "{ decrypt = { columns = 'card', key = 'k' } }",
        ),
        pipeline("partners", "fetch", "orders", "principals = 'partner-*'", "{ drop = ['email', '__headers.auth'] }"),
    ]);
    let column = |name: &str| SchemaColumn {
        name: name.to_owned(),
        paths: vec![Column::new(Root::Value, &[name.to_owned()])],
        tags: if name == "card" { vec!["PCI".into()] } else { Vec::new() },
    };
    let exposures = exposure(&config.dataflow(), "orders", Some(["id", "card", "email"].map(column).into()));
    let lines: Vec<_> = exposures
        .iter()
        .map(|exposure| format!("{}: {:?}", exposure.readers, exposure.columns).replace('"', ""))
        .collect();
    let rest = "__headers.auth, __key, (other headers)";
    assert_eq!(
        lines,
        [
            "principals partner-*, clients with no known principal: \
             {Clear: [id, __key, (other headers)], Hidden: [card], Absent: [email, __headers.auth]}"
                .to_owned(),
            format!("principal billing: {{Clear: [id, card, {rest}], Rewritten: [email]}}"),
            format!("other principals: {{Clear: [id, {rest}], Rewritten: [email], Hidden: [card]}}"),
            format!(
                "a reader that goes straight to the brokers: {{Clear: [id, {rest}], Rewritten: [email], Hidden: [card]}}"
            ),
        ]
    );
}
