//! `protectDeletion`: a `Shared` pool is drained before CAPA may delete its group.

use lab::agent::Agent;
use lab::{Host, Lab, until};
use serde_json::json;

const OURS: &str = "prevent-force-deletion";

async fn protection_is(lab: &Lab, level: &str) {
    until(&format!("the protection is {level}"), async || {
        let set = lab.aws.read(|world| {
            world
                .group("web")
                .settings
                .get("DeletionProtection")
                .cloned()
        });
        set.unwrap_or(json!("none")) == level
    })
    .await;
}

async fn protected(size: usize) -> (Lab, Agent, Vec<Host>) {
    let lab = Lab::start().await;
    lab.allow(&["shared", "deletion"]);
    let (agent, hosts) = lab.serving(size, json!({"protectDeletion": true})).await;
    protection_is(&lab, OURS).await;
    (lab, agent, hosts)
}

async fn is_let_go(lab: &Lab) {
    for path in ["awsmachinepools/web", "machinepools/web"] {
        until(&format!("{path} has no finalizer of ours"), async || {
            !lab.kube.get(path).await["metadata"]["finalizers"]
                .to_string()
                .contains("poolwarden")
        })
        .await;
    }
}

#[tokio::test]
async fn a_deleted_pool_keeps_its_protection_until_every_node_is_drained() {
    let (lab, agent, hosts) = protected(2).await;
    let _agent = lab.restart_in_silence(agent).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.aws.change(|world| {
        world.instance(&hosts[1].id).protected = true;
        world.group("web").suspended.insert("Terminate".into());
    });
    lab.kube.delete("machinepools/web").await;
    lab.kube.delete("awsmachinepools/web").await;
    lab.blocked(&hosts[0]).await;
    lab.completed(&hosts[1]).await;
    assert!(lab.aws.change(|world| world.delete_group(0, true)).is_err());

    lab.budget("db", 0).await;
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "db").await.at);
    protection_is(&lab, "none").await;
    is_let_go(&lab).await;
}

#[tokio::test]
async fn deleting_the_cluster_opting_out_and_a_release_lift_it_without_a_drain() {
    let lift = async |way: &str| {
        let (lab, _agent, _) = protected(1).await;
        match way {
            "cluster" => lab.kube.delete("clusters/demo").await,
            "setting" => lab.policy(json!({})).await,
            "policy" => lab.kube.delete("poolpolicies/default").await,
            _ => assert!(lab.run(&["release"]).await.0),
        }
        protection_is(&lab, "none").await;
        is_let_go(&lab).await;
        assert_eq!(lab.aws.read(|world| world.group("web").desired), 1, "{way}");
    };
    futures::future::join_all(["cluster", "setting", "policy", "release"].map(lift)).await;
}

#[tokio::test]
async fn without_the_right_the_pool_says_so_and_anothers_protection_is_never_lifted() {
    let lab = Lab::start().await;
    lab.allow(&["shared"]);
    lab.pool("web", 1, json!({})).await;
    lab.policy(json!({"protectDeletion": true})).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    let refusal = lab
        .pool_condition("web", "DrainsOnDeletion", "RefusedByAWS")
        .await;
    assert!(refusal.contains("autoscaling:UpdateAutoScalingGroup"));
    lab.policy_says("default", "PoolsNotProtected").await;
    lab.policy(json!({})).await;
    is_let_go(&lab).await;

    lab.allow(&["shared", "deletion"]);
    lab.aws.change(|world| {
        world
            .group("web")
            .settings
            .insert("DeletionProtection".into(), json!(OURS))
    });
    lab.resyncs(2).await;
    lab.policy(json!({"protectDeletion": true})).await;
    lab.pool_condition("web", "DrainsOnDeletion", "DeletionProtected")
        .await;
    assert!(lab.run(&["release"]).await.0);
    protection_is(&lab, OURS).await;
}
