//! One instance refresh per change, and the report of how far it has come.
//!
//! Starting a refresh has no idempotency token. So the ledger says from when a refresh counts, and AWS whether there is one.

pub mod staleness;
#[cfg(test)]
mod tests;

use super::view::PoolView;
use crate::model::api::names::{self, capa};
use crate::model::api::policy_status::{RolloutPhase, RolloutReport};
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::group::{GroupSnapshot, Member, Stage};
use crate::model::facts::launch_template::{LaunchFacts, Refresh, RefreshState};
use crate::model::provision::Provision;
use crate::model::text::line;
use crate::model::time::{Time, millis, secs};
use crate::plan::{FRESH, Plan};

pub struct Inputs<'a> {
    pub view: &'a PoolView,
    pub facts: &'a LaunchFacts,
    pub snapshot: &'a GroupSnapshot,
    /// Under Full: the revision that the spec asks for, and whether the template has it.
    pub revision: Option<(String, bool)>,
    /// Why no refresh can start yet.
    pub obstacle: Option<String>,
    pub may_end_instances: bool,
}

#[derive(Default)]
struct Counts {
    serving: i32,
    current: i32,
    ready: i32,
    stale: i32,
    unread: i32,
    /// The last launch of an instance whose staleness no recorded change explains.
    unexplained: Time,
}

impl Counts {
    fn count(&mut self, view: &PoolView, member: &Member, stale: Option<bool>) {
        self.stale += i32::from(stale == Some(true));
        self.unread += i32::from(stale.is_none());
        let stage = member.reported.lifecycle.stage;
        if !stage.is_warm() {
            self.serving += 1;
            self.current += i32::from(stale == Some(false));
            self.ready += i32::from(
                stale == Some(false)
                    && stage != Stage::Pending
                    && view.ready.contains(&member.reported.id),
            );
        }
    }

    fn report(
        &self,
        view: &PoolView,
        snapshot: &GroupSnapshot,
        unfinished: Option<(RolloutPhase, String)>,
    ) -> RolloutReport {
        let instances = self
            .serving
            .max(snapshot.groups.iter().map(|group| group.desired).sum());
        let waiting = || {
            (
                RolloutPhase::WaitingForNodes,
                format!("{} of {instances} instances have a Ready Node", self.ready),
            )
        };
        let (phase, message) = unfinished
            .or((self.ready < instances).then(waiting))
            .unwrap_or_default();
        RolloutReport {
            percent: (self.ready * 100).checked_div(instances).unwrap_or(100),
            up_to_date: self.current,
            message: line(&message, 500),
            observed_generation: view.pool.machine_pool.meta.generation,
            observed_infrastructure_generation: view.pool.infra.meta.generation,
            instances,
            phase,
        }
    }
}

fn after_all(refreshes: &[Refresh]) -> Time {
    refreshes
        .first()
        .map_or_else(Time::default, |newest| newest.started + millis(1))
}

fn note_changes(inputs: &Inputs, rollout_state: &mut RolloutState, plan: &mut Plan) {
    let (facts, pool) = (inputs.facts, &inputs.view.pool.machine_pool.meta);
    let mut noted = rollout_state.clone();
    let mut since = None;
    if let Some(restart) = pool
        .annotation(names::RESTARTED_AT)
        .filter(|value| rollout_state.restart.as_deref() != Some(value))
    {
        (noted.restart, noted.restarted_at, since) = (
            Some(restart.to_owned()),
            plan.now,
            Some(after_all(&facts.refreshes)),
        );
    }
    match (&mut noted.full, &inputs.revision, &facts.template) {
        (Some(full_state), Some((revision, true)), _) if full_state.revision != *revision => {
            (full_state.revision, since) = (revision.clone(), Some(after_all(&facts.refreshes)));
        }
        (None, None, Some(template)) => {
            if rollout_state.template != template.id {
                (noted.template, noted.baseline, noted.outdated) = (template.id.clone(), 0, 0);
            }
            if let Some((outdated, changed)) = staleness::new_change(template, &noted) {
                (noted.outdated, since) = (outdated, since.max(Some(changed)));
            }
        }
        _ => {}
    }
    if let Some(since) = since {
        if facts.read_at < plan.now - FRESH / 3 {
            plan.reads.launch = true;
            return;
        }
        let ours = |refresh: &&Refresh| {
            rollout_state.superseded.as_ref() == Some(&refresh.id)
                || (rollout_state.asked && refresh.started >= rollout_state.since)
        };
        noted.superseded = facts
            .refreshes
            .iter()
            .filter(|refresh| refresh.is_active())
            .find(ours)
            .map(|refresh| refresh.id.clone());
        (noted.noticed_at, noted.since, noted.asked) =
            (plan.now, since.max(rollout_state.since), false);
    }
    *rollout_state = noted;
}

/// Under Shared: what CAPA has yet to put into the template, and whether only a restart has to wait for it.
fn awaiting_capa(view: &PoolView, facts: &LaunchFacts) -> Option<(&'static str, bool)> {
    let latest = &facts.template.as_ref()?.latest;
    let secret = view
        .pool
        .machine_pool
        .bootstrap_secret
        .as_ref()
        .map(|name| view.pool.infra.meta.key.sibling(name).to_string());
    let differs =
        |wanted: &str, held: &Option<String>| !wanted.is_empty() && held.as_deref() != Some(wanted);
    let spec = view
        .pool
        .infra
        .spec
        .as_ref()
        .ok()
        .map(|spec| &spec.aws_launch_template);
    if latest
        .secret()
        .zip(secret)
        .is_some_and(|(held, wanted)| held != wanted)
    {
        return Some(("the new bootstrap Secret", false));
    }
    if spec.is_some_and(|spec| {
        differs(&spec.ami.id, &latest.image) || differs(&spec.instance_type, &latest.instance_type)
    }) {
        return Some(("the new image or instance type", false));
    }
    let hashes = latest
        .tags
        .get(capa::BOOTSTRAP_HASH)
        .zip(view.bootstrap.present());
    hashes
        .filter(|(held, wanted)| **held != wanted.hash)
        .map(|_| ("the new bootstrap data", true))
}

/// `ledger` is changed to what must be stored before the plan's writes may be made.
pub fn plan(inputs: &Inputs, rollout_state: &mut RolloutState, plan: &mut Plan) -> RolloutReport {
    let Inputs {
        view,
        facts,
        snapshot,
        ..
    } = *inputs;
    note_changes(inputs, rollout_state, plan);
    let restart_done = facts.refreshes.iter().any(|refresh| {
        refresh.started >= rollout_state.since && refresh.state == RefreshState::Succeeded
    });
    let restarting = rollout_state.restarted_at > Time::default() && !restart_done;
    let mut counts = Counts::default();
    let mut restarts = false;
    for member in staleness::staying(snapshot) {
        let judged = facts.template.is_some() || restarting;
        let stale = if judged {
            staleness::instance(view, member, plan)
        } else {
            None
        }
        .map(|instance| {
            let restart = restarting && instance.launched < rollout_state.restarted_at;
            restarts |= restart;
            let lagging = match (
                &rollout_state.full,
                &facts.template,
                snapshot.groups.first(),
            ) {
                (Some(full_state), ..) => {
                    staleness::revision_of(instance, full_state)
                        != inputs
                            .revision
                            .as_ref()
                            .map_or(&full_state.revision, |(wanted, _)| wanted)
                }
                (None, Some(template), Some(group)) => {
                    staleness::lags(member, instance, group, template, rollout_state)
                }
                _ => false,
            };
            let version = member
                .reported
                .template
                .as_ref()
                .and_then(|from| from.version.parse::<i64>().ok());
            if lagging
                && rollout_state.full.is_none()
                && !rollout_state.asked
                && version.is_none_or(|version| version > rollout_state.outdated)
            {
                counts.unexplained = counts.unexplained.max(instance.launched);
            }
            restart || lagging
        });
        counts.count(view, member, stale.or((!judged).then_some(false)));
    }
    let by_capa = awaiting_capa(view, facts)
        .filter(|(_, for_restarts)| rollout_state.full.is_none() && (restarts || !for_restarts));
    let unnoted = view
        .pool
        .machine_pool
        .meta
        .annotation(names::RESTARTED_AT)
        .is_some_and(|value| rollout_state.restart.as_deref() != Some(value))
        || rollout_state
            .full
            .as_ref()
            .zip(inputs.revision.as_ref())
            .is_some_and(|(full_state, (wanted, _))| full_state.revision != *wanted);
    let obstacle = inputs
        .obstacle
        .clone()
        .or(by_capa
            .map(|(what, _)| format!("waiting for CAPA to put {what} into the launch template")))
        .or(unnoted.then(|| "updating the launch template".to_owned()));
    let unfinished = advance(inputs, &counts, obstacle, rollout_state, plan);
    counts.report(view, snapshot, unfinished)
}

fn ended_badly(refresh: &Refresh) -> (RolloutPhase, String) {
    let how = match refresh.state {
        RefreshState::Succeeded => "ended with instances still out of date",
        RefreshState::Cancelled => "was cancelled",
        _ => "failed",
    };
    (
        RolloutPhase::Failed,
        format!("{} {how}. {}", refresh.id, refresh.reason)
            .trim_end()
            .to_owned(),
    )
}

fn advance(
    inputs: &Inputs,
    counts: &Counts,
    obstacle: Option<String>,
    rollout_state: &mut RolloutState,
    plan: &mut Plan,
) -> Option<(RolloutPhase, String)> {
    let Inputs {
        view,
        facts,
        snapshot,
        ..
    } = *inputs;
    let pending = |message: &str| Some((RolloutPhase::Pending, message.to_owned()));
    let active = facts.refreshes.iter().find(|refresh| refresh.is_active());
    if active.is_some() && plan.reached(facts.read_at + secs(30)) {
        plan.reads.launch = true;
    }
    let rolling = active.map(|refresh| {
        (
            RolloutPhase::Rolling,
            format!(
                "instance refresh {} is running. {}",
                refresh.id, refresh.reason
            )
            .trim_end()
            .to_owned(),
        )
    });
    // One that was superseded while it was pending can get a start time later than the change.
    let counted = facts.refreshes.first().filter(|refresh| {
        refresh.started >= rollout_state.since.max(counts.unexplained)
            && rollout_state.superseded.as_ref() != Some(&refresh.id)
    });
    let superseded = active.filter(|refresh| {
        rollout_state.superseded.as_ref() == Some(&refresh.id) && rollout_state.full.is_some()
    });
    match (counted, &obstacle) {
        _ if active.is_some() && superseded.is_none() => return rolling,
        (_, Some(obstacle)) => return rolling.or(pending(obstacle)),
        _ if counts.stale == 0 && superseded.is_none() => {
            return pending("reading the instances").filter(|_| counts.unread > 0);
        }
        (Some(refresh), _) => {
            let (phase, message) = ended_badly(refresh);
            return Some((
                phase,
                format!(
                    "instance refresh {message} Correct the spec, or change {} on the MachinePool",
                    names::RESTARTED_AT
                ),
            ));
        }
        _ => {}
    }
    let (settings, preferences) = (&view.scope.settings.rollout, &view.pool.infra.refresh);
    let holds = [
        (settings.hold, "the policy's rollout.hold"),
        (preferences.disable, "refreshPreferences.disable"),
        (!view.scope.is_free(), "a pause"),
    ];
    if let Some((_, hold)) = holds.into_iter().find(|(holds, _)| *holds) {
        return rolling.or(Some((
            RolloutPhase::Held,
            format!("{} instances are out of date; held by {hold}", counts.stale),
        )));
    }
    let due = rollout_state.noticed_at + settings.settle;
    let group = snapshot.groups.first()?.name.clone();
    if !plan.reached(due) {
        return rolling.or(pending("waiting for the change to settle"));
    }
    if !inputs.may_end_instances {
        return pending("waiting for the drain hook; see the condition LifecycleHookReady");
    }
    if matches!(inputs.revision, Some((_, false))) {
        return pending("updating the launch template");
    }
    let fresh = facts.read_at >= due.max(plan.now - FRESH / 3);
    plan.reads.launch |= !fresh;
    match superseded {
        Some(refresh) if refresh.state == RefreshState::Stopping => {
            plan.reads.launch = plan.reached(facts.read_at + secs(5))
        }
        _ if !fresh => {}
        Some(_) => plan.act(
            Provision::CancelRefresh { group },
            "a newer change supersedes it",
        ),
        None if !rollout_state.asked => {
            (rollout_state.asked, rollout_state.since) = (true, after_all(&facts.refreshes))
        }
        None if plan.group_is_fresh(Some(snapshot.read_at), due) => {
            plan.act(
                Provision::StartRefresh {
                    group,
                    preferences: preferences.clone(),
                },
                "instances are out of date",
            );
        }
        None => {}
    }
    pending(
        view.write_refusal
            .as_ref()
            .map_or("starting an instance refresh", |(_, refusal)| refusal),
    )
}

/// EKS rolls a managed pool by pinning a new template version on its group. It is only reported.
pub fn of_managed(
    view: &PoolView,
    facts: &LaunchFacts,
    snapshot: &GroupSnapshot,
    plan: &mut Plan,
) -> RolloutReport {
    let mut counts = Counts::default();
    for member in staleness::staying(snapshot) {
        let wanted = snapshot
            .groups
            .iter()
            .find(|group| *group.name == *member.group)
            .and_then(|group| group.shape.template.as_ref());
        let pinned = wanted.filter(|wanted| !wanted.version.starts_with('$'));
        counts.count(
            view,
            member,
            Some(pinned.is_some() && pinned != member.reported.template.as_ref()),
        );
    }
    let unfinished = match facts.refreshes.first() {
        Some(update) if update.is_active() => {
            plan.reads.launch |= plan.reached(facts.read_at + secs(15));
            Some((
                RolloutPhase::Rolling,
                format!("EKS update {} is running", update.id),
            ))
        }
        Some(update) if update.state != RefreshState::Succeeded => Some(ended_badly(update))
            .map(|(phase, message)| (phase, format!("EKS update {message}"))),
        _ => (counts.stale > 0).then(|| {
            (
                RolloutPhase::Pending,
                "EKS has no update running".to_owned(),
            )
        }),
    };
    counts.report(view, snapshot, unfinished)
}
