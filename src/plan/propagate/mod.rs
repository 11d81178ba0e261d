//! Carries an AWSMachineTemplate's tags and security groups to the AWSMachines cloned from it.

pub mod annotations;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

use super::Plan;
use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::facts::cluster::Cluster;
use crate::model::facts::machine::{AwsMachine, Extras, MachineTemplate};
use crate::model::target::Target;

/// What a machine without our record got from its template. One older than the template came from an earlier one of that name.
fn inherited(template: &MachineTemplate, machine: &AwsMachine, held: &Extras) -> Extras {
    let mut inherited = template.extras.clone();
    if machine.meta.created < template.meta.created {
        for (key, value) in &mut inherited.tags {
            if let Some(own) = held.tags.get(key) {
                value.clone_from(own);
            }
        }
    }
    inherited
}

/// A three-way merge. The record holds only what came from the template, so the rest is somebody's and stays.
pub fn plan(
    template: &MachineTemplate,
    wanted: Option<&Extras>,
    machine: &AwsMachine,
    cluster: Option<&Cluster>,
    plan: &mut Plan,
) {
    let Some((_, held)) = machine.cloned.as_deref() else {
        return;
    };
    if machine.meta.is_deleting()
        || machine.meta.is_paused_by_user()
        || cluster.is_some_and(Cluster::is_paused)
    {
        return;
    }
    let Some(wanted) = wanted else {
        plan.edit(
            Target::AwsMachine,
            machine.meta.edit().unset(names::PROPAGATED),
            "its template is no longer marked",
        );
        return;
    };
    let recorded: Option<Extras> = machine
        .meta
        .annotation(names::PROPAGATED)
        .and_then(|text| serde_json::from_str(text).ok());
    let last = recorded
        .clone()
        .unwrap_or_else(|| inherited(template, machine, held));
    let mut merged = held.clone();
    merged
        .tags
        .retain(|key, value| last.tags.get(key) != Some(value));
    let mut record = Extras {
        tags: wanted.tags.clone(),
        groups: Vec::new(),
    };
    record.tags.retain(|key, _| !merged.tags.contains_key(key));
    merged.tags.extend(record.tags.clone());
    merged
        .groups
        .retain(|group| wanted.groups.contains(group) || !last.groups.contains(group));
    for group in &wanted.groups {
        record.groups.extend(
            (last.groups.contains(group) || !held.groups.contains(group)).then(|| group.clone()),
        );
        merged
            .groups
            .extend((!merged.groups.contains(group)).then(|| group.clone()));
    }
    if merged != *held || recorded.as_ref() != Some(&record) {
        let removed = held.tags.keys().map(|key| (key.clone(), Value::Null));
        let tags: serde_json::Map<_, _> = removed
            .chain(
                merged
                    .tags
                    .into_iter()
                    .map(|(key, value)| (key, value.into())),
            )
            .collect();
        let body = json!({
            "metadata": {"annotations": {names::PROPAGATED: json!(record).to_string()}},
            "spec": {"additionalTags": tags, "additionalSecurityGroups": merged.groups},
        });
        plan.act(
            ObjectWrite::Patch {
                target: Target::AwsMachine,
                of: machine.meta.clone(),
                body,
            },
            "its template changed",
        );
    }
}
