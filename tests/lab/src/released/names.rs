//! The names that other people's programs rely on, one to a line.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use crate::aws::{Effect, Fault};
use crate::kube::{documents, items};
use crate::receiver::Receiver;
use crate::{Host, Lab, agent, read_json, source, until};

pub type Names = BTreeSet<String>;

pub fn read(file: &Path) -> Names {
    std::fs::read_to_string(file)
        .expect("recorded names")
        .lines()
        .map(str::to_owned)
        .collect()
}

#[track_caller]
pub fn assert_kept(released: &Names, current: &Names) {
    assert!(!released.is_empty(), "nothing was recorded");
    let lost: Vec<_> = released.difference(current).collect();
    assert!(
        lost.is_empty(),
        "a release offered these, and they are gone: {lost:#?}"
    );
}

/// Each command with its flags, hidden ones included, and its variables.
pub fn flags() -> Names {
    let mut names = Names::new();
    let script = agent::output(&["completions", "bash"]);
    let lines: Vec<&str> = script.lines().map(str::trim).collect();
    for pair in lines.windows(2) {
        let (Some(case), Some(options)) =
            (pair[0].strip_suffix(')'), pair[1].strip_prefix("opts="))
        else {
            continue;
        };
        let path = Vec::from_iter(case.split("__").skip(1).filter(|word| *word != "subcmd"));
        if path.is_empty() || case.contains("help") {
            continue;
        }
        let command = path.join(" ");
        for option in options.trim_matches('"').split(' ') {
            names.insert(format!("{command} {option}"));
        }
        for word in agent::output(&[&path[..], &["--help"]].concat()).split_whitespace() {
            if let Some(variable) = word.strip_prefix("POOLWARDEN_") {
                names.insert(format!(
                    "{command} POOLWARDEN_{}",
                    variable.trim_end_matches(['=', ']'])
                ));
            }
        }
    }
    names
}

fn add_schema(path: &str, schema: &Value, names: &mut Names) {
    names.insert(format!("{path}: {}", schema["type"]));
    for value in items(&schema["enum"]) {
        names.insert(format!("{path} = {value}"));
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        add_schema(&format!("{path}.{name}"), field, names);
    }
    if schema["items"].is_object() {
        add_schema(&format!("{path}[]"), &schema["items"], names);
    }
}

/// Each field of each version, with its type and its enum's values.
pub fn crd_fields(yaml: &str) -> Names {
    let mut names = Names::new();
    for crd in documents(yaml) {
        for version in items(&crd["spec"]["versions"]) {
            let root = format!("{} {} ", crd["metadata"]["name"], version["name"]);
            add_schema(&root, &version["schema"]["openAPIV3Schema"], &mut names);
        }
    }
    names
}

/// The chart's values, and the inputs and outputs of the CloudFormation and Terraform templates.
pub fn deployment_values() -> Names {
    let mut names = Names::new();
    let text =
        |path: &str| std::fs::read_to_string(source(path)).expect("a file of the repository");
    add_schema(
        "chart ",
        &read_json("deploy/helm/poolwarden/values.schema.json"),
        &mut names,
    );
    for file in ["cloudformation.yaml", "cloudformation-forward.yaml"] {
        let template = documents(&text(&format!("infra/{file}"))).remove(0);
        for section in ["Parameters", "Outputs"] {
            let entries = template[section].as_object().into_iter().flatten();
            names.extend(entries.map(|(name, _)| format!("{file} {section} {name}")));
        }
    }
    for file in ["variables.tf", "outputs.tf", "modules/forward/variables.tf"] {
        for line in text(&format!("infra/terraform/{file}")).lines() {
            if line.starts_with("variable ") || line.starts_with("output ") {
                names.insert(format!("{file} {}", line.trim_end_matches([' ', '{'])));
            }
        }
    }
    names
}

/// Each metric of a scrape with its type, and with the names of its labels.
pub fn metrics(scrape: &str) -> Names {
    let mut names = Names::new();
    for line in scrape.lines() {
        if let Some(declared) = line.strip_prefix("# TYPE ") {
            names.insert(declared.to_owned());
        } else if !line.starts_with('#') {
            let series = line.rsplit_once(' ').expect("a sample").0;
            names.insert(
                series
                    .split('"')
                    .step_by(2)
                    .collect::<String>()
                    .replace('=', ""),
            );
        }
    }
    names
}

fn add_fields(path: &str, value: &Value, names: &mut Names) {
    names.insert(format!("status {path}"));
    for (name, field) in value.as_object().into_iter().flatten() {
        add_fields(&format!("{path}.{name}"), field, names);
    }
    for item in items(value) {
        add_fields(&format!("{path}[]"), item, names);
    }
}

impl Lab {
    /// The fields that `status -o json` shows now.
    pub async fn status_fields(&self) -> Names {
        let (succeeded, output) = self.run(&["status", "-o", "json"]).await;
        assert!(succeeded, "{output}");
        let mut names = Names::new();
        add_fields("", &output.parse().expect("JSON"), &mut names);
        names
    }

    /// A scrape of an agent that has had reason to count everything, and the instances that it looked after.
    pub async fn scrape_every_metric(&self) -> (String, Vec<Host>) {
        let receiver = Receiver::start().await;
        let hosts = self.pool("web", 2, json!({})).await;
        // It selects no pool to follow, which is a fault.
        let after = json!({"matchLabels": {"pool": "none"}});
        self.policy(json!({"repair": {}, "rollout": {"after": after}}))
            .await;
        let agent = self.agent_with(&["--webhook-url", &receiver.url]).await;
        self.settled(&hosts).await;
        self.guarded_pod("db", &hosts[0], json!({})).await;
        let fault = Fault {
            times: Some(3),
            ..Fault::new("CompleteLifecycleAction", Effect::InternalError)
        };
        self.aws.change(|world| world.faults.push(fault));
        self.scale("web", 0).await;
        self.blocked(&hosts[0]).await;
        self.phase(&hosts[1], "Completed").await;
        self.pod("other", &hosts[0], json!({})).await;
        until("a webhook is counted", async || {
            agent.metric("webhooks_total", &[]).await > 0.0
        })
        .await;
        (agent.get("/metrics").await.1, hosts)
    }
}
