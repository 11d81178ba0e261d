//! Hook definitions on both kinds of pool, and EKS managed node groups.

use lab::aws::{Effect, Fault, Hook, LAUNCHING, Place, Refusal, TERMINATING};
use lab::{CLUSTER, DRAIN_HOOK, Host, Lab, QUEUE, until};
use serde_json::{Value, json};

const READY: &str = "LifecycleHookReady";
const EKS_HOOKS: [&str; 2] = ["Launch-LC-Hook", "Terminate-LC-Hook"];

fn declared(name: &str) -> Value {
    json!({"name": name, "lifecycleTransition": TERMINATING})
}

fn names(lab: &Lab, group: &str) -> Vec<String> {
    lab.aws
        .read(|world| world.group(group).hooks.keys().cloned().collect())
}

async fn has_hooks(lab: &Lab, others: &[&str]) {
    until(&format!("the group has {others:?}"), async || {
        names(lab, "eks-web") == [&EKS_HOOKS[..], others].concat()
    })
    .await;
}

async fn declare(lab: &Lab, hooks: Value) {
    lab.kube
        .patch(
            "awsmanagedmachinepools/web",
            json!({"spec": {"lifecycleHooks": hooks}}),
        )
        .await;
}

async fn managed_pool(lab: &Lab, size: usize, spec: Value) -> Vec<Host> {
    let control_plane = json!({"eksClusterName": "eks-demo", "region": "us-east-1"});
    let metadata = json!({"name": CLUSTER, "annotations": {"cluster.x-k8s.io/paused": "true"}});
    lab.kube
        .apply(
            json!({"kind": "AWSManagedControlPlane", "metadata": metadata, "spec": control_plane}),
        )
        .await;
    lab.kube
        .set_status(
            "awsmanagedcontrolplanes/demo",
            json!({"ready": true, "initialized": true, "externalManagedControlPlane": true}),
        )
        .await;
    let reference = lab.reference(
        "controlplane.cluster.x-k8s.io",
        "AWSManagedControlPlane",
        CLUSTER,
    );
    lab.kube
        .patch(
            "clusters/demo",
            json!({"spec": {"controlPlaneRef": reference}}),
        )
        .await;
    lab.aws.change(|world| {
        world
            .add_node_group("eks-demo", "web", size)
            .hooks
            .retain(|name, _| size == 0 || name != EKS_HOOKS[0]);
        world.node_groups[0].status = "DEGRADED".into();
    });
    lab.pool_objects(CLUSTER, "AWSManagedMachinePool", "web", size, spec)
        .await;
    let hosts = lab.joined("eks-web", size).await;
    lab.aws.change(|world| {
        world
            .group("eks-web")
            .hooks
            .insert(EKS_HOOKS[0].into(), Hook::new(LAUNCHING, 1800, "CONTINUE"))
    });
    hosts
}

#[tokio::test]
async fn the_drain_hook_is_added_to_a_pool_that_declares_none_and_never_to_anothers_list() {
    let lab = Lab::start().await;
    lab.pool("listed", 0, json!({"lifecycleHooks": [declared("backup")]}))
        .await;
    lab.pool("web", 0, json!({})).await;
    lab.policy(json!({})).await;
    let _agent = lab.agent().await;

    lab.pool_condition("web", READY, "InPlace").await;
    assert_eq!(
        lab.kube.get("awsmachinepools/web").await["spec"]["lifecycleHooks"][0]["name"],
        DRAIN_HOOK
    );
    assert_eq!(
        lab.aws
            .read(|world| world.group("web").hooks[DRAIN_HOOK].clone()),
        Hook::new(TERMINATING, 900, "CONTINUE")
    );
    assert!(
        lab.pool_condition("listed", READY, "DrainHookMissing")
            .await
            .contains("- name: poolwarden-drain\n")
    );
    assert_eq!(
        lab.kube.get("awsmachinepools/listed").await["spec"]["lifecycleHooks"],
        json!([declared("backup")])
    );
    until(
        "the declared hook that an older CAPA leaves missing is made",
        async || names(&lab, "listed") == ["backup"],
    )
    .await;
    assert!(
        lab.pool_condition("web", "DrainsOnDeletion", "SharedOwnership")
            .await
            .contains("scale to zero first")
    );
}

#[tokio::test]
async fn a_tool_that_keeps_removing_the_hook_is_not_fought() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.serving(0, json!({})).await;
    for _ in 0..3 {
        until("the hook is in the spec", async || {
            lab.kube.get("awsmachinepools/web").await["spec"]["lifecycleHooks"].is_array()
        })
        .await;
        lab.kube
            .patch(
                "awsmachinepools/web",
                json!({"spec": {"lifecycleHooks": null}}),
            )
            .await;
    }
    lab.pool_condition("web", READY, "DrainHookMissing").await;
    assert!(lab.kube.get("awsmachinepools/web").await["spec"]["lifecycleHooks"].is_null());
}

#[tokio::test]
async fn a_hook_that_capa_made_is_capas_to_change_and_one_that_targets_our_queue_is_served() {
    let lab = Lab::start().await;
    let (target, role) = (
        Place::default().arn("sqs", QUEUE),
        "arn:aws:iam::111111111111:role/hooks",
    );
    let hook = lab::merged(
        declared("legacy"),
        json!({"notificationTargetARN": target, "roleARN": role}),
    );
    let hosts = lab.pool("web", 1, json!({"lifecycleHooks": [hook]})).await;
    let stale = Hook {
        target: Some(target),
        role: Some(role.into()),
        ..Hook::new(TERMINATING, 300, "ABANDON")
    };
    lab.aws
        .change(|world| world.group("web").hooks.insert("legacy".into(), stale));
    lab.policy(json!({})).await;
    let _agent = lab.agent().await;

    assert!(
        lab.pool_condition("web", READY, "Pending")
            .await
            .contains("legacy differs")
    );
    lab.scale("web", 0).await;
    assert_eq!(lab.completed(&hosts[0]).await.hook, "legacy");
    assert!(lab.aws_calls("PutLifecycleHook").is_empty());
}

#[tokio::test]
async fn a_refused_read_of_the_hooks_is_forgotten_once_one_succeeds() {
    let lab = Lab::start().await;
    lab.pool("web", 0, json!({"lifecycleHooks": [declared(DRAIN_HOOK)]}))
        .await;
    let refusal = Refusal {
        status: 403,
        code: "AccessDenied".into(),
        message: "not allowed".into(),
    };
    lab.aws.change(|world| {
        world
            .group("web")
            .hooks
            .insert(DRAIN_HOOK.into(), Hook::new(TERMINATING, 300, "ABANDON"));
        world.faults.push(Fault::new(
            "DescribeLifecycleHooks",
            Effect::Refuse(refusal),
        ));
    });
    lab.policy(json!({})).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;

    assert!(
        lab.pool_condition("web", READY, "RefusedByAWS")
            .await
            .contains("DescribeLifecycleHooks")
    );
    lab.aws.change(|world| world.faults.clear());
    assert!(
        lab.pool_condition("web", READY, "Pending")
            .await
            .contains("differs")
    );
}

#[tokio::test]
async fn a_managed_pool_gets_pairs_and_drains_and_ekss_hooks_are_left_alone() {
    let lab = Lab::start().await;
    let hosts = managed_pool(&lab, 2, json!({})).await;
    lab.policy(json!({"hooks": {"serve": ["*"], "prune": true}}))
        .await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.settled(&hosts).await;
    lab.pod("app", &hosts[0], json!({})).await;

    lab.scale_in(&hosts[0]);
    let ending = lab.completed(&hosts[0]).await;
    assert!(ending.hook == DRAIN_HOOK && ending.at >= lab.happened("exited", "app").await.at);
    lab.resyncs(3).await;
    assert!(lab.is_held(&hosts[0]));
    lab.aws
        .change(|world| world.complete_hook(&hosts[0].id, EKS_HOOKS[1]));
    lab.removed(&hosts[0]).await;

    assert_eq!(
        lab.aws_writes(),
        ["PutLifecycleHook", "CompleteLifecycleAction"]
    );
    assert!(
        lab.aws_calls("DescribeNodegroup").len() <= 3,
        "the group's name is cached"
    );
    assert!(lab.kube.get("awsmanagedmachinepools/web").await["spec"]["lifecycleHooks"].is_null());
}

#[tokio::test]
async fn declared_hooks_are_created_left_updated_and_deleted() {
    let lab = Lab::start().await;
    let full = json!({
        "name": "notify", "lifecycleTransition": LAUNCHING, "heartbeatTimeout": "2m", "defaultResult": "CONTINUE", "notificationMetadata": "<a & \"b\">",
        "notificationTargetARN": "arn:aws:sns:us-east-1:111111111111:topic", "roleARN": "arn:aws:iam::111111111111:role/hooks",
    });
    managed_pool(
        &lab,
        0,
        json!({"lifecycleHooks": [declared(DRAIN_HOOK), full]}),
    )
    .await;
    lab.aws.change(|world| {
        world
            .group("eks-web")
            .hooks
            .insert("third-party".into(), Hook::new(TERMINATING, 60, "CONTINUE"))
    });
    lab.policy(json!({})).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    let notify = || {
        lab.aws
            .read(|world| world.group("eks-web").hooks.get("notify").cloned())
    };

    // None exist.
    lab.pool_condition("web", READY, "InPlace").await;
    let text = |field: &str| full[field].as_str().map(str::to_owned);
    let expected = Hook {
        target: text("notificationTargetARN"),
        role: text("roleARN"),
        metadata: text("notificationMetadata"),
        ..Hook::new(LAUNCHING, 120, "CONTINUE")
    };
    assert_eq!(notify(), Some(expected.clone()));
    // All exist, one of them by AWS's defaults alone.
    lab.resyncs(3).await;
    assert_eq!(lab.aws_writes().len(), 2);
    // One differs: first in AWS, then in fields that an update cannot simply overwrite.
    lab.aws.change(|world| {
        world
            .group("eks-web")
            .hooks
            .get_mut("notify")
            .unwrap()
            .timeout_seconds = 60
    });
    until("it is put right", async || {
        notify().as_ref() == Some(&expected)
    })
    .await;
    assert_eq!(lab.aws_writes().len(), 3);
    declare(
        &lab,
        json!([
            declared(DRAIN_HOOK),
            lab::merged(
                full.clone(),
                json!({"notificationTargetARN": null, "roleARN": null})
            )
        ]),
    )
    .await;
    until("the target is cleared", async || {
        notify().is_some_and(|hook| hook.target.is_none())
    })
    .await;
    declare(
        &lab,
        json!([declared(DRAIN_HOOK), {"name": "notify", "lifecycleTransition": LAUNCHING}]),
    )
    .await;
    until("the metadata is cleared", async || {
        notify() == Some(Hook::new(LAUNCHING, 3600, "ABANDON"))
    })
    .await;
    // One too many: ours goes, the third party's only with prune.
    declare(&lab, json!([declared(DRAIN_HOOK)])).await;
    has_hooks(&lab, &[DRAIN_HOOK, "third-party"]).await;
    lab.policy(json!({"hooks": {"prune": true}})).await;
    has_hooks(&lab, &[DRAIN_HOOK]).await;
}

#[tokio::test]
async fn a_hook_is_not_deleted_while_an_action_waits_on_it() {
    let lab = Lab::start().await;
    let hosts = managed_pool(
        &lab,
        1,
        json!({"lifecycleHooks": [declared("poolwarden-old")]}),
    )
    .await;
    lab.policy(json!({})).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.settled(&hosts).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.scale_in(&hosts[0]);
    lab.blocked(&hosts[0]).await;

    declare(&lab, Value::Null).await;
    has_hooks(&lab, &[DRAIN_HOOK, "poolwarden-old"]).await;
    lab.resyncs(3).await;
    assert!(lab.aws_calls("DeleteLifecycleHook").is_empty());
    lab.budget("db", 0).await;
    lab.completed(&hosts[0]).await;
    lab.aws
        .change(|world| world.complete_hook(&hosts[0].id, EKS_HOOKS[1]));
    has_hooks(&lab, &[DRAIN_HOOK]).await;
}

#[tokio::test]
async fn an_invalid_or_refused_hook_is_named_and_the_others_go_on() {
    let lab = Lab::start().await;
    let with = |name, patch| lab::merged(declared(name), patch);
    let hooks = json!([
        with("long", json!({"heartbeatTimeout": "3h"})),
        declared("no.dots"),
        declared("twice"),
        declared("twice"),
        declared(EKS_HOOKS[1]),
        with(
            "roleless",
            json!({"notificationTargetARN": "arn:aws:sns:us-east-1:1:topic"})
        ),
    ]);
    managed_pool(&lab, 0, json!({"lifecycleHooks": hooks})).await;
    lab.policy(json!({})).await;
    let _agent = lab.agent().await;

    let message = lab.pool_condition("web", READY, "InvalidHook").await;
    for cause in [
        "\"long\": heartbeatTimeout is 3h",
        "\"no.dots\": the name",
        "declared twice",
        "belongs to EKS",
        "\"roleless\": notificationTargetARN and roleARN",
    ] {
        assert!(message.contains(cause), "{message}");
    }
    has_hooks(&lab, &[DRAIN_HOOK, "twice"]).await;

    let refusal = Refusal {
        status: 400,
        code: "LimitExceeded".into(),
        message: "too many hooks".into(),
    };
    lab.aws.change(|world| {
        world
            .faults
            .push(Fault::new("PutLifecycleHook", Effect::Refuse(refusal)))
    });
    declare(&lab, json!([declared("extra")])).await;
    let message = lab.pool_condition("web", READY, "RefusedByAWS").await;
    assert!(
        message.contains("hook extra") && message.contains("too many hooks"),
        "{message}"
    );
    has_hooks(&lab, &[DRAIN_HOOK]).await;
    lab.aws.change(|world| world.faults.clear());
    lab.pool_condition("web", READY, "InPlace").await;
}
