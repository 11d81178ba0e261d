//! Expiry and repair.

use lab::{CLUSTER, Lab, until};
use serde_json::{Value, json};

const HOUR: i64 = 3_600_000;

fn repair() -> Value {
    json!({"repair": {"conditions": [{"type": "KernelReady", "status": "False", "after": "1s"}]}})
}

#[tokio::test]
async fn expired_instances_are_replaced_oldest_first_and_their_replacements_come_first() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 3, json!({})).await;
    lab.aws.change(|world| {
        for (host, hours) in hosts.iter().zip([730, 600, 800]) {
            world.instance(&host.id).launched -= hours * HOUR;
        }
    });
    lab.policy(json!({})).await;
    let _agent = lab.agent().await;
    lab.settled(&hosts).await;
    lab.change_policy(json!({"causes": {"expireAfter": "720h"}}))
        .await;
    let ended = lab.phase(&hosts[0], "Completed").await;
    assert_eq!(
        [&ended["cause"], &ended["replacement"]],
        ["Expired", "Usable"]
    );
    assert_eq!(lab.terminated(), [&*hosts[2].id, &hosts[0].id]);
    assert!(
        lab.kube
            .get(&format!("retirements/{}", hosts[1].id))
            .await
            .is_null()
    );
}

#[tokio::test]
async fn unhealthy_nodes_are_repaired_one_by_one_and_not_in_a_meltdown() {
    let lab = Lab::start().await;
    let policy = lab::merged(
        repair(),
        json!({"disruption": {"maxNodes": 0}, "repair": {"maxUnhealthy": 2}}),
    );
    let (agent, mut hosts) = lab.serving(6, policy).await;
    let zone = |host: &lab::Host| lab.aws.read(|world| world.instance(&host.id).zone.clone());
    hosts.sort_by_key(zone);
    hosts.dedup_by_key(|host| zone(host));
    for host in &hosts {
        lab.set_condition(host, "KernelReady", "False").await;
    }
    lab.queued(&hosts[2], "maxNodes is 0").await;
    lab.change_policy(json!({"disruption": {"maxNodes": 6}}))
        .await;
    lab.queued(&hosts[0], "repair.maxUnhealthy").await;
    assert_eq!(agent.metric("repair_stopped", &[]).await, 1.0);
    assert_eq!(agent.metric("pool_unhealthy_nodes", &[]).await, 3.0);
    assert!(
        lab.run(&["status"])
            .await
            .1
            .contains("repair: nothing is repaired")
    );

    lab.let_nodes_join(false);
    lab.set_condition(&hosts[2], "KernelReady", "True").await;
    lab.phase(&hosts[2], "Cancelled").await;
    until("one is repaired", async || !lab.terminated().is_empty()).await;
    hosts.sort_by_key(|host| host.id != lab.terminated()[0]);
    assert_eq!(
        lab.phase(&hosts[0], "Completed").await["cause"],
        "Unhealthy"
    );
    let replacement = lab.start_node("web", 6).await;
    lab.queued(&hosts[1], "until its replacement is usable")
        .await;
    assert_eq!(lab.terminated().len(), 1);
    lab.untaint(&replacement).await;
    lab.phase(&hosts[1], "Completed").await;
}

#[tokio::test]
async fn an_instance_that_has_long_been_impaired_is_repaired() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 2, json!({})).await;
    lab.aws.change(|world| {
        world.instance(&hosts[0].id).impaired_since = Some(world.now - HOUR);
        world.instance(&hosts[1].id).impaired_since = Some(world.now);
    });
    lab.policy(json!({"repair": {"maxUnhealthy": "100%"}}))
        .await;
    let _agent = lab.agent().await;
    assert_eq!(
        lab.phase(&hosts[0], "Completed").await["cause"],
        "Unhealthy"
    );
    assert!(
        lab.kube
            .get(&format!("retirements/{}", hosts[1].id))
            .await
            .is_null()
    );
}

#[tokio::test]
async fn an_eks_group_is_repaired_only_if_eks_does_not_do_that() {
    let lab = Lab::start().await;
    lab.aws.change(|world| {
        world.add_node_group(CLUSTER, "web", 1).hooks.clear();
        world.node_groups[0].repairs = true;
    });
    lab.pool_objects(CLUSTER, "AWSManagedMachinePool", "web", 1, json!({}))
        .await;
    let host = lab.joined("eks-web", 1).await.remove(0);
    lab.set_condition(&host, "KernelReady", "False").await;
    lab.policy(repair()).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    until("it is left to EKS", async || {
        lab.pool_status("web").await["disruption"]["repairMessage"] == "EKS repairs this node group"
    })
    .await;
    lab.resyncs(4).await;
    assert!(lab.kube.list("retirements").await.is_empty());
    lab.aws.change(|world| world.node_groups[0].repairs = false);
    assert_eq!(lab.phase(&host, "Completed").await["cause"], "Unhealthy");
}
