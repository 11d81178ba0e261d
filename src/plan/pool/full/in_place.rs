//! Under Full: brings tags and security groups to running instances, and leaves other people's as they are.

use std::collections::BTreeSet;

use super::inputs::FullInputs;
use super::tags;
use crate::model::api::names;
use crate::model::api::rollout_state::FullState;
use crate::model::facts::instance::Instance;
use crate::model::ids::InstanceId;
use crate::model::provision::{LaunchData, Provision, TagChange};
use crate::plan::pool::rollout::staleness;
use crate::plan::{FRESH, Plan};

/// So that a large pool's pass stays short.
const MOST_AT_ONCE: usize = 50;

/// Says whether nothing that we once applied, and no longer want, is left on the group or its instances.
pub fn plan(
    inputs: &FullInputs,
    data: &LaunchData,
    full_state: &FullState,
    plan: &mut Plan,
) -> bool {
    let view = inputs.view;
    let additional = tags::additional(view);
    let mut tags = data.tags.clone();
    tags.retain(|key, _| additional.contains_key(key));
    let dropped: BTreeSet<String> = full_state
        .tags
        .iter()
        .filter(|key| !data.tags.contains_key(*key))
        .cloned()
        .collect();
    let mut done = inputs.snapshot.read_at > view.written_at
        && inputs
            .snapshot
            .groups
            .iter()
            .all(|group| !dropped.iter().any(|key| group.tags.contains_key(key)));
    let mut batches: Vec<Batch> = Vec::new();
    let mut changing = 0;
    for member in staleness::staying(inputs.snapshot) {
        let id = &member.reported.id;
        let instance_read = view.instance_reads.get(id);
        let Some((read_at, instance)) =
            instance_read.and_then(|read| Some((read.read_at, read.instance.as_ref()?)))
        else {
            done = false;
            continue;
        };
        let mut wanted = tags.clone();
        wanted.insert(
            names::REVISION.into(),
            staleness::revision_of(instance, full_state).to_owned(),
        );
        let retag = TagChange::between(&instance.tags, &wanted, &dropped);
        let present: BTreeSet<String> = instance.security_groups.iter().cloned().collect();
        let groups = &(&present - &full_state.security_groups) | &data.security_groups;
        let regroup = if groups == present {
            None
        } else {
            instance.interface.clone()
        };
        if instance.state.is_irreversible() || (retag.is_none() && regroup.is_none()) {
            continue;
        }
        done = false;
        changing += 1;
        if changing > MOST_AT_ONCE {
            break;
        }
        // Setting groups replaces the whole set, so an old read could drop somebody's.
        if read_at <= view.written_at.max(plan.now - FRESH / 3) {
            plan.instances_to_read.push(id.clone());
            continue;
        }
        if let Some(interface) = regroup {
            plan.act(
                Provision::SetSecurityGroups { interface, groups },
                "additionalSecurityGroups changed",
            );
        }
        if let Some(change) = retag {
            add_to_batch(&mut batches, change, id, instance);
        }
    }
    for batch in batches {
        plan.act(
            Provision::Tag {
                first: batch.volumes,
                then: batch.instances,
                change: batch.change,
            },
            "their tags differ",
        );
    }
    done
}

/// Instances that need the same change. Their volumes go first, because only an instance's tags are read back.
struct Batch {
    change: TagChange,
    volumes: Vec<String>,
    instances: Vec<String>,
}

fn add_to_batch(batches: &mut Vec<Batch>, change: TagChange, id: &InstanceId, instance: &Instance) {
    if let Some(batch) = batches.iter_mut().find(|batch| batch.change == change) {
        batch.volumes.extend(instance.volumes.iter().cloned());
        batch.instances.push(id.to_string());
    } else {
        batches.push(Batch {
            change,
            volumes: instance.volumes.clone(),
            instances: vec![id.to_string()],
        });
    }
}
