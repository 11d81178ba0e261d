use crate::notify::template::Template;
use crate::notify::{DEFAULT_TEMPLATE, fields};
use serde_json::{Value, json};

fn sample() -> Value {
    lab::merged(
        fields::blank(),
        json!({"NodeName": "Node-1", "Description": "a \"b\"\n", "StartTime": "2027-01-05 15:04:09 +0000 UTC", "Pods": ["x", "y"], "NodeLabels": {"team": "web", "a/b": "c"}}),
    )
}

fn render(text: &str, json: bool) -> Result<String, String> {
    Template::parse(text, &fields::blank())?.render(&sample(), json)
}

#[test]
fn a_template_renders_as_in_go() {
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
            "{{ range .Pods }}{{ if eq . `z` }}1{{ else if eq . `x` }}2{{ end }}{{ end }}.",
            "2.",
        ),
        (
            r#"{{ $t := dateModify "-1h30m" .StartTime }}{{ $t.Year }} {{ $t.Month }} {{ $t.Hour }} {{ .StartTime.Sub $t }} {{ (.StartTime.Sub $t).Minutes | int }} {{ duration 61 }}"#,
            "2027 January 13 1h30m0s 90 1m1s",
        ),
        (
            r#"{{ regexReplaceAll "([a-z]+)-" .NodeName "${1}_" }} {{ regexFind "[0-9]" .NodeName }} {{ regexMatch "^x" .NodeName }} {{ keys .NodeLabels }} {{ uniq (list 1 2 1) }}"#,
            "Node_1 1 false [a/b team] [1 2]",
        ),
        (
            r#"{{ len .Pods | plural "pod" "pods" }} {{ repeat 2 "ab" }} {{ max 1 3 2 }} {{ mod 7 4 }}"#,
            "pods abab 3 3",
        ),
        (
            "{{ with .State }}{{ . }}{{ else }}none{{ end }} {{ with .NodeName }}{{ . }}{{ end }}",
            "none Node-1",
        ),
        (
            r#"{{ join "+" .Pods }} {{ toJson .Pods }} {{ quote .NodeName }}"#,
            r#"x+y ["x","y"] "Node-1""#,
        ),
        (
            r#"{{ $x := .NodeName }}{{ printf "%s/%03d" $x (len .Pods) }} {{ trunc 4 $x }} {{ trunc -1 $x }}"#,
            "Node-1/002 Node 1",
        ),
        (
            r#"{{ ternary "many" "few" (gt (len .Pods) 1) }} {{ env "PATH" | empty }}{{ .NodeLabels.none }}"#,
            "many false",
        ),
        (
            r#"{{ .StartTime.Format "2006-01-02T15:04:05Z07:00" }} {{ .StartTime.UTC.Unix }} {{ .StartTime | date "Mon Jan _2 3:04PM" }}"#,
            "2027-01-05T15:04:09Z 1799161449 Tue Jan  5 3:04PM",
        ),
        (
            r#"{{ dateInZone "15:04 MST -0700" .StartTime "Asia/Tokyo" }} {{ now | date "2006" | len }}"#,
            "00:04 JST +0900 4",
        ),
        (
            r#"{{ define "pod" }}<{{ . }}>{{ end }}{{ range .Pods }}{{ template "pod" . }}{{ end }}"#,
            "<x><y>",
        ),
    ] {
        assert_eq!(render(text, false).as_deref(), Ok(rendered));
    }
}

#[test]
fn anything_else_is_refused_with_its_cause() {
    let nested = "{{ range $.Pods }}".repeat(16) + &"{{ end }}".repeat(16);
    let mut wrong = Vec::new();
    for (text, cause) in [
        ("\u{feff}\r\n", "empty"),
        ("{{ .Nope }}", ".Nope"),
        ("{{ if .State }}{{ $.Kind.Nope }}{{ end }}", ".Kind.Nope"),
        (
            "{{ if .State }}{{ nope .Kind }}{{ end }}",
            "nope is not supported",
        ),
        (r#"{{ template "x" }}"#, "x"),
        (
            r#"{{ define "x" }}{{ template "x" }}{{ end }}{{ template "x" }}"#,
            "recursion",
        ),
        ("{{ upper }}", "0 arguments"),
        ("{{ if .Kind }}", "end"),
        ("a{{ end }}b", "end"),
        ("a{{ else }}b", "end"),
        ("{{ .Kind", "unclosed"),
        (&"{{ if .Kind }}".repeat(4000), "depth"),
        (&format!("{{{{ {} }}}}", "(".repeat(60_000)), "depth"),
        (
            r#"{{ $x := "ab" }}{{ range 24 }}{{ $x = print $x $x }}{{ end }}"#,
            "256 KiB",
        ),
        (
            r#"{{ $x := repeat 200 (repeat 200 "ab") }}{{ replace "" $x $x }}"#,
            "256 KiB",
        ),
        (&"x".repeat(70_000), "64 KiB"),
        (&nested, "range"),
    ] {
        let error = render(text, false).expect_err(cause);
        if !error.contains(cause) || error.len() >= 300 {
            wrong.push(error);
        }
    }
    assert_eq!(wrong, [""; 0]);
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

#[test]
fn a_json_body_escapes_its_fields_once_and_leaves_the_templates_own_text() {
    let text = r#"{"a": "{{ join "\\n" .Pods }}", "b": "{{ join "\n" .Pods }}", "c": {{ toJson .Description }}, "d": {{ quote .Description }}, "e": "{{ .Description | upper }}"}"#;
    assert_eq!(
        render(text, true).unwrap().parse::<Value>().unwrap(),
        json!({"a": "x\ny", "b": "x\ny", "c": "a \"b\"\n", "d": "a \"b\"\n", "e": "A \"B\"\n"})
    );
}

#[test]
fn escapes_count_towards_the_size_of_a_body() {
    let text = format!("\"{{{{ range 5000 }}}}{}{{{{ end }}}}", "\0".repeat(10));
    assert!(render(&text, false).is_ok());
    assert!(render(&text, true).unwrap_err().contains("256 KiB"));
}
