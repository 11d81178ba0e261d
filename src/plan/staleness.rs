//! Which instances are out of date. Version numbers alone cannot tell: every rotated join token makes a new one.

use super::Plan;
use super::pool::PoolView;
use crate::model::cloud::{Group, Instance, Member, Roster};
use crate::model::ledger::{Ledger, Tenure};
use crate::model::names::{self, capa};
use crate::model::provision::{LATEST, Template, TemplateVersion};
use crate::model::time::{Time, secs};

pub fn staying(roster: &Roster) -> impl Iterator<Item = &Member> {
    roster
        .members
        .values()
        .filter(|member| !member.listing.lifecycle.stage.is_terminating())
}

/// Asks for the instance if EC2 has not described it yet.
pub fn instance<'a>(view: &'a PoolView, member: &Member, plan: &mut Plan) -> Option<&'a Instance> {
    let inspection = view.inspections.get(&member.listing.id);
    let instance = inspection.and_then(|inspection| inspection.instance.as_ref());
    let again = |last: Time| last + (last - member.since).clamp(secs(2), secs(60));
    if instance.is_none()
        && inspection.is_none_or(|inspection| plan.reached(again(inspection.read_at)))
    {
        plan.inspect.push(member.listing.id.clone());
    }
    instance
}

pub fn revision_of<'a>(instance: &'a Instance, tenure: &'a Tenure) -> &'a str {
    let marked = instance
        .tags
        .get(names::REVISION)
        .filter(|_| instance.launched >= tenure.adopted_at);
    marked.unwrap_or(&tenure.adopted)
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

/// Under Shared: a change that the ledger lacks, as the last version before it and the earliest time it can have been made.
pub fn new_change(template: &Template, ledger: &Ledger) -> Option<(i64, Time)> {
    let mut compared = template
        .older
        .range(ledger.baseline.max(ledger.outdated + 1)..)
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
    ledger: &Ledger,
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
        .listing
        .template
        .as_ref()
        .filter(|from| from.id == template.id)
        .and_then(|from| from.version.parse::<i64>().ok());
    match number {
        Some(number) if number <= ledger.outdated => true,
        Some(number) if number >= latest.number || template.older.contains_key(&number) => false,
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
