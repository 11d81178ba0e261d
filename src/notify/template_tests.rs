use crate::notify::template::Template;
use crate::notify::{DEFAULT_TEMPLATE, fields};
use serde_json::{Value, json};

fn sample() -> Value {
    lab::merged(
        fields::blank(),
        json!({"NodeName": "Node-1", "Description": "a \"b\"\n", "Pods": ["x", "y"], "NodeLabels": {"team": "web", "a/b": "c"}}),
    )
}

fn render(text: &str, json: bool) -> Result<String, String> {
    Template::parse(text, &fields::blank())?.render(&sample(), json)
}

#[test]
fn the_subset_renders_as_go_does() {
    for (text, rendered) in [
        (
            "{{.NodeName}} {{ .Pods }} {{ .NodeLabels }} {{ .IsManaged }}",
            "Node-1 [x y] map[a/b:c team:web] true",
        ),
        ("a  {{- /* note */ -}}\n b", "ab"),
        (
            r#"{{ .NodeLabels.team }} {{ index .NodeLabels "a/b" }} {{ index .Pods 1 }} {{ len .Pods }}"#,
            "web c y 2",
        ),
        (
            r#"{{ .Region | default "none" | upper }} {{ replace "-" `_` (lower .NodeName) }}"#,
            "NONE node_1",
        ),
        (
            r#"{{ if eq .Kind "A" "B" }}1{{ else if and .Pods (not .State) }}2{{ else }}3{{ end }}"#,
            "2",
        ),
        (
            "{{ range $i, $pod := .Pods }}{{ if $i }},{{ end }}{{ $pod }}@{{ $.NodeName }}{{ end }}",
            "x@Node-1,y@Node-1",
        ),
        (
            "{{ with .State }}{{ . }}{{ else }}none{{ end }} {{ with .NodeName }}{{ . }}{{ end }}",
            "none Node-1",
        ),
        (
            r#"{{ join "+" .Pods }} {{ toJson .Pods }} {{ quote .NodeName }}"#,
            r#"x+y ["x","y"] "Node-1""#,
        ),
    ] {
        assert_eq!(render(text, false).as_deref(), Ok(rendered));
    }
}

#[test]
fn anything_else_is_refused_with_its_cause() {
    let nested = "{{ range $.Pods }}".repeat(16) + &"{{ end }}".repeat(16);
    for (text, cause) in [
        ("\u{feff}\r\n", "empty"),
        ("{{ .Nope }}", ".Nope"),
        ("{{ range .Pods }}{{ .NodeName }}{{ end }}", ".NodeName"),
        (r#"{{ printf "%s" .Kind }}"#, "printf"),
        (r#"{{ template "x" }}"#, "not supported"),
        ("{{ $x := .Kind }}", "only range"),
        ("{{ upper }}", "0 arguments"),
        ("{{ if .Kind }}", "no end"),
        ("{{ end }}", "without if"),
        ("{{ .Kind", "no closing"),
        (&"{{ if .Kind }}".repeat(4000), "nested"),
        (&format!("{{{{ {} }}}}", "(".repeat(60_000)), "steps"),
        (&"x".repeat(70_000), "64 KiB"),
        (&nested, "too many steps"),
    ] {
        let error = render(text, false).unwrap_err();
        assert!(error.contains(cause) && error.len() < 300, "{error}");
    }
}

#[test]
fn no_value_breaks_a_json_body() {
    let (template, mut random) = (
        Template::parse(DEFAULT_TEMPLATE, &fields::blank()).unwrap(),
        fastrand::Rng::with_seed(3),
    );
    for _ in 0..1000 {
        let text: String = (0..8)
            .map(|_| ['"', '\\', '\n', '\0', '}', random.char(..)][random.usize(..6)])
            .collect();
        let body = template
            .render(&lab::merged(sample(), json!({"NodeName": text})), true)
            .unwrap();
        assert!(
            body.parse::<Value>().unwrap()["text"]
                .as_str()
                .unwrap()
                .contains(&text)
        );
    }
}

#[test]
fn a_soup_of_tokens_renders_or_is_refused_briefly() {
    let tokens = [
        "{{", "{{", "}}", "}}", " ", " ", "if", "range", "else", "end", ".Pods", ".", "$", "$x",
        ":=", "|", "(", ")", "\"", "`", "-", "len", "é", "/*", "*/",
    ];
    let (mut random, mut accepted) = (fastrand::Rng::with_seed(5), 0);
    for _ in 0..20_000 {
        let text: String = (0..random.usize(..14))
            .map(|_| tokens[random.usize(..tokens.len())])
            .collect();
        match render(&text, true) {
            Ok(_) => accepted += 1,
            Err(error) => assert!(!error.is_empty() && error.len() < 300, "{text}"),
        }
    }
    assert!(accepted > 1000);
}
