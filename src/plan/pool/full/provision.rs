//! Under Full: keeps a pool's launch template and group as its spec says.

use super::desired::{self, Obstacle, PROCESSES};
use super::in_place;
use crate::model::api::names::{self, capa};
use crate::model::api::rollout_state::{FullState, RolloutState};
use crate::model::facts::group::{Group, GroupSnapshot};
use crate::model::facts::launch_template::{Found, LaunchFacts, Template};
use crate::model::facts::pool_spec::PoolSpec;
use crate::model::provision::{LaunchData, Provision, Sizes, TagChange};
use crate::plan::Plan;
use crate::plan::hooks::declared;
use crate::plan::pool::view::PoolView;

/// Besides the latest and the default.
const VERSIONS_KEPT: usize = 4;
const VERSIONS_PER_CALL: usize = 200;

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub template: Option<Obstacle>,
    pub group: Option<Obstacle>,
    /// The revision that the spec asks for, and whether new instances get all that it asks for.
    pub revision: Option<(String, bool)>,
}

pub struct Inputs<'a> {
    pub view: &'a PoolView,
    pub spec: &'a PoolSpec,
    pub facts: &'a LaunchFacts,
    pub snapshot: &'a GroupSnapshot,
    pub hooks: &'a declared::Outcome,
    /// A Machine marked for deletion is about to lower the capacity.
    pub choosing: bool,
}

/// CAPA names a template after its pool alone, so only the cluster's tag shows whose it is.
pub fn is_ours(view: &PoolView, template: &Template) -> bool {
    capa::is_owned(&template.latest.tags, &view.scope.aws_name)
}

/// `ledger` is changed to what must be stored before the plan's writes may be made.
pub fn plan(inputs: &Inputs, rollout_state: &mut RolloutState, plan: &mut Plan) -> Outcome {
    let Inputs {
        view, spec, facts, ..
    } = *inputs;
    let found = found(inputs, plan);
    let foreign = facts
        .template
        .as_ref()
        .filter(|template| !is_ours(view, template));
    let data = match foreign {
        Some(template) => Err((
            "NotOwned",
            format!(
                "launch template {} lacks this cluster's tag, so it is left alone",
                template.id
            ),
        )),
        None => found
            .clone()
            .and_then(|found| desired::launch_data(view, spec, found)),
    };
    let mut outcome = Outcome {
        template: data.as_ref().err().cloned(),
        ..Outcome::default()
    };
    if let Ok(data) = &data {
        let revision = data.instance_tags[names::REVISION].clone();
        let full_state = rollout_state
            .full
            .get_or_insert_with(|| take_over(view, facts, &revision, plan));
        full_state.tags.extend(data.tags.keys().cloned());
        full_state
            .security_groups
            .extend(data.security_groups.iter().cloned());
        let current = template(inputs, data, full_state, plan);
        outcome.revision = Some((revision, current));
        if current && in_place::plan(inputs, data, full_state, plan) {
            (full_state.tags, full_state.security_groups) = (
                data.tags.keys().cloned().collect(),
                data.security_groups.clone(),
            );
        }
    }
    let ours = facts.template.as_ref().filter(|_| foreign.is_none());
    let shape = found.and_then(|found| {
        let template = ours.ok_or((
            "WaitingForTemplate",
            "there is no launch template yet".to_owned(),
        ))?;
        desired::shape(view, spec, found, &template.id)
    });
    let sizes = sizes(inputs);
    outcome.group = shape.as_ref().err().or(sizes.as_ref().err()).cloned();
    match (inputs.snapshot.groups.first(), shape, sizes) {
        (Some(group), ..) if group.deleting => {
            outcome.group = Some(("Deleting", "AWS is deleting the group".into()))
        }
        (Some(group), shape, sizes) => {
            if let Some(shape) = shape.ok().filter(|shape| *shape != group.shape) {
                plan.act(
                    Provision::Reshape {
                        group: group.name.clone(),
                        shape,
                    },
                    "its spec differs",
                );
            }
            sizes
                .into_iter()
                .for_each(|sizes| resize(inputs, group, sizes, plan));
            processes(group, |process| desired::is_suspended(spec, process), plan);
            let change = rollout_state.full.as_ref().and_then(|full_state| {
                TagChange::between(&group.tags, &desired::tags(view), &full_state.tags)
            });
            change.into_iter().for_each(|change| {
                plan.act(
                    Provision::TagGroup {
                        group: group.name.clone(),
                        change,
                    },
                    "its tags differ",
                )
            });
        }
        (None, Ok(shape), Ok(sizes)) if matches!(outcome.revision, Some((_, true))) => {
            // Hooks given here must share one target. The others are put on while the group is still empty.
            let (hooks, later): (Vec<_>, Vec<_>) = inputs
                .hooks
                .wanted
                .iter()
                .cloned()
                .partition(|hook| hook.target.is_none());
            let desired = sizes
                .desired
                .or(view.pool.machine_pool.replicas)
                .map(|desired| desired.clamp(sizes.min, sizes.max));
            let sizes = if later.is_empty() {
                Sizes { desired, ..sizes }
            } else {
                Sizes {
                    min: 0,
                    desired: Some(0),
                    ..sizes
                }
            };
            let group = view.pool.infra.meta.key.name.clone();
            plan.act(
                Provision::CreateGroup {
                    group,
                    sizes,
                    shape,
                    tags: desired::tags(view),
                    hooks,
                },
                "the pool has none",
            );
        }
        _ => {}
    }
    outcome
}

fn found<'a>(inputs: &Inputs<'a>, plan: &mut Plan) -> Result<&'a Found, Obstacle> {
    let query = desired::query(
        inputs.spec,
        &inputs.view.pool.machine_pool,
        &inputs.view.cluster,
    );
    let query = query.map_err(|error| ("InvalidSpec", error))?;
    let answer = inputs
        .facts
        .lookup
        .as_ref()
        .filter(|(asked, _)| *asked == query);
    plan.reads.launch |= answer.is_none();
    let (_, answer) = answer.ok_or((
        "Pending",
        "looking up the image, subnets and security groups".to_owned(),
    ))?;
    answer
        .as_ref()
        .map_err(|error| ("LookupFailed", error.clone()))
}

/// The fleet is taken as current, and what CAPA applied to it as ours to remove.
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

/// Says whether the latest version is the wanted one.
fn template(inputs: &Inputs, data: &LaunchData, full_state: &FullState, plan: &mut Plan) -> bool {
    let Some(template) = &inputs.facts.template else {
        let name = inputs.view.pool.infra.meta.key.name.clone();
        plan.act(
            Provision::CreateTemplate {
                name,
                data: data.clone(),
            },
            "the pool has none",
        );
        return false;
    };
    let (id, latest) = (|| template.id.clone(), &template.latest);
    let of_groups = inputs
        .snapshot
        .groups
        .iter()
        .filter_map(|group| group.shape.template.as_ref()?.version.parse().ok());
    let of_refreshes = inputs
        .facts
        .refreshes
        .iter()
        .filter(|refresh| refresh.is_active())
        .filter_map(|refresh| refresh.version);
    let pinned: Vec<i64> = of_groups.chain(of_refreshes).collect();
    let spare = template
        .older
        .values()
        .rev()
        .filter(|version| !version.is_default && !pinned.contains(&version.number));
    let numbers: Vec<i64> = spare
        .skip(VERSIONS_KEPT)
        .map(|version| version.number)
        .collect();
    for numbers in numbers.chunks(VERSIONS_PER_CALL).take(10) {
        plan.act(
            Provision::DeleteVersions {
                template: id(),
                numbers: numbers.to_vec(),
            },
            "they are old",
        );
    }
    // The revision tag stands for the other fields, so that no default that AWS fills in looks like a change.
    let current = latest.tags == data.instance_tags
        && latest.security_groups == data.security_groups
        && latest.user_data_hash == data.instance_tags[capa::BOOTSTRAP_HASH]
        && latest.image.as_ref() == Some(&data.build.image)
        && latest.instance_type.as_deref().unwrap_or_default() == data.build.instance_type;
    if !current {
        // The template's own tags are not read back, so they change with the version that shows the difference.
        if let Some(change) = TagChange::between(&latest.tags, &data.tags, &full_state.tags) {
            plan.act(
                Provision::Tag {
                    first: Vec::new(),
                    then: vec![id()],
                    change,
                },
                "its tags differ",
            );
        }
        plan.act(
            Provision::AddVersion {
                template: id(),
                after: latest.number,
                data: data.clone(),
            },
            "its spec or bootstrap data changed",
        );
    }
    current
}

fn sizes(inputs: &Inputs) -> Result<Sizes, Obstacle> {
    let (min, max) = (
        inputs.spec.min_size.unwrap_or(1),
        inputs.spec.max_size.unwrap_or(1),
    );
    let pool = &inputs.view.pool.machine_pool;
    if min > max {
        return Err((
            "InvalidSpec",
            format!("minSize {min} is above maxSize {max}"),
        ));
    }
    Ok(Sizes {
        min,
        max,
        desired: pool
            .replicas
            .filter(|_| !pool.is_autoscaled())
            .map(|replicas| replicas.clamp(min, max)),
    })
}

fn resize(inputs: &Inputs, group: &Group, sizes: Sizes, plan: &mut Plan) {
    let desired = sizes
        .desired
        .unwrap_or(group.desired.clamp(sizes.min, sizes.max));
    let wait = match desired.cmp(&group.desired) {
        std::cmp::Ordering::Less => inputs.choosing || !inputs.hooks.may_end_instances,
        std::cmp::Ordering::Greater => inputs.snapshot.members.is_empty() && !inputs.hooks.settled,
        std::cmp::Ordering::Equal => (sizes.min, sizes.max) == (group.min, group.max),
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

pub fn processes(group: &Group, wanted: impl Fn(&str) -> bool, plan: &mut Plan) {
    for suspended in [true, false] {
        let differing = PROCESSES.into_iter().filter(|process| {
            wanted(process) == suspended && group.suspended.contains(*process) != suspended
        });
        let processes: Vec<String> = differing.map(str::to_owned).collect();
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
