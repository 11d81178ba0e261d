//! Keeps a Full pool's Auto Scaling group as its spec says.

use std::cmp::Ordering;

use super::inputs::FullInputs;
use super::{subnets, tags};
use crate::model::api::condition::{Obstacle, Reason};
use crate::model::api::rollout_state::RolloutState;
use crate::model::facts::group::{Group, Shape};
use crate::model::facts::launch_template::{Found, LATEST, TemplateRef};
use crate::model::facts::pool_spec::{PROCESSES, PoolSpec};
use crate::model::facts::pool_view::PoolView;
use crate::model::provision::{Provision, Sizes, TagChange};
use crate::model::time::{Span, mins};
use crate::plan::Plan;
use crate::plan::hooks::declared;
use crate::plan::pool::scale_in::ScaleIn;

pub fn shape(view: &PoolView, spec: &PoolSpec, found: &Found) -> Result<Shape, Obstacle> {
    let Some(template) = view.own_template() else {
        return Err(Obstacle::new(
            Reason::WaitingForTemplate,
            "there is no launch template yet",
        ));
    };
    let seconds = |span: Option<Span>| {
        span.unwrap_or(mins(5))
            .whole_seconds()
            .try_into()
            .unwrap_or(i32::MAX)
    };
    Ok(Shape {
        template: Some(TemplateRef {
            id: template.id.clone(),
            version: LATEST.to_owned(),
        }),
        mixed: spec.mixed_instances_policy.clone(),
        subnets: subnets::choose(view, spec, found)?,
        capacity_rebalance: spec.capacity_rebalance,
        cooldown: seconds(spec.default_cool_down),
        warmup: seconds(spec.default_instance_warmup),
    })
}

fn is_suspended(spec: &PoolSpec, process: &str) -> bool {
    let named = spec
        .suspend_processes
        .processes
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(process));
    named.map_or(spec.suspend_processes.all, |(_, suspended)| *suspended)
}

pub fn sizes(view: &PoolView, spec: &PoolSpec) -> Result<Sizes, Obstacle> {
    let (min, max) = (spec.min_size.unwrap_or(1), spec.max_size.unwrap_or(1));
    let pool = &view.pool.machine_pool;
    if min > max {
        return Err(Obstacle::new(
            Reason::InvalidSpec,
            format!("minSize {min} is above maxSize {max}"),
        ));
    }
    let replicas = if pool.is_autoscaled() {
        None
    } else {
        pool.replicas
    };
    Ok(Sizes {
        min,
        max,
        desired: replicas.map(|replicas| replicas.clamp(min, max)),
    })
}

/// It needs nothing but the group, so trouble with the template never keeps a pool from scaling.
pub fn resize(view: &PoolView, hooks: &declared::Outcome, scale_in: ScaleIn, plan: &mut Plan) {
    let (Some(snapshot), Ok(spec)) = (&view.snapshot, &view.pool.infra.spec) else {
        return;
    };
    let (Some(group), Ok(sizes)) = (
        snapshot.groups.first().filter(|group| !group.deleting),
        sizes(view, spec),
    ) else {
        return;
    };
    let desired = sizes
        .desired
        .unwrap_or(group.desired.clamp(sizes.min, sizes.max));
    let wait = match desired.cmp(&group.desired) {
        Ordering::Less => scale_in == ScaleIn::MarkedMachine || !hooks.may_end_instances,
        Ordering::Greater => snapshot.members.is_empty() && !hooks.settled,
        Ordering::Equal => (sizes.min, sizes.max) == (group.min, group.max),
    };
    if !wait {
        plan.act(
            Provision::Resize {
                group: group.name.clone(),
                sizes,
            },
            "its size differs",
        );
    }
}

pub fn create(inputs: &FullInputs, shape: Shape, mut sizes: Sizes, plan: &mut Plan) {
    let view = inputs.view;
    // Hooks given here must share one target. The others are put on while the group is still empty.
    let (hooks, later): (Vec<_>, Vec<_>) = inputs
        .hooks
        .wanted
        .iter()
        .cloned()
        .partition(|hook| hook.target.is_none());
    if later.is_empty() {
        let replicas = sizes.desired.or(view.pool.machine_pool.replicas);
        sizes.desired = replicas.map(|replicas| replicas.clamp(sizes.min, sizes.max));
    } else {
        sizes.min = 0;
        sizes.desired = Some(0);
    }
    let group = view.pool.infra.meta.key.name.clone();
    plan.act(
        Provision::CreateGroup {
            group,
            sizes,
            shape,
            tags: tags::all(view),
            hooks,
        },
        "the pool has none",
    );
}

/// A shape that the spec does not yield leaves that part of the group as it is.
pub fn update(
    inputs: &FullInputs,
    group: &Group,
    shape: Option<Shape>,

    state: &RolloutState,
    plan: &mut Plan,
) {
    if let Some(shape) = shape
        && shape != group.shape
    {
        plan.act(
            Provision::Reshape {
                group: group.name.clone(),
                shape,
            },
            "its spec differs",
        );
    }

    suspend(group, |process| is_suspended(inputs.spec, process), plan);
    if let Some(full) = &state.full
        && let Some(change) = TagChange::between(&group.tags, &tags::all(inputs.view), &full.tags)
    {
        plan.act(
            Provision::TagGroup {
                group: group.name.clone(),
                change,
            },
            "its tags differ",
        );
    }
}

/// Suspends the processes that are `wanted`, and resumes the others.
pub fn suspend(group: &Group, wanted: impl Fn(&str) -> bool, plan: &mut Plan) {
    for suspended in [true, false] {
        let mut processes = Vec::new();
        for process in PROCESSES {
            if wanted(process) == suspended && group.suspended.contains(process) != suspended {
                processes.push(process.to_owned());
            }
        }
        if !processes.is_empty() {
            plan.act(
                Provision::Suspend {
                    group: group.name.clone(),
                    processes,
                    suspended,
                },
                "its suspended processes differ",
            );
        }
    }
}
