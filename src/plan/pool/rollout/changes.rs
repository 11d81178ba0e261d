//! Notices a change that calls for a rollout, and records from when a refresh counts as the one for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::counts::Counts;
use super::inputs::RolloutInputs;
use super::staleness;
use crate::model::api::names;
use crate::model::api::names::capa;
use crate::model::api::policy::Strategy;
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::group::{GroupSnapshot, Member};
use crate::model::facts::instance::InstanceRead;
use crate::model::facts::launch_template::Refresh;
use crate::model::facts::pool_view::PoolView;
use crate::model::ids::InstanceId;
use crate::model::time::{Time, millis};
use crate::plan::{FRESH, Plan};

/// A time on AWS's clock that is later than the start of every known refresh.
pub fn after_all(refreshes: &[Refresh]) -> Time {
    refreshes
        .first()
        .map_or_else(Time::default, |newest| newest.started + millis(1))
}

/// A time on AWS's clock that is later than the launch of these members, once they are read.
/// No refresh ends a restart under Retire, so with our own clock ahead, replacements would be replaced again.
pub fn after_launches<'a>(
    members: impl Iterator<Item = &'a Member>,
    reads: &BTreeMap<InstanceId, Arc<InstanceRead>>,
    snapshot: &GroupSnapshot,
    plan: &mut Plan,
) -> Option<Time> {
    let launches = Vec::from_iter(
        members.map(|member| Some(staleness::instance(reads, member, plan)?.launched)),
    );
    let is_known = plan.group_is_fresh(Some(snapshot.read_at), plan.now - FRESH / 3)
        && !launches.contains(&None);
    is_known.then(|| launches.into_iter().flatten().max().unwrap_or_default() + millis(1))
}

/// A value of the restarted-at annotation that the state does not have yet.
fn new_restart<'a>(view: &'a PoolView, state: &RolloutState) -> Option<&'a str> {
    let restart = view
        .pool
        .machine_pool
        .meta
        .annotation(names::RESTARTED_AT)?;
    (state.restart.as_deref() != Some(restart)).then_some(restart)
}

pub fn note(inputs: &RolloutInputs, state: &mut RolloutState, plan: &mut Plan) {
    let facts = inputs.facts;
    let mut noted = state.clone();
    let mut since = None;
    if let Some(restart) = new_restart(inputs.view, state) {
        noted.restart = Some(restart.to_owned());
        noted.restarted_at = match inputs.view.scope.settings.rollout.strategy {
            Strategy::Refresh => plan.now,
            Strategy::Retire => {
                let members = staleness::staying(inputs.snapshot);
                let Some(time) =
                    after_launches(members, &inputs.view.instance_reads, inputs.snapshot, plan)
                else {
                    return;
                };
                time
            }
        };
        since = Some(after_all(&facts.refreshes));
    }
    match (&mut noted.full, &inputs.revision, &facts.template) {
        (Some(full), Some(revision), _)
            if revision.is_in_template && full.revision != revision.hash =>
        {
            full.revision = revision.hash.clone();
            since = Some(after_all(&facts.refreshes));
        }
        (None, None, Some(template)) => {
            if state.template != template.id {
                noted.template = template.id.clone();
                noted.baseline = 0;
                noted.outdated = 0;
                noted.earlier.clear();
            }
            if let Some((outdated, changed_at)) = staleness::new_change(template, &noted) {
                staleness::outdate(template, outdated, inputs.snapshot, &mut noted);
                since = since.max(Some(changed_at));
            }
        }
        _ => {}
    }

    if let Some(since) = since {
        // An old read could lack a refresh that began before the change.
        if facts.read_at < plan.now - FRESH / 3 {
            plan.reads.launch = true;
            return;
        }
        // We have asked for one at most. A later one is CAPA's or a person's.
        let asked_for = facts.refreshes.iter().rfind(|refresh| {
            state.asked
                && refresh.started >= state.since
                && state.superseded.as_ref() != Some(&refresh.id)
        });
        let is_ours = |refresh: &Refresh| {
            state.superseded.as_ref() == Some(&refresh.id) || asked_for == Some(refresh)
        };
        let superseded = facts
            .refreshes
            .iter()
            .find(|refresh| refresh.is_active() && is_ours(refresh));
        // CAPA's refresh for this very change may have been stopped before the change showed.
        let stopped = facts.refreshes.first();
        let stopped = stopped.filter(|newest| state.superseded.as_ref() == Some(&newest.id));
        noted.superseded = superseded.or(stopped).map(|refresh| refresh.id.clone());
        noted.begin_anew(plan.now);
        noted.since = since.max(state.since);
        noted.asked = false;
    }
    *state = noted;
}

/// Why the launch template is not yet what a refresh should roll out.
pub fn unfinished(inputs: &RolloutInputs, counts: &Counts, state: &RolloutState) -> Option<String> {
    if state.full.is_none()
        && let Some(what) = awaited_from_capa(inputs.view, counts)
    {
        return Some(format!(
            "waiting for CAPA to put {what} into the launch template"
        ));
    }
    let has_new_revision = match (&state.full, &inputs.revision) {
        (Some(full), Some(revision)) => full.revision != revision.hash,
        _ => false,
    };
    if has_new_revision || new_restart(inputs.view, state).is_some() {
        return Some("updating the launch template".into());
    }
    None
}

fn awaited_from_capa(view: &PoolView, counts: &Counts) -> Option<&'static str> {
    let latest = &view.template()?.latest;
    if let (Some(held), Some(name)) = (latest.secret(), &view.pool.machine_pool.bootstrap_secret)
        && held != view.pool.infra.meta.key.sibling(name).to_string()
    {
        return Some("the new bootstrap Secret");
    }
    if let Ok(spec) = &view.pool.infra.spec {
        let spec = &spec.aws_launch_template;
        let differs = |wanted: &str, held: &Option<String>| {
            !wanted.is_empty() && held.as_deref() != Some(wanted)
        };
        if differs(&spec.ami.id, &latest.image)
            || differs(&spec.instance_type, &latest.instance_type)
        {
            return Some("the new image or instance type");
        }
    }
    // New data in the same Secret rolls nothing, so only a restart has to wait for it.
    if counts.restarts && *latest.tags.get(capa::BOOTSTRAP_HASH)? != view.bootstrap.present()?.hash
    {
        return Some("the new bootstrap data");
    }
    None
}

/// Why no instance may be replaced yet, under either strategy.
pub fn obstacle(inputs: &RolloutInputs, counts: &Counts, state: &RolloutState) -> Option<String> {
    inputs
        .obstacle
        .clone()
        .or_else(|| unfinished(inputs, counts, state))
}
