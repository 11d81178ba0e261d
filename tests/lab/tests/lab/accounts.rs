//! Several accounts, regions, queues and clusters in one process, and the walls between tenants.

use lab::aws::{ACCOUNT, Effect, Fault, Place, Principal, Role, TERMINATING};
use lab::kube::{ControlPlane, Options};
use lab::{CLUSTER, DRAIN_HOOK, Host, Lab, QUEUE, until};
use serde_json::{Value, json};

const OTHER: &str = "222222222222";

/// Identities are cluster-scoped, so their names carry the lab's.
async fn identity(lab: &Lab, kind: &str, name: &str, spec: Value) -> Value {
    let name = format!("{}-{name}", lab.namespace());
    lab.kube
        .apply(json!({"kind": kind, "metadata": {"name": name}, "spec": spec}))
        .await;
    json!({"kind": kind, "name": name})
}

/// A cluster with one pool of the same name.
async fn cluster_in(lab: &Lab, name: &str, place: &Place, identity: Value) -> Host {
    lab.named_cluster(
        name,
        json!({"region": place.region, "identityRef": identity}),
    )
    .await;
    lab.set_kubeconfig(name, &lab.plane.admin_kubeconfig().to_string())
        .await;
    lab.aws
        .change(|world| world.add_group(place.clone(), name, name, 1).spot = true);
    lab.pool_objects(name, "AWSMachinePool", name, 1, json!({}))
        .await;
    lab.joined(name, 1).await.remove(0)
}

#[tokio::test]
async fn chained_roles_and_static_keys_reach_other_accounts_and_regions_through_two_queues() {
    let lab = Lab::start().await;
    let (far, fixed) = (
        Place::new(OTHER, "eu-west-1"),
        Place::new("333333333333", "us-east-1"),
    );
    let (hub, spoke) = (
        format!("arn:aws:iam::{ACCOUNT}:role/hub"),
        format!("arn:aws:iam::{OTHER}:role/spoke"),
    );
    lab.aws.change(|world| {
        world.roles.insert(
            hub.clone(),
            Role {
                trusts: ACCOUNT.into(),
                external_id: None,
                lifetime_seconds: Some(12),
            },
        );
        world.roles.insert(
            spoke.clone(),
            Role {
                trusts: hub.clone(),
                external_id: Some("open sesame".into()),
                lifetime_seconds: Some(12),
            },
        );
        world.principals.insert(
            "STATIC".into(),
            Principal {
                account: fixed.account.clone(),
                ..Principal::default()
            },
        );
        world.add_queue("europe", far.clone());
        world.queue(QUEUE).sources.push(fixed.clone());
    });
    let here =
        json!({"selector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace()}}});
    let controller = json!({"kind": "AWSClusterControllerIdentity", "name": "default"});
    let first = identity(
        &lab,
        "AWSClusterRoleIdentity",
        "hub",
        json!({"roleARN": hub, "allowedNamespaces": here, "sourceIdentityRef": controller}),
    )
    .await;
    let spec = json!({"roleARN": spoke, "externalID": "open sesame", "durationSeconds": 43_200, "allowedNamespaces": {}, "sourceIdentityRef": first});
    let second = identity(&lab, "AWSClusterRoleIdentity", "spoke", spec).await;
    let keys = identity(
        &lab,
        "AWSClusterStaticIdentity",
        "keys",
        json!({"secretRef": "keys", "allowedNamespaces": {"list": [lab.namespace()]}}),
    )
    .await;
    let secret = json!({"kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"AccessKeyID": "STATIC\n", "SecretAccessKey": "dummy"}});
    lab.kube
        .within(&lab.accounts_namespace())
        .apply(secret)
        .await;
    let hosts = [
        cluster_in(&lab, "far", &far, second).await,
        cluster_in(&lab, "fixed", &fixed, keys).await,
    ];
    lab.policy(json!({})).await;
    let queues = [QUEUE, "europe"].map(|name| format!("--queue-url={}", lab.aws.queue_url(name)));
    let _agent = lab
        .agent_with(&[
            &queues[0],
            &queues[1],
            "--resync-period=2s",
            "--capa-namespace",
            &lab.accounts_namespace(),
        ])
        .await;
    lab.settled(&hosts).await;

    let first_keys = lab.aws_calls("AssumeRole")[0].at;
    until("the first credentials have expired", async || {
        lab.aws_calls("DescribeAutoScalingGroups")
            .iter()
            .any(|call| call.place == far && call.at > first_keys + 13_000)
    })
    .await;
    for (host, place) in hosts.iter().zip([&far, &fixed]) {
        lab.aws.change(|world| {
            let warning = world.spot_warning(&host.id, 0);
            world.publish(place, &warning);
        });
        lab.completed(host).await;
    }
    let expired = lab.aws.read(|world| {
        world
            .calls
            .iter()
            .find(|call| call.error.as_deref() == Some("ExpiredToken"))
            .cloned()
    });
    assert!(
        expired.is_none(),
        "credentials are renewed before they expire: {expired:?}"
    );
}

#[tokio::test]
async fn a_tenant_reaches_no_other_account_group_or_instance() {
    let lab = Lab::start().await;
    let hosts = lab.spot_pool("web", 1).await;
    lab.pod("app", &hosts[0], json!({})).await;
    // The pool `web` is now another cluster's, and the pool `vault` needs a role whose source this namespace may not use.
    lab.aws.change(|world| {
        world.group("web").tags = [(
            "kubernetes.io/cluster/theirs".to_owned(),
            "owned".to_owned(),
        )]
        .into()
    });
    let role = |name: &str| format!("arn:aws:iam::{OTHER}:role/{name}");
    let closed = identity(
        &lab,
        "AWSClusterRoleIdentity",
        "closed",
        json!({"roleARN": role("closed"), "allowedNamespaces": {"list": ["elsewhere"]}}),
    )
    .await;
    let open = identity(
        &lab,
        "AWSClusterRoleIdentity",
        "open",
        json!({"roleARN": role("open"), "allowedNamespaces": {}, "sourceIdentityRef": closed}),
    )
    .await;
    let vault = cluster_in(&lab, "vault", &Place::new(OTHER, "us-east-1"), open).await;
    let own = lab.spot_pool("own", 1).await;
    lab.policy(json!({})).await;
    let _agent = lab.agent().await;
    lab.paired(&own).await;

    assert!(
        lab.pool_condition("web", "GroupReady", "NotOwned")
            .await
            .contains("kubernetes.io/cluster/demo=owned")
    );
    assert!(
        lab.pool_condition("vault", "GroupReady", "NoAccess")
            .await
            .contains("closed does not allow namespace")
    );
    for host in [&hosts[0], &vault] {
        lab.order(host).await;
        lab.phase(host, "Rejected").await;
        lab.send(|world| world.hook_fields("own", DRAIN_HOOK, &host.id, TERMINATING));
    }
    for (field, value) in [("account", OTHER), ("region", "eu-west-1")] {
        lab.send(|world| lab::merged(world.spot_warning(&own[0].id, 0), json!({field: value})));
    }
    lab.queue_empties().await;

    assert!(lab.aws_calls("AssumeRole").is_empty() && lab.is_untouched("app").await);
    assert_eq!(lab.aws_writes(), ["PutLifecycleHook"]);
    assert!(
        !lab.kubernetes_writes()
            .iter()
            .any(|write| write.contains("nodes"))
    );
    assert_eq!(lab.kube.list("awsmachines").await.len(), 1);
}

#[tokio::test]
async fn an_account_whose_calls_hang_or_use_up_its_rate_delays_no_other() {
    let lab = Lab::start().await;
    let arn = format!("arn:aws:iam::{OTHER}:role/slow");
    lab.aws.change(|world| {
        world.roles.insert(
            arn.clone(),
            Role {
                trusts: ACCOUNT.into(),
                ..Role::default()
            },
        );
        world.faults.push(Fault::new("AssumeRole", Effect::Hang));
    });
    let role = identity(
        &lab,
        "AWSClusterRoleIdentity",
        "slow",
        json!({"roleARN": arn, "allowedNamespaces": {}}),
    )
    .await;
    cluster_in(&lab, "slow", &Place::new(OTHER, "us-east-1"), role).await;
    let hosts = lab.pool("web", 1, json!({})).await;
    lab.policy(json!({})).await;
    let _agent = lab
        .agent_with(&["--aws-rate=1", "--resync-period=1s"])
        .await;
    lab.paired(&hosts).await;
    until("the hook is in place", async || {
        lab.aws.read(|world| !world.group("web").hooks.is_empty())
    })
    .await;
    lab.resyncs(4).await;

    lab.scale("web", 0).await;
    lab.completed(&hosts[0]).await;
    let calls: Vec<i64> = lab.aws.read(|world| {
        world
            .calls
            .iter()
            .filter(|call| call.service == "autoscaling")
            .map(|call| call.at)
            .collect()
    });
    assert!(
        calls.len() as i64 <= 12 + (calls[calls.len() - 1] - calls[0]) / 1000,
        "ten at once, then one a second"
    );
}

#[tokio::test]
async fn of_two_workload_api_servers_a_dead_one_does_not_hold_up_the_other() {
    let lab = Lab::start().await;
    let bare = Options {
        without: &["cluster.x-k8s.io", "poolwarden"],
        machine_controller: false,
        ..Options::default()
    };
    let (alive, dead) = tokio::join!(ControlPlane::start(bare.clone()), ControlPlane::start(bare));
    lab.let_nodes_join(false);
    let mut hosts = Vec::new();
    for (name, plane) in [(CLUSTER, &alive), ("doomed", &dead)] {
        lab.named_cluster(name, json!({})).await;
        lab.set_kubeconfig(name, &plane.admin_kubeconfig().to_string())
            .await;
        lab.aws
            .change(|world| world.add_group(Place::default(), name, name, 1).max = 1);
        lab.pool_objects(name, "AWSMachinePool", name, 1, json!({}))
            .await;
        let (host, kube) = (
            lab.in_state(name, "InService", 1).await.remove(0),
            plane.admin().await.within("default"),
        );
        let provider_id = lab.aws.read(|world| world.instance(&host.id).provider_id());
        kube.apply(json!({"kind": "Node", "metadata": {"name": host.node}, "spec": {"providerID": provider_id}})).await;
        kube.apply(Lab::pod_manifest("app", Some(&host.node), 100))
            .await;
        hosts.push(host);
    }
    lab.policy(json!({"drain": {"joinWait": "0s"}})).await;
    let agent = lab.agent().await;
    lab.settled(&[]).await;
    dead.stop();

    lab.aws
        .change(|world| world.scale_in(&[&hosts[1].id, &hosts[0].id]));
    let ending = lab.completed(&hosts[0]).await;
    assert!(alive.kubelets.timeline.lock()["exited default/app"].at <= ending.at);
    let kube = alive.admin().await;
    until("its Node is deleted", async || {
        kube.list("nodes").await.is_empty()
    })
    .await;
    lab.pool_condition("doomed", "WorkloadReachable", "Unreachable")
        .await;
    assert!(lab.is_held(&hosts[1]));
    assert_eq!(agent.metric("cluster_reachable", &[]).await, 1.0);
}
