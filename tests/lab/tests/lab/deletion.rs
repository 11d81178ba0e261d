//! Opting out, and deleting things in any order.

use lab::process::Signal;
use lab::{Host, Lab, until};
use serde_json::json;

async fn assert_nothing_of_ours_is_left(lab: &Lab, hosts: &[Host]) {
    assert!(
        lab.kube.list("machines").await.is_empty() && lab.kube.list("awsmachines").await.is_empty()
    );
    let pool = lab.kube.get("awsmachinepools/web").await;
    assert!(
        !pool["metadata"]["annotations"]
            .to_string()
            .contains("poolwarden")
            && !pool["metadata"]["finalizers"]
                .to_string()
                .contains("poolwarden"),
        "{pool}"
    );
    assert!(
        pool["spec"]["lifecycleHooks"].is_null()
            && pool["status"]["infrastructureMachineKind"].is_null()
    );
    until("our hook is off the group", async || {
        lab.aws.read(|world| world.group("web").hooks.is_empty())
    })
    .await;
    for host in hosts {
        let node = lab.node(host).await;
        assert!(
            !node.is_null()
                && node["spec"]["unschedulable"].is_null()
                && node["metadata"]["annotations"].is_null(),
            "{node}"
        );
        assert_eq!(
            lab.aws.read(|world| world.instance(&host.id).lifecycle),
            "InService"
        );
    }
}

#[tokio::test]
async fn every_way_of_opting_out_leaves_instances_nodes_and_pods_as_they_are() {
    for way in ["delete", "deselect", "release", "release without an agent"] {
        let lab = Lab::start().await;
        lab.kube
            .patch(
                "clusters/demo",
                json!({"spec": {"controlPlaneRef": lab.hosted_control_plane(json!(true)).await}}),
            )
            .await;
        let (mut agent, hosts) = lab.serving(2, json!({})).await;
        lab.guarded_pod("db", &hosts[0], json!({})).await;
        lab.order(&hosts[0]).await;
        lab.blocked(&hosts[0]).await;

        match way {
            "delete" => {
                lab.kube.delete("poolpolicies/default").await;
                until("the policy goes", async || {
                    lab.kube.list("poolpolicies").await.is_empty()
                })
                .await;
            }
            "deselect" => {
                lab.policy(json!({"selector": {"matchLabels": {"pool": "another"}}}))
                    .await;
                until("the claim goes", async || {
                    lab.kube.get("awsmachinepools/web").await["metadata"]["annotations"]["poolwarden.dev/policy"]
                        .is_null()
                })
                .await;
            }
            _ => {
                if way != "release" {
                    agent.stop(Signal::KILL).await;
                }
                let (succeeded, output) = lab.run(&["release"]).await;
                assert!(succeeded, "{output}");
                assert!(
                    lab.kube.get("poolpolicies/default").await["metadata"]["finalizers"].is_null()
                );
            }
        }
        assert_nothing_of_ours_is_left(&lab, &hosts).await;
        assert!(lab.is_untouched("db").await, "{way}");
    }
}

#[tokio::test]
async fn a_policy_that_is_deleted_mid_drain_sees_the_drain_through() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.scale_in(&hosts[0]);
    lab.blocked(&hosts[0]).await;

    lab.kube.delete("poolpolicies/default").await;
    lab.unpaired(&hosts[1]).await;
    until("the policy says what it waits for", async || {
        lab.kube.get("poolpolicies/default").await["status"]["conditions"][0]["reason"]
            == "Releasing"
    })
    .await;
    assert!(
        lab.is_held(&hosts[0])
            && lab.kube.get("awsmachinepools/web").await["spec"]["lifecycleHooks"].is_array()
    );
    lab.budget("db", 0).await;
    lab.completed(&hosts[0]).await;
    until("the policy goes", async || {
        lab.kube.list("poolpolicies").await.is_empty()
    })
    .await;
    lab.removed(&hosts[0]).await;
    assert_nothing_of_ours_is_left(&lab, &hosts[1..]).await;
}

async fn delete_in_order(order: &[&str], propagation: &str) {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    for step in order {
        let paths = match *step {
            "group" => {
                lab.aws.change(|world| world.delete_group(0, true)).unwrap();
                continue;
            }
            "namespace" => vec![format!("namespaces/{}", lab.namespace())],
            "cluster" => vec!["clusters/demo".into(), "awsclusters/demo".into()],
            "kubeconfig" => vec!["secrets/demo-kubeconfig".into()],
            _ => vec!["machinepools/web".into(), "awsmachinepools/web".into()],
        };
        for path in paths {
            let _ = lab
                .kube
                .try_delete(&path, json!({"propagationPolicy": propagation}))
                .await;
        }
    }
    lab.unpaired(&hosts[0]).await;
    lab.kube.delete("poolpolicies/default").await;
    for plural in ["poolpolicies", "machinepools", "awsmachinepools"] {
        until(&format!("{order:?} leaves no {plural}"), async || {
            lab.kube.list(plural).await.is_empty()
        })
        .await;
    }
    assert!(
        lab.aws_calls("TerminateInstanceInAutoScalingGroup")
            .is_empty(),
        "{order:?}"
    );
    assert_eq!(
        lab.aws.read(|world| world.instances.len()),
        1,
        "{order:?} caused a replacement"
    );
}

#[tokio::test]
async fn cluster_kubeconfig_group_and_pool_may_go_in_every_order() {
    let parts = ["cluster", "kubeconfig", "group", "pool"];
    let orders = (0..256usize)
        .map(|code| [0, 2, 4, 6].map(|shift| parts[code >> shift & 3]))
        .filter(|order| parts.iter().all(|part| order.contains(part)));
    for batch in orders.collect::<Vec<_>>().chunks(2) {
        tokio::join!(
            delete_in_order(&batch[0], "Background"),
            delete_in_order(&batch[1], "Foreground")
        );
    }
}

#[tokio::test]
async fn a_namespace_may_go_before_or_after_its_group() {
    tokio::join!(
        delete_in_order(&["namespace", "group"], "Background"),
        delete_in_order(&["group", "namespace"], "Foreground"),
        delete_in_order(&["namespace"], "Background")
    );
}
