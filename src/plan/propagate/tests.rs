use serde_json::{Value, json};

use super::annotations::wanted;
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::facts::cluster::Cluster;
use crate::model::facts::machine::MachineTemplate;
use crate::model::target::Target;
use crate::plan::fixture::world::{Fixture, object, read};
use crate::plan::{Plan, propagate};

fn template(annotation: &str, value: &str) -> MachineTemplate {
    let mut template = MachineTemplate::default();
    template.meta.annotations = [(names::PROPAGATE, "true"), (annotation, value)]
        .into_iter()
        .map(|(key, value)| (key.into(), value.into()))
        .collect();
    template
}

#[test]
fn each_mistake_is_named_briefly() {
    let many =
        serde_json::Value::from_iter((0..51).map(|index| (index.to_string(), "x"))).to_string();
    for (annotation, value, cause) in [
        (names::PROPAGATE, "yes", "neither true nor false"),
        (names::ADDITIONAL_TAGS, "team=a", "not JSON"),
        (names::ADDITIONAL_TAGS, "[]", "expected an object"),
        (names::ADDITIONAL_TAGS, r#"{"size": 3}"#, "string or null"),
        (names::ADDITIONAL_TAGS, r#"{"AWS:x": "1"}"#, "reserved"),
        (
            names::ADDITIONAL_TAGS,
            r#"{"a\u001b[2J": "1"}"#,
            "only letters",
        ),
        (names::ADDITIONAL_TAGS, &many, "51 tags"),
        (
            names::ADDITIONAL_GROUPS,
            r#"["sg-1", "web"]"#,
            "entry 2: an id begins with sg-",
        ),
        (names::ADDITIONAL_GROUPS, "[{}]", "either id or filters"),
        (
            names::ADDITIONAL_GROUPS,
            r#"[{"name": "web"}]"#,
            "unknown field",
        ),
    ] {
        let error = wanted(&template(annotation, value)).unwrap_err();
        assert!(
            error.starts_with(annotation)
                && error.contains(cause)
                && error.len() < 250
                && !error.contains('\u{1b}'),
            "{error}"
        );
    }
}

#[test]
fn a_byte_order_mark_and_line_ends_change_nothing() {
    let read = |text| {
        wanted(&template(names::ADDITIONAL_TAGS, text))
            .unwrap()
            .unwrap()
            .tags
    };
    assert_eq!(read("\u{feff}{\r\n\"team\": \"a\"\r\n}\r\n")["team"], "a");
}

/// The clone's tags and security groups after each annotation in turn. The template has `team=a` and `sg-1`.
fn propagated(own: Value, annotations: &[(&str, &str)]) -> String {
    let spec =
        json!({"additionalTags": {"team": "a"}, "additionalSecurityGroups": [{"id": "sg-1"}]});
    let origin = json!({capi::CLONED_FROM_NAME: "web", capi::CLONED_FROM_KIND: "AWSMachineTemplate.infrastructure"});
    let clone =
        json!({"metadata": {"annotations": origin}, "spec": lab::merged(spec.clone(), own)});
    let mut world =
        Fixture::untouched().patch(Target::AwsMachine, object("AWSMachine", "clone", clone));
    for (annotation, value) in annotations {
        let template = MachineTemplate {
            extras: serde_json::from_value(spec.clone()).unwrap(),
            ..template(annotation, value)
        };
        let wanted = wanted(&template).unwrap();
        let pass = |world: &mut Fixture| {
            let mut plan = Plan::new(world.now);
            propagate::plan(
                &template,
                wanted.as_ref(),
                &read(world.get(Target::AwsMachine).unwrap()),
                world.cluster.as_ref().map(read::<Cluster>).as_deref(),
                &mut plan,
            );
            plan
        };
        world = world.settle(pass).world;
    }
    let spec = &world.get(Target::AwsMachine).unwrap()["spec"];
    format!(
        "{} {}",
        spec["additionalTags"], spec["additionalSecurityGroups"]
    )
    .replace('"', "")
}

#[test]
fn a_clone_follows_its_template_and_keeps_what_is_its_own() {
    let (tags, groups) = (names::ADDITIONAL_TAGS, names::ADDITIONAL_GROUPS);
    let own_tag = json!({"additionalTags": {"team": "mine"}});
    let own_group = json!({"additionalSecurityGroups": [{"id": "sg-1"}, {"id": "sg-9"}]});
    for (own, annotations, expected) in [
        (
            json!({}),
            &[(tags, r#"{"team": "b"}"#)][..],
            "{team:b} [{id:sg-1}]",
        ),
        (json!({}), &[(tags, r#"{"team": null}"#)], "{} [{id:sg-1}]"),
        (
            json!({}),
            &[(tags, r#"{"cost": "1"}"#), (tags, "{}")],
            "{team:a} [{id:sg-1}]",
        ),
        (
            own_tag,
            &[(tags, r#"{"team": "b"}"#)],
            "{team:mine} [{id:sg-1}]",
        ),
        (
            own_group,
            &[(groups, r#"["sg-2"]"#)],
            "{team:a} [{id:sg-9},{id:sg-2}]",
        ),
        (
            json!({}),
            &[(tags, r#"{"team": "b"}"#), (names::PROPAGATE, "false")],
            "{team:b} [{id:sg-1}]",
        ),
    ] {
        assert_eq!(propagated(own, annotations), expected, "{annotations:?}");
    }
}
