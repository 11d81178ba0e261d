//! One instance refresh per change, and the report of how far it has come.
//!
//! Starting a refresh has no idempotency token. So the ledger says from when a refresh counts, and AWS whether there is one.

use super::pool::PoolView;
use super::{FRESH, Plan, staleness};
use crate::model::cloud::{Member, Roster, Stage};
use crate::model::ledger::Ledger;
use crate::model::names::{self, capa};
use crate::model::provision::{LaunchFacts, Provision, Refresh, RefreshState};
use crate::model::report::{RolloutPhase, RolloutReport};
use crate::model::text::line;
use crate::model::time::{Time, millis, secs};

pub struct Inputs<'a> {
    pub view: &'a PoolView,
    pub facts: &'a LaunchFacts,
    pub roster: &'a Roster,
    /// Under Full: the revision that the spec asks for, and whether the template has it.
    pub revision: Option<(String, bool)>,
    /// Why no refresh can start yet.
    pub obstacle: Option<String>,
    pub may_end_instances: bool,
}

#[derive(Default)]
struct Census {
    serving: i32,
    current: i32,
    ready: i32,
    stale: i32,
    unread: i32,
    /// The last launch of an instance whose staleness no recorded change explains.
    unexplained: Time,
}

impl Census {
    fn count(&mut self, view: &PoolView, member: &Member, stale: Option<bool>) {
        self.stale += i32::from(stale == Some(true));
        self.unread += i32::from(stale.is_none());
        let stage = member.listing.lifecycle.stage;
        if !stage.is_warm() {
            self.serving += 1;
            self.current += i32::from(stale == Some(false));
            self.ready += i32::from(
                stale == Some(false)
                    && stage != Stage::Pending
                    && view.ready.contains(&member.listing.id),
            );
        }
    }

    fn report(
        &self,
        view: &PoolView,
        roster: &Roster,
        unfinished: Option<(RolloutPhase, String)>,
    ) -> RolloutReport {
        let instances = self
            .serving
            .max(roster.groups.iter().map(|group| group.desired).sum());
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

fn note_changes(inputs: &Inputs, ledger: &mut Ledger, plan: &mut Plan) {
    let (facts, pool) = (inputs.facts, &inputs.view.pool.machine_pool.meta);
    let mut noted = ledger.clone();
    let mut since = None;
    if let Some(restart) = pool
        .annotation(names::RESTARTED_AT)
        .filter(|value| ledger.restart.as_deref() != Some(value))
    {
        (noted.restart, noted.restarted_at, since) = (
            Some(restart.to_owned()),
            plan.now,
            Some(after_all(&facts.refreshes)),
        );
    }
    match (&mut noted.full, &inputs.revision, &facts.template) {
        (Some(tenure), Some((revision, true)), _) if tenure.revision != *revision => {
            (tenure.revision, since) = (revision.clone(), Some(after_all(&facts.refreshes)));
        }
        (None, None, Some(template)) => {
            if ledger.template != template.id {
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
            ledger.superseded.as_ref() == Some(&refresh.id)
                || (ledger.asked && refresh.started >= ledger.since)
        };
        noted.superseded = facts
            .refreshes
            .iter()
            .filter(|refresh| refresh.is_active())
            .find(ours)
            .map(|refresh| refresh.id.clone());
        (noted.noticed_at, noted.since, noted.asked) = (plan.now, since.max(ledger.since), false);
    }
    *ledger = noted;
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
pub fn plan(inputs: &Inputs, ledger: &mut Ledger, plan: &mut Plan) -> RolloutReport {
    let Inputs {
        view,
        facts,
        roster,
        ..
    } = *inputs;
    note_changes(inputs, ledger, plan);
    let restart_done = facts
        .refreshes
        .iter()
        .any(|refresh| refresh.started >= ledger.since && refresh.state == RefreshState::Succeeded);
    let restarting = ledger.restarted_at > Time::default() && !restart_done;
    let mut census = Census::default();
    let mut restarts = false;
    for member in staleness::staying(roster) {
        let judged = facts.template.is_some() || restarting;
        let stale = if judged {
            staleness::instance(view, member, plan)
        } else {
            None
        }
        .map(|instance| {
            let restart = restarting && instance.launched < ledger.restarted_at;
            restarts |= restart;
            let lagging = match (&ledger.full, &facts.template, roster.groups.first()) {
                (Some(tenure), ..) => {
                    staleness::revision_of(instance, tenure)
                        != inputs
                            .revision
                            .as_ref()
                            .map_or(&tenure.revision, |(wanted, _)| wanted)
                }
                (None, Some(template), Some(group)) => {
                    staleness::lags(member, instance, group, template, ledger)
                }
                _ => false,
            };
            let version = member
                .listing
                .template
                .as_ref()
                .and_then(|from| from.version.parse::<i64>().ok());
            if lagging
                && ledger.full.is_none()
                && !ledger.asked
                && version.is_none_or(|version| version > ledger.outdated)
            {
                census.unexplained = census.unexplained.max(instance.launched);
            }
            restart || lagging
        });
        census.count(view, member, stale.or((!judged).then_some(false)));
    }
    let by_capa = awaiting_capa(view, facts)
        .filter(|(_, for_restarts)| ledger.full.is_none() && (restarts || !for_restarts));
    let unnoted = view
        .pool
        .machine_pool
        .meta
        .annotation(names::RESTARTED_AT)
        .is_some_and(|value| ledger.restart.as_deref() != Some(value))
        || ledger
            .full
            .as_ref()
            .zip(inputs.revision.as_ref())
            .is_some_and(|(tenure, (wanted, _))| tenure.revision != *wanted);
    let obstacle = inputs
        .obstacle
        .clone()
        .or(by_capa
            .map(|(what, _)| format!("waiting for CAPA to put {what} into the launch template")))
        .or(unnoted.then(|| "updating the launch template".to_owned()));
    let unfinished = advance(inputs, &census, obstacle, ledger, plan);
    census.report(view, roster, unfinished)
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
    census: &Census,
    obstacle: Option<String>,
    ledger: &mut Ledger,
    plan: &mut Plan,
) -> Option<(RolloutPhase, String)> {
    let Inputs {
        view,
        facts,
        roster,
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
        refresh.started >= ledger.since.max(census.unexplained)
            && ledger.superseded.as_ref() != Some(&refresh.id)
    });
    let superseded = active
        .filter(|refresh| ledger.superseded.as_ref() == Some(&refresh.id) && ledger.full.is_some());
    match (counted, &obstacle) {
        _ if active.is_some() && superseded.is_none() => return rolling,
        (_, Some(obstacle)) => return rolling.or(pending(obstacle)),
        _ if census.stale == 0 && superseded.is_none() => {
            return pending("reading the instances").filter(|_| census.unread > 0);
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
            format!("{} instances are out of date; held by {hold}", census.stale),
        )));
    }
    let due = ledger.noticed_at + settings.settle;
    let group = roster.groups.first()?.name.clone();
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
        None if !ledger.asked => (ledger.asked, ledger.since) = (true, after_all(&facts.refreshes)),
        None if plan.group_is_fresh(Some(roster.read_at), due) => {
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
    roster: &Roster,
    plan: &mut Plan,
) -> RolloutReport {
    let mut census = Census::default();
    for member in staleness::staying(roster) {
        let wanted = roster
            .groups
            .iter()
            .find(|group| *group.name == *member.group)
            .and_then(|group| group.shape.template.as_ref());
        let pinned = wanted.filter(|wanted| !wanted.version.starts_with('$'));
        census.count(
            view,
            member,
            Some(pinned.is_some() && pinned != member.listing.template.as_ref()),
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
        _ => (census.stale > 0).then(|| {
            (
                RolloutPhase::Pending,
                "EKS has no update running".to_owned(),
            )
        }),
    };
    census.report(view, roster, unfinished)
}
