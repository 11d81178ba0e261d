//! `poolwarden retire`: writes the Retirement that orders a drain.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, bail};
use serde_json::json;
use tokio::sync::Notify;

use super::connect;
use super::find::{Subject, find};
use super::flags::RetireArgs;
use super::follow::follow;
use super::output::{self, Reader};
use crate::k8s::api::{Api, Filter, Request, Verb};
use crate::k8s::kinds;
use crate::k8s::kubeconfig::Choice;
use crate::k8s::store::Object;
use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::api::retirement::{Phase, Spec};
use crate::model::facts::objects::{Retirement, UnreadableRecord};
use crate::model::failure::{Class, Failure, Fallible, unless_gone};
use crate::model::ids::Key;
use crate::model::text::{brief, line};
use crate::runtime::Priority;

/// A flag that is not given leaves an earlier order as it is.
async fn order(api: &Api, key: &Key, watch_filter: Option<String>, args: &RetireArgs) -> Fallible {
    let spec = Spec {
        requested_by: api.username().await.map(|name| line(&name, 250)),
        reason: args.reason.clone(),
        force: args.force,
        replace_first: args.replace_first,
        ..Spec::default()
    };
    let existing = api
        .get(kinds::RETIREMENT, key)
        .await?
        .map(|raw| Retirement::read(&raw));
    let request = match existing {
        Some(Retirement {
            record: Err(unreadable),
            ..
        }) => return Err(cannot_read(key, &unreadable)),
        Some(open) if open.open_record().is_some() => {
            Request::merge(kinds::RETIREMENT, &open.meta, json!({"spec": spec}))
        }
        finished => {
            if let Some(finished) = finished {
                unless_gone(
                    api.send(
                        &Request::delete(kinds::RETIREMENT, &finished.meta),
                        Priority::First,
                    )
                    .await,
                )?;
            }
            let mut labels =
                BTreeMap::from_iter(watch_filter.map(|value| (capi::WATCH_FILTER, value)));
            labels.insert(names::ORIGIN, format!("{:?}", spec.origin));
            Request::new(
                Verb::Create,
                kinds::RETIREMENT,
                key,
                json!({"metadata": {"name": key.name, "labels": labels}, "spec": spec}),
            )
        }
    };
    api.send(&request, Priority::First).await.map(drop)
}

fn cannot_read(key: &Key, unreadable: &UnreadableRecord) -> Failure {
    let problem = format!(
        "this version cannot read the Retirement {key} ({})",
        unreadable.error
    );
    Failure::new(Class::Invalid, problem).with_fix("use the version that wrote it, or delete it")
}

pub async fn retire(cluster: &Choice, args: RetireArgs) -> anyhow::Result<()> {
    let connection = connect::kubernetes(cluster, &Default::default(), false).await?;
    // Older CRDs would drop these fields, and the order would be carried out as a plain one.
    if args.force || args.replace_first {
        connection.check_crds().await?;
    }
    let mut matches = find(
        &connection,
        &Subject::parse(&args.target),
        args.namespace.as_ref(),
        args.standalone,
    )
    .await?;
    if matches.len() > 1 {
        let all: Vec<String> = matches.keys().map(ToString::to_string).collect();
        bail!(
            "{} matches {}; give the instance's id and --namespace",
            brief(&args.target),
            all.join(", ")
        );
    }
    let (instance, watch_filter) = matches.pop_first().with_context(|| {
        format!(
            "no Node, Machine or pool has {}; check the name, or give the instance's id and --namespace",
            brief(&args.target)
        )
    })?;
    order(&connection.api, &instance.retirement(), watch_filter, &args).await?;
    let condition = if args.replace_first {
        " while it is Queued"
    } else {
        ""
    };
    output::say(format!(
        "Retiring {instance}. To call it off{condition}: kubectl -n {} delete retirement {}{}",
        instance.namespace,
        instance.id,
        cluster.as_flags()
    ))?;
    if args.wait {
        tokio::time::timeout(args.timeout, wait(&connection.api, &instance.retirement()))
            .await
            .context("it has not ended yet, and goes on")??;
    }
    Ok(())
}

async fn wait(api: &Api, key: &Key) -> anyhow::Result<()> {
    let changed = Arc::new(Notify::new());
    let (store, _watch) =
        follow::<Retirement>(api, kinds::RETIREMENT, Filter::only(key), &changed).await?;
    let (mut shown, mut reader) = (String::new(), Reader::Present);
    loop {
        let stored = store.get(key).context("the Retirement was deleted")?;
        let status = &stored
            .record
            .as_ref()
            .map_err(|unreadable| cannot_read(key, unreadable))?
            .status;
        let message = if status.message.is_empty() {
            "waiting for the agent"
        } else {
            &status.message
        };
        let progress = line(&format!("{:?}: {message}", status.phase), 400);
        if matches!(status.phase, Phase::Cancelled | Phase::Rejected) {
            bail!(progress);
        }
        if let (Phase::Completed, Some(receipt)) = (status.phase, status.receipt) {
            output::say(receipt)?;
        }
        if progress != shown {
            reader = output::print(format!("{progress}\n"))?;
            shown = progress;
        }
        if status.phase == Phase::Completed {
            return Ok(());
        }
        output::ensure_read(&reader)?;
        changed.notified().await;
    }
}
