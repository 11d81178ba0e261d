//! The two objects of a new pair.

use serde_json::{Value, json};

use crate::model::api::names::{self, capi};
use crate::model::api::selector::Labels;
use crate::model::facts::group::Member;
use crate::model::facts::instance::{Instance, InstanceState};
use crate::model::facts::machine::AwsMachineStatus;
use crate::model::facts::scope::Pool;
use crate::model::ids::{Key, pool_label};

const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

fn labels(pool: &Pool, mut labels: Labels) -> Labels {
    let owner = &pool.machine_pool;
    labels.insert(capi::CLUSTER_NAME.into(), owner.cluster.clone());
    labels.insert(capi::POOL_NAME.into(), pool_label(&owner.meta.key.name));
    if let Some(filter) = owner.meta.label(capi::WATCH_FILTER) {
        labels.insert(capi::WATCH_FILTER.into(), filter.into());
    }
    labels
}

/// Paused, or CAPA would rewrite the live instance's security groups and metadata options.
/// They are copied all the same, so that a pause removed by mistake does the least harm.
pub fn aws_machine(key: &Key, pool: &Pool, member: &Member, instance: &Instance) -> Value {
    let mut spec = json!({
        "providerID": member.reported.id.provider_id(&member.reported.zone),
        "instanceID": member.reported.id.as_str(),
        "instanceType": instance.instance_type,
        "ami": instance.image.as_ref().map(|id| json!({"id": id})),
        "subnet": instance.subnet.as_ref().map(|id| json!({"id": id})),
        "sshKeyName": instance.key_name,
        "iamInstanceProfile": instance.profile,
        "instanceMetadataOptions": instance.metadata_options,
        "additionalSecurityGroups": instance.security_groups.iter().map(|id| json!({"id": id})).collect::<Vec<_>>(),
        "additionalTags": pool.infra.tags,
    });
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    json!({
        "metadata": {
            "name": key.name,
            "labels": labels(pool, Labels::new()),
            "annotations": {capi::PAUSED: names::AGENT, names::POOL: pool.machine_pool.meta.key.name},
            "finalizers": [names::FINALIZER],
            "ownerReferences": [{
                "apiVersion": format!("{INFRASTRUCTURE}/v1beta2"),
                "kind": pool.machine_pool.infrastructure.kind,
                "name": pool.infra.meta.key.name,
                "uid": pool.infra.meta.uid,
            }],
        },
        "spec": spec,
    })
}

pub fn aws_machine_status(instance: &Instance) -> AwsMachineStatus {
    AwsMachineStatus {
        ready: instance.state == InstanceState::Running,
        interruptible: instance.interruptible,
        instance_state: Some(instance.state.as_str().to_owned()),
        addresses: instance.addresses.clone(),
    }
}

/// The Machine that Cluster API would make for the same AWSMachine, so that in a race both writes land on one object.
pub fn machine(key: &Key, pool: &Pool, capi_version: &str, wake: &str) -> Value {
    let owner = &pool.machine_pool;
    let mut annotations = owner.template_annotations.clone();
    let ours = [
        (names::PRE_DRAIN_HOOK, names::AGENT),
        (names::PRE_TERMINATE_HOOK, names::AGENT),
        (names::POOL, &owner.meta.key.name),
        (names::WAKE, wake),
    ];
    annotations.extend(ours.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let infrastructure = match capi_version {
        "v1beta1" => {
            json!({"apiVersion": format!("{INFRASTRUCTURE}/v1beta2"), "kind": "AWSMachine", "name": key.name, "namespace": key.namespace})
        }
        _ => json!({"apiGroup": INFRASTRUCTURE, "kind": "AWSMachine", "name": key.name}),
    };
    json!({
        "metadata": {
            "name": key.name,
            "labels": labels(pool, owner.template_labels.clone()),
            "annotations": annotations,
            "ownerReferences": [{
                "apiVersion": format!("cluster.x-k8s.io/{capi_version}"),
                "kind": "MachinePool",
                "name": owner.meta.key.name,
                "uid": owner.meta.uid,
                "controller": true,
                "blockOwnerDeletion": true,
            }],
        },
        "spec": {"clusterName": owner.cluster, "bootstrap": {"dataSecretName": ""}, "infrastructureRef": infrastructure},
    })
}
