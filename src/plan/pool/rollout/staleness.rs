//! Which instances are out of date. Version numbers alone cannot tell: every rotated join token makes a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use crate::model::api::names;
use crate::model::api::names::capa;
use crate::model::api::rollout_state::{FullState, RolloutState, Versions};
use crate::model::facts::group::{Group, GroupSnapshot, Member};
use crate::model::facts::instance::{Instance, InstanceRead};
use crate::model::facts::launch_template::{LATEST, Template, TemplateRef, TemplateVersion};
use crate::model::ids::InstanceId;
use crate::model::text::digest;
use crate::model::time::{Time, secs};
use crate::plan::Plan;

pub fn staying(snapshot: &GroupSnapshot) -> impl Iterator<Item = &Member> {
    snapshot
        .members
        .values()
        .filter(|member| !member.reported.lifecycle.stage.is_terminating())
}

/// Asks for the instance if EC2 has not described it yet.
pub fn instance<'a>(
    reads: &'a BTreeMap<InstanceId, Arc<InstanceRead>>,
    member: &Member,
    plan: &mut Plan,
) -> Option<&'a Instance> {
    let instance_read = reads.get(&member.reported.id);
    let instance = instance_read.and_then(|instance_read| instance_read.instance.as_ref());
    let again = |last: Time| last + (last - member.since).clamp(secs(2), secs(60));
    if instance.is_none()
        && instance_read.is_none_or(|instance_read| plan.reached(again(instance_read.read_at)))
    {
        plan.instances_to_read.push(member.reported.id.clone());
    }
    instance
}

/// The tag outlives our state, so a change that was owed when a policy was deleted is still owed under the next.
pub fn revision_of<'a>(instance: &'a Instance, full: &'a FullState) -> &'a str {
    instance.tags.get(names::REVISION).unwrap_or(&full.adopted)
}

/// The digest of the fields for which CAPA rolls a pool, apart from the bootstrap Secret's name.
pub fn build_of(version: &TemplateVersion) -> String {
    let marks = [
        capa::BOOTSTRAP_SECRET,
        capa::BOOTSTRAP_HASH,
        names::REVISION,
    ];
    let mut tags = version.tags.clone();
    tags.retain(|key, _| !marks.contains(&key.as_str()));
    let fields = json!([
        version.image,
        version.instance_type,
        version.key_name,
        version.hardware,
        version.security_groups,
        tags
    ]);
    digest(fields.to_string())
}

/// Whether CAPA would roll from one version to the other. A version that only gains the Secret's tag does not.
pub fn rolls(old: &TemplateVersion, new: &TemplateVersion) -> bool {
    build_of(old) != build_of(new)
        || old
            .secret()
            .zip(new.secret())
            .is_some_and(|(old, new)| old != new)
}

/// Under Shared: a change that the state lacks, as the last version before it and the earliest time it can have been made.
pub fn new_change(template: &Template, rollout_state: &RolloutState) -> Option<(i64, Time)> {
    let mut compared = template
        .older
        .range(rollout_state.baseline.max(rollout_state.outdated + 1)..)
        .rev();
    let (number, before) = compared.find(|(_, version)| rolls(version, &template.latest))?;
    let next = template
        .older
        .get(&(number + 1))
        .or(Some(&template.latest).filter(|latest| latest.number == number + 1));
    Some((*number, next.unwrap_or(before).created))
}

/// More changes than this, with instances of each still running, are not told apart.
const MOST_REMEMBERED: usize = 8;

/// Under Shared: records a change after version `last`, and what the versions before it had while they have instances.
pub fn outdate(template: &Template, last: i64, snapshot: &GroupSnapshot, state: &mut RolloutState) {
    if let Some(version) = template.older.get(&last) {
        state.earlier.push(Versions {
            first: state.baseline.max(state.outdated + 1),
            last,
            build: build_of(version),
        });
    }
    state.outdated = last;
    let members = snapshot.members.values();
    let in_use = BTreeSet::from_iter(
        members.filter_map(|member| member.reported.template.as_ref()?.number()),
    );
    state.earlier.retain(|versions| {
        in_use
            .iter()
            .any(|number| (versions.first..=versions.last).contains(number))
    });
    let surplus = state.earlier.len().saturating_sub(MOST_REMEMBERED);
    state.earlier.drain(..surplus);
}

/// Under Shared. CAPA prunes versions, so where they no longer tell, the instance does.
pub fn lags(
    member: &Member,
    instance: &Instance,
    group: &Group,
    template: &Template,
    rollout_state: &RolloutState,
) -> bool {
    if group
        .shape
        .template
        .as_ref()
        .is_some_and(|used| used.version != LATEST)
    {
        return false;
    }
    let latest = &template.latest;
    let number = member
        .reported
        .template
        .as_ref()
        .filter(|from| from.id == template.id)
        .and_then(TemplateRef::number);
    match number {
        Some(number) if number <= rollout_state.outdated => match template.older.get(&number) {
            Some(version) => rolls(version, latest),
            // A revert makes an outdated version current again.
            None => {
                let was = rollout_state
                    .earlier
                    .iter()
                    .find(|versions| (versions.first..=versions.last).contains(&number));
                was.is_none_or(|versions| versions.build != build_of(latest))
                    || shows_difference(instance, group, latest)
            }
        },
        Some(number)
            if number >= latest.number
                || (number >= rollout_state.baseline && template.older.contains_key(&number)) =>
        {
            false
        }
        _ => shows_difference(instance, group, latest),
    }
}

/// Goes by what cannot change on a live instance.
pub fn shows_difference(instance: &Instance, group: &Group, wanted: &TemplateVersion) -> bool {
    instance
        .tags
        .get(capa::BOOTSTRAP_SECRET)
        .zip(wanted.secret())
        .is_some_and(|(own, wanted)| own != wanted)
        || wanted.image.as_ref().is_some_and(|image| {
            image.starts_with("ami-") && instance.image.as_ref() != Some(image)
        })
        || wanted
            .instance_type
            .as_ref()
            .is_some_and(|kind| group.shape.mixed.is_none() && *kind != instance.instance_type)
        || wanted.key_name != instance.key_name
}
