//! `poolwarden freeze` and `thaw`: set and clear one annotation on every PoolPolicy.

use anyhow::{Context, ensure};
use futures::future::join_all;
use serde_json::json;

use super::connect;
use super::flags::{FreezeArgs, ThawArgs};
use super::output;
use crate::k8s::api::{Api, Filter, Request};
use crate::k8s::kinds;
use crate::k8s::kubeconfig::Choice;
use crate::k8s::store::Object;
use crate::model::api::frozen::Frozen;
use crate::model::api::names;
use crate::model::facts::objects::Policy;
use crate::model::failure::unless_gone;
use crate::model::text::line;
use crate::model::time::millis;
use crate::runtime::Priority;

pub async fn freeze(cluster: &Choice, args: FreezeArgs) -> anyhow::Result<()> {
    let api = connect::kubernetes(cluster, &Default::default(), false)
        .await?
        .api;
    let policies = policies(&api, args.namespace).await?;
    ensure!(
        !policies.is_empty(),
        "there is no PoolPolicy, so nothing is frozen; check --namespace, or create one for a standalone agent that has none"
    );
    let end = |length| (api.clock.now() + length + millis(999)).whole_seconds();
    let frozen = Frozen {
        until: args.length.map(end),
        reason: args.reason.unwrap_or_default(),
    };
    annotate(&api, &policies, Some(&frozen.text()), &frozen.to_string()).await?;
    output::say(format!(
        "Spot warnings, terminations that AWS has begun, EKS updates and a standalone agent's refreshes go on. See: poolwarden status{}",
        cluster.as_flags()
    ))?;
    Ok(())
}

pub async fn thaw(cluster: &Choice, args: ThawArgs) -> anyhow::Result<()> {
    let api = connect::kubernetes(cluster, &Default::default(), false)
        .await?
        .api;
    let policies = policies(&api, args.namespace).await?;
    let mut frozen = policies.clone();
    frozen.retain(|policy| policy.meta.has(names::FROZEN));
    if frozen.is_empty() {
        output::say(format!(
            "No PoolPolicy has the annotation {}.",
            names::FROZEN
        ))?;
    }
    let result = annotate(&api, &frozen, None, "thawed").await;
    for policy in &policies {
        for freeze in &policy.settings.disruption.freezes {
            if (freeze.from..freeze.until).contains(&api.clock.now()) {
                let (key, until) = (&policy.meta.key, freeze.until);
                output::say(format!(
                    "{key}: disruption.freezes in its spec holds it until {until}"
                ))?;
            }
        }
    }
    result
}

pub async fn policies(api: &Api, namespace: Option<String>) -> anyhow::Result<Vec<Policy>> {
    let filter = Filter {
        namespace,
        ..Filter::default()
    };
    let listed = api.list(kinds::POLICY, &filter).await.context(
        "cannot list the PoolPolicies (is poolwarden installed, and may you list them? try --namespace)",
    )?;
    Ok(listed.iter().map(Policy::read).collect())
}

/// One that cannot be written stops no other.
async fn annotate(
    api: &Api,
    policies: &[Policy],
    value: Option<&str>,
    done: &str,
) -> anyhow::Result<()> {
    let writes = policies.iter().map(|policy| async {
        let body = json!({"metadata": {"annotations": {names::FROZEN: value}}});
        let request = Request::merge(kinds::POLICY, &policy.meta, body);
        unless_gone(api.send(&request, Priority::First).await)
    });
    let mut failed = 0;
    for (policy, result) in policies.iter().zip(join_all(writes).await) {
        match result {
            Ok(_) => output::say(format!("{}: {done}", policy.meta.key))?,
            Err(failure) => {
                failed += 1;
                output::remark(format!(
                    "{}: {}",
                    policy.meta.key,
                    line(&failure.to_string(), 600)
                ));
            }
        }
    }
    ensure!(
        failed == 0,
        "{failed} of {} policies are unchanged",
        policies.len()
    );
    Ok(())
}
