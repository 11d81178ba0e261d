//! Marks on a Node. Those that we set are listed in an annotation, and only those are ever undone.

use std::collections::BTreeSet;

use crate::model::api::names::{self, node};
use crate::model::facts::workload::{Node, NodeEdit, Taint};

const CORDON: &str = "cordon";
const SCALE_DOWN: &str = "scale-down-disabled";
const LOAD_BALANCERS: &str = "exclude-from-load-balancers";
const TAINT: &str = "taint:";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// Also keeps cluster-autoscaler from removing the Node under us.
    pub cordon: bool,
    /// The value for the label that takes it out of load balancers.
    pub exclusion: Option<String>,
    pub taints: Vec<Taint>,
}

pub fn out_of_service() -> Taint {
    Taint {
        key: node::OUT_OF_SERVICE.into(),
        value: Some("nodeshutdown".into()),
        effect: "NoExecute".into(),
        time_added: None,
    }
}

/// The patch that brings the Node to `wanted`, if it is not there yet.
pub fn edit(node: &Node, wanted: &Marks) -> Option<NodeEdit> {
    let recorded = node.meta.annotation(names::NODE_MARKS).unwrap_or_default();
    let mut ours: BTreeSet<String> = recorded.split_terminator(',').map(str::to_owned).collect();
    let our_taints: Vec<String> = ours
        .iter()
        .filter_map(|mark| mark.strip_prefix(TAINT))
        .map(str::to_owned)
        .collect();
    let mut change = |mark: &str, present: bool, wanted: bool| {
        if wanted && !present {
            ours.insert(mark.to_owned());
            return Some(true);
        }
        (!wanted && ours.remove(mark) && present).then_some(false)
    };
    let cordoned = change(CORDON, node.cordoned, wanted.cordon);
    let excluded = node
        .meta
        .labels
        .contains_key(node::EXCLUDE_FROM_LOAD_BALANCERS);
    let excluded_from_load_balancers = change(LOAD_BALANCERS, excluded, wanted.exclusion.is_some());
    let mut edit = node.meta.edit();
    if let Some(set) = change(
        SCALE_DOWN,
        node.meta.has(node::SCALE_DOWN_DISABLED),
        wanted.cordon,
    ) {
        edit = edit.annotate(node::SCALE_DOWN_DISABLED, set.then_some("true"));
    }
    let mut taints = node.taints.clone();
    for key in our_taints
        .iter()
        .chain(wanted.taints.iter().map(|taint| &taint.key))
    {
        let taint = wanted.taints.iter().find(|taint| taint.key == *key);
        if change(
            &format!("{TAINT}{key}"),
            taints.iter().any(|present| present.key == *key),
            taint.is_some(),
        )
        .is_some()
        {
            taints.retain(|present| present.key != *key);
            taints.extend(taint.cloned());
        }
    }
    let list = Vec::from_iter(ours).join(",");
    let edit = edit.annotate(
        names::NODE_MARKS,
        Some(list.as_str()).filter(|list| !list.is_empty()),
    );
    let taints = (taints != node.taints).then_some(taints);
    let changed = !edit.annotations.is_empty()
        || cordoned.or(excluded_from_load_balancers).is_some()
        || taints.is_some();
    changed.then_some(NodeEdit {
        edit,
        cordoned,
        excluded_from_load_balancers,
        exclusion_value: wanted.exclusion.clone().unwrap_or_default(),
        taints,
    })
}
