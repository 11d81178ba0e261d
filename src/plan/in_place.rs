//! Under Full: brings tags and security groups to running instances, and leaves other people's as they are.

use std::collections::BTreeSet;

use super::provision::Inputs;
use super::{FRESH, Plan, blueprint, staleness};
use crate::model::ledger::Tenure;
use crate::model::names;
use crate::model::provision::{LaunchData, Provision, TagChange};

/// So that a large pool's pass stays short.
const MOST_AT_ONCE: usize = 50;

/// Says whether nothing that we once applied, and no longer want, is left on the group or its instances.
pub fn plan(inputs: &Inputs, data: &LaunchData, tenure: &Tenure, plan: &mut Plan) -> bool {
    let (view, additional) = (inputs.view, blueprint::additional_tags(inputs.view));
    let mut tags = data.tags.clone();
    tags.retain(|key, _| additional.contains_key(key));
    let dropped: BTreeSet<String> = tenure
        .tags
        .iter()
        .filter(|key| !data.tags.contains_key(*key))
        .cloned()
        .collect();
    let mut done = inputs.roster.read_at > view.written_at
        && inputs
            .roster
            .groups
            .iter()
            .all(|group| !dropped.iter().any(|key| group.tags.contains_key(key)));
    let mut batches: Vec<(TagChange, Vec<String>, Vec<String>)> = Vec::new();
    let mut changing = 0;
    for member in staleness::staying(inputs.roster) {
        let id = &member.listing.id;
        let inspection = view.inspections.get(id);
        let Some((read_at, instance)) =
            inspection.and_then(|read| Some((read.read_at, read.instance.as_ref()?)))
        else {
            done = false;
            continue;
        };
        let mut wanted = tags.clone();
        wanted.insert(
            names::REVISION.into(),
            staleness::revision_of(instance, tenure).to_owned(),
        );
        let retag = TagChange::between(&instance.tags, &wanted, &dropped);
        let present: BTreeSet<String> = instance.security_groups.iter().cloned().collect();
        let groups = &(&present - &tenure.security_groups) | &data.security_groups;
        let regroup = instance.interface.clone().filter(|_| groups != present);
        if instance.power.is_irreversible() || (retag.is_none() && regroup.is_none()) {
            continue;
        }
        done = false;
        changing += 1;
        if changing > MOST_AT_ONCE {
            break;
        }
        // Setting groups replaces the whole set, so an old read could drop somebody's.
        if read_at <= view.written_at.max(plan.now - FRESH / 3) {
            plan.inspect.push(id.clone());
            continue;
        }
        if let Some(interface) = regroup {
            plan.act(
                Provision::SetSecurityGroups { interface, groups },
                "additionalSecurityGroups changed",
            );
        }
        if let Some(change) = retag {
            let index = batches
                .iter()
                .position(|(batched, ..)| *batched == change)
                .unwrap_or_else(|| {
                    batches.push((change, Vec::new(), Vec::new()));
                    batches.len() - 1
                });
            batches[index].1.extend(instance.volumes.iter().cloned());
            batches[index].2.push(id.to_string());
        }
    }
    for (change, first, then) in batches {
        plan.act(
            Provision::Tag {
                first,
                then,
                change,
            },
            "their tags differ",
        );
    }
    done
}
