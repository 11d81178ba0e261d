//! The seams with Cluster API and CAPA: their races, gates, older versions and rules.

use lab::kube::{ControlPlane, Options, items};
use lab::{CLUSTER, DRAIN_HOOK, Lab, until};
use serde_json::{Value, json};

async fn pool(lab: &Lab) -> Value {
    lab.kube.get("awsmachinepools/web").await
}

#[tokio::test]
async fn under_shared_a_marked_machine_does_not_race_capas_scale_in() {
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 3, json!({})).await;
    lab.policy(json!({})).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.settled(&hosts).await;
    let machine = format!("machines/{}", hosts[2].pair);
    lab.kube
        .annotate(&machine, "cluster.x-k8s.io/delete-machine", Some("yes"))
        .await;
    lab.scale_objects("web", 2).await;
    lab.resyncs(3).await;
    assert_eq!(lab.terminated(), Vec::<String>::new());
    let (_, findings) = lab.run(&["doctor"]).await;
    assert!(
        findings.contains("an exact choice needs ownership: Full"),
        "{findings}"
    );
}

#[tokio::test]
async fn under_full_we_make_the_pairs_although_capas_gate_is_on() {
    let lab = Lab::start().await;
    lab.capa_pool(1, lab.capa_data(Some("web-bootstrap"), json!({})))
        .await;
    let kind = json!({"infrastructureMachineKind": "AWSMachine"});
    lab.kube.set_status("awsmachinepools/web", kind).await;
    lab.policy(json!({"ownership": "Full"})).await;
    let _agent = lab.agent().await;
    lab.scale_objects("web", 2).await;
    lab.paired(&lab.joined("web", 2).await).await;
    lab.policy(json!({})).await;
    lab.pool_condition("web", "PairsManaged", "Adopted").await;
}

#[tokio::test]
async fn what_is_taken_off_the_template_goes_from_the_machines() {
    const EXCLUDE: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
    let lab = Lab::start().await;
    let hosts = lab.pool("web", 1, json!({})).await;
    let template = async |metadata: Value| {
        let patch = json!({"spec": {"template": {"metadata": metadata}}});
        lab.kube.patch("machinepools/web", patch).await;
    };
    template(json!({"labels": {"old": "a", "kept": "b"}, "annotations": {EXCLUDE: ""}})).await;
    lab.policy(json!({})).await;
    let _agent = lab.agent().await;
    lab.settled(&hosts).await;
    lab.kube
        .annotate(&format!("machines/{}", hosts[0].pair), "theirs", Some("c"))
        .await;

    template(json!({"labels": {"old": null}, "annotations": null})).await;
    let mut metadata = Value::Null;
    until("both are gone", async || {
        metadata = lab.machine(&hosts[0]).await["metadata"].take();
        metadata["labels"]["old"].is_null() && metadata["annotations"][EXCLUDE].is_null()
    })
    .await;
    assert!(metadata["labels"]["kept"] == "b" && metadata["annotations"]["theirs"] == "c");
    assert_eq!(metadata["labels"]["cluster.x-k8s.io/cluster-name"], CLUSTER);
}

async fn switch_infrastructure(lab: &Lab) {
    let spec = json!({"minSize": 0, "maxSize": 9, "awsLaunchTemplate": {"instanceType": "m5.large", "ami": {"id": "ami-1"}}});
    lab.kube
        .apply(json!({"kind": "AWSMachinePool", "metadata": {"name": "next"}, "spec": spec}))
        .await;
    let patch = json!({"spec": {"template": {"spec": {"infrastructureRef": {"name": "next"}}}}});
    lab.kube.patch("machinepools/web", patch).await;
}

#[tokio::test]
async fn a_full_pool_that_its_machine_pool_has_left_is_drained_and_deleted_group_and_all() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(1, json!({})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    switch_infrastructure(&lab).await;
    lab.kube.delete("awsmachinepools/web").await;
    until("it is gone", async || pool(&lab).await.is_null()).await;
    lab.aws.read(|world| {
        assert!(world.groups.iter().all(|group| group.name == "next"));
        assert!(
            world
                .templates
                .iter()
                .all(|template| template.name == "next")
        );
    });
    assert!(
        lab.aws_calls("DeleteAutoScalingGroup")[0].at >= lab.happened("exited", "app").await.at
    );
}

#[tokio::test]
async fn a_release_also_lets_go_of_a_pool_that_its_machine_pool_has_left() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.owned_pool(1, json!({})).await;
    switch_infrastructure(&lab).await;
    lab.joined("next", 1).await;
    assert!(lab.run(&["release"]).await.0);
    let metadata = pool(&lab).await["metadata"].take();
    let marks = json!([metadata["annotations"], metadata["finalizers"]]).to_string();
    assert!(!marks.contains("poolwarden"), "{marks}");
    assert!(lab.aws_calls("DeleteAutoScalingGroup").is_empty());
}

#[tokio::test]
async fn beside_a_capa_without_lifecycle_hooks_ours_goes_straight_onto_the_group() {
    let lab = Lab::alone().await;
    let install = async |fields: &[&str]| {
        let open = json!({"x-kubernetes-preserve-unknown-fields": true});
        let known = Value::from_iter(fields.iter().map(|name| (*name, open.clone())));
        let properties =
            json!({"spec": {"type": "object", "properties": known}, "status": {"type": "object"}});
        let stamp = fields.join(" ");
        let schema = json!({"type": "object", "description": stamp, "properties": properties});
        let version = json!({"name": "v1beta2", "served": true, "storage": true, "subresources": {"status": {}}, "schema": {"openAPIV3Schema": schema}});
        let path = "customresourcedefinitions/awsmachinepools.infrastructure.cluster.x-k8s.io";
        lab.kube
            .patch(path, json!({"spec": {"versions": [version]}}))
            .await;
        until("the schema is published", async || {
            let page = lab
                .kube
                .text("/openapi/v3/apis/infrastructure.cluster.x-k8s.io/v1beta2")
                .await;
            page.is_ok_and(|page| page.contains(&stamp))
        })
        .await;
    };
    let has_hook = async || {
        lab.aws
            .read(|world| world.group("web").hooks.contains_key(DRAIN_HOOK))
    };
    install(&["minSize", "maxSize", "awsLaunchTemplate"]).await;
    let (mut agent, hosts) = lab.serving(2, json!({})).await;
    assert!(has_hook().await);
    assert!(lab.run(&["doctor"]).await.1.contains("are protected"));

    agent.stop(lab::process::Signal::TERM).await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.resyncs(4).await;
    let writes = lab.kubernetes_writes();
    lab.resyncs(3).await;
    assert_eq!(lab.kubernetes_writes(), writes);
    assert_eq!(
        lab.aws_calls("PutLifecycleHook")
            .iter()
            .filter(|call| call.error.is_none())
            .count(),
        1
    );
    assert!(has_hook().await);
    lab.scale_in(&hosts[0]);
    lab.completed(&hosts[0]).await;

    // An upgraded CAPA deletes what the spec does not declare.
    install(&["minSize", "maxSize", "awsLaunchTemplate", "lifecycleHooks"]).await;
    lab.aws.change(|world| world.group("web").hooks.clear());
    until("the spec declares it", async || {
        pool(&lab).await["spec"]["lifecycleHooks"].is_array()
    })
    .await;
    until("it is back", has_hook).await;
}

#[tokio::test]
async fn an_empty_selector_that_is_spelled_out_allows_no_namespace() {
    let lab = Lab::start().await;
    let name = lab.namespace();
    let spec = json!({"secretRef": "keys", "allowedNamespaces": {"selector": {"matchLabels": {}}}});
    lab.kube
        .apply(
            json!({"kind": "AWSClusterStaticIdentity", "metadata": {"name": name}, "spec": spec}),
        )
        .await;
    lab.cluster(json!({"identityRef": {"kind": "AWSClusterStaticIdentity", "name": name}}))
        .await;
    lab.pool("web", 1, json!({})).await;
    lab.policy(json!({})).await;
    let _agent = lab.agent().await;
    assert!(
        lab.pool_condition("web", "GroupReady", "NoAccess")
            .await
            .contains("does not allow")
    );
}

#[tokio::test]
async fn a_full_pool_that_is_deleted_just_after_its_policy_is_still_drained() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(1, json!({})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    lab.kube.delete("poolpolicies/default").await;
    lab.unpaired(&hosts[0]).await;
    lab.kube.delete("machinepools/web").await;
    lab.kube.delete("awsmachinepools/web").await;
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "app").await.at);
    until("all is gone", async || {
        lab.kube.list("poolpolicies").await.is_empty()
            && lab.aws.read(|world| world.groups.is_empty())
    })
    .await;
}

#[tokio::test]
async fn the_condition_gives_the_way_to_declare_hooks_after_ours_was_added() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.serving(1, json!({})).await;
    let advice = lab
        .pool_condition("web", "LifecycleHookReady", "InPlace")
        .await;
    assert!(
        advice.contains("--force-conflicts") && advice.contains(DRAIN_HOOK),
        "{advice}"
    );

    let mut hooks = items(&pool(&lab).await["spec"]["lifecycleHooks"]).to_vec();
    hooks.push(json!({"name": "theirs", "lifecycleTransition": lab::aws::TERMINATING}));
    let spec = lab::merged(
        pool(&lab).await["spec"].take(),
        json!({"lifecycleHooks": hooks}),
    );
    lab.kube
        .apply(json!({"kind": "AWSMachinePool", "metadata": {"name": "web"}, "spec": spec}))
        .await;
    until("the advice goes", async || {
        lab.pool_condition("web", "LifecycleHookReady", "InPlace")
            .await
            .is_empty()
    })
    .await;
    assert_eq!(items(&pool(&lab).await["spec"]["lifecycleHooks"]).len(), 2);
}

#[tokio::test]
async fn a_pod_whose_daemon_set_is_gone_is_evicted() {
    let options = Options {
        garbage_collector: false,
        ..Options::default()
    };
    let lab = Lab::on(ControlPlane::start(options).await).await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    let owners = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "gone", "controller": true}]);
    lab.pod(
        "logs",
        &hosts[0],
        json!({"metadata": {"ownerReferences": owners}}),
    )
    .await;
    lab.scale_in(&hosts[0]);
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "logs").await.at);
}
