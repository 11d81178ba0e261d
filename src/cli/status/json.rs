//! What `status -o json` prints. Released fields are never changed.

use serde_json::{Value, json};

use super::overview::Overview;
use crate::model::api::condition::ConditionType;
use crate::model::facts::objects::{Retirement, UnreadableRecord};
use crate::plan::protection;

pub fn overview(overview: &Overview) -> Value {
    let mut agents = Vec::new();
    for agent in &overview.agents {
        agents.push(json!({
            "state": agent.state,
            "lease": agent.lease.as_ref().map(ToString::to_string),
            "lastSeen": agent.last_seen.map(|(at, _)| at),
            "lastSeenSecondsAgo": agent.last_seen.map(|(_, ago)| ago.whole_seconds()),
        }));
    }
    let mut policies = Vec::new();
    for policy in &overview.policies {
        let (key, ready) = (
            &policy.meta.key,
            policy.status.condition(&ConditionType::Ready),
        );
        policies.push(json!({
            "namespace": key.namespace,
            "name": key.name,
            "priority": policy.settings.priority,
            "ready": ready.is_some_and(|ready| ready.holds()) && !overview.unattended.contains(key),
            "conditions": policy.status.conditions,
        }));
    }
    let mut pools = Vec::new();
    for pool in &overview.pools {
        let (key, faults) = (&pool.policy.meta.key, pool.faults());
        let derived = json!({
            "namespace": key.namespace,
            "policy": key.name,
            "protected": protection::is_protected(&faults),
            "faults": faults,
            "paused": pool.report.is_paused(),
            "frozen": pool.report.is_frozen(),
        });
        pools.push(joined([json!(pool.report), derived]));
    }
    let unselected = overview.unselected.as_ref().ok().map(|pools| {
        Value::from_iter(pools.iter().map(|pool| json!({"namespace": pool.meta.key.namespace, "name": pool.meta.key.name, "cluster": pool.cluster})))
    });
    let retirements =
        Value::from_iter(overview.retirements.iter().map(|stored| retirement(stored)));
    json!({"agents": agents, "policies": policies, "pools": pools, "unselectedPools": unselected, "retirements": retirements})
}

pub fn retirement(stored: &Retirement) -> Value {
    let key = &stored.meta.key;
    let names = json!({"namespace": key.namespace, "instance": key.name});
    match &stored.record {
        Ok(record) => joined([json!(record.spec), json!(record.status), names]),
        Err(UnreadableRecord {
            error,
            spec,
            status,
        }) => joined([
            spec.clone(),
            status.clone(),
            names,
            json!({"unreadable": error}),
        ]),
    }
}

/// One object with the fields of them all.
fn joined<const N: usize>(objects: [Value; N]) -> Value {
    let mut all = serde_json::Map::new();
    for object in objects {
        if let Value::Object(fields) = object {
            all.extend(fields);
        }
    }
    Value::Object(all)
}
