//! `poolwarden release`: marks every policy as released, then runs the agent's own loops until nothing of ours is left.
//! A running agent does the same work at the same time, and every step can be repeated.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;

use super::connect;
use super::flags::ReleaseArgs;
use crate::agent::Agent;
use crate::k8s::management::Management;
use crate::model::action::ObjectWrite;
use crate::model::api::names;
use crate::model::failure::Fallible;
use crate::model::target::Target;
use crate::plan::retire::record;
use crate::runtime::Priority;
use crate::telemetry::logs;

pub async fn release(args: ReleaseArgs) -> anyhow::Result<()> {
    logs::init(tracing::Level::INFO, logs::Format::Text);
    let connection = connect::kubernetes(&args.reach.nth, false).await?;
    let sdk = connection.aws(&args.reach).await?;
    let management =
        Management::open(connection.api.clone(), connection.share(&args.reach)).await?;
    management.listed().await?;
    if args.reach.standalone {
        withdraw_choices(&management).await?;
    }
    for policy in management
        .policies
        .all()
        .iter()
        .filter(|_| !args.reach.standalone)
    {
        if let Some(edit) = policy.meta.edit().set(names::RELEASED, "true").needed() {
            management
                .write(&ObjectWrite::Edit(Target::Policy, edit), Priority::First)
                .await?;
        }
    }
    let agent = Agent::start(
        connection.config(&args.reach, Duration::from_secs(5)),
        management,
        sdk,
        Arc::default(),
    );
    agent.lead(Vec::new());
    let until = tokio::time::Instant::now() + args.timeout;
    loop {
        let left = if args.reach.standalone {
            agent.marked_nodes()
        } else {
            leftovers(&agent.management)
        };
        if left.is_empty() {
            agent.wind_up().await;
            match args.reach.standalone {
                true => println!("Released: no Node has a mark of ours."),
                false => {
                    println!(
                        "Released. To resume, remove the annotation {} from each PoolPolicy.",
                        names::RELEASED
                    )
                }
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

fn leftovers(management: &Management) -> Vec<String> {
    let policies = management
        .policies
        .all()
        .into_iter()
        .filter(|policy| policy.meta.has_finalizer(names::FINALIZER));
    let machines = management
        .machines
        .all()
        .into_iter()
        .filter(|machine| machine.has_our_hooks() && management.share.includes(&machine.meta));
    let aws_machines = management
        .aws_machines
        .all()
        .into_iter()
        .filter(|aws| aws.is_ours() && management.share.includes(&aws.meta));
    let policies = policies.map(|policy| format!("PoolPolicy {}", policy.meta.key));
    let machines = machines.map(|machine| format!("Machine {}", machine.meta.key));
    policies
        .chain(machines)
        .chain(aws_machines.map(|aws| format!("AWSMachine {}", aws.meta.key)))
        .collect()
}

async fn withdraw_choices(management: &Management) -> Fallible {
    for stored in management.retirements.all() {
        if record::is_deleted_by_release(&stored.record) {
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
