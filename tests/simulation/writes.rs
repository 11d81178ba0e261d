//! The agent's writes, as calls to the lab's AWS simulator.

use crate::rudeness::Action;
use lab::aws::World;
use poolwarden::internals::{
    AwsWrite, Class, Failure, Fallible, HeldInstances, Labels, LaunchData, Provision,
};
use serde_json::{Value, json};

pub fn ask(world: &mut World, service: &str, action: &str, params: Value) -> Fallible<Value> {
    world.try_call(service, action, params).map_err(|refusal| {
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

fn launch_data(data: &LaunchData) -> Value {
    let tags = json!([{"ResourceType": "instance", "Tag": tag_list(&data.instance_tags)}]);
    json!({"ImageId": data.build.image, "InstanceType": data.build.instance_type, "SecurityGroupId": data.security_groups, "TagSpecification": tags})
}

fn provision(world: &mut World, write: &Provision) -> Fallible<Value> {
    let (service, action, mut params) = match write {
        Provision::AddVersion {
            template,
            after,
            data,
        } => (
            "ec2",
            "CreateLaunchTemplateVersion",
            json!({
                "LaunchTemplateId": template,
                "LaunchTemplateData": launch_data(data),
                "ClientToken": format!("{after} {:?}", data.instance_tags),
            }),
        ),
        Provision::RenewUserData {
            template,
            after,
            instance_tags,
            ..
        } => (
            "ec2",
            "CreateLaunchTemplateVersion",
            json!({
                "LaunchTemplateId": template,
                "SourceVersion": after.to_string(),
                "LaunchTemplateData": {"TagSpecification": [{"ResourceType": "instance", "Tag": tag_list(instance_tags)}]},
                "ClientToken": format!("{after} renewed {instance_tags:?}"),
            }),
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
        Provision::SetProtection { protection, .. } => (
            "autoscaling",
            "UpdateAutoScalingGroup",
            json!({"DeletionProtection": protection.as_str()}),
        ),
        Provision::StartRefresh { .. } => ("autoscaling", "StartInstanceRefresh", json!({})),
        Provision::CancelRefresh { held, .. } => (
            "autoscaling",
            "CancelInstanceRefresh",
            json!({"WaitForTransitioningInstances": (*held == HeldInstances::Await).to_string()}),
        ),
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
    params["AutoScalingGroupName"] = match write {
        Provision::Resize { group, .. } | Provision::SetProtection { group, .. } => group.as_str(),
        _ => "web",
    }
    .into();
    ask(world, service, action, params)
}

pub fn apply(world: &mut World, write: &AwsWrite) -> Fallible<Value> {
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

pub fn action_of(write: &AwsWrite) -> Action {
    match write {
        AwsWrite::Heartbeat(_) => Action::Heartbeat,
        AwsWrite::Complete(..) => Action::Complete,
        AwsWrite::Terminate { .. } => Action::Terminate,
        AwsWrite::Provision(write) => match **write {
            Provision::StartRefresh { .. } => Action::StartRefresh,
            Provision::CancelRefresh { .. } => Action::CancelRefresh,
            Provision::AddVersion { .. } | Provision::RenewUserData { .. } => Action::AddVersion,
            Provision::Tag { .. } | Provision::TagGroup { .. } => Action::Tag,
            _ => Action::Other,
        },
        AwsWrite::PutHook { .. } | AwsWrite::DeleteHook { .. } => Action::Other,
    }
}
