//! `poolwarden release`: marks every policy as released, then runs the agent's own loops until nothing of ours is left.
//! A running agent does the same work at the same time, and every step can be repeated.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;

use super::connect;
use super::flags::ReleaseArgs;
use super::output;
use crate::agent::Agent;
use crate::agent::config::Config;
use crate::agent::leftovers::leftovers;
use crate::k8s::kubeconfig::Choice;
use crate::k8s::management::Management;
use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::api::policy::Settings;
use crate::model::failure::Fallible;
use crate::model::target::Target;
use crate::plan::retire::record;
use crate::runtime::Priority;
use crate::telemetry::logs;

pub async fn release(cluster: &Choice, args: ReleaseArgs) -> anyhow::Result<()> {
    logs::init(tracing::Level::INFO, logs::Format::Text);
    let connection = connect::kubernetes(cluster, &args.reach.nth, false).await?;
    let sdk = connection.aws(&args.reach).await?;
    let management =
        Management::open(connection.api.clone(), connection.share(&args.reach)).await?;
    management.listed().await?;
    if args.reach.standalone {
        mark_released(&management, Settings::replaces_unasked).await?;
        withdraw_choices(&management).await?;
    } else {
        mark_released(&management, |_| true).await?;
    }
    let agent = Agent::start(
        Config {
            is_releasing: true,
            // Or a running agent and this one would each write their own into the status.
            lease: management
                .policies
                .all()
                .iter()
                .find_map(|policy| policy.status.lease_key()),
            ..connection.config(&args.reach, Duration::from_secs(5))
        },
        management,
        sdk,
        Arc::default(),
    );
    agent.lead(Vec::new());
    let until = tokio::time::Instant::now() + args.timeout;
    loop {
        // A deleted order can leave AWS's advice behind, in a record of its own.
        if args.reach.standalone {
            withdraw_choices(&agent.state.management).await?;
        }
        let left = leftovers(&agent.state);
        if left.is_empty() {
            agent.wind_up().await;
            let mut policies = agent.state.management.policies.all().into_iter();
            if args.reach.standalone {
                output::say("Released: no Node has a mark of ours.")?;
            }
            if !args.reach.standalone || policies.any(|policy| policy.meta.has(names::RELEASED)) {
                output::say(format!(
                    "Released. To resume, remove the annotation {} from each PoolPolicy.",
                    names::RELEASED
                ))?;
            }
            return Ok(());
        }
        if tokio::time::Instant::now() >= until {
            let (count, named) = (left.len(), left[..left.len().min(10)].join(", "));
            bail!(
                "{count} objects are not released yet ({named}); unpause their clusters, or let their drains end, and run this again"
            );
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

async fn withdraw_choices(management: &Management) -> Fallible {
    for stored in management.retirements.all() {
        if stored
            .record
            .as_ref()
            .is_ok_and(record::is_deleted_by_release)
        {
            management
                .write(
                    &ObjectWrite::Delete(Target::Retirement, stored.meta.clone()),
                    Priority::First,
                )
                .await?;
        }
    }
    Ok(())
}

async fn mark_released(management: &Management, is_meant: fn(&Settings) -> bool) -> Fallible {
    for policy in management
        .policies
        .all()
        .iter()
        .filter(|policy| is_meant(&policy.settings))
    {
        if let Some(edit) = policy.meta.edit().set(names::RELEASED, "true").needed() {
            management
                .write(&ObjectWrite::Edit(Target::Policy, edit), Priority::First)
                .await?;
        }
    }
    Ok(())
}
