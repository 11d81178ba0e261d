//! The loop of an infrastructure pool that no MachinePool refers to. That is rare, so it reads AWS for itself.

use std::sync::Arc;

use super::execute::{conclude, execute};
use crate::agent::state::State;
use crate::agent::views::instance::instance_view;
use crate::model::api::names;
use crate::model::api::names::{capa, capi};
use crate::model::facts::pool::InfraPool;
use crate::model::facts::scope::Scope;
use crate::model::failure::{Class, Failure, Fallible};
use crate::model::ids::{InstanceKey, Key};
use crate::plan::pool::held_deletion::{is_cluster_going, is_past_saving};
use crate::plan::pool::is_draining;
use crate::plan::pool::stray::{self, Remains, Stray};
use crate::runtime::{PassResult, Priority};

pub async fn pass(state: Arc<State>, key: Key) -> PassResult {
    let management = &state.management;
    let Some(infra) = management
        .strays_in(&key.namespace)
        .into_iter()
        .find(|infra| infra.meta.key == key)
    else {
        return Ok(None);
    };
    let policy = infra
        .meta
        .annotation(names::POLICY)
        .and_then(|name| management.policies.get(&key.sibling(name)));
    let clusters = clusters_of(&state, &infra);
    let is_anothers = policy.is_none() && !management.share.includes(&infra.meta);
    if is_anothers || infra.meta.is_paused_by_user() || clusters.iter().any(|scope| scope.paused) {
        return Ok(None);
    }
    let stray = Stray { infra, policy };
    let (mut scope, mut remains) = (state.scopes.of_stranger(&key.namespace), Remains::default());
    for cluster in clusters.into_iter().filter(|_| stray.needs_reads()) {
        let found = read(&state, &cluster, &key).await?;
        if found.group.is_some() || found.template.is_some() {
            (scope, remains) = (cluster, found);
            break;
        }
    }
    let plan = stray::plan(&stray, &remains, state.clock.now());
    let results = execute(&state, &plan.steps, &scope, &key, Priority::Tidying).await;
    conclude(&state, &plan, results)
}

/// Without Cluster API's label it may be any of the namespace, and only the tags in AWS tell.
fn clusters_of(state: &State, infra: &InfraPool) -> Vec<Scope> {
    let mut clusters = state.management.clusters.within(&infra.meta.key.namespace);
    if let Some(name) = infra.meta.label(capi::CLUSTER_NAME) {
        clusters.retain(|cluster| cluster.meta.key.name == name);
    }
    clusters
        .iter()
        .map(|cluster| state.scopes.of_machine(cluster.meta.key.clone(), None))
        .collect()
}

async fn read(state: &State, cluster: &Scope, infra: &Key) -> Fallible<Remains> {
    let mut remains = Remains::default();
    let identity = match &cluster.aws_identity {
        Ok(identity) => identity,
        Err(_) if is_past_saving(cluster) => return Ok(remains),
        // Letting go of it now would leave its group running for ever.
        Err(why) => return Err(Failure::new(Class::Denied, why)),
    };
    let account = state.cloud.account(identity).await;
    if let Some(answer) = account
        .groups(std::slice::from_ref(&infra.name))
        .await?
        .pop()
    {
        // CAPA names a group after its pool alone, so a pool in another namespace may have it.
        let rivals = state.inventory.pools_where(|_, tracked| {
            tracked
                .groups()
                .iter()
                .any(|held| held.arn == answer.group.arn)
        });
        if !capa::is_owned(&answer.group.tags, &cluster.aws_name)
            || rivals.keys().any(|pool| pool.namespace != infra.namespace)
        {
            return Ok(remains);
        }
        let mut members = answer.listed.iter().filter_map(|member| {
            instance_view(state, &InstanceKey::new(&infra.namespace, &member.id))
        });
        remains.is_draining = !is_cluster_going(cluster) && members.any(|view| is_draining(&view));
        remains.group = Some(answer.group);
    }
    let template = account.template(&infra.name, None, 0).await?;
    remains.template = template
        .filter(|template| capa::is_owned(&template.latest.tags, &cluster.aws_name))
        .map(|template| template.id);
    Ok(remains)
}
