//! Tells when a drain cannot get on because the pods have nowhere to go.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::pods::Pods;
use crate::model::api::retirement::Status;
use crate::model::api::selector::Selector;
use crate::model::facts::workload::Pod;
use crate::model::ids::Key;

/// The selector of each PodDisruptionBudget that has been looked up. `None` if it is gone, selects nothing or may not be read.
pub type BudgetSelectors = BTreeMap<Key, Option<Selector>>;

/// The PodDisruptionBudgets that refuse an eviction.
pub fn blocking_budgets(status: &Status) -> impl Iterator<Item = Key> {
    status.blockers.iter().filter_map(|blocker| {
        let (namespace, _) = blocker.pod.split_once('/')?;
        Some(Key::new(namespace, blocker.budget.as_ref()?))
    })
}

/// Whether the scheduler has found no node for the successor of a pod that the drain has surged or asked to leave, or for a pod under a budget that blocks it.
pub fn has_unschedulable_pod(
    unscheduled: &[Arc<Pod>],
    pods: &Pods,
    status: &Status,
    selectors: &BudgetSelectors,
) -> bool {
    let is_under_blocking_budget = |pod: &Pod| {
        blocking_budgets(status).any(|budget| {
            let selector = selectors.get(&budget).and_then(Option::as_ref);
            budget.namespace == pod.meta.key.namespace
                && selector.is_some_and(|selector| selector.matches(&pod.meta.labels))
        })
    };
    let succeeds_surged = |pod: &Pod| {
        let mut surged = pods.list.iter().filter(|old| old.surged.is_some());
        pod.workload.is_some() && surged.any(|old| old.workload_key() == pod.workload_key())
    };
    unscheduled.iter().any(|pod| {
        pod.is_unschedulable
            && !pod.meta.is_deleting()
            && (pods.tries.has_asked(&pod.maker)
                || succeeds_surged(pod)
                || is_under_blocking_budget(pod))
    })
}
