//! Finds a budget's members that are too old or unhealthy, and when too many are unhealthy to repair any.

use std::collections::BTreeMap;

use crate::model::api::repair::Repair;
use crate::model::facts::findings::{Illness, Wear};
use crate::model::facts::lifecycle::Stage;
use crate::model::facts::scope::{Owner, PoolStage};
use crate::model::ids::InstanceId;
use crate::model::text::fnv1a;
use crate::model::time::{Span, Time, mins, secs};
use crate::plan::Plan;
use crate::plan::admission::view::{Budget, Occupant};
use crate::plan::admission::wear_memory::WearMemory;

/// How long a status check has to have failed. A group's own health check usually acts before that.
const IMPAIRED_FOR: Span = mins(10);

/// One budget's members, examined.
#[derive(Debug, Default)]
pub struct Survey {
    /// Only those that have any.
    pub wear: BTreeMap<InstanceId, Wear>,
    pub unhealthy: i32,
    /// Why nothing may be repaired now.
    pub meltdown: Option<String>,
    /// The launch of the oldest expired member that has yet to apply, or the dawn of time while one is unread.
    pub unclaimed_expiry: Option<Time>,
}

/// Up to a tenth early, so that instances that were launched together do not leave together.
pub fn expires_at(id: &InstanceId, launched: Time, lifetime: Span) -> Time {
    let thousandths = i64::from(fnv1a(id.as_str()) % 1000);
    launched + lifetime - lifetime * thousandths / 10_000
}

pub fn survey(
    budget: &Budget,
    earlier: &WearMemory,
    memory: &mut WearMemory,
    plan: &mut Plan,
) -> Survey {
    let settings = &budget.scope.settings;
    let mut survey = Survey::default();
    if budget
        .occupants
        .iter()
        .any(|occupant| occupant.is_usable(settings))
    {
        memory.joined.insert(budget.name.clone());
    }
    if budget.scope.owner == Owner::Machine || budget.scope.stage != PoolStage::Active {
        return survey;
    }
    if let Some(lifetime) = settings.causes.lifetime() {
        find_expired(budget, lifetime, &mut survey, plan);
    }
    if settings.repair.is_some()
        && (budget.lacks_statuses || matches!(budget.eks_repairs, Some(Err(_))))
    {
        for (id, _) in serving(budget).filter(|(_, occupant)| occupant.departure.is_some()) {
            survey.wear.entry(id.clone()).or_default().is_health_unread = true;
        }
    }
    if let Some(repair) = settings
        .repair
        .as_ref()
        .filter(|_| budget.left_to_eks().is_none())
    {
        let mut by_zone: BTreeMap<&str, (i32, i32)> = BTreeMap::new();
        for (id, occupant) in serving(budget) {
            let illness = diagnose(id, occupant, repair, earlier, memory, plan);
            // One that never joins is nothing to repair, but it is a sign that a repair would not help.
            let is_young = occupant
                .entered_at
                .is_some_and(|at| !plan.reached(at + settings.hooks.launch_timeout));
            let is_unhealthy = illness.is_some() || (occupant.node.is_none() && !is_young);
            let (size, unhealthy) = by_zone.entry(&occupant.zone).or_default();
            *size += 1;
            *unhealthy += i32::from(is_unhealthy);
            survey.unhealthy += i32::from(is_unhealthy);
            if illness.is_some() {
                survey.wear.entry(id.clone()).or_default().illness = illness;
            }
        }
        survey.meltdown = meltdown(repair, survey.unhealthy, &by_zone);
    }
    survey
}

fn serving(budget: &Budget) -> impl Iterator<Item = (&InstanceId, &Occupant)> {
    let serving = budget
        .occupants
        .iter()
        .filter(|occupant| occupant.stage().is_some_and(Stage::is_serving));
    serving.filter_map(|occupant| Some((occupant.id.as_ref()?, occupant)))
}

fn find_expired(budget: &Budget, lifetime: Span, survey: &mut Survey, plan: &mut Plan) {
    let mut unclaimed = Vec::new();
    for (id, occupant) in serving(budget) {
        let Some(launched) = occupant.launched else {
            // EC2 does not know a new instance at first.
            if occupant
                .described_at
                .is_none_or(|last| plan.reached(last + secs(10)))
            {
                plan.instances_to_read.push(id.clone());
            }
            unclaimed.extend(occupant.described_at.is_none().then(Time::default));
            continue;
        };
        if plan.reached(expires_at(id, launched, lifetime)) {
            survey.wear.entry(id.clone()).or_default().is_expired = true;
            unclaimed.extend(occupant.departure.is_none().then_some(launched));
        }
    }
    survey.unclaimed_expiry = unclaimed.into_iter().min();
}

/// The symptom that is due first.
fn diagnose(
    id: &InstanceId,
    occupant: &Occupant,
    repair: &Repair,
    earlier: &WearMemory,
    memory: &mut WearMemory,
    plan: &mut Plan,
) -> Option<Illness> {
    let mut found = Vec::new();
    for (kind, status) in occupant.node.iter().flat_map(|node| &node.conditions) {
        for symptom in repair.conditions.iter().filter(|symptom| {
            symptom.r#type.trim().eq_ignore_ascii_case(kind) && symptom.status == *status
        }) {
            let key = (id.clone(), kind.clone());
            let since = earlier.since(&key, plan.now);
            memory.symptoms.insert(key, since);
            found.push((since + symptom.after, format!("{kind}={status}")));
        }
    }
    if let Some(since) = occupant.impaired_since {
        found.push((since + IMPAIRED_FOR, "impaired".to_owned()));
    }
    let (due, what) = found.into_iter().min()?;
    Some(Illness {
        what,
        is_due: plan.reached(due),
    })
}

/// The reason gives no count, so that a queue is not rewritten as an outage grows. A zone's only node is not most of it.
fn meltdown(
    repair: &Repair,
    unhealthy: i32,
    by_zone: &BTreeMap<&str, (i32, i32)>,
) -> Option<String> {
    let size = by_zone.values().map(|(size, _)| size).sum();
    if let Some(most) = repair
        .max_unhealthy
        .places(size)
        .filter(|most| unhealthy > *most)
    {
        return Some(format!(
            "more than {most} of the pool's members are unhealthy (repair.maxUnhealthy)"
        ));
    }
    let (zone, _) = by_zone
        .iter()
        .find(|(_, (size, unhealthy))| *unhealthy > 1 && unhealthy * 2 > *size)?;
    Some(format!("most members in {zone} are unhealthy"))
}
