//! Which instances are out of date. Version numbers alone cannot tell: every rotated join token makes a new one.

use crate::model::api::names;
use crate::model::api::names::capa;
use crate::model::api::rollout_state::{FullState, RolloutState};
use crate::model::facts::group::{Group, GroupSnapshot, Member};
use crate::model::facts::instance::Instance;
use crate::model::facts::launch_template::{LATEST, Template, TemplateRef, TemplateVersion};
use crate::model::facts::pool_view::PoolView;
use crate::model::time::{Time, secs};
use crate::plan::Plan;

pub fn staying(snapshot: &GroupSnapshot) -> impl Iterator<Item = &Member> {
    snapshot
        .members
        .values()
        .filter(|member| !member.reported.lifecycle.stage.is_terminating())
}

/// Asks for the instance if EC2 has not described it yet.
pub fn instance<'a>(view: &'a PoolView, member: &Member, plan: &mut Plan) -> Option<&'a Instance> {
    let instance_read = view.instance_reads.get(&member.reported.id);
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

/// Whether CAPA would roll from one version to the other. A version that only gains the Secret's tag does not.
fn rolls(old: &TemplateVersion, new: &TemplateVersion) -> bool {
    let marks = [
        capa::BOOTSTRAP_SECRET,
        capa::BOOTSTRAP_HASH,
        names::REVISION,
    ];
    let is_plain = |(key, _): &(&String, &String)| !marks.contains(&key.as_str());
    (
        &old.image,
        &old.instance_type,
        &old.key_name,
        &old.hardware,
        &old.security_groups,
    ) != (
        &new.image,
        &new.instance_type,
        &new.key_name,
        &new.hardware,
        &new.security_groups,
    ) || old
        .secret()
        .zip(new.secret())
        .is_some_and(|(old, new)| old != new)
        || !old
            .tags
            .iter()
            .filter(is_plain)
            .eq(new.tags.iter().filter(is_plain))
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

/// Under Shared. CAPA prunes versions, so where they no longer tell, what cannot change on a live instance does.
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
        Some(number) if number <= rollout_state.outdated => true,
        Some(number)
            if number >= latest.number
                || (number >= rollout_state.baseline && template.older.contains_key(&number)) =>
        {
            false
        }
        _ => {
            instance
                .tags
                .get(capa::BOOTSTRAP_SECRET)
                .zip(latest.secret())
                .is_some_and(|(own, wanted)| own != wanted)
                || latest.image.as_ref().is_some_and(|image| {
                    image.starts_with("ami-") && instance.image.as_ref() != Some(image)
                })
                || latest.instance_type.as_ref().is_some_and(|kind| {
                    group.shape.mixed.is_none() && *kind != instance.instance_type
                })
                || latest.key_name != instance.key_name
        }
    }
}
