//! Under Full: keeps a pool's launch template and group as its spec says.

use super::inputs::FullInputs;
use super::{desired, group, ignition, in_place, lookup, template};
use crate::model::api::condition::{Condition, ConditionType, Obstacle, Reason};
use crate::model::api::names;
use crate::model::api::rollout_state::{FullState, RolloutState};
use crate::model::facts::launch_template::{Found, LaunchFacts};
use crate::model::facts::pool_view::PoolView;
use crate::model::provision::LaunchData;
use crate::plan::Plan;
use crate::plan::pool::rollout::inputs::Revision;
use crate::plan::pool::writes;

/// What stands in the way of the template and of the group, if anything does.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub template: Option<Obstacle>,
    pub group: Option<Obstacle>,
    /// AWS has refused a write that is still needed.
    pub refused: Option<Obstacle>,
    pub revision: Option<Revision>,
}

impl Outcome {
    pub fn condition(self) -> Condition {
        match self.template.or(self.group).or(self.refused) {
            Some(obstacle) => obstacle.condition(ConditionType::Provisioned),
            None => Condition::met(ConditionType::Provisioned, Reason::AsDeclared, ""),
        }
    }
}

/// `state` is changed to what must be stored before the plan's writes may be made.
pub fn plan(inputs: &FullInputs, state: &mut RolloutState, plan: &mut Plan) -> Outcome {
    let view = inputs.view;
    let found = lookup::found(inputs, plan);
    let mut outcome = Outcome::default();
    match launch_data(inputs, found.clone()) {
        Ok(data) => outcome.revision = Some(apply(inputs, &data, state, plan)),
        Err(obstacle) => {
            if obstacle.reason != Reason::Pending {
                template::renew_user_data(inputs, plan);
            }
            outcome.template = Some(obstacle);
        }
    }

    ignition::keep_live_object(view, plan);

    let shape = found.and_then(|found| group::shape(view, inputs.spec, found));
    let sizes = group::sizes(view, inputs.spec);
    outcome.group = shape.as_ref().err().or(sizes.as_ref().err()).cloned();
    let template_is_current = outcome
        .revision
        .as_ref()
        .is_some_and(|revision| revision.is_in_template);
    match (inputs.snapshot.groups.first(), shape.ok(), sizes.ok()) {
        (Some(group), ..) if group.deleting => {
            outcome.group = Some(Obstacle::new(Reason::Deleting, "AWS is deleting the group"))
        }
        (Some(group), shape, _) => group::update(inputs, group, shape, state, plan),
        (None, Some(shape), Some(sizes)) if template_is_current => {
            group::create(inputs, shape, sizes, plan)
        }
        (None, ..) => {}
    }

    outcome.refused = writes::refusal(view, plan).or(ignition::presign_refusal(view));
    let unmade = |what| {
        outcome.refused.clone().unwrap_or(Obstacle::new(
            Reason::Pending,
            format!("creating the {what}"),
        ))
    };
    if inputs.facts.template.is_none() {
        outcome.template.get_or_insert(unmade("launch template"));
    }
    if inputs.snapshot.groups.is_empty() {
        outcome.group.get_or_insert(unmade("group"));
    }
    outcome
}

fn launch_data(
    inputs: &FullInputs,
    found: Result<&Found, Obstacle>,
) -> Result<LaunchData, Obstacle> {
    if let Some(template) = inputs.view.template()
        && inputs.view.own_template().is_none()
    {
        let message = format!(
            "launch template {} lacks this cluster's tag, so it is left alone",
            template.id
        );
        return Err(Obstacle::new(Reason::NotOwned, message));
    }
    desired::launch_data(inputs.view, inputs.spec, found?)
}

/// Brings the data to the template, and then what can change in place to the instances.
fn apply(
    inputs: &FullInputs,
    data: &LaunchData,
    state: &mut RolloutState,
    plan: &mut Plan,
) -> Revision {
    let hash = data.instance_tags[names::REVISION].clone();
    let full = state
        .full
        .get_or_insert_with(|| take_over(inputs.view, inputs.facts, &hash, plan));
    full.tags.extend(data.tags.keys().cloned());
    full.security_groups
        .extend(data.security_groups.iter().cloned());
    let is_in_template = template::plan(inputs, data, full, plan);
    if is_in_template && in_place::plan(inputs, data, full, plan) {
        full.tags = data.tags.keys().cloned().collect();
        full.security_groups = data.security_groups.clone();
    }
    Revision {
        hash,
        is_in_template,
    }
}

/// The instances are taken as current, and what CAPA applied to it as ours to remove.
fn take_over(view: &PoolView, facts: &LaunchFacts, revision: &str, plan: &Plan) -> FullState {
    FullState {
        revision: revision.to_owned(),
        adopted: revision.to_owned(),
        adopted_at: plan.now,
        tags: view.pool.infra.last_applied_tags().into_keys().collect(),
        security_groups: facts
            .template
            .iter()
            .flat_map(|template| template.latest.security_groups.clone())
            .collect(),
    }
}
