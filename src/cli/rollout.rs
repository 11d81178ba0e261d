//! `poolwarden rollout status` and `rollout restart`.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::json;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::connect;
use super::flags::{PoolArgs, RolloutStatusArgs};
use super::follow::follow;
use super::output::{self, Reader};
use crate::k8s::api::{Api, Filter, Request};
use crate::k8s::kinds;
use crate::k8s::kinds::Kind;
use crate::k8s::kubeconfig::Choice;
use crate::k8s::store::Object;
use crate::model::api::condition::ConditionType;
use crate::model::api::names;
use crate::model::api::names::standalone;
use crate::model::api::policy::Strategy;
use crate::model::api::policy_status::{GroupRollout, PoolReport, RolloutPhase, RolloutReport};
use crate::model::api::rollout_state::{restart_request, restarted_groups};
use crate::model::facts::meta::Meta;
use crate::model::facts::objects::Policy;
use crate::model::facts::pool::MachinePool;
use crate::model::failure::Failure;
use crate::model::ids::Key;
use crate::model::text::{brief, line};
use crate::model::time::Span;
use crate::plan::pool::rollout::milestones;
use crate::runtime::Priority;
use crate::telemetry::logs;
use crate::telemetry::logs::Format;

/// For how long `--wait` gives the agent to report a pool that has just been made.
const FIRST_REPORT: Duration = Duration::from_secs(120);
/// How often the pool's own objects are read while the policy stands still.
const POLL: Duration = Duration::from_secs(2);

/// The wait has run out, which has an exit code of its own.
#[derive(Debug)]
pub struct Unfinished;

impl std::fmt::Display for Unfinished {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("the rollout has not ended yet, and goes on")
    }
}

impl std::error::Error for Unfinished {}

/// A pool, or one group of a standalone agent's, as its policy reports it.
struct Found {
    policy: Arc<Policy>,
    report: PoolReport,
    group: Option<String>,
}

impl Found {
    fn key(&self) -> Key {
        self.policy
            .meta
            .key
            .sibling(self.group.as_ref().unwrap_or(&self.report.name))
    }

    fn is_standalone(&self) -> bool {
        let mut conditions = self.report.conditions.iter();
        self.report.name == standalone::POOL
            && conditions.all(|condition| condition.r#type != ConditionType::PairsManaged)
    }

    fn ensure_it_rolls(&self) -> anyhow::Result<()> {
        ensure!(
            !self.is_standalone() || self.policy.settings.rollout.strategy == Strategy::Retire,
            "a standalone agent rolls its groups only with rollout.strategy: Retire in the PoolPolicy {}",
            self.policy.meta.key
        );
        Ok(())
    }
}

/// Takes `web`, `fleet/web` and `machinepool/web`.
fn parse(args: &PoolArgs) -> (Option<String>, &str) {
    match args.pool.split_once('/') {
        Some((kind, name))
            if ["machinepool", "machinepools", "mp", "pool"]
                .contains(&kind.to_lowercase().split('.').next().unwrap_or_default()) =>
        {
            (args.namespace.clone(), name)
        }
        Some((namespace, name)) => (Some(namespace.to_owned()), name),
        None => (args.namespace.clone(), &args.pool),
    }
}

fn find(policies: &[Arc<Policy>], name: &str) -> anyhow::Result<Found> {
    let (mut matches, mut others) = (Vec::new(), Vec::new());
    for policy in policies {
        for report in &policy.status.pools {
            let groups = report.rollout.iter().flat_map(|rollout| &rollout.groups);
            for group in groups.map(|group| Some(group.name.clone())).chain([None]) {
                let found = Found {
                    policy: policy.clone(),
                    report: report.clone(),
                    group,
                };
                if found.key().name == name {
                    matches.push(found);
                } else {
                    others.push(found.key().to_string());
                }
            }
        }
    }
    let keys = BTreeSet::from_iter(matches.iter().map(|found| found.key().to_string()));
    ensure!(
        keys.len() <= 1,
        "{} matches {}; give --namespace",
        brief(name),
        Vec::from_iter(keys).join(", ")
    );
    others.truncate(20);
    let known = if others.is_empty() {
        "none; is the agent running?".to_owned()
    } else {
        others.join(", ")
    };
    matches.into_iter().next().with_context(|| {
        format!(
            "no PoolPolicy reports a pool {}; they report {known}",
            brief(name)
        )
    })
}

/// In the version that the API server has.
async fn machine_pool(api: &Api, key: &Key) -> anyhow::Result<(Kind, MachinePool)> {
    for version in ["v1beta2", "v1beta1"] {
        let kind = Kind {
            version,
            ..kinds::MACHINE_POOL
        };
        if api.transport.serves(kind).await?
            && let Some(raw) = api.get(kind, key).await?
        {
            return Ok((kind, MachinePool::read(&raw)));
        }
    }
    bail!("the MachinePool {key} does not exist")
}

/// Whether the report is about the pool's objects as they are now, and not as they were before a pipeline's change.
async fn is_current(api: &Api, found: &Found, rollout: &RolloutReport) -> anyhow::Result<bool> {
    let describes = |meta: &Meta| {
        rollout.observed_generation == meta.generation
            && rollout.observed_restart == restart_request(meta)
    };
    if found.is_standalone() {
        return Ok(describes(&found.policy.meta));
    }
    let (_, pool) = machine_pool(api, &found.key()).await?;
    let kind = if pool.infrastructure.kind == kinds::AWS_MACHINE_POOL.kind {
        kinds::AWS_MACHINE_POOL
    } else {
        kinds::AWS_MANAGED_MACHINE_POOL
    };
    let infra = api
        .get(kind, &pool.meta.key.sibling(&pool.infrastructure.name))
        .await?;
    Ok(describes(&pool.meta)
        && infra.is_some_and(|infra| {
            infra.meta().generation == rollout.observed_infrastructure_generation
        }))
}

/// Pending until the agent has seen the pool's objects as they are.
async fn look(api: &Api, found: &Found) -> anyhow::Result<GroupRollout> {
    found.ensure_it_rolls()?;
    let pending = |message: &str| GroupRollout {
        phase: RolloutPhase::Pending,
        message: message.into(),
        ..GroupRollout::default()
    };
    let Some(rollout) = &found.report.rollout else {
        return Ok(pending("waiting for the agent to read the pool"));
    };
    let own = rollout
        .groups
        .iter()
        .find(|group| Some(&group.name) == found.group.as_ref());
    let own = own
        .cloned()
        .unwrap_or_else(|| milestones::part("", rollout));
    if own.phase == RolloutPhase::Unknown || is_current(api, found, rollout).await? {
        return Ok(own);
    }
    if matches!(own.phase, RolloutPhase::Done | RolloutPhase::Failed) {
        return Ok(GroupRollout {
            instances: own.instances,
            up_to_date: own.up_to_date,
            ..pending("waiting for the agent to see the last change")
        });
    }
    Ok(own)
}

fn describe(key: &Key, rollout: &GroupRollout, format: logs::Format) -> String {
    if matches!(format, Format::Json) {
        let mut fields = json!(rollout);
        fields["name"] = json!(key.name);
        fields["namespace"] = json!(key.namespace);
        return fields.to_string();
    }
    let GroupRollout {
        phase,
        up_to_date,
        instances,
        message,
        ..
    } = rollout;
    let separator = if message.is_empty() { "" } else { ": " };
    line(
        &format!("{key} {phase}, {up_to_date} of {instances} up to date{separator}{message}"),
        1000,
    )
}

pub async fn status(cluster: &Choice, mut args: RolloutStatusArgs) -> anyhow::Result<()> {
    args.wait |= args.timeout.is_some();
    let limit = args.timeout.unwrap_or(Span::ENDLESS).to_std();
    tokio::time::timeout(limit, watch(cluster, &args))
        .await
        .map_err(|_| Unfinished)?
}

async fn exists(api: &Api, namespace: Option<&str>, name: &str) -> bool {
    match namespace {
        Some(namespace) => machine_pool(api, &Key::new(namespace, name)).await.is_ok(),
        None => false,
    }
}

async fn watch(cluster: &Choice, args: &RolloutStatusArgs) -> anyhow::Result<()> {
    let api = connect::kubernetes(cluster, &Default::default(), true)
        .await?
        .api;
    let (namespace, name) = parse(&args.pool);
    let changed = Arc::new(Notify::new());
    let filter = Filter {
        namespace: namespace.clone(),
        ..Filter::default()
    };
    let (policies, _watch) = follow::<Policy>(&api, kinds::POLICY, filter, &changed).await?;
    let began = Instant::now();
    while args.wait
        && began.elapsed() < FIRST_REPORT
        && find(&policies.all(), name).is_err()
        && exists(&api, namespace.as_deref(), name).await
    {
        let _ = tokio::time::timeout(POLL, changed.notified()).await;
    }
    let (mut shown, mut reader) = (String::new(), Reader::Present);
    let mut has_rolled = false;
    loop {
        let found = find(&policies.all(), name)?;
        match look(&api, &found).await {
            Ok(rollout) => {
                let text = describe(&found.key(), &rollout, args.output.format);
                if text != shown {
                    if let (Format::Text, RolloutPhase::Done, Some(receipt)) =
                        (args.output.format, &rollout.phase, &rollout.receipt)
                    {
                        output::say(format!("The last rollout: {}", receipt.total))?;
                    }
                    reader = output::print(format!("{text}\n"))?;
                    shown = text;
                }
                ensure!(
                    rollout.phase != RolloutPhase::Failed,
                    "the rollout of {} has failed",
                    found.key()
                );
                has_rolled |= rollout.phase == RolloutPhase::Rolling;
                // Until CAPA has turned a new spec into a template version, the pool looks Done.
                let has_settled = began.elapsed() >= found.policy.settings.rollout.settle.to_std();
                if rollout.phase == RolloutPhase::Done && (has_rolled || has_settled) {
                    return Ok(());
                }
            }
            // A rollout can outlast an API server.
            Err(error) if args.wait && error.downcast_ref().is_some_and(Failure::is_transient) => {}
            Err(error) => return Err(error),
        }
        if !args.wait {
            return Ok(());
        }
        output::ensure_read(&reader)?;
        let _ = tokio::time::timeout(POLL, changed.notified()).await;
    }
}

pub async fn restart(cluster: &Choice, args: PoolArgs) -> anyhow::Result<()> {
    let api = connect::kubernetes(cluster, &Default::default(), false)
        .await?
        .api;
    let (namespace, name) = parse(&args);
    let policies = super::freeze::policies(&api, namespace).await?;
    let found = find(&Vec::from_iter(policies.into_iter().map(Arc::new)), name)?;
    found.ensure_it_rolls()?;
    let (key, now) = (found.key(), api.clock.now().to_string());
    let annotate = |kind, meta: &Meta, name: &str, value: &str| {
        Request::merge(
            kind,
            meta,
            json!({"metadata": {"annotations": {name: value}}}),
        )
    };
    let policy = &found.policy.meta;
    let request = if let Some(group) = &found.group {
        let mut groups = restarted_groups(policy);
        groups.insert(group.clone(), now);
        annotate(
            kinds::POLICY,
            policy,
            names::RESTARTED_GROUPS,
            &json!(groups).to_string(),
        )
    } else if found.is_standalone() {
        annotate(kinds::POLICY, policy, names::RESTARTED_AT, &now)
    } else {
        let (kind, pool) = machine_pool(&api, &key).await?;
        ensure!(
            pool.infrastructure.kind == kinds::AWS_MACHINE_POOL.kind,
            "EKS rolls {key}, and poolwarden cannot make it start"
        );
        annotate(kind, &pool.meta, names::RESTARTED_AT, &now)
    };
    api.send(&request, Priority::First).await?;
    let follow = format!(
        "poolwarden rollout status {} -n {} --wait{}",
        key.name,
        key.namespace,
        cluster.as_flags()
    );
    output::say(line(
        &format!("Every instance of {key} is to be replaced. To follow that: {follow}"),
        1000,
    ))?;
    Ok(())
}
