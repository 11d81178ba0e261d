//! The CRDs of a lab cluster: upstream's from `LAB_CRD_DIR`, minimal ones for the rest, and the agent's own.

use std::path::Path;

use serde_json::{Value, json};

use super::client::plural;
use super::control_plane::Options;
use crate::agent;

const CAPI: &str = "cluster.x-k8s.io";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
const CONTROL_PLANE: &str = "controlplane.cluster.x-k8s.io";

const READ_BY_THE_AGENT: [(&str, &str); 3] = [
    (CAPI, "Cluster MachinePool Machine MachineDrainRule"),
    (
        INFRASTRUCTURE,
        "AWSCluster AWSMachine AWSMachineTemplate AWSMachinePool AWSManagedMachinePool AWSManagedCluster AWSClusterControllerIdentity AWSClusterRoleIdentity AWSClusterStaticIdentity",
    ),
    (CONTROL_PLANE, "AWSManagedControlPlane HostedControlPlane"),
];

/// The real managers do not start without these.
const WATCHED_BY_THE_MANAGERS: [(&str, &str); 7] = [
    (
        CAPI,
        "ClusterClass MachineDeployment MachineSet MachineHealthCheck",
    ),
    (
        "addons.cluster.x-k8s.io",
        "ClusterResourceSet ClusterResourceSetBinding",
    ),
    ("ipam.cluster.x-k8s.io", "IPAddress IPAddressClaim"),
    ("runtime.cluster.x-k8s.io", "ExtensionConfig"),
    (
        "bootstrap.cluster.x-k8s.io",
        "EKSConfig EKSConfigTemplate NodeadmConfig NodeadmConfigTemplate",
    ),
    (
        INFRASTRUCTURE,
        "AWSClusterTemplate AWSFargateProfile AWSManagedClusterTemplate",
    ),
    (CONTROL_PLANE, "AWSManagedControlPlaneTemplate"),
];

fn minimal(group: &str, kind: &str, version: &str) -> Value {
    json!({
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{group}", plural(kind))},
        "spec": {
            "group": group,
            "scope": if kind.ends_with("Identity") || kind == "ExtensionConfig" { "Cluster" } else { "Namespaced" },
            "names": {"kind": kind, "plural": plural(kind)},
            "versions": [{
                "name": version, "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    })
}

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_multiple::<Value>(yaml)
        .expect("YAML documents")
        .into_iter()
        .filter(Value::is_object)
        .collect()
}

fn read_folder(folder: &Path) -> Vec<Value> {
    let entries = std::fs::read_dir(folder)
        .unwrap_or_else(|error| panic!("LAB_CRD_DIR: cannot read {}: {error}", folder.display()));
    let files = entries.flatten().map(|entry| entry.path()).filter(|path| {
        path.extension()
            .is_some_and(|extension| extension == "yaml")
    });
    let all =
        files.flat_map(|path| documents(&std::fs::read_to_string(path).expect("a readable CRD")));
    all.filter(|document| document["kind"] == "CustomResourceDefinition")
        .collect()
}

pub fn all(options: &Options, for_managers: bool) -> Vec<Value> {
    let mut crds = Vec::new();
    for folder in crate::variable("LAB_CRD_DIR")
        .iter()
        .flat_map(std::env::split_paths)
    {
        let old = folder.join("v1beta1");
        if options.capi_version == "v1beta1" && old.is_dir() {
            crds.extend(read_folder(&old));
        }
        crds.extend(
            read_folder(&folder)
                .into_iter()
                .filter(|crd| options.capi_version != "v1beta1" || crd["spec"]["group"] != CAPI),
        );
    }
    let mut needed = READ_BY_THE_AGENT.to_vec();
    if for_managers {
        needed.extend(WATCHED_BY_THE_MANAGERS);
    }
    for (group, kinds) in needed {
        crds.extend(kinds.split(' ').map(|kind| {
            minimal(
                group,
                kind,
                if group == CAPI {
                    options.capi_version
                } else {
                    "v1beta2"
                },
            )
        }));
    }
    crds.extend(documents(&agent::output(&["crds"])));
    let mut seen = std::collections::BTreeSet::new();
    crds.retain(|crd| seen.insert(crd["metadata"]["name"].to_string()));
    crds.retain(|crd| {
        !options
            .without
            .iter()
            .any(|part| super::name_of(crd).contains(part))
    });
    for crd in &mut crds {
        // There is no conversion webhook, so only the stored version can be served.
        if let Some(versions) = crd["spec"]["versions"].as_array_mut() {
            versions.retain(|version| version["storage"] == true);
        }
        crd["metadata"]["labels"]["cluster.x-k8s.io/v1beta1"] = "v1beta2".into();
    }
    crds
}
