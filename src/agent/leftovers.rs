//! What `release` is still waiting for.

use super::state::State;
use super::views::instance::instance_view;
use crate::k8s::management::Management;
use crate::model::api::names;
use crate::model::facts::mode::{Mode, Standalone};
use crate::model::ids::{InstanceId, InstanceKey};
use crate::plan::pool::standalone::is_back;

/// The objects that still carry a mark of ours, by kind and name.
pub fn leftovers(state: &State) -> Vec<String> {
    let mut left = match &state.config.mode {
        Mode::ClusterApi => marked_objects(&state.management),
        Mode::Standalone(standalone) => marked_nodes(state, standalone),
    };
    left.extend(surged_pods(state));
    left
}

fn surged_pods(state: &State) -> Vec<String> {
    let mut left = Vec::new();
    for (cluster, workload) in state.clusters.all() {
        for pod in workload.surged().iter().flat_map(|store| store.all()) {
            let id = pod.meta.label(names::SURGED).and_then(InstanceId::parse);
            let view =
                id.and_then(|id| instance_view(state, &InstanceKey::new(&cluster.namespace, &id)));
            if view.is_some_and(|view| {
                view.is_ours() && !view.is_down() && view.may_have_surged_pods()
            }) {
                left.push(format!("Pod {}", pod.meta.key));
            }
        }
    }
    left
}

fn marked_objects(management: &Management) -> Vec<String> {
    let mut left = Vec::new();
    for policy in management.policies.all() {
        if policy.meta.has_finalizer(names::FINALIZER) {
            left.push(format!("PoolPolicy {}", policy.meta.key));
        }
    }
    for machine in management.machines.all() {
        if machine.has_our_hooks() && management.share.includes(&machine.meta) {
            left.push(format!("Machine {}", machine.meta.key));
        }
    }
    for aws in management.aws_machines.all() {
        if aws.is_ours() && management.share.includes(&aws.meta) {
            left.push(format!("AWSMachine {}", aws.meta.key));
        }
    }
    left
}

/// Apart from those of instances that are down, warm or detached.
fn marked_nodes(state: &State, standalone: &Standalone) -> Vec<String> {
    let Some(workload) = state
        .clusters
        .get(&standalone.cluster())
        .filter(|workload| workload.nodes.health.borrow().is_current())
    else {
        return vec!["the Nodes, which cannot be listed".into()];
    };
    let mut left = Vec::new();
    for node in workload
        .nodes
        .all()
        .iter()
        .filter(|node| node.is_marked() || node.is_tainted_outdated())
    {
        let view = node
            .instance
            .as_ref()
            .and_then(|id| instance_view(state, &InstanceKey::new(&standalone.namespace, id)));
        if !is_back(view.as_ref()) {
            continue;
        }
        left.push(match view {
            Some(view) if view.has_unreadable_record => format!(
                "Node {}: delete the Retirement {}, which this version cannot read",
                node.meta.key, view.key
            ),
            _ => format!("Node {}", node.meta.key),
        });
    }
    left
}
