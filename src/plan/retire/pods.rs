//! The pods on a node, and how a drain treats each.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::tries::Tries;
use crate::model::api::drain_options::DrainOptions;
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::policy::Drain;
use crate::model::api::selector::Labels;
use crate::model::facts::drain_rule::{DrainRule, RuleTerm};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::workload::{Criticality, Pod};
use crate::model::ids::Key;
use crate::plan::Plan;

/// The pods on a node and what decides about them.
#[derive(Clone, Debug, Default)]
pub struct Pods {
    pub list: Vec<Arc<Pod>>,
    /// Why their watch is failing. The list is then the last that was seen, and never shows the node to be empty.
    pub failure: Option<String>,
    pub tries: Tries,
    /// By UID: those whose DaemonSet is gone. As in Cluster API, they are evicted.
    pub orphans: BTreeSet<String>,
    /// One is a DaemonSet's, and those have yet to be listed.
    pub awaits_daemon_sets: bool,
    /// The rules that match the Machine, by name.
    pub rules: Vec<Arc<DrainRule>>,
    /// `None` while a rule needs them and the namespaces are not listed.
    pub namespace_labels: Option<BTreeMap<String, Labels>>,
    pub own_pod_uid: Option<String>,
    /// Where the agent's replicas run.
    pub own_namespace: Option<String>,
}

/// What a drain does with one pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    Skip,
    /// Left to end by itself, for this reason.
    Await(&'static str),
    Evict {
        order: i64,
    },
    /// Another replica of the agent: asked to leave, and never waited for.
    OurReplica,
    /// The agent itself, which has to stay until the hook is completed.
    Ourselves,
}

impl Treatment {
    /// As in Cluster API, a pod that is waited for holds up every order above zero.
    pub fn order(self) -> i64 {
        if let Self::Evict { order } = self {
            order
        } else {
            0
        }
    }
}

/// The others may need DNS and storage while they shut down, so critical pods come after every order that a rule can give.
fn default_order(pod: &Pod) -> i64 {
    match pod.criticality {
        Criticality::None => 0,
        Criticality::Cluster => i64::from(i32::MAX) + 1,
        Criticality::Node => i64::from(i32::MAX) + 2,
    }
}

/// The namespace's rules that concern this instance's Machine, or the Machine that its pool would give it.
pub fn rules_for(view: &InstanceView, mut rules: Vec<Arc<DrainRule>>) -> Vec<Arc<DrainRule>> {
    let none = Labels::new();
    let labels = match (&view.machine, view.scope.pool()) {
        (Some(machine), _) => &machine.meta.labels,
        (None, Some(pool)) => &pool.machine_pool.template_labels,
        (None, None) => &none,
    };
    let cluster_labels = view
        .scope
        .cluster
        .as_ref()
        .map_or(&none, |cluster| &cluster.meta.labels);
    rules.retain(|rule| RuleTerm::any_match(&rule.spec.machines, labels, cluster_labels));
    rules
}

impl Pods {
    /// By the pod's label, or else by the first rule that matches it.
    fn by_rules(&self, pod: &Pod) -> Treatment {
        if (pod.bound_to_node && !self.orphans.contains(&pod.meta.uid)) || pod.finished {
            return Treatment::Skip;
        }
        let no_labels = Labels::new();
        let namespace = self
            .namespace_labels
            .as_ref()
            .and_then(|labels| labels.get(&pod.meta.key.namespace))
            .unwrap_or(&no_labels);
        let rule = self
            .rules
            .iter()
            .find(|rule| RuleTerm::any_match(&rule.spec.pods, &pod.meta.labels, namespace));
        let rule = rule.map(|rule| &rule.spec.drain);
        let label = pod
            .meta
            .label(capi::DRAIN)
            .map(|value| value.to_ascii_lowercase().replace('-', ""));
        let is_our_replica = self.own_namespace.as_ref() == Some(&pod.meta.key.namespace)
            && pod.meta.label(names::APP_NAME) == Some(names::AGENT);
        match (label.as_deref(), rule.map(|rule| rule.behavior.as_str())) {
            (Some("skip"), _) => Treatment::Skip,
            (None, Some("Skip")) => Treatment::Skip,
            _ if self.own_pod_uid.as_ref() == Some(&pod.meta.uid) => Treatment::Ourselves,
            _ if is_our_replica => Treatment::OurReplica,
            (Some("waitcompleted"), _) => Treatment::Await("its drain label says wait-completed"),
            (_, Some("Skip")) => Treatment::Skip,
            (_, Some("WaitCompleted")) => Treatment::Await("a MachineDrainRule says WaitCompleted"),

            _ => Treatment::Evict {
                order: rule.map_or(default_order(pod), |rule| rule.order.into()),
            },
        }
    }

    pub fn treatment(
        &self,
        pod: &Pod,
        settings: &Drain,
        options: &DrainOptions,
        plan: &mut Plan,
    ) -> Treatment {
        let is_daemon = !pod.finished && pod.meta.controller_kind.as_deref() == Some("DaemonSet");
        match self.by_rules(pod) {
            Treatment::Skip if options.daemon_sets_block && is_daemon => {
                Treatment::Await("DaemonSet pods are set to block drains")
            }
            Treatment::Evict { .. }
                if settings.respect_do_not_disrupt
                    && !pod.is_idle
                    && pod
                        .protected_until
                        .is_some_and(|until| !plan.reached(until)) =>
            {
                Treatment::Await("it is marked not to be disrupted")
            }
            Treatment::Evict { .. } if options.local_data_blocks && pod.has_local_data => {
                Treatment::Await("it has local data, which is set to block drains")
            }
            other => other,
        }
    }

    /// Whether a drain tells the pod to leave, sooner or later.
    pub fn is_evicted(&self, pod: &Pod) -> bool {
        matches!(self.by_rules(pod), Treatment::Evict { .. })
    }

    /// The agent's own pod, if it runs here and may be drained.
    pub fn ourselves(&self) -> Option<&Arc<Pod>> {
        let uid = self.own_pod_uid.as_ref()?;
        self.list.iter().find(|pod| {
            pod.meta.uid == *uid
                && !pod.meta.is_deleting()
                && self.by_rules(pod) == Treatment::Ourselves
        })
    }

    /// The claims of the pods that stay on the node, whose volumes will therefore not detach.
    /// Empty while all of those pods are on their way out anyway.
    pub fn staying_claims(&self) -> Vec<Key> {
        let mut claims = Vec::new();
        let mut any_stays = false;
        for pod in self
            .list
            .iter()
            .filter(|pod| !pod.finished && self.by_rules(pod) == Treatment::Skip)
        {
            any_stays |= !pod.meta.is_deleting() && !pod.claims.is_empty();
            claims.extend(pod.claims.iter().map(|claim| pod.meta.key.sibling(claim)));
        }
        if any_stays { claims } else { Vec::new() }
    }
}
