//! One pool's life: pairs, departures, rollouts, takeover, handback, rest and deletion.

use std::time::Duration;

use lab::kube::items;
use lab::{BAD_IMAGE, Lab, until};
use serde_json::json;

use super::{host_control_plane, is_gone, own, timed};

const QUIET: Duration = Duration::from_secs(300);

async fn is_counted(lab: &Lab, replicas: usize) {
    until("Cluster API counts the replicas as ready", async || {
        let pool = lab.kube.get("machinepools/web").await;
        items(&pool["spec"]["providerIDList"]).len() == replicas
            && pool["status"]["readyReplicas"] == replicas
    })
    .await;
    assert_eq!(
        lab.kube.list("machines").await.len(),
        replicas,
        "one Machine per instance"
    );
}

async fn replaces_first(lab: &Lab) {
    let old = lab.joined("web", 3).await.remove(0);
    is_counted(lab, 3).await;
    lab.pod("kept", &old, json!({})).await;
    lab.let_nodes_join(false);
    let calls = lab.aws.read(|world| world.calls.len());
    assert!(lab.run(&["retire", &old.node, "--replace-first"]).await.0);
    lab.in_state("web", "Terminating:Wait", 1).await;
    let new = lab.start_node("web", 3).await;
    until("CAPA lists both instances", async || {
        items(&lab.kube.get("machinepools/web").await["spec"]["providerIDList"]).len() == 4
    })
    .await;
    lab.resyncs(4).await;
    assert!(lab.is_untouched("kept").await && !lab.node(&old).await.is_null());

    lab.let_nodes_join(true);
    lab.untaint(&new).await;
    lab.removed(&old).await;
    is_counted(lab, 3).await;
    lab.resyncs(3).await;
    let writes = lab.aws.read(|world| {
        let made = world.calls[calls..].iter();
        let made = made.filter(|call| call.is_write() && call.service == "autoscaling");
        Vec::from_iter(made.map(|call| format!("{} {}", call.key, call.action)))
    });
    let expected = [
        "AGENT TerminateInstanceInAutoScalingGroup",
        "AGENT CompleteLifecycleAction",
    ];
    assert_eq!(writes, expected);
    assert_eq!(lab.aws.read(|world| world.group("web").desired), 3);
    assert_eq!(
        lab.kube.get("machinepools/web").await["spec"]["replicas"],
        3
    );
}

/// The policy has no setting but a shorter launch timeout.
async fn stops_bad_image(lab: &Lab) {
    let hosts = lab.joined("web", 3).await;
    for host in &hosts {
        lab.pod(&host.id, host, json!({})).await;
    }
    lab.change_policy(json!({"hooks": {"launchTimeout": "10s"}}))
        .await;
    let ours = lab.aws_calls("StartInstanceRefresh").len();
    lab.set_image("web", BAD_IMAGE).await;
    lab.rollout_says("web", "Failed", "has no Node").await;
    lab.kube
        .annotate("awsmachinepools/web", "lab/wake", Some("1"))
        .await;
    lab.resyncs(4).await;
    assert_eq!(lab.refreshes()[2..], ["Cancelled"]);
    assert_eq!(
        lab.aws_calls("StartInstanceRefresh").len(),
        ours,
        "the refresh was not CAPA's"
    );
    for host in &hosts {
        assert!(lab.is_untouched(&host.id).await);
    }
}

async fn retires_without_a_refresh(lab: &Lab) {
    let hosts = lab.joined("web", 3).await;
    lab.kube
        .patch(
            "awsmachinepools/web",
            json!({"spec": {"refreshPreferences": {"disable": true}}}),
        )
        .await;
    lab.change_policy(json!({"rollout": {"strategy": "Retire", "soak": "2s"}, "hooks": {"addLaunchHook": true, "launchTimeout": "15m"}})).await;
    lab.pool_condition("web", "LaunchHookReady", "InPlace")
        .await;
    lab.set_image("web", "ami-3").await;
    assert!(lab.run(&["rollout", "status", "web", "--wait"]).await.0);
    assert!(
        lab.joined("web", 3)
            .await
            .iter()
            .all(|host| !hosts.contains(host))
    );
    assert_eq!(lab.refreshes().len(), 4);
    lab.change_policy(json!({"rollout": {"strategy": "Refresh"}}))
        .await;
    lab.kube
        .patch(
            "awsmachinepools/web",
            json!({"spec": {"refreshPreferences": null}}),
        )
        .await;
}

pub async fn run(lab: &Lab) {
    let template = json!({"spotMarketOptions": {}, "instanceMetadataOptions": {"httpTokens": "required"}, "rootVolume": {"size": 20}});
    // Without tags, because CAPA refreshes a new pool that has any.
    let hosts = lab
        .pool("web", 2, json!({"awsLaunchTemplate": template}))
        .await;
    host_control_plane(lab).await;
    own(lab, "Shared").await;
    let _agent = lab.agent_with(&["--resync-period=5s"]).await;
    timed(
        "pairs for CAPA's 2 instances are Running, and CAPA has made the drain hook",
        lab.settled(&hosts),
    )
    .await;
    lab.scale("web", 3).await;
    let hosts = lab.joined("web", 3).await;
    timed(
        "scale-out: the new instance's Machine is Running with its nodeRef",
        lab.paired(&hosts),
    )
    .await;
    timed(
        "providerIDList and readyReplicas follow",
        is_counted(lab, 3),
    )
    .await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.kube
        .delete(&format!("machines/{}", hosts[0].pair))
        .await;
    timed(
        "a deleted Machine is drained, terminated and gone",
        lab.removed(&hosts[0]),
    )
    .await;
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "app").await.at);
    timed(
        "the replacement comes first, with no change of capacity by anybody",
        replaces_first(lab),
    )
    .await;
    lab.bootstrap_secret("web-bootstrap", "rotated").await;
    timed(
        "a rotated token is in the template",
        lab.launches_with("rotated"),
    )
    .await;
    lab.aws.change(|world| {
        let refusal = lab::aws::Effect::Refuse(lab::aws::refuse("ValidationError", "once"));
        world.faults.push(lab::aws::Fault {
            times: Some(1),
            ..lab::aws::Fault::new("StartInstanceRefresh", refusal)
        });
    });
    lab.bootstrap_secret("second", "two").await;
    lab.use_bootstrap("second").await;
    timed("the refresh that CAPA lost has run", lab.rolled(1)).await;
    assert_eq!(lab.aws_calls("StartInstanceRefresh").len(), 1);
    lab.change_template(json!({"ami": {"id": "ami-2"}})).await;
    timed("CAPA's own refresh has run, and no second", lab.rolled(2)).await;
    timed(
        "CAPA's own refresh of a bad image is stopped, and no pod is evicted",
        stops_bad_image(lab),
    )
    .await;
    // Or the bad instance is given a minute in which to join after all.
    lab.change_policy(json!({"drain": {"joinWait": "0s"}}))
        .await;
    lab.set_image("web", "ami-2").await;
    timed(
        "the image is reverted, and CAPA's refresh for that has run",
        lab.rolled(4),
    )
    .await;
    timed(
        "Retire rolls the pool behind our launch hook, and CAPA starts no refresh",
        retires_without_a_refresh(lab),
    )
    .await;

    let hosts = lab.joined("web", 3).await;
    own(lab, "Full").await;
    lab.kube.patch("awsmachinepools/web", json!({"spec": {"additionalTags": {"team": "b"}, "awsLaunchTemplate": {"additionalSecurityGroups": [{"id": "sg-new"}]}}})).await;
    let changed = |instance: &lab::aws::Instance| {
        instance.tags.contains_key("team") && instance.security_groups.contains(&"sg-new".into())
    };
    timed(
        "taken over; tags and groups changed in place",
        until("they are changed", async || {
            lab.instances().iter().all(changed)
        }),
    )
    .await;
    lab.scale_objects("web", 4).await;
    timed(
        "Full: a scale-out reaches Cluster API's counts",
        is_counted(lab, 4),
    )
    .await;
    own(lab, "Shared").await;
    lab.scale("web", 5).await;
    timed("handed back: CAPA scales out", is_counted(lab, 5)).await;
    lab.resyncs(3).await;

    let before = (lab.kubernetes_writes(), lab.aws_writes());
    timed(
        "settled, with no write to Kubernetes or AWS",
        tokio::time::sleep(QUIET),
    )
    .await;
    assert_eq!((lab.kubernetes_writes(), lab.aws_writes()), before);
    assert!(
        lab.refreshes().len() == 4 && lab.joined("web", 5).await.starts_with(&hosts),
        "changing hands rolled the pool"
    );

    own(lab, "Full").await;
    lab.kube.delete("machinepools/web").await;
    timed("Full: a deleted pool is drained and gone", is_gone(lab)).await;
}
