use std::path::Path;

use serde_json::Value;

fn sources(folder: &Path) -> Vec<(String, String)> {
    let paths = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| {
            if path.is_dir() {
                sources(&path)
            } else if path.to_string_lossy().ends_with("tests.rs") {
                Vec::new()
            } else {
                vec![(
                    path.display().to_string(),
                    std::fs::read_to_string(path).unwrap(),
                )]
            }
        })
        .collect()
}

#[test]
fn imports_run_one_way_and_planners_have_no_io_clock_or_randomness() {
    let impure = "kube:: aws_sdk tokio std::fs std::env Instant SystemTime fastrand crate::k8s crate::aws crate::runtime crate::telemetry crate::agent crate::cli";
    for (module, forbidden) in [
        ("model", format!("{impure} crate::plan")),
        ("plan", impure.to_owned()),
        (
            "k8s",
            "aws_sdk crate::aws crate::plan crate::agent crate::cli".to_owned(),
        ),
        (
            "aws",
            "kube:: crate::k8s crate::plan crate::agent crate::cli".to_owned(),
        ),
        ("agent", "kube:: aws_sdk crate::cli".to_owned()),
    ] {
        for (path, code) in sources(&lab::source("src").join(module)) {
            let shipped = code.split("#[cfg(test)]").next().unwrap();
            let lines = shipped
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"));
            assert_eq!(
                lines
                    .flat_map(|line| forbidden.split(' ').filter(|name| line.contains(name)))
                    .next(),
                None,
                "{path}"
            );
        }
    }
}

fn fields(schema: &Value, found: &mut Vec<(String, bool)>) {
    for (name, field) in schema["properties"]
        .as_object()
        .or(schema["items"]["properties"].as_object())
        .into_iter()
        .flatten()
    {
        found.push((name.clone(), field["description"].is_string()));
        fields(field, found);
    }
}

#[test]
fn every_field_is_in_the_reference_and_in_kubectl_explain() {
    let (reference, mut found) = (
        std::fs::read_to_string(lab::source("docs/reference.md")).unwrap(),
        Vec::new(),
    );
    lab::kube::documents(&lab::agent::output(&["crds"]))
        .iter()
        .for_each(|crd| {
            fields(
                &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
                &mut found,
            )
        });
    assert!(found.len() > 80);
    found.retain(|(name, explained)| !explained || !reference.contains(name));
    assert_eq!(found, []);
}
