//! Standalone mode. The engine sees one Cluster with one pool, whose members are found by tag and whose hooks by their messages.

mod hooks;
mod members;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Agent;
use super::state::snapshot::node_of;
use crate::k8s::kinds;
use crate::k8s::management::Management;
use crate::k8s::raw::Raw;
use crate::model::api::policy::{Pairs, Settings};
use crate::model::api::policy_status::{self, Condition, PoolReport};
use crate::model::facts::group::Stage;
use crate::model::facts::hook::{self, Transition};
use crate::model::facts::instance::Instance;
use crate::model::facts::instance_view::Membership;
use crate::model::facts::meta::Meta;
use crate::model::facts::objects::Policy;
use crate::model::facts::workload::Node;
use crate::model::ids::{InstanceId, InstanceKey, Key};
use crate::model::text::line;
use crate::plan::select::standalone::{Heard, NO_GROUP};

pub const POOL: &str = "nodes";
pub const CLUSTER: &str = "local";
/// No real object can have this name.
pub const BY_TAG: &str = "by tag";
pub const HEARD_HOOKS: &str = "poolwarden-hooks";

#[derive(Clone, Debug)]
pub struct Standalone {
    pub namespace: String,
    /// `None` takes any instance that has a Node here.
    pub tag: Option<String>,
    pub cluster_name: Option<String>,
    /// For as long as the namespace has no PoolPolicy.
    pub settings: Arc<Settings>,
}

#[derive(Default)]
pub struct Tagged {
    /// The next survey has to list the tagged instances again, and not only ask where the known ones are.
    pub due: bool,
    tagged: Arc<BTreeMap<InstanceId, Instance>>,
    /// The group of each, whichever cluster's it is.
    groups: BTreeMap<InstanceId, String>,
    heard: Heard,
    stored: Option<Heard>,
    hooks_denied: bool,
}

impl Standalone {
    fn pool(&self) -> Key {
        Key::new(&self.namespace, POOL)
    }

    /// Puts the pool's objects into the caches. They exist nowhere else, and no loop that would write to them runs.
    pub fn furnish(&self, management: &Management) {
        let raw = |name: &str, spec: Value| {
            let object = json!({"metadata": {"namespace": self.namespace, "name": name, "uid": name, "resourceVersion": "1"}, "spec": spec});
            serde_json::from_value::<Raw>(object).unwrap_or_default()
        };
        let infrastructure = json!({"kind": kinds::AWS_MACHINE_POOL.kind, "name": BY_TAG});
        management.clusters.absorb(&raw(CLUSTER, json!({})));
        management.aws_pools.absorb(&raw(BY_TAG, json!({})));
        management.machine_pools.absorb(&raw(
            POOL,
            json!({"clusterName": CLUSTER, "template": {"spec": {"infrastructureRef": infrastructure}}}),
        ));
    }

    /// The oldest readable PoolPolicy takes the place of the flags, apart from what it has no field for.
    pub fn policy(&self, policies: &[Arc<Policy>]) -> Arc<Policy> {
        let mut chosen = policies.iter().filter(|policy| !policy.meta.is_deleting());
        let (key, settings) = match chosen
            .find_map(|policy| Some((&policy.meta.key, policy.settings.as_ref().ok()?)))
        {
            Some((key, settings)) => {
                let drain_options = self.settings.drain_options.clone();
                (
                    key.clone(),
                    Arc::new(Settings {
                        selector: Default::default(),
                        pairs: Pairs::Off,
                        drain_options,
                        ..Settings::clone(settings)
                    }),
                )
            }
            None => (Key::default(), self.settings.clone()),
        };
        Arc::new(Policy {
            meta: Meta {
                key,
                ..Meta::default()
            },
            settings: Ok(settings),
            status: Default::default(),
        })
    }
}

impl Agent {
    /// How many instances carry the tag, and how many of them have a Node here.
    pub fn tagged_counts(&self) -> (usize, usize) {
        let tagged = self.tagged.lock().tagged.clone();
        let workload = self.clusters.all().pop().map(|(_, workload)| workload);
        let running = || tagged.iter().filter(|(_, instance)| instance.state.is_up());
        let joined = running().filter(|(id, instance)| {
            workload
                .as_ref()
                .is_some_and(|workload| node_of(&workload.nodes, id, Some(instance)).is_some())
        });
        (running().count(), joined.count())
    }

    /// The Nodes that carry a mark of ours, apart from those of instances that are down, warm or detached.
    pub fn marked_nodes(&self) -> Vec<String> {
        let Some((_, workload)) = self
            .clusters
            .all()
            .pop()
            .filter(|(_, workload)| workload.nodes.health.borrow().is_current())
        else {
            return vec!["the Nodes, which cannot be listed".into()];
        };
        let is_back = |node: &Node| {
            let view = self
                .config
                .standalone
                .as_ref()
                .zip(node.instance.as_ref())
                .and_then(|(own, id)| self.view(&InstanceKey::new(&own.namespace, id)));
            view.is_none_or(|view| {
                view.membership == Membership::Unknown
                    || (view.member().is_some()
                        && !view.is_down()
                        && !view.stage().is_some_and(Stage::is_warm))
            })
        };
        workload
            .nodes
            .all()
            .iter()
            .filter(|node| node.is_marked() && is_back(node))
            .map(|node| format!("Node {}", node.meta.key))
            .collect()
    }

    fn report_standalone(&self, key: &Key) {
        let tracked = self.fleet.state.lock().pools.get(key).cloned();
        let Some(scope) = self.pool_scope(key) else {
            return;
        };
        let condition = |kind, reasons: [&str; 2], problem: Option<String>| {
            Condition::new(
                kind,
                problem.is_none(),
                reasons[usize::from(problem.is_some())],
                problem.unwrap_or_default(),
            )
        };
        let failure = tracked.as_ref().and_then(|tracked| {
            tracked
                .group_failure
                .as_ref()
                .filter(|failure| !failure.problem.contains("not been listed"))
        });
        let group = scope
            .aws_identity
            .clone()
            .err()
            .or(failure.map(ToString::to_string));
        let workload = self
            .workload(&scope)
            .and_then(|workload| workload.failure());
        let hooks = tracked.as_ref().and_then(|tracked| tracked.hooks.as_ref());
        if hooks.is_none() && group.is_none() && workload.is_none() {
            return;
        }
        let unread = self.tagged.lock().hooks_denied;
        let bare = hooks
            .iter()
            .flat_map(|hooks| &hooks.by_group)
            .filter(|(group, hooks)| {
                !unread
                    && *group != NO_GROUP
                    && !hooks.iter().any(|hook| {
                        hook.transition == Transition::Terminating && !hook::is_eks(&hook.name)
                    })
            });
        let bare = bare
            .map(|(group, _)| group.as_str())
            .collect::<Vec<_>>()
            .join(", ");
        let hookless = (!bare.is_empty()).then(|| {
            line(
                &format!("instances leave undrained; add a terminate hook to {bare}"),
                1000,
            )
        });
        let report = PoolReport {
            name: POOL.into(),
            cluster: CLUSTER.into(),
            members: tracked
                .iter()
                .flat_map(|tracked| &tracked.snapshot)
                .map(|snapshot| snapshot.listed().count() as i32)
                .sum(),
            conditions: vec![
                condition(policy_status::GROUP_READY, ["Found", "Unreadable"], group),
                condition(
                    policy_status::WORKLOAD_REACHABLE,
                    ["Connected", "Unreachable"],
                    workload,
                ),
                condition(
                    policy_status::LIFECYCLE_HOOK_READY,
                    [
                        if unread { "NotChecked" } else { "InPlace" },
                        "DrainHookMissing",
                    ],
                    hookless,
                ),
            ],
            ..PoolReport::default()
        };
        if self
            .pools
            .lock()
            .get_mut(key)
            .is_some_and(|memory| memory.report.replace(report.clone()) != Some(report))
        {
            self.loops.policy.wake(&key.namespace);
        }
    }
}
