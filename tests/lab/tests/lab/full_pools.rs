//! `ownership: Full`: the template, the group, the contract with Cluster API, and changes in place.

use lab::aws::{Effect, Fault, TemplateVersion};
use lab::kube::items;
use lab::{CLUSTER, DRAIN_HOOK, Lab, until};
use serde_json::{Value, json};

const PAUSED: &str = "cluster.x-k8s.io/paused";

async fn pool(lab: &Lab) -> Value {
    lab.kube.get("awsmachinepools/web").await
}

async fn change_spec(lab: &Lab, spec: Value) {
    lab.kube
        .patch("awsmachinepools/web", json!({"spec": spec}))
        .await;
}

#[tokio::test]
async fn a_new_pool_gets_every_field_and_then_sees_no_more_writes() {
    let lab = Lab::start().await;
    lab.cluster(json!({"additionalTags": {"team": "cluster", "cost": "1"}}))
        .await;
    lab.aws.change(|world| {
        let image = |id: &str, date: &str, architecture: &str| {
            json!({"imageId": id, "name": "capa-ami-flatcar-v1.34.0-1", "imageOwnerId": "42", "architecture": architecture, "imageState": "available",
                   "virtualizationType": "hvm", "creationDate": date, "rootDeviceName": "/dev/sda1"})
        };
        let images = vec![image("ami-old", "2026-01-01", "arm64"), image("ami-new", "2026-02-01", "arm64"), image("ami-x86", "2026-03-01", "x86_64")];
        world.catalogue.insert("DescribeImages", images);
        world.catalogue.insert("DescribeSecurityGroups", vec![json!({"groupId": "sg-db", "groupName": "db"}), json!({"groupId": "sg-no", "groupName": "no"})]);
        world.catalogue.insert("DescribeSubnets", vec![json!({"subnetId": "subnet-9", "tagSet": [{"key": "tier", "value": "app"}]})]);
    });
    let template = json!({
        "ami": {"id": null}, "imageLookupOrg": "42", "imageLookupBaseOS": "flatcar", "instanceType": "m7g.large", "iamInstanceProfile": "nodes", "sshKeyName": "ops",
        "rootVolume": {"size": 40, "type": "gp3", "encryptionKey": "key"}, "nonRootVolumes": [{"deviceName": "/dev/sdb", "size": 100, "iops": 4000, "throughput": 200}],
        "additionalSecurityGroups": [{"id": "sg-web"}, {"filters": [{"name": "group-name", "values": ["db"]}]}],
        "instanceMetadataOptions": {"httpTokens": "required", "httpProtocolIpv6": "enabled"}, "enclaveOptions": {"enabled": true},
        "privateDnsName": {"hostnameType": "resource-name"}, "capacityReservationId": "cr-1", "capacityReservationPreference": "CapacityReservationsOnly",
    });
    let spec = json!({
        "awsLaunchTemplate": template, "additionalTags": {"team": "web"}, "capacityRebalance": true, "defaultCoolDown": "1m",
        "subnets": [{"filters": [{"name": "tag:tier", "values": ["app"]}]}], "suspendProcesses": {"processes": {"azRebalance": true}},
        "mixedInstancesPolicy": {"overrides": [{"instanceType": "m7g.large"}, {"instanceType": "c7g.large"}]},
    });
    let (agent, hosts) = lab.owned_pool(2, spec).await;

    let data = lab.launch_data();
    for (pointer, value) in [
        ("/ImageId", "ami-new"),
        ("/InstanceType", "m7g.large"),
        ("/KeyName", "ops"),
        ("/IamInstanceProfile/Name", "nodes"),
        ("/BlockDeviceMapping/0/DeviceName", "/dev/sda1"),
        ("/BlockDeviceMapping/0/Ebs/Encrypted", "true"),
        ("/BlockDeviceMapping/1/Ebs/Throughput", "200"),
        ("/MetadataOptions/HttpProtocolIpv6", "enabled"),
        ("/EnclaveOptions/Enabled", "true"),
        ("/PrivateDnsNameOptions/HostnameType", "resource-name"),
        (
            "/CapacityReservationSpecification/CapacityReservationTarget/CapacityReservationId",
            "cr-1",
        ),
    ] {
        assert_eq!(data.pointer(pointer), Some(&json!(value)), "{pointer}");
    }
    let (instance, group) = (
        lab.instances().remove(0),
        lab.aws.read(|world| world.group("web").clone()),
    );
    assert_eq!(
        instance.security_groups,
        ["sg-db", "sg-lb", "sg-node", "sg-web"]
    );
    assert_eq!(
        (
            &*instance.tags["team"],
            &*instance.volume_tags["cost"],
            &*group.tags["team"]
        ),
        ("web", "1", "web")
    );
    assert_eq!(
        instance.tags[lab::SECRET_TAG],
        format!("{}/web-bootstrap", lab.namespace())
    );
    assert_eq!(
        (
            &group.settings["VPCZoneIdentifier"],
            &group.settings["DefaultCooldown"]
        ),
        (&json!("subnet-9"), &json!("60"))
    );
    assert_eq!(
        (
            Vec::from_iter(group.suspended),
            items(&group.settings["MixedInstancesPolicy"]["LaunchTemplate"]["Overrides"]).len()
        ),
        (vec!["AZRebalance".to_owned()], 2)
    );
    assert_eq!(
        lab.aws_calls("CreateAutoScalingGroup")[0].params["LifecycleHookSpecificationList"][0]["LifecycleHookName"],
        DRAIN_HOOK
    );
    until("CAPA's three conditions hold", async || {
        let status = &pool(&lab).await["status"];
        items(&status["conditions"])
            .iter()
            .filter(|condition| condition["status"] == "True")
            .count()
            == 3
    })
    .await;
    let pool = pool(&lab).await;
    assert_eq!(
        (
            &pool["metadata"]["annotations"][PAUSED],
            &pool["status"]["ready"],
            &pool["status"]["replicas"]
        ),
        (&json!("poolwarden"), &json!(true), &json!(2))
    );
    assert!(
        hosts.iter().all(|host| pool["spec"]["providerIDList"]
            .to_string()
            .contains(&host.id))
            && pool["spec"]["providerID"]
                .as_str()
                .unwrap()
                .starts_with("arn:")
    );
    assert!(
        items(&pool["status"]["conditions"])
            .iter()
            .all(|condition| condition["status"] == "True"),
        "{pool}"
    );
    assert!(!agent.process.log().contains("token one"));

    lab.restart_in_silence(agent).await;
    assert_eq!(
        lab.aws_writes(),
        [
            "CreateLaunchTemplate",
            "CreateAutoScalingGroup",
            "SuspendProcesses"
        ]
    );
}

#[tokio::test]
async fn an_eks_clusters_image_comes_from_the_parameter_store() {
    let lab = Lab::start().await;
    let spec = json!({"region": "us-east-1", "eksClusterName": CLUSTER, "network": {"subnets": [{"id": "a", "resourceID": "subnet-7"}]}});
    lab.kube
        .apply(json!({"kind": "AWSManagedControlPlane", "metadata": {"name": "eks"}, "spec": spec}))
        .await;
    let groups = json!({"node": {"id": "sg-eks", "name": "n"}, "node-eks-additional": {"id": "sg-more", "name": "m"}});
    lab.kube
        .set_status(
            "awsmanagedcontrolplanes/eks",
            json!({"ready": true, "networkStatus": {"securityGroups": groups}}),
        )
        .await;
    let reference = lab.reference(
        "controlplane.cluster.x-k8s.io",
        "AWSManagedControlPlane",
        "eks",
    );
    lab.kube
        .patch(
            "clusters/demo",
            json!({"spec": {"controlPlaneRef": reference}}),
        )
        .await;
    let parameter = "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/image_id";
    lab.aws
        .change(|world| world.parameters.insert(parameter.into(), "ami-eks".into()));
    lab.owned_pool(
        0,
        json!({"awsLaunchTemplate": {"ami": {"id": null, "eksLookupType": "AmazonLinux2023"}}}),
    )
    .await;
    assert_eq!(
        (
            &lab.launch_data()["ImageId"],
            &lab.launch_data()["SecurityGroupId"]
        ),
        (&json!("ami-eks"), &json!(["sg-eks", "sg-more"]))
    );
    assert_eq!(
        lab.aws
            .read(|world| world.group("web").settings["VPCZoneIdentifier"].clone()),
        "subnet-7"
    );
}

#[tokio::test]
async fn what_cannot_be_made_is_named_and_the_template_is_kept() {
    let lab = Lab::start().await;
    lab.policy(json!({"ownership": "Full"})).await;
    let _agent = lab.agent().await;
    lab.pool_objects(
        CLUSTER,
        "AWSMachinePool",
        "web",
        0,
        json!({"refreshPreferences": {"strategy": "Other"}}),
    )
    .await;
    assert!(
        lab.pool_condition("web", "Owned", "UnsupportedSpec")
            .await
            .contains("refreshPreferences.strategy")
    );
    assert!(
        pool(&lab).await["metadata"]["annotations"][PAUSED].is_null()
            && lab.aws_writes().is_empty()
    );

    lab.aws.change(|world| {
        world.faults.push(Fault::new(
            "CreateAutoScalingGroup",
            Effect::Refuse(lab::aws::refuse("LimitExceeded", "too many groups")),
        ))
    });
    change_spec(&lab, json!({"refreshPreferences": null})).await;
    assert!(
        lab.pool_condition("web", "Provisioned", "RefusedByAWS")
            .await
            .contains("too many groups")
    );
    lab.aws.change(|world| world.faults.clear());
    lab.pool_condition("web", "Provisioned", "AsDeclared").await;
    lab.bootstrap_secret("web-bootstrap", &"x".repeat(16_385))
        .await;
    assert!(
        lab.pool_condition("web", "Provisioned", "UserDataTooLarge")
            .await
            .contains("16385 bytes")
    );
    assert!(lab.aws_calls("CreateLaunchTemplateVersion").is_empty());
}

#[tokio::test]
async fn a_deleted_template_is_made_again_and_one_at_its_quota_is_pruned() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(1, json!({})).await;
    lab.aws.change(|world| world.templates.clear());
    lab.bootstrap_secret("web-bootstrap", "two").await;
    lab.scale_objects("web", 2).await;
    assert_eq!(lab.joined("web", 2).await[0], hosts[0]);

    lab.aws.change(|world| {
        let template = world.template("web");
        template.versions.extend((2..=10_000).map(|number| {
            (
                number,
                TemplateVersion {
                    data: json!({"ImageId": "ami-1", "TagSpecification": template_tags()}),
                    ..Default::default()
                },
            )
        }));
        template.last_number = 10_000;
    });
    for round in 0..10 {
        lab.bootstrap_secret("web-bootstrap", &format!("token {round}"))
            .await;
        lab.launches_with(&format!("token {round}")).await;
    }
    until("few versions are left", async || {
        lab.aws.read(|world| world.template("web").versions.len()) <= 6
    })
    .await;
    assert!(
        lab.aws
            .read(|world| world.template("web").versions.contains_key(&1))
            && lab.refreshes().is_empty()
    );
}

fn template_tags() -> Value {
    json!([{"ResourceType": "instance", "Tag": [{"Key": "kubernetes.io/cluster/demo", "Value": "owned"}]}])
}

#[tokio::test]
async fn an_autoscalers_write_is_never_undone() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.owned_pool(1, json!({})).await;
    lab.kube
        .annotate(
            "machinepools/web",
            "cluster.x-k8s.io/replicas-managed-by",
            Some("external-autoscaler"),
        )
        .await;
    change_spec(&lab, json!({"maxSize": 50})).await;
    until("the bounds apply", async || {
        lab.aws.read(|world| world.group("web").max) == 50
    })
    .await;
    lab.aws.change(|world| world.group("web").desired = 3);
    until("replicas follow", async || {
        lab.kube.get("machinepools/web").await["spec"]["replicas"] == 3
    })
    .await;
    change_spec(&lab, json!({"minSize": 4})).await;
    until("replicas follow the new minimum", async || {
        lab.kube.get("machinepools/web").await["spec"]["replicas"] == 4
    })
    .await;
    assert!(
        lab.aws_calls("UpdateAutoScalingGroup")
            .iter()
            .all(|call| call.params["DesiredCapacity"].is_null() && call.error.is_none())
    );
}

#[tokio::test]
async fn a_detached_instance_stays_listed_until_it_is_drained() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.owned_pool(2, json!({})).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.aws.change(|world| world.detach(&hosts[0].id));
    lab.blocked(&hosts[0]).await;
    let listed = async || {
        pool(&lab).await["spec"]["providerIDList"]
            .to_string()
            .contains(&hosts[0].id)
    };
    assert!(listed().await);
    lab.budget("db", 0).await;
    until("it leaves the list", async || !listed().await).await;
    assert!(lab.moment("exited", "db").is_some());
}

#[tokio::test]
async fn deleting_a_pool_drains_it_first_and_leaves_nothing() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab
        .owned_pool(
            2,
            json!({"suspendProcesses": {"processes": {"terminate": true}}}),
        )
        .await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    lab.kube.delete("machinepools/web").await;
    lab.kube.delete("awsmachinepools/web").await;
    lab.blocked(&hosts[0]).await;
    lab.removed(&hosts[1]).await;
    assert!(lab.is_held(&hosts[0]) && !pool(&lab).await.is_null());

    lab.budget("db", 0).await;
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "db").await.at);
    until("both objects go", async || {
        pool(&lab).await.is_null() && lab.kube.get("machinepools/web").await.is_null()
    })
    .await;
    lab.removed(&hosts[0]).await;
    assert!(
        lab.aws
            .read(|world| world.groups.is_empty() && world.templates.is_empty())
    );
    assert_eq!(
        lab.aws_calls("DeleteAutoScalingGroup")[0].params["ForceDelete"],
        "false"
    );
}

#[tokio::test]
async fn tags_and_security_groups_change_in_place_and_other_peoples_survive() {
    let lab = Lab::start().await;
    let spec = json!({"additionalTags": {"team": "a", "old": "1"}, "awsLaunchTemplate": {"additionalSecurityGroups": [{"id": "sg-old"}]}});
    let (_agent, hosts) = lab.owned_pool(2, spec).await;
    lab.aws.change(|world| {
        world.group("web").tags.insert("theirs".into(), "1".into());
        let instance = world.instance(&hosts[0].id);
        instance.security_groups.push("sg-theirs".into());
        instance.tags.insert("theirs".into(), "1".into());
    });
    change_spec(&lab, json!({"additionalTags": {"team": "b", "old": null}, "awsLaunchTemplate": {"additionalSecurityGroups": [{"id": "sg-new"}]}})).await;
    let current = |tags: &lab::aws::Tags| tags["team"] == "b" && !tags.contains_key("old");
    until("every resource has them", async || {
        lab.instances().iter().all(|instance| {
            current(&instance.tags)
                && current(&instance.volume_tags)
                && instance.security_groups.contains(&"sg-new".into())
        }) && lab
            .aws
            .read(|world| current(&world.group("web").tags) && current(&world.template("web").tags))
    })
    .await;
    let first = lab.aws.read(|world| world.instance(&hosts[0].id).clone());
    assert_eq!(
        first.security_groups,
        ["sg-lb", "sg-new", "sg-node", "sg-theirs"]
    );
    assert!(
        first.tags.contains_key("theirs")
            && lab
                .aws
                .read(|world| world.group("web").tags.contains_key("theirs"))
    );
    assert_eq!(
        lab.launch_data()["SecurityGroupId"],
        json!(["sg-lb", "sg-new", "sg-node"])
    );
    assert_eq!(lab.rollout("Done").await["upToDate"], 2);
    assert!(lab.refreshes().is_empty());
}

#[tokio::test]
async fn taking_over_and_handing_back_roll_nothing() {
    let lab = Lab::start().await;
    let hosts = lab.capa_pool(2, lab.capa_data(None, json!({}))).await;
    let policy = async |ownership| {
        lab.policy(json!({"ownership": ownership, "rollout": {"settle": "0s"}}))
            .await
    };
    policy("Shared").await;
    let _agent = lab.agent_with(&["--resync-period=1s"]).await;
    lab.settled(&hosts).await;

    policy("Full").await;
    until("the instances are marked", async || {
        lab.instances()
            .iter()
            .all(|instance| instance.tags.contains_key("poolwarden.dev/revision"))
    })
    .await;
    change_spec(&lab, json!({"additionalTags": {"team": "b"}})).await;
    until("they are tagged", async || {
        lab.instances()
            .iter()
            .all(|instance| instance.tags.contains_key("team"))
    })
    .await;
    policy("Shared").await;
    until("the pause is lifted", async || {
        pool(&lab).await["metadata"]["annotations"][PAUSED].is_null()
    })
    .await;
    lab.resyncs(4).await;
    lab.rollout("Done").await;
    let pool = pool(&lab).await;
    assert_eq!(
        pool["metadata"]["annotations"]["sigs.k8s.io/cluster-api-provider-aws-last-applied-tags"],
        r#"{"team":"b"}"#
    );
    assert!(
        pool["metadata"]["finalizers"].is_null()
            && pool["spec"]["lifecycleHooks"][0]["name"] == DRAIN_HOOK
            && lab.refreshes().is_empty()
    );

    policy("Full").await;
    lab.pool_condition("web", "Owned", "Full").await;
    assert!(lab.run(&["release"]).await.0);
    for path in ["awsmachinepools/web", "machinepools/web"] {
        let metadata = lab.kube.get(path).await["metadata"].take();
        assert!(
            !json!([metadata["annotations"], metadata["finalizers"]])
                .to_string()
                .contains("poolwarden"),
            "{metadata}"
        );
    }
    assert_eq!(
        (lab.joined("web", 2).await, lab.refreshes()),
        (hosts, vec![])
    );
}
