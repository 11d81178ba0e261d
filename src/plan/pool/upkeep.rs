//! The routine work on an active pool, under each of the three that can operate it.

use super::full::inputs::FullInputs;
use super::full::{capi_fields, group, hand_back, provision};
use super::rollout::inputs::RolloutInputs;
use super::scale_in::ScaleIn;
use super::writes::{is_group_read, record_then_write};
use super::{rollout, writes};
use crate::model::api::condition::{Condition, ConditionType, Obstacle, Reason};
use crate::model::api::names;
use crate::model::api::policy_status::{RolloutPhase, RolloutReport};
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::course::Course;
use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::known::Known;
use crate::model::facts::launch_template::LaunchFacts;
use crate::model::facts::pool_view::PoolView;
use crate::model::facts::scope::PoolStage;
use crate::model::time::Time;
use crate::plan::Plan;
use crate::plan::hooks::declared;

/// What that work adds to the pool's report.
#[derive(Default)]
pub struct Upkeep {
    /// Only under Full.
    pub provisioned: Option<Condition>,
    /// Why a takeover that the spec allows has yet to happen.
    pub takeover_refusal: Option<Obstacle>,
    pub rollout: Option<RolloutReport>,
    /// `None` if the rollout has not been planned.
    pub course: Option<Course>,
}

/// EKS rolls its own groups, so the rollout is only reported.
pub fn eks(view: &PoolView, plan: &mut Plan) -> Upkeep {
    let Some((facts, snapshot)) = reads(view) else {
        return unread(view);
    };
    Upkeep {
        rollout: Some(rollout::eks::report(view, facts, snapshot, plan)),
        ..Upkeep::default()
    }
}

/// CAPA keeps the template and the group. We start the refreshes that it does not.
pub fn shared(view: &PoolView, hooks: &declared::Outcome, plan: &mut Plan) -> Upkeep {
    let Some((facts, snapshot)) = reads(view) else {
        return unread(view);
    };
    let mut state = RolloutState {
        full: None,
        ..rollout_state(view, plan.now)
    };
    let mut writes = Plan::new(plan.now);
    let inputs = RolloutInputs {
        view,
        facts,
        snapshot,
        revision: None,
        obstacle: None,
        may_end_instances: hooks.may_end_instances,
    };
    let (report, course) = rollout::plan(&inputs, &mut state, &mut writes);
    record_then_write(view, &state, writes, plan);
    Upkeep {
        rollout: Some(report),
        course: Some(course),
        ..Upkeep::default()
    }
}

/// We keep the template, the group, the rollout and the fields that Cluster API reads.
pub fn full(
    view: &PoolView,
    hooks: &declared::Outcome,
    scale_in: ScaleIn,
    plan: &mut Plan,
) -> Upkeep {
    capi_fields::members(view, plan);
    let mut sizing = Plan::new(plan.now);
    group::resize(view, hooks, scale_in, &mut sizing);
    let refused_resize = writes::refusal(view, &sizing);
    if !sizing.steps.is_empty() && is_group_read(view, plan) {
        plan.absorb(sizing);
    }
    let (Some((facts, snapshot)), Ok(spec)) = (reads(view), &view.pool.infra.spec) else {
        let unreadable =
            |error| Condition::unmet(ConditionType::Provisioned, Reason::Unreadable, error);
        return Upkeep {
            provisioned: view.launch_failure.as_ref().map(unreadable),
            ..unread(view)
        };
    };
    let mut state = rollout_state(view, plan.now);
    let mut writes = Plan::new(plan.now);
    let mut made = provision::plan(
        &FullInputs {
            view,
            spec,
            facts,
            snapshot,
            hooks,
        },
        &mut state,
        &mut writes,
    );
    made.refused = made.refused.or(refused_resize);

    let mut rolled = None;
    // Until the takeover is recorded, the rules of Shared would judge a pool that CAPA no longer runs.
    if state.full.is_some() {
        let obstacle = made.template.clone().map(|obstacle| obstacle.message);
        let inputs = RolloutInputs {
            view,
            facts,
            snapshot,
            revision: made.revision.clone(),
            obstacle,
            may_end_instances: hooks.may_end_instances,
        };
        rolled = Some(rollout::plan(&inputs, &mut state, &mut writes));
    }
    if record_then_write(view, &state, writes, plan) && view.bootstrap != Known::Unknown {
        hand_back::record_tags_for_capa(view, plan);
        capi_fields::status(view, &made, plan);
    }
    let (rollout, course) = rolled.unzip();
    Upkeep {
        provisioned: Some(made.condition()),
        rollout,
        course,
        takeover_refusal: None,
    }
}

fn reads(view: &PoolView) -> Option<(&LaunchFacts, &GroupSnapshot)> {
    if view.scope.stage != PoolStage::Active {
        return None;
    }
    view.launch.as_deref().zip(view.snapshot.as_deref())
}

fn unread(view: &PoolView) -> Upkeep {
    let unknown = |message| RolloutReport {
        phase: RolloutPhase::Unknown,
        message,
        ..RolloutReport::default()
    };
    Upkeep {
        rollout: view.launch_failure.clone().map(unknown),
        ..Upkeep::default()
    }
}

/// A pool that is new to us is taken as it is. An earlier restart counts only if its value is a time, which tells who still owes it.
fn rollout_state(view: &PoolView, now: Time) -> RolloutState {
    RolloutState::of(&view.pool.infra.meta).unwrap_or_else(|| {
        let restart = view.pool.machine_pool.meta.annotation(names::RESTARTED_AT);
        let asked_at = restart
            .and_then(|value| value.parse().ok())
            .filter(|time| *time <= now)
            .unwrap_or_default();
        RolloutState {
            noticed_at: now,
            restart: restart.map(str::to_owned),
            restarted_at: asked_at,
            since: asked_at,
            ..RolloutState::default()
        }
    })
}
