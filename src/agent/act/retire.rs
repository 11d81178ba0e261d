//! The loop that drains.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::announce::{announce, tell, tell_for};
use super::execute::{conclude, dispatch, execute};
use super::intake;
use crate::agent::read;
use crate::agent::state::State;
use crate::agent::state::retirements::{Beyond, Revision};
use crate::agent::views::drain::{drain_context, wake_drains};
use crate::agent::views::instance::view_with_record;
use crate::agent::views::workloads::watch_surged;
use crate::agent::wakes::{Audience, Change};
use crate::k8s::shared_watches::Followed;
use crate::k8s::workload::node_pods::NodePods;
use crate::model::api::retirement::{CauseKind, Status};
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::milestone::Milestone;
use crate::model::facts::workload::{DaemonSet, Pod};
use crate::model::failure::Fallible;
use crate::model::ids::{InstanceKey, Key};
use crate::model::lane::{Calls, Lane, without_outage};
use crate::model::time::Time;
use crate::plan::retire::answers::Lesson;
use crate::plan::retire::pass::Watches;
use crate::plan::retire::starved::BudgetSelectors;
use crate::plan::retire::{answers, recovery, starved};
use crate::plan::{Plan, Step, retire};
use crate::runtime::{PassResult, Priority};

/// What a pass has decided under the lock, to be carried out after it.
struct Decided {
    /// With the record as it now is.
    view: InstanceView,
    plan: Plan,
    claims_to_look_up: Vec<Key>,
    budgets_to_look_up: Vec<Key>,
    /// The status before, and the pods evicted so far, if the status has changed.
    change: Option<(Status, Vec<Arc<Pod>>)>,
    further_causes: Vec<CauseKind>,
}

pub async fn pass(state: Arc<State>, key: InstanceKey) -> PassResult {
    intake::owners::recall_warning(&state, &key);
    let calls = state.drain_lanes.calls(&key);
    let decided = state
        .retirements
        .revise(&key, |revision| decide(&state, &key, calls, revision));
    let Some(Decided {
        view,
        mut plan,
        claims_to_look_up,
        budgets_to_look_up,
        change,
        further_causes,
    }) = decided
    else {
        return Ok(None);
    };
    if let Some((before, evicted)) = change {
        announce(&state, &view, &before, &evicted);
    }
    for cause in further_causes {
        tell_for(&state, Milestone::Drained, Some(cause), &view, &[]);
    }
    read::request(&state, plan.reads, &view.scope, Some(&key));
    let is_cordoning = plan.steps.iter().any(|step| step.action.is_cordon());
    let is_about_to = view
        .open_record()
        .is_some_and(|open| open.status.is_just_admitted());
    if !is_cordoning && !is_about_to && state.cordons.settle(&view.scope.cluster_key, &key.id) {
        state.wakes.on(Change::Shared(Audience::GatheringDrainsIn(
            key.namespace.clone(),
        )));
    }

    let (lanes, view) = (&state.drain_lanes, Arc::new(view));
    dispatch(lanes, &key, &view.calls, &mut plan, |steps| {
        send(state.clone(), view.clone(), steps)
    });
    if !claims_to_look_up.is_empty() {
        let lookup = Box::pin(look_up_volumes(
            state.clone(),
            view.clone(),
            claims_to_look_up,
        ));
        if let Some(retry_at) = lanes.start(&key, Lane::Volumes, &view.calls, lookup) {
            plan.wake_at(retry_at);
        }
    }
    if !budgets_to_look_up.is_empty() {
        let lookup = Box::pin(look_up_budgets(
            state.clone(),
            view.clone(),
            budgets_to_look_up,
        ));
        if let Some(retry_at) = lanes.start(&key, Lane::Budgets, &view.calls, lookup) {
            plan.wake_at(retry_at);
        }
    }
    conclude(&state, &plan, [])
}

/// Its queue lets the first change through at once, and merges those that follow.
pub async fn pods_pass(state: Arc<State>, key: InstanceKey) -> PassResult {
    state.wakes.on(Change::Drain(&key));
    Ok(None)
}

async fn send(state: Arc<State>, view: Arc<InstanceView>, steps: Vec<Step>) -> Fallible {
    let deadline = view
        .record
        .as_ref()
        .and_then(|record| record.status.deadline);
    let results = execute(
        &state,
        &steps,
        &view.scope,
        &view.key,
        Priority::By(deadline.unwrap_or(Time::NEVER)),
    )
    .await;
    for (step, result) in steps.iter().zip(results) {
        if let Some(milestone) = answers::milestone(&step.action, &result) {
            tell(&state, milestone, &view, &[]);
        }
        if let Some(lesson) = answers::lesson(&step.action, result)? {
            state
                .retirements
                .learn(&view.key, lesson, state.clock.now());
        }
    }
    Ok(())
}

async fn look_up_volumes(state: Arc<State>, view: Arc<InstanceView>, claims: Vec<Key>) -> Fallible {
    if let Some(workload) = state.clusters.connect(&view.scope) {
        let handles = workload.volume_handles(&claims).await?;
        state.retirements.learn(
            &view.key,
            Lesson::StayingVolumes(handles),
            state.clock.now(),
        );
    }
    Ok(())
}

async fn look_up_budgets(state: Arc<State>, view: Arc<InstanceView>, keys: Vec<Key>) -> Fallible {
    if let Some(workload) = state.clusters.connect(&view.scope) {
        let mut selectors = BudgetSelectors::new();
        for key in keys {
            let selector = workload.budget_selector(&key).await?;
            selectors.insert(key, selector);
        }
        let lesson = Lesson::Budgets(selectors);
        state
            .retirements
            .learn(&view.key, lesson, state.clock.now());
    }
    Ok(())
}

fn decide(
    state: &State,
    key: &InstanceKey,
    calls: Calls,
    revision: &mut Revision,
) -> Option<Decided> {
    let Some(mut view) = view_with_record(state, key, revision.recorded()) else {
        revision.discard();
        return None;
    };
    view.calls = without_outage(calls, view.nodes_listed_at);
    let context = drain_context(state, revision, &view);
    let decision = retire::plan(&view, &context, state.clock.now());
    let (mut change, mut further_causes) = (None, Vec::new());
    let mut budgets_to_look_up = Vec::new();
    if let Some(draft) = decision.draft {
        let status = draft.record.status.clone();
        let before = match view.record.replace(draft.record.clone()) {
            Some(before) if !draft.renewed => before.status,
            _ => Status::default(),
        };
        let open = revision.set(draft, decision.application, &view);
        if open.pods.as_ref().map(|pods| &pods.node) != decision.watch_pods_on.as_ref() {
            open.pods = decision
                .watch_pods_on
                .and_then(|node| watch_pods(state, &view, node));
        }
        let has_daemons = context
            .pods
            .iter()
            .flat_map(|pods| &pods.list)
            .any(|pod| pod.daemon_set.is_some());
        if has_daemons && open.daemon_sets.is_none() {
            open.daemon_sets = watch_daemon_sets(state, &view);
            state.wakes.on(Change::Drain(key));
        }
        // Dropped only afterwards, so that the shared watch goes on.
        let _earlier = open.unscheduled.take();
        if decision.watch_unscheduled {
            open.unscheduled = watch_unscheduled(state, &view);
            let blocking = starved::blocking_budgets(&status);
            budgets_to_look_up
                .extend(blocking.filter(|key| !open.memory.budgets.contains_key(key)));
        }
        watch_beyond(state, &view, &status, decision.watches, &mut open.beyond);
        if let (Some(query), Ok(identity)) = (decision.targets_to_read, &view.scope.aws_identity) {
            state.targets.want(identity, key, query);
        }
        open.memory
            .follow(&status, context.pods.as_ref(), &decision.plan);
        further_causes = open
            .memory
            .further_causes(&before, &status, &decision.acting);
        if before != status {
            change = Some((before, open.memory.evicted.clone()));
        }
    }
    Some(Decided {
        view,
        plan: decision.plan,
        claims_to_look_up: decision.claims_to_look_up,
        budgets_to_look_up,
        change,
        further_causes,
    })
}

fn watch_pods(state: &State, view: &InstanceView, node: String) -> Option<Arc<NodePods>> {
    let (damper, wakes, key) = (state.damper.clone(), state.wakes.clone(), view.key.clone());
    let pods = state.clusters.connect(&view.scope)?.pods_on(node, move || {
        damper.add();
        wakes.on(Change::Pod(&key));
    });
    Some(pods)
}

fn watch_unscheduled(state: &State, view: &InstanceView) -> Option<Arc<Followed<Pod>>> {
    let workload = state.clusters.connect(&view.scope)?;
    Some(workload.unscheduled_pods(wake_drains(state, view)))
}

fn watch_daemon_sets(state: &State, view: &InstanceView) -> Option<Arc<Followed<DaemonSet>>> {
    let workload = state.clusters.connect(&view.scope)?;
    Some(workload.daemon_sets(wake_drains(state, view)))
}

fn watch_beyond(
    state: &State,
    view: &InstanceView,
    status: &Status,
    wanted: Watches,
    beyond: &mut Beyond,
) {
    let mut namespaces = BTreeSet::from_iter(wanted.workloads.iter().map(|key| &key.namespace));
    if recovery::is_followed(status) {
        namespaces.extend(status.workloads.iter().map(|moved| &moved.namespace));
    }
    if namespaces.is_empty() && wanted.deployments.is_empty() && status.drain_started_at.is_none() {
        *beyond = Beyond::default();
        return;
    }
    if let Some(workload) = state.clusters.connect(&view.scope) {
        for namespace in namespaces {
            beyond
                .pods
                .insert(namespace.clone(), workload.pods_in(namespace));
        }
        for Key { namespace, .. } in &wanted.deployments {
            beyond
                .deployments
                .insert(namespace.clone(), workload.deployments_in(namespace));
            // Also where the Node's marks are refused.
            beyond.surged = Some(watch_surged(state, &workload, &view.key.namespace));
        }
    }
    beyond.wanted = wanted;
}
