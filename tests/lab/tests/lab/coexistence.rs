//! Beside pauses, clusterctl, CAPA's own pairs, autoscalers and older releases of Cluster API.

use lab::kube::{ControlPlane, Options, items, name_of};
use lab::{CLUSTER, Lab, until};
use serde_json::{Value, json};

const TERMINATE: &str = "TerminateInstanceInAutoScalingGroup";
const PAUSED: &str = "cluster.x-k8s.io/paused";

#[tokio::test]
async fn a_pause_stops_what_we_choose_but_not_the_drain_of_what_aws_takes() {
    for paused in ["clusters/demo", "machinepools/web", "awsmachinepools/web"] {
        let lab = Lab::start().await;
        let (_agent, hosts) = lab.serving(3, json!({})).await;
        let (taken, interrupted, ordered) = (&hosts[0], &hosts[1], &hosts[2]);
        for host in &hosts {
            lab.pod(&host.id, host, json!({})).await;
        }
        let pause = |on: bool| match paused {
            "clusters/demo" => json!({"spec": {"paused": on}}),
            _ => json!({"metadata": {"annotations": {PAUSED: on.then_some("")}}}),
        };
        lab.kube.patch(paused, pause(true)).await;
        lab.pool_condition("web", "Paused", "Paused").await;
        let writes = lab.kubernetes_writes().len();

        lab.order(ordered).await;
        lab.warn(interrupted);
        lab.aws
            .change(|world| world.set_lifecycle(&taken.id, "Terminating"));
        assert!(lab.completed(taken).await.at >= lab.happened("exited", &taken.id).await.at);
        lab.phase(taken, "Completed").await;
        lab.phase(interrupted, "Drained").await;
        lab.retirement(ordered, "says why it waits", |status| {
            status["message"] == "paused"
        })
        .await;
        assert!(lab.is_untouched(&ordered.id).await && lab.aws_calls(TERMINATE).is_empty());
        assert_eq!(
            lab.kubernetes_writes()[writes..]
                .iter()
                .find(|write| write.contains("machine")),
            None
        );

        lab.kube.patch(paused, pause(false)).await;
        for host in &hosts {
            lab.removed(host).await;
        }
    }
}

#[tokio::test]
async fn a_paused_cluster_whose_token_has_expired_reports_that_protection_is_lost() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.serving(0, json!({})).await;
    lab.kube
        .patch("clusters/demo", json!({"spec": {"paused": true}}))
        .await;
    lab.set_kubeconfig(
        CLUSTER,
        &lab.plane
            .kubeconfig(lab.plane.port, json!({"token": "expired"}), "default")
            .to_string(),
    )
    .await;
    assert!(
        lab.pool_condition("web", "WorkloadReachable", "ProtectionLost")
            .await
            .contains("15 minutes")
    );
}

#[tokio::test]
async fn a_move_terminates_and_drains_nothing_and_the_policy_comes_along() {
    let lab = Lab::start().await;
    let (_source, hosts) = lab.serving(2, json!({})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    let target = lab.kube.within(&format!("{}-moved", lab.namespace()));
    target
        .apply(json!({"kind": "Namespace", "metadata": {"name": target.namespace}}))
        .await;
    let moved_to = lab
        .agent_with(&["--namespace", &target.namespace, "--resync-period=1s"])
        .await;
    let labels = lab
        .kube
        .get("customresourcedefinitions/poolpolicies.poolwarden.dev")
        .await["metadata"]["labels"]
        .take();
    assert!(
        labels.get("clusterctl.cluster.x-k8s.io").is_some()
            && labels.get("clusterctl.cluster.x-k8s.io/move").is_some()
    );

    lab.kube
        .patch("clusters/demo", json!({"spec": {"paused": true}}))
        .await;
    lab.pool_condition("web", "Paused", "Paused").await;
    let (mut copied, mut uids) = (
        Vec::new(),
        std::collections::HashMap::<String, Value>::new(),
    );
    for plural in [
        "poolpolicies",
        "clusters",
        "secrets",
        "awsclusters",
        "machinepools",
        "awsmachinepools",
        "machines",
        "awsmachines",
    ] {
        for object in lab.kube.list(plural).await {
            let path = format!("{plural}/{}", name_of(&object));
            let object = lab.kube.get(&path).await;
            let reowned = items(&object["metadata"]["ownerReferences"])
                .iter()
                .map(|owner| {
                    lab::merged(
                        owner.clone(),
                        json!({"uid": uids[&owner["uid"].to_string()]}),
                    )
                });
            let metadata = json!({"namespace": target.namespace, "uid": null, "resourceVersion": null, "ownerReferences": reowned.collect::<Vec<_>>()});
            let copy = target
                .post(
                    plural,
                    &lab::merged(
                        object.clone(),
                        json!({"status": null, "metadata": metadata}),
                    ),
                )
                .await
                .unwrap();
            uids.insert(
                object["metadata"]["uid"].to_string(),
                copy["metadata"]["uid"].clone(),
            );
            copied.push(path);
        }
    }
    for path in copied.iter().rev() {
        let stripped = json!({"metadata": {"finalizers": null, "annotations": null}});
        let _ = lab.kube.try_patch(path, stripped).await;
        let _ = lab.kube.try_patch(path, json!({"metadata": {"annotations": {"clusterctl.cluster.x-k8s.io/delete-for-move": ""}, "finalizers": null}})).await;
        lab.kube.delete(path).await;
    }
    target
        .patch("clusters/demo", json!({"spec": {"paused": false}}))
        .await;

    for host in &hosts {
        until("the pair runs again", async || {
            target.get(&format!("machines/{}", host.pair)).await["status"]["phase"] == "Running"
        })
        .await;
        until("its status is back", async || {
            target.get(&format!("awsmachines/{}", host.pair)).await["status"]["ready"] == true
        })
        .await;
        assert!(lab.moment("cordoned", &host.node).is_none() && !lab.node(host).await.is_null());
    }
    until("the moved policy is Ready", async || {
        target.get("poolpolicies/default").await["status"]["conditions"][0]["status"] == "True"
    })
    .await;
    until("the source is empty", async || {
        lab.kube.list("poolpolicies").await.is_empty()
            && lab.kube.list("awsmachines").await.is_empty()
    })
    .await;
    assert!(lab.is_untouched("app").await && target.list("machines").await.len() == 2);
    assert_eq!(
        lab.aws_writes(),
        ["PutLifecycleHook"],
        "{}",
        moved_to.process.log()
    );
}

#[tokio::test]
async fn capas_own_pairs_are_adopted_and_none_is_made_beside_them() {
    let lab = Lab::start().await;
    let mut hosts = lab.pool("web", 3, json!({})).await;
    let labels =
        json!({"cluster.x-k8s.io/cluster-name": CLUSTER, "cluster.x-k8s.io/pool-name": "web"});
    for host in &mut hosts[..2] {
        let spec = json!({"instanceType": "m5.large", "providerID": lab.aws.read(|world| world.instance(&host.id).provider_id())});
        let body = json!({"apiVersion": "infrastructure.cluster.x-k8s.io/v1beta2", "kind": "AWSMachine", "metadata": {"generateName": "web-", "labels": labels}, "spec": spec});
        host.pair = name_of(&lab.kube.post("awsmachines", &body).await.unwrap()).to_owned();
        lab.kube
            .set_status(
                &format!("awsmachines/{}", host.pair),
                json!({"ready": true}),
            )
            .await;
        let spec = json!({"clusterName": CLUSTER, "bootstrap": {"dataSecretName": ""}, "infrastructureRef": lab.reference("infrastructure.cluster.x-k8s.io", "AWSMachine", &host.pair)});
        lab.kube
            .apply(json!({"kind": "Machine", "metadata": {"name": host.pair, "labels": labels}, "spec": spec}))
            .await;
    }
    lab.policy(json!({})).await;
    let _agent = lab.agent().await;
    lab.settled(&hosts[..2]).await;
    lab.pool_condition("web", "PairsManaged", "Adopted").await;
    let marks = async |host| {
        lab.machine(host).await["metadata"]["annotations"]
            .as_object()
            .map_or(0, |annotations| annotations.len())
    };
    until("both Machines carry our hooks", async || {
        marks(&hosts[0]).await == 2 && marks(&hosts[1]).await == 2
    })
    .await;

    lab.pod("app", &hosts[0], json!({})).await;
    lab.kube
        .delete(&format!("machines/{}", hosts[0].pair))
        .await;
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "app").await.at);
    lab.removed(&hosts[0]).await;
    lab.kube.delete("poolpolicies/default").await;
    until("the policy goes", async || {
        lab.kube.list("poolpolicies").await.is_empty()
    })
    .await;
    assert!(
        marks(&hosts[1]).await == 0
            && lab.machine(&hosts[1]).await["metadata"]["deletionTimestamp"].is_null()
    );
    assert!(
        !lab.kubernetes_writes()
            .iter()
            .any(|write| write.contains("awsmachines/") || write == "create awsmachines")
    );
}

#[tokio::test]
async fn an_autoscalers_terminate_with_decrement_is_drained_and_not_replaced() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    lab.kube
        .annotate(
            "machinepools/web",
            "cluster.x-k8s.io/replicas-managed-by",
            Some("external-autoscaler"),
        )
        .await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.scale_in(&hosts[0]);
    lab.removed(&hosts[0]).await;
    assert!(lab.moment("exited", "app").is_some() && lab.aws_calls(TERMINATE).is_empty());
    assert_eq!(
        lab.aws
            .read(|world| (world.group("web").desired, world.instances.len())),
        (1, 2)
    );
}

#[tokio::test]
async fn when_a_full_pools_replicas_fall_the_marked_machine_leaves_and_capacity_falls_once() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(4, json!({})).await;
    let marked = &hosts[2..];
    lab.pod("app", &marked[0], json!({})).await;
    for host in marked {
        lab.kube
            .annotate(
                &format!("machines/{}", host.pair),
                "cluster.x-k8s.io/delete-machine",
                Some("yes"),
            )
            .await;
        lab.pod(&host.id, host, json!({})).await;
    }

    lab.kube
        .patch("machinepools/web", json!({"spec": {"replicas": 3}}))
        .await;
    let staying = lab.in_state("web", "InService", 3).await;
    let left = marked
        .iter()
        .find(|host| !staying.contains(host))
        .expect("a marked Machine leaves");
    assert!(lab.completed(left).await.at >= lab.happened("exited", &left.id).await.at);
    lab.removed(left).await;
    assert_eq!(
        (
            lab.aws.read(|world| world.group("web").desired),
            lab.aws_calls(TERMINATE).len()
        ),
        (3, 1)
    );
}

#[tokio::test]
async fn v1beta1_is_spoken_where_it_is_all_that_is_served_and_the_eks_crds_are_optional() {
    let lab = Lab::on(
        ControlPlane::start(Options {
            capi_version: "v1beta1",
            without: &["awsmanaged"],
            ..Options::default()
        })
        .await,
    )
    .await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    assert_eq!(
        lab.machine(&hosts[0]).await["spec"]["infrastructureRef"]["apiVersion"],
        "infrastructure.cluster.x-k8s.io/v1beta2"
    );
    lab.pod("app", &hosts[0], json!({})).await;
    lab.kube
        .delete(&format!("machines/{}", hosts[0].pair))
        .await;
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "app").await.at);
    lab.removed(&hosts[0]).await;
}

#[tokio::test]
async fn cluster_api_before_1_9_gets_drains_but_no_pairs_and_no_full_ownership() {
    let lab = Lab::on(
        ControlPlane::start(Options {
            capi_version: "v1beta1",
            without: &["machinedrainrules"],
            ..Options::default()
        })
        .await,
    )
    .await;
    let hosts = lab.pool("web", 1, json!({})).await;
    lab.policy(json!({})).await;
    let _agent = lab.agent().await;
    lab.settled(&[]).await;
    assert!(
        lab.pool_condition("web", "PairsManaged", "ClusterAPITooOld")
            .await
            .contains("before 1.9")
    );
    lab.pod("app", &hosts[0], json!({})).await;
    lab.scale("web", 0).await;
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "app").await.at);
    lab.removed(&hosts[0]).await;
    assert!(
        !lab.kubernetes_writes()
            .iter()
            .any(|write| write.contains("machines"))
    );

    lab.policy(json!({"ownership": "Full"})).await;
    assert!(
        lab.pool_condition("web", "Owned", "ClusterAPITooOld")
            .await
            .contains("before 1.9")
    );
    assert!(
        lab.kube.get("awsmachinepools/web").await["metadata"]["annotations"]
            .get(PAUSED)
            .is_none()
    );
}
