use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde_json::Value;

/// The shipped part of each file, without comments, by its path under `src/`.
fn sources(folder: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path
            .strip_prefix(lab::source("src"))
            .unwrap()
            .display()
            .to_string();
        if name.ends_with("tests.rs") || name == "plan/fixture" {
            continue;
        }
        if path.is_dir() {
            found.extend(sources(&path));
            continue;
        }
        let code = std::fs::read_to_string(path).unwrap();
        let shipped = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = shipped
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        found.insert(name, Vec::from_iter(lines).join("\n"));
    }
    found
}

/// `a::{b, c::{d, e}}` gives `a::b`, `a::c::d` and `a::c::e`.
fn flatten(tree: &str) -> Vec<String> {
    let Some(close) = tree.find('}') else {
        return tree.split(',').map(str::to_owned).collect();
    };
    let open = tree[..close].rfind('{').unwrap();
    let start = tree[..open].rfind([',', '{']).map_or(0, |at| at + 1);
    let paths = tree[open + 1..close]
        .split_terminator(',')
        .map(|leaf| format!("{}{leaf}", &tree[start..open]));
    flatten(&format!(
        "{}{}{}",
        &tree[..start],
        Vec::from_iter(paths).join(","),
        &tree[close + 1..]
    ))
}

/// The other files that this one imports from.
fn imports(file: &str, all: &BTreeMap<String, String>) -> BTreeSet<String> {
    let module: Vec<&str> = file
        .trim_end_matches(".rs")
        .trim_end_matches("/mod")
        .split('/')
        .collect();
    let mut found = BTreeSet::new();
    for statement in all[file]
        .split(';')
        .filter_map(|text| text.trim().strip_prefix("use "))
    {
        let tree: String = statement
            .split(" as ")
            .next()
            .unwrap()
            .split_whitespace()
            .collect();
        for path in flatten(&tree) {
            let mut place = module.clone();
            for part in path.split("::") {
                match part {
                    "crate" => place.clear(),
                    "super" => {
                        place.pop();
                    }
                    "self" => {}
                    name => place.push(name),
                }
            }
            let prefixes = (1..=place.len())
                .rev()
                .map(|length| place[..length].join("/"));
            let mut files =
                prefixes.flat_map(|prefix| [format!("{prefix}.rs"), format!("{prefix}/mod.rs")]);
            found.extend(files.find(|candidate| all.contains_key(candidate)));
        }
    }
    found.remove(file);
    found
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let all = sources(&lab::source("src"));
    let mut left: BTreeMap<&String, BTreeSet<String>> =
        all.keys().map(|file| (file, imports(file, &all))).collect();
    assert!(
        left.values().flatten().count() > 1000,
        "imports were not recognised"
    );
    // A file that imports nothing that is left, or that nothing left imports, is in no circle.
    loop {
        let before = left.clone();
        left.retain(|file, used| {
            used.iter().any(|other| before.contains_key(other))
                && before.values().any(|used| used.contains(*file))
        });
        if left.len() == before.len() {
            break;
        }
    }
    assert_eq!(Vec::from_iter(left.into_keys()), [""; 0]);
}

#[test]
fn every_public_type_has_a_contract() {
    let mut bare = Vec::new();
    for file in sources(&lab::source("src")).keys() {
        let code = std::fs::read_to_string(lab::source("src").join(file)).unwrap();
        for paragraph in code.split("\n\n") {
            let mut has_comment = false;
            for line in paragraph.lines() {
                has_comment |= line.starts_with("///");
                if !has_comment
                    && ["pub struct ", "pub enum ", "pub trait ", "pub type "]
                        .iter()
                        .any(|start| line.starts_with(start))
                {
                    bare.push(format!("{file}: {line}"));
                }
            }
        }
    }
    assert_eq!(bare, [""; 0]);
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
        (
            "agent/state",
            "crate::agent::views crate::agent::read crate::agent::act".to_owned(),
        ),
        (
            "agent/views",
            ".await crate::agent::read crate::agent::act".to_owned(),
        ),
    ] {
        for (path, code) in sources(&lab::source("src").join(module)) {
            assert_eq!(
                forbidden.split(' ').find(|name| code.contains(name)),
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
