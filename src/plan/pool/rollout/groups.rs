//! Standalone mode under Retire: rolls each group, and sums their reports up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::api::names::standalone::NO_GROUP;
use crate::model::api::policy::Strategy;
use crate::model::api::policy_status::{RolloutPhase, RolloutReport};
use crate::model::api::rollout_state::{RolloutState, restart_request};
use crate::model::facts::course::{Age, Course, Courses};
use crate::model::facts::group::Group;
use crate::model::facts::hook::Transition;
use crate::model::facts::meta::Meta;
use crate::model::facts::peer::{Peer, Trial};
use crate::model::facts::scope::PoolStage;
use crate::model::failure::Class;
use crate::model::ids::Key;
use crate::model::target::Target;
use crate::model::text::line;
use crate::model::time::{Span, hours, secs};
use crate::plan::Plan;
use crate::plan::pool::rollout::comparison::{Comparison, GroupsView};
use crate::plan::pool::rollout::counts::{Counts, Progress};
use crate::plan::pool::rollout::retiring::Terms;
use crate::plan::pool::rollout::roster::{Entry, Roster};
use crate::plan::pool::rollout::{canary, guard, milestones, retiring, staleness};
use crate::plan::select::node_group::node_group_of;

/// From its start, for how long the attempt of a group without instances counts. It may have been deleted, or be unable to launch.
const KEPT_UNSEEN: Span = hours(24);

/// The report is `None` where nothing is ours to roll, or nothing has been read yet.
pub fn plan(view: &GroupsView, plan: &mut Plan) -> (Option<RolloutReport>, Courses) {
    let stored = RolloutState::of_groups(view.policy);
    let mut states = BTreeMap::new();
    let (mut reports, mut courses) = (Vec::new(), Courses::new());
    let retires = view.scope.settings.rollout.strategy == Strategy::Retire
        && view.scope.stage == PoolStage::Active;
    let groups = view
        .snapshot
        .groups
        .iter()
        .filter(|group| retires && is_ours_to_roll(view, group));
    let groups = Vec::from_iter(groups);
    let names = BTreeSet::from_iter(groups.iter().map(|group| &group.name));
    for (name, state) in &stored {
        let is_recent = state
            .attempt
            .as_ref()
            .is_some_and(|attempt| !plan.reached(attempt.started_at + KEPT_UNSEEN));
        if retires && (is_recent || names.contains(name)) {
            states.insert(name.clone(), state.clone());
            if !names.contains(name)
                && state
                    .attempt
                    .as_ref()
                    .is_some_and(|attempt| !attempt.has_passed())
            {
                let report = unknown(
                    "the group has no instance left since its canary; see its scaling activities",
                );
                reports.push(Some((name.as_str(), report)));
            }
        }
    }
    for group in groups {
        let peers = Vec::from_iter(states.iter().map(|(name, state)| {
            Arc::new(Peer {
                key: Key::global(name),
                trial: Trial::of(state),
                ..Peer::default()
            })
        }));
        let state = states.entry(group.name.clone()).or_default();
        let mut course = Course::unread(state);
        let report = roll(view, group, &peers, state, &mut course, plan);
        reports.push(report.map(|report| (group.name.as_str(), report)));
        courses.insert(group.name.clone(), course);
    }
    states.retain(|_, state| *state != RolloutState::default());
    if states != stored && !view.scope.paused {
        let text = (!states.is_empty()).then(|| json!(states).to_string());
        let body = json!({"metadata": {"annotations": {names::ROLLOUT_STATE: text}}});
        let write = ObjectWrite::Patch {
            target: Target::Policy,
            of: view.policy.clone(),
            body,
        };
        plan.act(write, "recording its rollouts");
    }
    let reports: Option<Vec<_>> = reports.into_iter().collect();
    (
        reports
            .filter(|_| retires)
            .map(|reports| sum(view.policy, &reports)),
        courses,
    )
}

/// EKS rolls its own groups.
fn is_ours_to_roll(view: &GroupsView, group: &Group) -> bool {
    group.name != NO_GROUP && node_group_of(view.tracked, group, view.instance_reads).is_none()
}

fn unknown(message: &str) -> RolloutReport {
    Counts::default().report(0, Some(Progress::new(RolloutPhase::Unknown, message)))
}

fn roll(
    view: &GroupsView,
    group: &Group,
    peers: &[Arc<Peer>],
    state: &mut RolloutState,
    course: &mut Course,
    plan: &mut Plan,
) -> Option<RolloutReport> {
    match &group.desired_unread {
        // The policy has only just asked for it.
        Some(failure)
            if failure.class == Class::Gone
                && !plan.group_is_fresh(Some(view.snapshot.read_at), plan.now - secs(2)) =>
        {
            return None;
        }
        Some(failure) => return Some(unknown(&failure.to_string())),
        None => {}
    }
    let Some(named) = &group.shape.template else {
        *course = Course::idle();
        return Some(unknown(
            "the group has no launch template to compare its instances with",
        ));
    };
    if let Some(failure) = &view.tracked.launch_failure {
        return Some(unknown(failure));
    }
    let templates = view.tracked.templates.as_deref();
    let Some((templates, wanted)) =
        templates.and_then(|read| Some((read, read.versions.get(named)?)))
    else {
        plan.reads.launch = true;
        return None;
    };
    let Some(wanted) = wanted else {
        return Some(unknown(&format!(
            "version {} of launch template {} does not exist",
            named.version, named.id
        )));
    };
    let stored = state.attempt.clone();
    let comparison = Comparison {
        view,
        group,
        templates,
        named,
        wanted,
    };
    let is_noted = comparison.note_change(state, plan) & comparison.note_restart(state, plan);
    let mut counts = Counts::default();
    let mut entries = Vec::new();
    for member in comparison.members() {
        let instance = staleness::instance(view.instance_reads, member, plan);
        let age = instance.map_or(Age::Unread, |instance| {
            comparison.age(member, instance, state, plan)
        });
        let entry = Entry::new(member, age, instance, view.scope, view.facts);
        counts.add(&entry);
        entries.push(entry);
    }
    let roster = Roster::new(view.scope, view.snapshot, group, view.facts, &entries);
    let last = view.facts.last.get(&group.name);
    course.clocks = guard::watch(
        &roster,
        None,
        last.map(|last| last.clocks.clone()).unwrap_or_default(),
        state,
        plan,
    );
    let mut hooks = view
        .tracked
        .hooks
        .iter()
        .filter_map(|set| set.by_group.get(&group.name))
        .flatten();
    let terms = Terms {
        key: &Key::global(&group.name),
        peers,
        obstacle: (!is_noted)
            .then(|| Progress::pending("reading the launch template and the instances")),
        has_hook: hooks.any(|hook| {
            hook.transition == Transition::Terminating
                && hook.is_proven()
                && hook.is_served(&view.scope.settings.hooks, view.queues)
        }),
        is_launchable: true,
        image: wanted.image.as_deref(),
        build: None,
        template_read_at: templates.read_at,
    };
    let progress = retiring::advance(&roster, terms, stored.as_ref(), state, course, plan);
    roster.describe(state, course);
    Some(RolloutReport {
        canary: canary::phase(state),
        ..counts.report(group.desired, progress)
    })
}

/// The phase and message are those of the group that needs attention most.
fn sum(policy: &Meta, reports: &[(&str, RolloutReport)]) -> RolloutReport {
    use RolloutPhase::{Failed, Held, Pending, Rolling, Unknown, WaitingForNodes};
    let mut all = RolloutReport {
        observed_generation: policy.generation,
        observed_restart: restart_request(policy),
        ..RolloutReport::default()
    };
    let mut ready = 0;
    for (name, report) in reports {
        all.instances += report.instances;
        all.up_to_date += report.up_to_date;
        ready += report.percent * report.instances;
        all.groups.push(milestones::part(name, report));
    }
    all.percent = ready.checked_div(all.instances).unwrap_or(100);
    let mut by_need = [Failed, Rolling, Held, Pending, Unknown, WaitingForNodes].into_iter();
    if let Some((name, report)) =
        by_need.find_map(|phase| reports.iter().find(|(_, report)| report.phase == phase))
    {
        all.phase = report.phase.clone();
        all.message = line(&format!("group {name}: {}", report.message), 600);
        all.canary = report.canary;
    }
    all
}
