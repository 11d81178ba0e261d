//! Keeps a Full pool's launch template as its spec says, and prunes its old versions.

use super::inputs::FullInputs;
use super::{ignition, tags};
use crate::model::api::names::capa;
use crate::model::api::rollout_state::FullState;
use crate::model::facts::launch_template::{Template, TemplateRef};
use crate::model::ignition::Payload;
use crate::model::provision::{LaunchData, Provision, TagChange};
use crate::plan::Plan;

/// Besides the latest and the default.
const VERSIONS_KEPT: usize = 4;

const VERSIONS_PER_CALL: usize = 200;

/// Says whether the latest version is the wanted one.
pub fn plan(
    inputs: &FullInputs,
    data: &LaunchData,
    full_state: &FullState,
    plan: &mut Plan,
) -> bool {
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
    let latest = &template.latest;
    prune(inputs, template, plan);
    // The revision tag stands for the other fields, so that no default that AWS fills in looks like a change.
    let current = latest.tags == data.instance_tags
        && latest.security_groups == data.security_groups
        && ignition::is_in(
            latest,
            &data.user_data,
            &data.instance_tags[capa::BOOTSTRAP_HASH],
            plan,
        )
        && latest.image.as_ref() == Some(&data.build.image)
        && latest.instance_type.as_deref().unwrap_or_default() == data.build.instance_type;
    if !current {
        // The template's own tags are not read back, so they change with the version that shows the difference.
        if let Some(change) = TagChange::between(&latest.tags, &data.tags, &full_state.tags) {
            plan.act(
                Provision::Tag {
                    first: Vec::new(),
                    then: vec![template.id.clone()],
                    change,
                },
                "its tags differ",
            );
        }
        plan.act(
            Provision::AddVersion {
                template: template.id.clone(),
                after: latest.number,
                data: data.clone(),
            },
            "its spec or bootstrap data changed",
        );
    }
    current
}

/// While the spec yields no version, new instances still need a join token that works.
pub fn renew_user_data(inputs: &FullInputs, plan: &mut Plan) {
    let view = inputs.view;
    let Some(template) = view.own_template() else {
        return;
    };
    let latest = &template.latest;
    // Another Secret is a change that calls for a rollout.
    let bootstrap = view.bootstrap.present().filter(|bootstrap| {
        latest
            .secret()
            .is_none_or(|secret| secret == bootstrap.secret)
    });
    let newest = bootstrap.and_then(|bootstrap| {
        Some((
            ignition::payload(view, inputs.spec, bootstrap).ok()?,
            &bootstrap.hash,
        ))
    });
    // Data that is out of reach may still need a new URL.
    let held =
        || Some(Payload::Stored(ignition::live(view)?)).zip(latest.tags.get(capa::BOOTSTRAP_HASH));
    let Some((user_data, hash)) = newest.or_else(held) else {
        return;
    };
    if ignition::is_in(latest, &user_data, hash, plan) {
        return;
    }
    prune(inputs, template, plan);
    let mut instance_tags = latest.tags.clone();
    instance_tags.insert(capa::BOOTSTRAP_HASH.into(), hash.clone());
    let write = Provision::RenewUserData {
        template: template.id.clone(),
        after: latest.number,
        user_data,
        instance_tags,
        tags: tags::all(view),
    };
    plan.act(write, "its bootstrap data changed");
}

fn prune(inputs: &FullInputs, template: &Template, plan: &mut Plan) {
    // A refresh that we cannot see may have pinned a version.
    if inputs.facts.refreshes_failure.is_some() {
        return;
    }
    let mut pinned = Vec::new();
    for group in &inputs.snapshot.groups {
        pinned.extend(group.shape.template.as_ref().and_then(TemplateRef::number));
    }
    for refresh in &inputs.facts.refreshes {
        if refresh.is_active() {
            pinned.extend(refresh.version);
        }
    }
    let spare = template
        .older
        .values()
        .rev()
        .filter(|version| !version.is_default && !pinned.contains(&version.number));
    let numbers: Vec<i64> = spare
        .skip(VERSIONS_KEPT)
        .map(|version| version.number)
        .collect();
    ignition::delete_objects(
        inputs.view,
        |version| numbers.contains(&version.number),
        plan,
    );
    for numbers in numbers.chunks(VERSIONS_PER_CALL).take(10) {
        plan.act(
            Provision::DeleteVersions {
                template: template.id.clone(),
                numbers: numbers.to_vec(),
            },
            "they are old",
        );
    }
}
