//! `poolwarden status`: what the PoolPolicies and Retirements say.

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::connect;
use super::flags::StatusArgs;
use crate::k8s::api::{Api, Filter};
use crate::k8s::kinds;
use crate::k8s::kinds::Kind;
use crate::k8s::store::{Object, Store};
use crate::model::api::policy_status::{DisruptionReport, PoolReport, RolloutPhase};
use crate::model::api::receipt::Outage;
use crate::model::api::retirement::Record;
use crate::model::facts::objects::{Policy, Retirement, UnreadableRecord};
use crate::model::ids::Key;
use crate::model::text::line;
use crate::model::time::Time;
use crate::runtime::Task;
use crate::telemetry::logs::Format;

/// A listed store that signals each change.
pub async fn follow<T: Object>(
    api: &Api,
    kind: Kind,
    filter: Filter,
    changed: &Arc<Notify>,
) -> anyhow::Result<(Arc<Store<T>>, Task)> {
    let (store, changed) = (Store::new(kind), changed.clone());
    store.on_change(move |_, _| changed.notify_one());
    let task = Task::spawn(store.clone().keep(api.clone(), filter));
    let failure = store
        .health
        .subscribe()
        .wait_for(|health| *health != Default::default())
        .await?
        .failure
        .clone();
    failure
        .map_or(Ok((store, task)), Err)
        .context("cannot read poolwarden's objects (is it installed, and may you list them? try --namespace)")
}

pub async fn status(args: StatusArgs) -> anyhow::Result<()> {
    let api = connect::kubernetes(&Default::default(), true).await?.api;
    let (filter, changed) = (
        Filter {
            namespace: args.namespace,
            ..Filter::default()
        },
        Arc::new(Notify::new()),
    );
    let (policies, _policies) =
        follow::<Policy>(&api, kinds::POLICY, filter.clone(), &changed).await?;
    let (retirements, _retirements) =
        follow::<Retirement>(&api, kinds::RETIREMENT, filter, &changed).await?;
    let mut shown = String::new();
    loop {
        let report = match args.output {
            Format::Json => format!("{}\n", as_json(&policies.all(), &retirements.all())),
            Format::Text => as_text(&policies.all(), &retirements.all()),
        };
        let before = match args.output {
            Format::Text if args.watch && std::io::stdout().is_terminal() => "\x1b[H\x1b[2J",
            Format::Text if !shown.is_empty() => "\n---\n\n",
            _ => "",
        };
        if report != shown {
            write!(std::io::stdout(), "{before}{report}")?;
            shown = report;
        }
        if !args.watch {
            return Ok(());
        }
        changed.notified().await;
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn as_json(policies: &[Arc<Policy>], retirements: &[Arc<Retirement>]) -> Value {
    let mut pools = Vec::new();
    for policy in policies {
        let key = &policy.meta.key;
        for pool in &policy.status.pools {
            pools.push(joined([
                json!(pool),
                json!({"namespace": key.namespace, "policy": key.name}),
            ]));
        }
    }
    let mut instances = Vec::new();
    for stored in retirements {
        let key = &stored.meta.key;
        let names = json!({"namespace": key.namespace, "instance": key.name});
        instances.push(match &stored.record {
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
        });
    }
    json!({"pools": pools, "retirements": instances})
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

/// A line of a table, and the notes that go under it.
struct Row<const N: usize> {
    cells: [String; N],
    notes: Vec<String>,
}

fn table<const N: usize>(head: [&str; N], mut rows: Vec<Row<N>>, empty: &str) -> String {
    if rows.is_empty() {
        return format!("{empty}\n");
    }
    rows.insert(
        0,
        Row {
            cells: head.map(str::to_owned),
            notes: Vec::new(),
        },
    );
    let mut widths = [0; N];
    for row in &mut rows {
        for (cell, width) in row.cells.iter_mut().zip(&mut widths) {
            *cell = line(cell, 100);
            *width = cell.chars().count().max(*width);
        }
    }
    let mut text = String::new();
    for row in rows {
        let cells: Vec<String> = row
            .cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        text += &format!("{}\n", cells.join("  ").trim_end());
        for note in row.notes {
            text += &format!("    {}\n", line(&note, 600));
        }
    }
    text
}

fn as_text(policies: &[Arc<Policy>], retirements: &[Arc<Retirement>]) -> String {
    let mut pools = Vec::new();
    for policy in policies {
        for pool in &policy.status.pools {
            pools.push(pool_row(policy, pool));
        }
    }
    let mut drains = Vec::new();
    for stored in retirements {
        match &stored.record {
            Ok(record)
                if record.is_finished()
                    && !record.status.outages.iter().any(Outage::is_confirmed) => {}
            Ok(record) => drains.push(drain_row(&stored.meta.key, record)),
            Err(unreadable) => drains.push(unreadable_row(&stored.meta.key, unreadable)),
        }
    }
    let pools = table(
        [
            "POOL",
            "CLUSTER",
            "MEMBERS",
            "PAIRS",
            "PROTECTED",
            "ROLLOUT",
            "FREE PLACES",
        ],
        pools,
        "No PoolPolicy reports a pool.",
    );
    let drains = table(
        ["INSTANCE", "NODE", "CAUSE", "PHASE", "PODS", "DEADLINE"],
        drains,
        "No instance is leaving.",
    );
    format!("{pools}\n{drains}")
}

fn pool_row(policy: &Policy, pool: &PoolReport) -> Row<7> {
    let mut notes: Vec<String> = pool
        .problems()
        .map(|problem| format!("{}: {}", problem.reason, problem.message))
        .collect();
    let protected = if notes.is_empty() { "yes" } else { "NO" };
    notes.extend(
        pool.warnings()
            .map(|warning| format!("{}: {}", warning.reason, warning.message)),
    );
    if let Some(rollout) = &pool.rollout
        && !rollout.message.is_empty()
    {
        notes.push(format!("rollout: {}", rollout.message));
    }
    if let Some(receipt) = pool
        .rollout
        .as_ref()
        .and_then(|rollout| rollout.receipt.as_ref())
    {
        let which = if receipt.ended_at.is_some() {
            "last rollout"
        } else {
            "rollout so far"
        };
        notes.push(format!("{which}: {}", receipt.total));
    }
    notes.extend(pool.disruption.iter().flat_map(DisruptionReport::notes));
    let rollout = pool.rollout.as_ref().map(|rollout| match &rollout.phase {
        RolloutPhase::Done | RolloutPhase::Unknown => rollout.phase.to_string(),
        phase => format!(
            "{phase} {}/{} ({}%)",
            rollout.up_to_date, rollout.instances, rollout.percent
        ),
    });
    let cells = [
        policy.meta.key.sibling(&pool.name).to_string(),
        pool.cluster.clone(),
        pool.members.to_string(),
        pool.pairs.to_string(),
        protected.into(),
        or_dash(rollout),
        or_dash(
            pool.disruption
                .as_ref()
                .and_then(|report| Some(format!("{} of {}", report.free_places?, report.places?))),
        ),
    ];
    Row { cells, notes }
}

fn drain_row(key: &Key, Record { spec, status }: &Record) -> Row<6> {
    let mut notes: Vec<String> = status
        .blockers
        .iter()
        .map(|blocker| format!("pod {}: {}", blocker.pod, blocker.reason))
        .collect();
    if notes.is_empty() && !status.message.is_empty() {
        notes.push(status.message.clone());
    }
    notes.extend(
        status
            .unready_pods
            .iter()
            .map(|pod| format!("pod {pod} has moved, and is not Ready")),
    );
    for outage in status.outages.iter().filter(|outage| outage.is_confirmed()) {
        let Outage {
            namespace,
            workload,
            since,
            ..
        } = outage;
        notes.push(format!(
            "{workload} in {namespace} has had no Ready pod since {}",
            since.whole_seconds()
        ));
    }
    notes.extend(status.receipt.map(|receipt| format!("so far: {receipt}")));
    notes.extend(spec.reason.iter().map(|reason| format!("reason: {reason}")));
    let cells = [
        key.to_string(),
        or_dash(status.node.as_ref()),
        or_dash(status.cause.map(|cause| format!("{cause:?}"))),
        format!("{:?}", status.phase),
        or_dash(status.pods_remaining),
        or_dash(status.deadline.map(Time::whole_seconds)),
    ];
    Row { cells, notes }
}

fn unreadable_row(key: &Key, unreadable: &UnreadableRecord) -> Row<6> {
    let status = &unreadable.status;
    let word = |name: &str| or_dash(status[name].as_str());
    let cells = [
        key.to_string(),
        word("node"),
        word("cause"),
        word("phase"),
        or_dash(status["podsRemaining"].as_i64()),
        word("deadline"),
    ];
    Row {
        cells,
        notes: vec![format!(
            "this version cannot read it, and leaves it alone: {}",
            unreadable.error
        )],
    }
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
