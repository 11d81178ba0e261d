use serde_json::{Value, json};

use super::identity;
use crate::model::facts::meta::{Meta, Reference};
use crate::plan::fixture::world::{meta, object, read};

/// The roles and the Secret that a chain gives, or its error. Each link is a kind, a name and a spec.
fn resolves(chain: &[(&str, &str, Value)]) -> String {
    let find = |link: &Reference| {
        let (kind, name, spec) = chain.iter().find(|(_, name, _)| *name == link.name)?;
        Some(read(&object(kind, name, json!({"spec": spec}))))
    };
    let first = chain.first().map(|(kind, name, _)| Reference {
        kind: kind.to_string(),
        name: name.to_string(),
    });
    let namespace = Meta {
        labels: [("team".into(), "a".into())].into(),
        ..meta("fleet")
    };
    match identity::resolve("eu-west-1", first.as_ref(), &namespace, find) {
        Ok(found) => format!(
            "{:?} {:?}",
            Vec::from_iter(found.roles.iter().map(|role| &role.arn)),
            found.secret
        ),
        Err(error) => error,
    }
}

#[test]
fn every_link_of_a_chain_has_to_allow_the_namespace() {
    let role = |name, source: Option<&str>, allowed: Value| {
        let source = source.map(|name| json!({"kind": "Role", "name": name}));
        (
            "Role",
            name,
            json!({"roleARN": name, "sourceIdentityRef": source, "allowedNamespaces": allowed}),
        )
    };
    let keys = (
        "Static",
        "keys",
        json!({"secretRef": "keys", "allowedNamespaces": {}}),
    );
    for (chain, expected) in [
        (vec![], "[] None"),
        (
            vec![
                role("a", Some("b"), json!({})),
                role("b", Some("keys"), json!({})),
                keys,
            ],
            r#"["b", "a"] Some("keys")"#,
        ),
        (
            vec![role("a", None, json!({"list": ["fleet"]}))],
            r#"["a"] None"#,
        ),
        (
            vec![role(
                "a",
                None,
                json!({"selector": {"matchLabels": {"team": "a"}}}),
            )],
            r#"["a"] None"#,
        ),
        (
            vec![role("a", None, json!({"list": []}))],
            "Role a does not allow namespace fleet",
        ),
        (
            vec![
                role("a", Some("b"), json!({})),
                role("b", None, json!(null)),
            ],
            "Role b does not allow",
        ),
        (
            vec![role("a", Some("b"), json!({}))],
            "Role b does not exist",
        ),
        (
            vec![role("a", Some("a"), json!({}))],
            "the chain through Role a loops",
        ),
        (
            vec![("AWSClusterControllerIdentity", "other", json!({}))],
            "AWSClusterControllerIdentity other must be named default",
        ),
    ] {
        let got = resolves(&chain);
        assert!(got.starts_with(expected), "{got}");
    }
}
