//! The IAM permissions.
//!
//! A permission is tried on a resource that cannot exist: AWS then either denies the call or says so, and nothing changes.

use std::collections::BTreeMap;

use super::Findings;
use crate::agent::doctor::{PoolCheck, Usage};
use crate::aws::{Account, Cloud};
use crate::model::action::{AwsWrite, LifecycleAction};
use crate::model::api::iam::{LAUNCH_RIGHTS, loss_without};
use crate::model::api::policy::Ownership;
use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::group::DeletionProtection;
use crate::model::facts::hook::{DeclaredHook, HookResult};
use crate::model::facts::instance_status::StatusFilter;
use crate::model::facts::launch_template::{LATEST, TemplateRef};
use crate::model::facts::target_group::TargetGroup;
use crate::model::failure::{Class, Detail, Failure, Fallible};
use crate::model::ids::InstanceId;
use crate::model::provision::{HeldInstances, Provision, Sizes, TagChange};

/// Standalone mode works without any other.
const ESSENTIAL: [&str; 5] = [
    "sqs:ReceiveMessage",
    "sqs:DeleteMessage",
    "ec2:DescribeInstances",
    "autoscaling:DescribeAutoScalingInstances",
    "autoscaling:CompleteLifecycleAction",
];

pub fn judge(
    whose: &str,
    answers: Vec<Fallible>,
    usage: &Usage,
    standalone: bool,
    findings: &mut Findings,
) {
    let problems: Vec<Failure> = answers
        .into_iter()
        .filter_map(Result::err)
        .filter(|failure| {
            !matches!(
                failure.class,
                Class::Gone | Class::Invalid | Class::Conflict
            )
        })
        .collect();
    if problems.is_empty() {
        findings.ok(&format!("{whose}: no call is denied"));
    }
    let (denied, unanswered): (Vec<_>, Vec<_>) =
        problems.into_iter().partition(Failure::is_iam_denial);
    for failure in &denied {
        let Detail::IamDenial { action } = &failure.detail else {
            continue;
        };
        let action = action.as_str();
        let is_optional = standalone
            || action.starts_with("sqs:")
            || action.starts_with("elasticloadbalancing:")
            || action == "autoscaling:DescribeScalingActivities"
            || action == "ec2:DescribeInstanceStatus"
            || (action == "autoscaling:CancelInstanceRefresh" && !usage.full);
        let fails = ESSENTIAL.contains(&action) || !is_optional;
        let fix = format!(
            "allow {action} in the IAM policy; if it is allowed only for certain resources, this probe cannot tell"
        );
        findings.note(
            fails,
            &format!("{whose}: {action} is denied, so {}", loss_without(action)),
            &fix,
        );
    }
    findings.require(whose, unanswered.into_iter().next().map_or(Ok(()), Err));
}

async fn probe(
    account: &dyn Account,
    region: &str,
    usage: &Usage,
    standalone: bool,
) -> Vec<Fallible> {
    let name = format!("poolwarden-doctor-{:016x}", fastrand::u64(..));
    let (group, instance) = (
        || name.clone(),
        InstanceId::parse("i-00000000000000000").expect("a well-formed id"),
    );
    let (ids, template) = ([instance.clone()], || "lt-00000000000000000".to_owned());
    let action = LifecycleAction {
        group: group().into(),
        hook: group(),
        instance: instance.clone(),
    };
    let mut answers = vec![
        account.instances(&ids).await.map(drop),
        account.hooks(&name).await.map(drop),
        account
            .statuses(StatusFilter::SystemImpaired)
            .await
            .map(drop),
    ];
    let mut writes = vec![
        AwsWrite::Heartbeat(action.clone()),
        AwsWrite::Complete(action, HookResult::Continue),
        AwsWrite::Terminate {
            instance,
            lower_capacity: false,
        },
    ];
    let mut provisions = Vec::new();
    if standalone {
        answers.push(account.group_members(&ids).await.map(drop));
        if usage.retires {
            let named = TemplateRef {
                id: template(),
                version: LATEST.into(),
            };
            answers.push(account.template_version(&named).await.map(drop));
        }
        if usage.counts_capacity {
            answers.push(account.groups(&[group()]).await.map(drop));
            answers.push(account.refreshes(&name).await.map(drop));
        }
    } else {
        answers.extend([
            account.groups(&[group()]).await.map(drop),
            account.refreshes(&name).await.map(drop),
            account.template(&name, None, 0).await.map(drop),
        ]);
        writes.extend(
            DeclaredHook::drain()
                .validate()
                .map(|hook| AwsWrite::PutHook {
                    group: group(),
                    hook,
                    clear_target: false,
                }),
        );
        writes.push(AwsWrite::DeleteHook {
            group: group(),
            name: group(),
        });
        provisions.push(Provision::StartRefresh {
            group: group(),
            preferences: Default::default(),
        });
        provisions.push(Provision::CancelRefresh {
            group: group(),
            held: HeldInstances::Await,
        });
    }
    if !standalone || usage.counts_capacity {
        answers.push(account.unfinished_launch(&name).await.map(drop));
    }
    if usage.waits_for_load_balancers {
        let arn = format!(
            "arn:aws:elasticloadbalancing:{region}:{}:targetgroup/poolwarden-doctor/0000000000000000",
            account.id().unwrap_or("000000000000".into())
        );
        answers.push(account.target_groups().await.map(drop));
        answers.push(
            account
                .targets(&TargetGroup {
                    name: group(),
                    arn,
                    vpc: None,
                })
                .await
                .map(drop),
        );
    }
    if usage.protects_deletion && !standalone {
        provisions.push(Provision::SetProtection {
            group: group(),
            protection: DeletionProtection::None,
        });
    }
    if usage.full {
        let changes = [
            TagChange {
                set: [(group(), group())].into(),
                ..TagChange::default()
            },
            TagChange {
                remove: [group()].into(),
                ..TagChange::default()
            },
        ];
        provisions.extend(changes.clone().map(|change| Provision::TagGroup {
            group: group(),
            change,
        }));
        provisions.extend(changes.map(|change| Provision::Tag {
            first: Vec::new(),
            then: vec![ids[0].to_string()],
            change,
        }));
        provisions.extend([true, false].map(|suspended| Provision::Suspend {
            group: group(),
            processes: vec!["Launch".into()],
            suspended,
        }));
        provisions.extend([
            Provision::Resize {
                group: group(),
                sizes: Sizes {
                    min: 0,
                    max: 0,
                    desired: None,
                },
            },
            Provision::DeleteGroup {
                group: group(),
                force: false,
            },
            Provision::DeleteVersions {
                template: template(),
                numbers: vec![2],
            },
            Provision::DeleteTemplate {
                template: template(),
            },
            Provision::SetSecurityGroups {
                interface: "eni-00000000000000000".into(),
                groups: ["sg-00000000000000000".to_owned()].into(),
            },
        ]);
    }
    writes.extend(
        provisions
            .into_iter()
            .map(|write| AwsWrite::Provision(Box::new(write))),
    );
    answers
        .extend(futures::future::join_all(writes.iter().map(|write| account.write(write))).await);
    answers
}

pub async fn permissions(
    cloud: &dyn Cloud,
    accounts: &BTreeMap<AwsIdentity, Usage>,
    standalone: bool,
    findings: &mut Findings,
) {
    let mut accounts = accounts.clone();
    // With no pool selected yet, the agent's own credentials are worth checking.
    if accounts.is_empty()
        && let Some(region) = cloud.default_region()
    {
        accounts.insert(
            AwsIdentity {
                region,
                ..AwsIdentity::default()
            },
            Usage::default(),
        );
    }
    for (aws_identity, usage) in &accounts {
        judge(
            &aws_identity.to_string(),
            probe(
                cloud.account(aws_identity).await.as_ref(),
                &aws_identity.region,
                usage,
                standalone,
            )
            .await,
            usage,
            standalone,
            findings,
        );
    }
}

/// Auto Scaling tries a launch in the caller's name before it starts a refresh or changes a group.
pub async fn launch_rights(cloud: &dyn Cloud, pools: &[PoolCheck], findings: &mut Findings) {
    for pool in pools {
        let Some(launch) = &pool.launch else { continue };
        let whose = format!("pool {}", pool.key);
        let fix = format!(
            "allow {LAUNCH_RIGHTS} for its template and node role; see \"Rights for rollouts\" in docs/aws-setup.md"
        );
        match cloud
            .account(&launch.identity)
            .await
            .try_launch(&launch.template, launch.subnet.as_deref())
            .await
        {
            Ok(()) => findings.ok(&format!("{whose}: IAM allows its rollouts")),
            Err(Failure {
                detail: Detail::IamDenial { action },
                ..
            }) => {
                let is_needed = launch.ownership == Ownership::Full;
                findings.note(
                    is_needed,
                    &format!("{whose}: {action} is denied, so poolwarden can start no rollout"),
                    &fix,
                );
            }
            Err(failure) => findings.note(
                false,
                &format!(
                    "{whose}: cannot tell whether IAM allows its rollouts: {}",
                    failure.problem
                ),
                &fix,
            ),
        }
    }
}
