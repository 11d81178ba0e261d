//! Runs the agent as the chart would: under its ServiceAccount and roles, with its arguments and variables.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::kube::{documents, items, name_of};
use crate::{Lab, QUEUE, source};

/// Runs a script that fetches tools, and gives the folder that it prints.
pub fn tools(script: &str) -> PathBuf {
    let output = Command::new(source(script))
        .output()
        .expect("a script of the repository");
    assert!(
        output.status.success(),
        "{script}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).trim().into()
}

pub static DEPLOY_TOOLS: LazyLock<PathBuf> = LazyLock::new(|| tools("deploy/tools"));

/// What the chart rendered.
pub struct Release(pub Vec<Value>);

impl Lab {
    /// Gives the agents started from now on these roles and no others.
    pub(crate) async fn grant(&self, objects: &[Value]) {
        let home = self.kube.within(&self.accounts_namespace());
        for object in objects.iter().filter(|object| {
            object["kind"]
                .as_str()
                .is_some_and(|kind| kind.contains("Role"))
        }) {
            let mut object = object.clone();
            // Labs share a cluster, so each names the roles after itself.
            object["metadata"] = json!({"name": home.namespace});
            if let Some(subjects) = object.get_mut("subjects").and_then(Value::as_array_mut) {
                for subject in subjects {
                    subject["namespace"] = home.namespace.as_str().into();
                }
                object["roleRef"]["name"] = home.namespace.as_str().into();
            }
            home.apply(object).await;
        }
    }

    pub async fn install_chart(&self, mut values: Value) -> Release {
        values["queueUrls"] = json!([self.aws.queue_url(QUEUE)]);
        let mut helm = Command::new(DEPLOY_TOOLS.join("helm"));
        helm.args([
            "template",
            "poolwarden",
            "--namespace",
            &self.accounts_namespace(),
        ])
        .arg(source("deploy/helm/poolwarden"));
        let output = helm
            .arg("--values")
            .arg(self.folder.write("values.json", values.to_string()))
            .output()
            .expect("helm");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let objects = documents(&String::from_utf8_lossy(&output.stdout));
        assert!(objects.iter().any(|object| object["kind"] == "ServiceAccount" && name_of(object) == "poolwarden"));
        self.grant(&objects).await;
        Release(objects)
    }

    /// The container of the Deployment or the Job, as a pod of this name. Only its address is the lab's.
    pub fn container(&self, release: &Release, kind: &str, pod: &str) -> Command {
        let workload = release
            .0
            .iter()
            .find(|object| object["kind"] == kind)
            .expect("the chart renders it");
        let container = &workload["spec"]["template"]["spec"]["containers"][0];
        let arguments = items(&container["args"])
            .iter()
            .filter_map(Value::as_str)
            .filter(|argument| !argument.starts_with("--http-addr"));
        let mut command = self.command(&arguments.collect::<Vec<_>>());
        command
            .env_remove("POOLWARDEN_QUEUE_URL")
            .env_remove("POOLWARDEN_NAMESPACE");
        for variable in items(&container["env"]) {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("metadata.name") => pod.to_owned(),
                Some("metadata.namespace") => self.accounts_namespace(),
                _ => variable["value"].as_str().unwrap_or_default().to_owned(),
            };
            command.env(variable["name"].as_str().expect("a name"), value);
        }
        command
    }
}
