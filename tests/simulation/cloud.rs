//! The agent's way to the lab's AWS simulator, without HTTP or the SDK.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use lab::QUEUE;
use lab::aws::{self, Call, Place, REGION, World};
use lab::kube::items;
use poolwarden::internals::names::capa;
use poolwarden::internals::{
    Account, AwsIdentity, AwsWrite, Class, Cloud, Failure, Fallible, Found, Group, GroupMember,
    Hook, HookResult, ImageQuery, Instance, InstanceId, InstanceState, LATEST, Labels, LaunchData,
    Lifecycle, Message, NodeGroup, Provision, Query, Queue, QueueAddress, Refresh, RefreshState,
    Shape, Template, TemplateRef, TemplateVersion, Time, Transition, secs,
};
use serde_json::{Value, json};

use crate::Shared;
use crate::faults::{Link, call};
use crate::store::text;

/// How old a stale read can be.
const STALEST: i64 = 2000;

type Groups = Vec<(Group, Fallible<Vec<GroupMember>>)>;

#[derive(Clone)]
pub struct Fake {
    sim: Shared,
    address: QueueAddress,
    last_groups: Arc<parking_lot::Mutex<(i64, Vec<String>, Groups)>>,
}

fn ask(world: &mut World, service: &str, action: &str, params: Value) -> Fallible<Value> {
    let call = Call {
        at: world.now,
        key: String::new(),
        place: Place::default(),
        service: service.into(),
        action: action.into(),
        params,
        error: None,
    };
    world.answer(&call).map_err(|refusal| {
        let gone = ["No active", "No Lifecycle", "not found"]
            .iter()
            .any(|text| refusal.message.contains(text))
            || refusal.code.contains("NotFound");
        Failure::new(
            if gone {
                Class::Gone
            } else if refusal.code.contains("InProgress") {
                Class::Conflict
            } else {
                Class::Invalid
            },
            refusal.message,
        )
    })
}

fn tag_list(tags: &Labels) -> Value {
    tags.iter()
        .map(|(key, value)| json!({"Key": key, "Value": value, "ResourceId": "web"}))
        .collect()
}

fn group(world: &World, group: &aws::Group) -> (Group, Fallible<Vec<GroupMember>>) {
    let listing = |instance: &aws::Instance| GroupMember {
        id: InstanceId::parse(&instance.id).unwrap(),
        zone: instance.zone.clone(),
        lifecycle: Lifecycle::parse(instance.lifecycle),
        healthy: instance.unhealthy_since.is_none(),
        template: instance
            .template
            .as_ref()
            .map(|(id, version, _)| TemplateRef {
                id: id.clone(),
                version: version.to_string(),
            }),
    };
    let template = group
        .settings
        .get("LaunchTemplate")
        .map(|used| TemplateRef {
            id: text(&used["LaunchTemplateId"]).into(),
            version: LATEST.into(),
        });
    let described = Group {
        name: group.name.clone(),
        arn: group.place.arn("autoscaling", &group.name),
        min: group.min as i32,
        max: group.max as i32,
        desired: group.desired as i32,
        tags: group.tags.clone(),
        deleting: group.deleting,
        shape: Shape {
            template,
            subnets: ["subnet-1".to_owned()].into(),
            cooldown: 300,
            warmup: 300,
            ..Shape::default()
        },
        suspended: group.suspended.clone(),
    };
    (
        described,
        Ok(world
            .instances
            .values()
            .filter(|instance| instance.is_in(group))
            .map(listing)
            .collect()),
    )
}

fn launch_data(data: &LaunchData) -> Value {
    let tags = json!([{"ResourceType": "instance", "Tag": tag_list(&data.instance_tags)}]);
    json!({"ImageId": data.build.image, "InstanceType": data.build.instance_type, "SecurityGroupId": data.security_groups, "TagSpecification": tags})
}

fn provision(world: &mut World, write: &Provision) -> Fallible<Value> {
    let (service, action, mut params) = match write {
        Provision::AddVersion { template, data, .. } => (
            "ec2",
            "CreateLaunchTemplateVersion",
            json!({"LaunchTemplateId": template, "LaunchTemplateData": launch_data(data)}),
        ),
        Provision::DeleteVersions { template, numbers } => (
            "ec2",
            "DeleteLaunchTemplateVersions",
            json!({"LaunchTemplateId": template, "LaunchTemplateVersion": Vec::from_iter(numbers.iter().map(i64::to_string))}),
        ),
        Provision::Resize { sizes, .. } => (
            "autoscaling",
            "UpdateAutoScalingGroup",
            json!({"MinSize": sizes.min, "MaxSize": sizes.max, "DesiredCapacity": sizes.desired}),
        ),
        Provision::StartRefresh { .. } => ("autoscaling", "StartInstanceRefresh", json!({})),
        Provision::CancelRefresh { .. } => ("autoscaling", "CancelInstanceRefresh", json!({})),
        Provision::TagGroup { change, .. } => {
            world
                .group("web")
                .tags
                .retain(|key, _| !change.remove.contains(key));
            (
                "autoscaling",
                "CreateOrUpdateTags",
                json!({"Tags": tag_list(&change.set)}),
            )
        }
        Provision::Tag { then, change, .. } => {
            ask(
                world,
                "ec2",
                "DeleteTags",
                json!({"ResourceId": then, "Tag": Vec::from_iter(change.remove.iter().map(|key| json!({"Key": key})))}),
            )?;
            (
                "ec2",
                "CreateTags",
                json!({"ResourceId": then, "Tag": tag_list(&change.set)}),
            )
        }
        other => panic!("no scenario calls for: {other}"),
    };
    params["AutoScalingGroupName"] = "web".into();
    ask(world, service, action, params)
}

fn apply(world: &mut World, write: &AwsWrite) -> Fallible<Value> {
    let (action, params) = match write {
        AwsWrite::Heartbeat(action) | AwsWrite::Complete(action, _) => {
            let result = if let AwsWrite::Complete(_, result) = write {
                Some(result.as_str())
            } else {
                None
            };
            let params = json!({"AutoScalingGroupName": &*action.group, "LifecycleHookName": action.hook, "InstanceId": action.instance.as_str(), "LifecycleActionResult": result});
            ("CompleteLifecycleAction", params)
        }
        AwsWrite::Terminate {
            instance,
            lower_capacity,
        } => (
            "TerminateInstanceInAutoScalingGroup",
            json!({"InstanceId": instance.as_str(), "ShouldDecrementDesiredCapacity": lower_capacity.to_string()}),
        ),
        AwsWrite::PutHook { group, hook, .. } => {
            let (transition, timeout, result) = (
                hook.transition.as_str(),
                hook.timeout.whole_seconds(),
                hook.default_result.as_str(),
            );
            (
                "PutLifecycleHook",
                json!({"AutoScalingGroupName": group, "LifecycleHookName": hook.name, "LifecycleTransition": transition, "HeartbeatTimeout": timeout, "DefaultResult": result}),
            )
        }
        AwsWrite::DeleteHook { group, name } => (
            "DeleteLifecycleHook",
            json!({"AutoScalingGroupName": group, "LifecycleHookName": name}),
        ),
        AwsWrite::Provision(write) => return provision(world, write),
    };
    ask(world, "autoscaling", action, params)
}

impl Fake {
    pub fn new(sim: Shared) -> Self {
        Self {
            sim,
            address: format!("http://sqs/1/{QUEUE}").parse().unwrap(),
            last_groups: Arc::default(),
        }
    }

    async fn read<T>(&self, look: impl FnOnce(&mut World) -> T) -> Fallible<T> {
        call(&self.sim, Link::Aws, false, |sim| Ok(look(&mut sim.aws))).await
    }
}

#[async_trait]
impl Cloud for Fake {
    async fn account(&self, _: &AwsIdentity) -> Arc<dyn Account> {
        Arc::new(self.clone())
    }

    fn default_region(&self) -> Option<String> {
        Some(REGION.into())
    }
}

#[async_trait]
impl Account for Fake {
    fn id(&self) -> Option<String> {
        Some(aws::ACCOUNT.into())
    }

    async fn groups(&self, names: &[String]) -> Fallible<Groups> {
        call(&self.sim, Link::Aws, false, |sim| {
            let (world, mut last) = (&sim.aws, self.last_groups.lock());
            if last.1 != names
                || world.now - last.0 > STALEST
                || sim.random.f64() >= sim.faults.stale
            {
                let named = world
                    .groups
                    .iter()
                    .filter(|known| names.contains(&known.name));
                *last = (
                    world.now,
                    names.to_vec(),
                    named.map(|known| group(world, known)).collect(),
                );
            }
            Ok(last.2.clone())
        })
        .await
    }

    async fn hooks(&self, group: &str) -> Fallible<Vec<Hook>> {
        let hook = |(name, hook): (&String, &aws::Hook)| Hook {
            name: name.clone(),
            transition: Transition::parse(&hook.transition).unwrap(),
            timeout: secs(hook.timeout_seconds),
            default_result: HookResult::parse(&hook.default_result).unwrap(),
            target: None,
            role: None,
            metadata: None,
            heard: false,
        };
        self.read(|world| world.group(group).hooks.iter().map(hook).collect())
            .await
    }

    async fn instances(&self, ids: &[InstanceId]) -> Fallible<Vec<(InstanceId, Instance)>> {
        let describe = |known: &aws::Instance| Instance {
            state: InstanceState::parse(known.power).unwrap(),
            launched: Time(known.launched),
            instance_type: "m5.large".into(),
            image: known
                .template
                .as_ref()
                .map(|(.., data)| text(&data["ImageId"]).into()),
            interruptible: known.spot,
            tags: known.tags.clone(),
            ..Instance::default()
        };
        self.read(|world| {
            let visible = |id: &InstanceId| {
                world
                    .instances
                    .get(id.as_str())
                    .filter(|known| known.launched + world.ec2_lag <= world.now)
            };
            ids.iter()
                .filter_map(|id| Some((id.clone(), describe(visible(id)?))))
                .collect()
        })
        .await
    }

    async fn refreshes(&self, group: &str) -> Fallible<Vec<Refresh>> {
        let refresh = |known: &aws::Refresh| {
            let state = match known.status.as_str() {
                "Successful" => RefreshState::Succeeded,
                "Cancelling" => RefreshState::Stopping,
                "Cancelled" => RefreshState::Cancelled,
                _ => RefreshState::Running,
            };
            Refresh {
                id: known.id.clone(),
                state,
                started: Time(known.started),
                reason: String::new(),
                version: None,
            }
        };
        self.read(|world| world.group(group).refreshes.iter().map(refresh).collect())
            .await
    }

    async fn template(
        &self,
        name: &str,
        _: Option<&Template>,
        _: i64,
    ) -> Fallible<Option<Template>> {
        let version = |(number, version): (&usize, &aws::TemplateVersion)| {
            let data = &version.data;
            let tags: Labels = items(&data["TagSpecification"][0]["Tag"])
                .iter()
                .map(|tag| (text(&tag["Key"]).into(), text(&tag["Value"]).into()))
                .collect();
            let described = TemplateVersion {
                number: *number as i64,
                is_default: *number == 1,
                created: Time(version.created),
                image: Some(text(&data["ImageId"]).into()),
                instance_type: Some("m5.large".into()),
                security_groups: items(&data["SecurityGroupId"])
                    .iter()
                    .map(|id| text(id).into())
                    .collect(),
                user_data_hash: tags.get(capa::BOOTSTRAP_HASH).cloned().unwrap_or_default(),
                tags,
                ..TemplateVersion::default()
            };
            (described.number, described)
        };
        self.read(|world| {
            let known = world
                .templates
                .iter()
                .find(|template| template.name == name)?;
            let mut older: std::collections::BTreeMap<_, _> =
                known.versions.iter().map(version).collect();
            Some(Template {
                id: known.id.clone(),
                latest: older.pop_last()?.1,
                older,
            })
        })
        .await
    }

    async fn look_up(&self, query: &Query) -> Fallible<Found> {
        let ImageQuery::Id(image) = &query.image else {
            panic!("every scenario names its image")
        };
        Ok(Found {
            image: image.clone(),
            ..Found::default()
        })
    }

    async fn write(&self, write: &AwsWrite) -> Fallible {
        call(&self.sim, Link::Aws, true, |sim| {
            sim.wrote(format_args!(
                "{}",
                poolwarden::internals::Action::Aws(write.clone())
            ));
            sim.check_aws_write(write);
            apply(&mut sim.aws, write).map(|_| sim.aws.tick())
        })
        .await
    }

    async fn tagged(&self, _: Option<&str>) -> Fallible<Vec<(InstanceId, Instance)>> {
        panic!("no scenario is standalone")
    }

    async fn group_members(&self, _: &[InstanceId]) -> Fallible<Vec<(String, GroupMember)>> {
        panic!("no scenario is standalone")
    }

    async fn node_group(&self, _: &str, _: &str) -> Fallible<NodeGroup> {
        panic!("no scenario has a managed pool")
    }

    async fn updates(&self, _: &str, _: &str, _: &[Refresh]) -> Fallible<Vec<Refresh>> {
        panic!("no scenario has a managed pool")
    }
}

#[async_trait]
impl Queue for Fake {
    fn address(&self) -> &QueueAddress {
        &self.address
    }

    async fn has_dead_letter_queue(&self) -> Fallible<bool> {
        Ok(false)
    }

    async fn receive(&self) -> Fallible<Vec<Message>> {
        let arrivals = self.sim.lock().arrivals.clone();
        if self.sim.lock().aws.queue(QUEUE).visible.is_empty() {
            let _ = tokio::time::timeout(Duration::from_secs(20), arrivals.notified()).await;
        }
        let answer = self
            .read(|world| {
                ask(
                    world,
                    "sqs",
                    "ReceiveMessage",
                    json!({"QueueUrl": QUEUE, "MaxNumberOfMessages": 10}),
                )
            })
            .await??;
        let message = |got: &Value| Message {
            id: text(&got["MessageId"]).into(),
            receipt: text(&got["ReceiptHandle"]).into(),
            body: text(&got["Body"]).into(),
            receives: text(&got["Attributes"]["ApproximateReceiveCount"])
                .parse()
                .unwrap(),
            sent: None,
        };
        Ok(items(&answer["Messages"]).iter().map(message).collect())
    }

    async fn delete(&self, receipts: &[String]) -> Fallible<Vec<String>> {
        call(&self.sim, Link::Aws, true, |sim| {
            sim.aws
                .queue(QUEUE)
                .in_flight
                .retain(|receipt, _| !receipts.contains(receipt));
            Ok(Vec::new())
        })
        .await
    }

    async fn release(&self, _: &[String]) -> Fallible<Vec<String>> {
        panic!("no scenario shares its queue")
    }
}
