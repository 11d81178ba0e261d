//! The agent's way to the lab's AWS simulator, without HTTP or the SDK.

use std::sync::Arc;

use async_trait::async_trait;
use lab::QUEUE;
use lab::aws::{self, REGION, World};
use lab::kube::items;
use poolwarden::internals::names::capa;
use poolwarden::internals::{
    Account, AwsIdentity, AwsWrite, Class, Cloud, Failure, Fallible, Found, Group, GroupAnswer,
    GroupMember, Hook, HookResult, ImageQuery, Instance, InstanceId, InstanceState, InstanceStatus,
    LATEST, Labels, LaunchTry, Lifecycle, NodeGroup, Query, QueueAddress, Refresh, RefreshState,
    S3Object, ScheduledEvent, Shape, StatusFilter, TargetGroup, TargetState, Template, TemplateRef,
    TemplateVersion, Time, Transition, secs,
};

use crate::Shared;
use crate::deletions::protection_of;
use crate::faults::{Link, call, endure};
use crate::rudeness::Action;
use crate::store::text;
use crate::writes::apply;

type Groups = Vec<GroupAnswer>;

#[derive(Clone)]
pub struct Fake {
    pub sim: Shared,
    pub address: QueueAddress,
}

fn member(instance: &aws::Instance) -> GroupMember {
    GroupMember {
        id: InstanceId::parse(&instance.id).unwrap(),
        zone: instance.zone.clone(),
        lifecycle: Lifecycle::parse(instance.lifecycle),
        healthy: instance.unhealthy_since.is_none(),
        protected: instance.protected,
        weight: 1,
        template: instance
            .template
            .as_ref()
            .map(|(id, version, _)| TemplateRef {
                id: id.clone(),
                version: version.to_string(),
            }),
    }
}

/// The instances that EC2's reads have caught up with.
fn visible(world: &World) -> impl Iterator<Item = (InstanceId, Instance)> {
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
    let shown = world
        .instances
        .values()
        .filter(|known| known.launched + world.ec2_lag <= world.now);
    shown.map(move |known| (InstanceId::parse(&known.id).unwrap(), describe(known)))
}

fn group(world: &World, group: &aws::Group) -> GroupAnswer {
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
        desired_unread: None,
        untagged: Default::default(),
        tags: group.tags.clone(),
        deleting: group.deleting,
        protection: protection_of(group),
        has_warm_pool: group.warm_pool.is_some(),
        shape: Shape {
            template,
            subnets: ["subnet-1".to_owned()].into(),
            cooldown: 300,
            warmup: 300,
            ..Shape::default()
        },
        suspended: group.suspended.clone(),
        other_templates: Vec::new(),
    };
    GroupAnswer {
        group: described,
        listed: members(world, group, false),
        warm: Ok(Vec::new()),
    }
}

fn members(world: &World, group: &aws::Group, warm: bool) -> Vec<GroupMember> {
    let listed = world.instances.values().filter(|instance| {
        instance.is_in(group) && instance.lifecycle.starts_with("Warmed") == warm
    });
    listed.map(member).collect()
}

fn version((number, version): (&usize, &aws::TemplateVersion)) -> (i64, TemplateVersion) {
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
}

impl Fake {
    pub fn new(sim: Shared) -> Self {
        Self {
            sim,
            address: format!("http://sqs/1/{QUEUE}").parse().unwrap(),
        }
    }

    async fn read<T>(&self, action: Action, look: impl FnOnce(&mut World) -> T) -> Fallible<T> {
        self.meet(action).await?;
        call(&self.sim, Link::Aws, false, |sim| {
            if action == Action::Groups {
                sim.note_group_read();
            }
            Ok(look(sim.some_moment()))
        })
        .await
    }

    /// The SDK gives up on a call after three attempts of ten seconds.
    async fn meet(&self, action: Action) -> Fallible {
        let effect = self.sim.lock().rude.meets(action);
        let answer = tokio::time::timeout(std::time::Duration::from_secs(30), endure(effect)).await;
        answer.unwrap_or(Err(Failure::new(Class::Unavailable, "timed out")))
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
        let named = |world: &mut World| {
            world
                .groups
                .iter()
                .filter(|known| names.contains(&known.name))
                .map(|known| group(world, known))
                .collect()
        };
        let mut groups: Groups = self.read(Action::Groups, named).await?;
        // The warm pool is another call, and shows another moment.
        for answer in groups
            .iter_mut()
            .filter(|answer| answer.group.has_warm_pool)
        {
            let warm = |world: &mut World| {
                let group = world.group(&answer.group.name).clone();
                members(world, &group, true)
            };
            answer.warm = self.read(Action::Groups, warm).await;
        }
        Ok(groups)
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
        self.read(Action::Hooks, |world| {
            world.group(group).hooks.iter().map(hook).collect()
        })
        .await
    }

    async fn unfinished_launch(&self, group: &str) -> Fallible<Option<LaunchTry>> {
        self.read(Action::Activities, |world| {
            let held = world.members(group, "Terminating:Wait");
            let launch = world.group(group).launches.first()?.clone();
            (world.launch_status(&launch) != "Successful").then(|| LaunchTry {
                started: Time(launch.started),
                terminating_since: held
                    .iter()
                    .map(|id| Time(world.instances[id].lifecycle_since()))
                    .min(),
                failure: launch.instance.is_none().then(|| aws::NO_CAPACITY.into()),
            })
        })
        .await
    }

    async fn instances(&self, ids: &[InstanceId]) -> Fallible<Vec<(InstanceId, Instance)>> {
        self.read(Action::Instances, |world| {
            visible(world).filter(|(id, _)| ids.contains(id)).collect()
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
                ended: known.ended.map(Time),
                reason: String::new(),
                version: None,
            }
        };
        self.read(Action::Refreshes, |world| {
            world.group(group).refreshes.iter().map(refresh).collect()
        })
        .await
    }

    async fn template(
        &self,
        name: &str,
        _: Option<&Template>,
        _: i64,
    ) -> Fallible<Option<Template>> {
        self.read(Action::Template, |world| {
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

    async fn template_version(&self, named: &TemplateRef) -> Fallible<Option<TemplateVersion>> {
        self.read(Action::Template, |world| {
            let known = world
                .templates
                .iter()
                .find(|template| template.id == named.id)?;
            let mut versions = known.versions.iter().rev().map(version);
            versions
                .find(|(number, _)| named.number().is_none_or(|named| named == *number))
                .map(|(_, found)| found)
        })
        .await
    }

    async fn statuses(&self, filter: StatusFilter) -> Fallible<Vec<(InstanceId, InstanceStatus)>> {
        let event = |known: &aws::ScheduledEvent| ScheduledEvent {
            start: Time(known.not_before),
            is_closed: known.ending.is_some(),
        };
        self.read(Action::Statuses, |world| {
            let matching = world.instances.values().filter(|known| {
                known.power == "running"
                    && match filter {
                        StatusFilter::WithEvents => !known.events.is_empty(),
                        StatusFilter::SystemImpaired => known.impaired_since.is_some(),
                        StatusFilter::InstanceImpaired => false,
                    }
            });
            let status = |known: &aws::Instance| InstanceStatus {
                events: known.events.iter().map(event).collect(),
                impaired_since: known.impaired_since.map(Time),
            };
            matching
                .map(|known| (InstanceId::parse(&known.id).unwrap(), status(known)))
                .collect()
        })
        .await
    }

    async fn target_groups(&self) -> Fallible<Vec<TargetGroup>> {
        let group = |known: &aws::TargetGroup| TargetGroup {
            name: known.name.clone(),
            arn: known.name.clone(),
            vpc: None,
        };
        self.read(Action::Targets, |world| {
            world.target_groups.iter().map(group).collect()
        })
        .await
    }

    async fn targets(&self, group: &TargetGroup) -> Fallible<Vec<(InstanceId, TargetState)>> {
        let target = |(id, state): (&String, &&str)| {
            let state = if *state == "draining" {
                TargetState::Draining
            } else {
                TargetState::Serving
            };
            (InstanceId::parse(id).unwrap(), state)
        };
        self.read(Action::Targets, |world| {
            world
                .target_group(&group.name)
                .targets
                .iter()
                .map(target)
                .collect()
        })
        .await
    }

    async fn object_written(&self, _: &S3Object) -> Fallible<Option<Time>> {
        panic!("no scenario has a bucket")
    }

    async fn try_launch(&self, _: &str, _: Option<&str>) -> Fallible {
        panic!("only doctor tries a launch")
    }

    async fn look_up(&self, query: &Query, _: Option<&str>) -> Fallible<Found> {
        self.meet(Action::Lookup).await?;
        let ImageQuery::Id(image) = &query.image else {
            panic!("every scenario names its image")
        };
        Ok(Found {
            image: image.clone(),
            ..Found::default()
        })
    }

    async fn write(&self, write: &AwsWrite) -> Fallible {
        self.meet(crate::writes::action_of(write)).await?;
        let answer = call(&self.sim, Link::Aws, true, |sim| {
            sim.wrote(format_args!(
                "{}",
                poolwarden::internals::Action::Aws(write.clone())
            ));
            sim.check_aws_write(write);
            apply(&mut sim.aws, write).map(|_| sim.aws.tick())
        })
        .await;
        if let AwsWrite::Heartbeat(action) = write {
            self.sim
                .lock()
                .note_heartbeat(action.instance.as_str(), &answer);
        }
        answer
    }

    async fn tagged(&self, tag: Option<&str>) -> Fallible<Vec<(InstanceId, Instance)>> {
        let has_tag = |instance: &Instance| tag.is_none_or(|tag| instance.tags.contains_key(tag));
        self.read(Action::Tagged, |world| {
            visible(world)
                .filter(|(_, instance)| has_tag(instance))
                .collect()
        })
        .await
    }

    async fn group_members(&self, ids: &[InstanceId]) -> Fallible<Vec<(String, GroupMember)>> {
        self.read(Action::Groups, |world| {
            let known = ids.iter().filter_map(|id| world.instances.get(id.as_str()));
            known
                .filter_map(|instance| Some((instance.group.clone()?, member(instance))))
                .collect()
        })
        .await
    }

    async fn node_group(&self, _: &str, name: &str) -> Fallible<NodeGroup> {
        self.read(Action::Other, |world| {
            let found = world.node_groups.iter().find(|group| group.name == name);
            NodeGroup {
                repairs_itself: false,
                groups: found
                    .expect("every managed pool has its node group")
                    .groups
                    .clone(),
            }
        })
        .await
    }

    /// No story updates a node group.
    async fn updates(&self, _: &str, _: &str, _: &[Refresh]) -> Fallible<Vec<Refresh>> {
        self.read(Action::Refreshes, |_| Vec::new()).await
    }
}
