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
use crate::k8s::kinds::{self, Kind};
use crate::k8s::store::{Object, Store};
use crate::model::api::policy_status::RolloutPhase;
use crate::model::facts::objects::{Policy, Retirement};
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
    let with = |mut base: Value, more: Value| {
        more.as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| base[name] = value.clone());
        base
    };
    let pools = policies.iter().flat_map(|policy| {
        policy.status.pools.iter().map(|pool| {
            with(
                json!(pool),
                json!({"namespace": policy.meta.key.namespace, "policy": policy.meta.key.name}),
            )
        })
    });
    let retirements = retirements.iter().map(|stored| {
        with(
            with(json!(stored.record.spec), json!(stored.record.status)),
            json!({"namespace": stored.meta.key.namespace, "instance": stored.meta.key.name}),
        )
    });
    json!({"pools": pools.collect::<Vec<_>>(), "retirements": retirements.collect::<Vec<_>>()})
}

/// Each row has its cells, and the notes that go under it.
fn table<const N: usize>(
    head: [&str; N],
    rows: Vec<([String; N], Vec<String>)>,
    empty: &str,
) -> String {
    if rows.is_empty() {
        return format!("{empty}\n");
    }
    let rows: Vec<_> = [(head.map(str::to_owned), Vec::new())]
        .into_iter()
        .chain(rows)
        .map(|(cells, notes)| (cells.map(|cell| line(&cell, 100)), notes))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|(cells, _)| cells[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let print = |(cells, notes): &([String; N], Vec<String>)| {
        let cells: Vec<String> = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        notes.iter().fold(
            format!("{}\n", cells.join("  ").trim_end()),
            |text, note| format!("{text}    {}\n", line(note, 400)),
        )
    };
    rows.iter().map(print).collect()
}

fn as_text(policies: &[Arc<Policy>], retirements: &[Arc<Retirement>]) -> String {
    let pools = policies.iter().flat_map(|policy| {
        policy.status.pools.iter().map(|pool| {
            let mut notes: Vec<String> = pool
                .problems()
                .map(|problem| format!("{}: {}", problem.reason, problem.message))
                .collect();
            let protected = if notes.is_empty() { "yes" } else { "NO" };
            notes.extend(
                pool.rollout
                    .iter()
                    .filter(|rollout| !rollout.message.is_empty())
                    .map(|rollout| format!("rollout: {}", rollout.message)),
            );
            let rollout =
                pool.rollout
                    .as_ref()
                    .map_or("-".to_owned(), |rollout| match rollout.phase {
                        RolloutPhase::Done | RolloutPhase::Unknown => {
                            format!("{:?}", rollout.phase)
                        }
                        phase => format!(
                            "{phase:?} {}/{} ({}%)",
                            rollout.up_to_date, rollout.instances, rollout.percent
                        ),
                    });
            (
                [
                    policy.meta.key.sibling(&pool.name).to_string(),
                    pool.cluster.clone(),
                    pool.members.to_string(),
                    pool.pairs.to_string(),
                    protected.into(),
                    rollout,
                ],
                notes,
            )
        })
    });
    let drains = retirements
        .iter()
        .filter(|stored| !stored.record.is_finished())
        .map(|stored| {
            let (status, or_dash) = (&stored.record.status, |text: Option<String>| {
                text.unwrap_or_else(|| "-".into())
            });
            let blockers = status
                .blockers
                .iter()
                .map(|blocker| format!("pod {}: {}", blocker.pod, blocker.reason));
            let notes = [status.message.clone()]
                .into_iter()
                .filter(|message| status.blockers.is_empty() && !message.is_empty())
                .chain(blockers)
                .collect();
            let cells = [
                stored.meta.key.to_string(),
                or_dash(status.node.clone()),
                or_dash(status.cause.map(|cause| format!("{cause:?}"))),
                format!("{:?}", status.phase),
                or_dash(status.pods_remaining.map(|count| count.to_string())),
                or_dash(
                    status
                        .deadline
                        .map(|deadline| Time(deadline.0 / 1000 * 1000).to_string()),
                ),
            ];
            (cells, notes)
        });
    let pools = table(
        [
            "POOL",
            "CLUSTER",
            "MEMBERS",
            "PAIRS",
            "PROTECTED",
            "ROLLOUT",
        ],
        pools.collect(),
        "No PoolPolicy reports a pool.",
    );
    format!(
        "{pools}\n{}",
        table(
            ["INSTANCE", "NODE", "CAUSE", "PHASE", "PODS", "DEADLINE"],
            drains.collect(),
            "No instance is leaving."
        )
    )
}
