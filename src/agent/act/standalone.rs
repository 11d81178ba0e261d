//! The loop of a standalone agent's one pool: its rollouts, its report, and storing the hooks that have been heard.

use std::sync::Arc;

use serde_json::json;

use crate::agent::act::announce::announce_rollout;
use crate::agent::act::execute::{conclude, dispatch};
use crate::agent::act::pool;
use crate::agent::read;
use crate::agent::state::State;
use crate::agent::views::rollout::{add_receipts, rollout_facts};
use crate::k8s::api::{Request, Verb};
use crate::k8s::kinds;
use crate::model::api::names::standalone::HEARD_HOOKS;
use crate::model::api::policy::Strategy;
use crate::model::api::policy_status::{PoolReport, RolloutReport};
use crate::model::facts::course::Courses;
use crate::model::facts::scope::Scope;
use crate::model::ids::Key;
use crate::plan::pool::rollout::comparison::GroupsView;
use crate::plan::pool::rollout::groups;
use crate::plan::pool::standalone::StandaloneView;
use crate::plan::pool::{health, standalone};
use crate::plan::{Plan, protection};
use crate::runtime::{PassResult, Priority};

pub async fn pass(state: Arc<State>, key: Key) -> PassResult {
    let Some(scope) = state.scopes.of_pool(&key) else {
        return Ok(None);
    };
    let calls = state.pool_lanes.calls(&key);
    let mut plan = Plan::new(state.clock.now());
    let rollout = plan_rollouts(&state, &scope, &key, &mut plan);
    let tracked = state.inventory.pool(&key);
    let workload = state.clusters.connect(&scope);
    let snapshot = tracked
        .as_ref()
        .and_then(|tracked| tracked.snapshot.as_ref());
    let view = StandaloneView {
        troubles: state.setbacks.of(&key, plan.now),
        tag: state
            .config
            .mode
            .standalone()
            .and_then(|standalone| standalone.tag.as_deref()),
        nodes: match (&workload, snapshot) {
            (Some(workload), Some(snapshot)) if snapshot.members.is_empty() => workload.nodes.all(),
            _ => Vec::new(),
        },
        scope: &scope,
        tracked: tracked.as_deref(),
        workload_failure: workload.and_then(|workload| workload.failure()),
        listing_failure: state.tagged.failure(),
        hooks_denied: state.heard_hooks.reading_is_denied(),
    };
    // A rollout that has yet to be read would replace a true report.
    let is_read = rollout.is_some() || scope.settings.rollout.strategy == Strategy::Refresh;
    if let Some(report) = standalone::report(&view, &mut plan)
        && (is_read || !protection::is_protected(&protection::of_report(&report)))
        && (state.pools.report(&key).is_some()
            || !tracked
                .iter()
                .any(|tracked| health::awaits_activities(&tracked.activities, &plan)))
    {
        let mut report = PoolReport { rollout, ..report };
        add_receipts(&state, &scope, &key, &mut report, &mut plan);
        announce_rollout(&state, &scope, &key, &report);
        state.pools.set_report(&key, report);
    }

    read::request_for_pool(&state, &plan, &scope, &key);
    dispatch(&state.pool_lanes, &key, &calls, &mut plan, |steps| {
        pool::send(state.clone(), key.clone(), scope.clone(), steps)
    });

    if let Some(heard) = state.heard_hooks.unsaved(&state.tagged.listing()) {
        let body =
            json!({"metadata": {"name": HEARD_HOOKS}, "data": {"hooks": json!(heard).to_string()}});
        let request = Request::new(
            Verb::Apply,
            kinds::CONFIG_MAP,
            &key.sibling(HEARD_HOOKS),
            body,
        );
        state
            .management
            .api
            .send(&request, Priority::Tidying)
            .await?;
        state.heard_hooks.set_stored(heard);
    }
    conclude(&state, &plan, [])
}

fn plan_rollouts(
    state: &State,
    scope: &Scope,
    key: &Key,
    plan: &mut Plan,
) -> Option<RolloutReport> {
    let Some(policy) = state.management.policy_of(scope) else {
        state.rollouts.publish(key, Courses::new(), None);
        return None;
    };
    let aws = state.inventory.of_pool(scope);
    let tracked = aws.tracked.as_deref()?;
    let view = GroupsView {
        scope,
        policy: &policy.meta,
        tracked,
        snapshot: tracked.snapshot.as_deref()?,
        instance_reads: &aws.instance_reads,
        queues: &state.config.queues,
        facts: &rollout_facts(state, scope, key, &aws),
    };
    let (report, courses) = groups::plan(&view, plan);
    state.rollouts.publish(key, courses, report.as_ref());
    report.filter(|_| view.facts.nodes_listed_at.is_some())
}
