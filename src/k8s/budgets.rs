//! Finds the Nodes that a PodDisruptionBudget would block now.

use std::collections::{BTreeMap, BTreeSet};

use crate::k8s::api::{Api, Filter};
use crate::k8s::kinds;
use crate::k8s::raw::{field, text};
use crate::k8s::store::Object;
use crate::model::api::selector::Selector;
use crate::model::facts::workload::Pod;
use crate::model::failure::Fallible;

/// One list of the budgets, and one of the pods of each namespace that has a spent one.
pub async fn blocked_nodes(api: &Api) -> Fallible<BTreeSet<String>> {
    let mut spent: BTreeMap<String, Vec<Selector>> = BTreeMap::new();
    for budget in api.list(kinds::BUDGET, &Filter::default()).await? {
        let selector: Option<Selector> = field(&budget.spec["selector"]);
        if budget.status["disruptionsAllowed"] == 0 && budget.status["expectedPods"] != 0 {
            spent
                .entry(budget.key().namespace)
                .or_default()
                .extend(selector);
        }
    }
    let mut nodes = BTreeSet::new();
    for (namespace, selectors) in spent {
        let filter = Filter {
            namespace: Some(namespace),
            ..Filter::default()
        };
        for raw in api.list(kinds::POD, &filter).await? {
            let pod = Pod::read(&raw);
            let is_evicted = !pod.bound_to_node && !pod.finished && !pod.meta.is_deleting();
            if is_evicted
                && selectors
                    .iter()
                    .any(|selector| selector.matches(&pod.meta.labels))
            {
                nodes.extend(text(&raw.spec["nodeName"]));
            }
        }
    }
    Ok(nodes)
}
