//! The real Cluster API and CAPA managers, for whoever has their binaries.

use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::client::{Kube, name_of};
use super::control_plane::ControlPlane;
use super::crds::documents;
use crate::process::{Process, free_port};
use crate::{agent, until, variable};

pub fn capi() -> Option<String> {
    variable("LAB_CAPI_MANAGER")
}

pub fn capa() -> Option<String> {
    variable("LAB_CAPA_MANAGER")
}

pub(super) async fn start_capi(plane: &ControlPlane, kube: &Kube, manager: &str) -> Process {
    start(
        plane,
        kube,
        Command::new(manager),
        "capi",
        variable("LAB_CAPI_WEBHOOKS"),
    )
    .await
}

/// One per lab, because each lab has its own AWS.
pub async fn start_capa(
    plane: &ControlPlane,
    kube: &Kube,
    manager: &str,
    aws_url: &str,
) -> Process {
    let mut command = Command::new(manager);
    let gates = variable("LAB_CAPA_GATES")
        .unwrap_or_else(|| "MachinePool=true,BootstrapFormatIgnition=true".into());
    command
        .env_clear()
        .envs(agent::aws_environment(aws_url, "CAPA"));
    command.args([
        format!("--namespace={}", kube.namespace),
        format!("--feature-gates={gates},AutoControllerIdentityCreator=false"),
    ]);
    start(
        plane,
        kube,
        command,
        &format!("capa-{}", kube.namespace),
        variable("LAB_CAPA_WEBHOOKS"),
    )
    .await
}

async fn start(
    plane: &ControlPlane,
    kube: &Kube,
    mut command: Command,
    name: &str,
    webhooks: Option<String>,
) -> Process {
    let interfaces = std::fs::read_to_string("/proc/net/dev").unwrap_or_default();
    let only_loopback = interfaces
        .lines()
        .skip(2)
        .all(|line| line.trim_start().starts_with("lo:"))
        && !interfaces.is_empty();
    assert!(
        only_loopback,
        "the managers' webhook servers listen on every interface; run this through make, which isolates the network"
    );
    let (port, health) = (free_port(), format!("127.0.0.1:{}", free_port()));
    command.current_dir(&plane.folder.path).args([
        "--kubeconfig=kubeconfig",
        "--webhook-cert-dir=.",
        "--diagnostics-address=0",
    ]);
    command.args([
        format!("--webhook-port={port}"),
        format!("--health-addr={health}"),
    ]);
    let mut process = Process::start(command, plane.folder.path.join(format!("{name}.log")));
    until(&format!("{name} is ready"), async || {
        process.assert_running();
        crate::http_get(&format!("http://{health}/readyz"))
            .await
            .is_some_and(|(status, _)| status == 200)
    })
    .await;
    let manifests = webhooks.map(|path| {
        std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
    });
    for mut configuration in manifests.iter().flat_map(|yaml| documents(yaml)) {
        configuration["metadata"] = json!({"name": format!("{name}-{}", name_of(&configuration))});
        for webhook in configuration["webhooks"]
            .as_array_mut()
            .into_iter()
            .flatten()
        {
            let url = format!(
                "https://127.0.0.1:{port}{}",
                webhook["clientConfig"]["service"]["path"]
                    .as_str()
                    .unwrap_or_default()
            );
            webhook["clientConfig"] =
                json!({"url": url, "caBundle": STANDARD.encode(&plane.certificate)});
            if !kube.namespace.is_empty() {
                webhook["namespaceSelector"] =
                    json!({"matchLabels": {"kubernetes.io/metadata.name": kube.namespace}});
                if let Some(rules) = webhook["rules"].as_array_mut() {
                    for rule in rules {
                        rule["scope"] = "Namespaced".into();
                    }
                }
            }
        }
        kube.apply(configuration).await;
    }
    process
}
