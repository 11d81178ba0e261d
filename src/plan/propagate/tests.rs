use super::annotations::wanted;
use crate::model::api::names;
use crate::model::facts::machine::MachineTemplate;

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
