//! Urgent work depends only on what it needs.

use lab::aws::{Effect, Fault, wall_clock};
use lab::http_proxy::{HttpProxy, PASSWORD};
use lab::proxy::Link;
use lab::{CLUSTER, Lab, until};
use serde_json::json;

fn break_aws(lab: &Lab, action: &str, effect: Effect) {
    lab.aws
        .change(|world| world.faults.push(Fault::new(action, effect)));
}

/// Less than any of the timeouts that the work must not wait out, and far more than it takes.
async fn within_25s(what: &str, condition: impl AsyncFnMut() -> bool) {
    lab::until_within(std::time::Duration::from_secs(25), what, condition).await;
}

#[tokio::test]
async fn evictions_do_not_wait_for_an_early_termination_that_hangs() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    break_aws(&lab, "TerminateInstanceInAutoScalingGroup", Effect::Hang);
    lab.warn(&hosts[0]);
    within_25s("the pod has left", async || {
        lab.moment("exited", "app").is_some()
    })
    .await;
}

#[tokio::test]
async fn connections_that_are_dropped_in_silence_are_replaced() {
    let lab = Lab::start().await;
    let proxy = lab.workload_proxy().await;
    let (_agent, hosts) = lab.serving(2, json!({})).await;
    // A drain before, so that there are connections to drop.
    for index in 0..10 {
        lab.pod(&format!("earlier-{index}"), &hosts[0], json!({}))
            .await;
    }
    lab.scale_in(&hosts[0]);
    lab.removed(&hosts[0]).await;
    lab.pod("app", &hosts[1], json!({})).await;

    proxy.set(Link::Dropped);
    lab.warn(&hosts[1]);
    within_25s("the pod has left", async || {
        lab.moment("exited", "app").is_some()
    })
    .await;
    let cordoned = lab.moment("cordoned", &hosts[1].node).expect("a cordon");

    assert!(cordoned.version < lab.happened("terminating", "app").await.version);
}

#[tokio::test]
async fn a_zones_outage_stops_no_drain_in_another_even_across_a_restart() {
    let lab = Lab::start().await.as_nth().await;
    let hosts = lab.tagged_group(3).await;
    let mut agent = lab.nth(&[("POOLWARDEN_RESYNC_PERIOD", "1s")]).await;
    lab.aws
        .change(|world| world.zone_outage = Some(world.instance(&hosts[2].id).zone.clone()));
    until("a listing has failed", async || {
        lab.aws_calls("DescribeInstances")
            .iter()
            .any(|call| call.error.is_some())
    })
    .await;
    for (host, pod) in hosts.iter().zip(["before", "after"]) {
        lab.pod(pod, host, json!({})).await;
        lab.scale_in(host);
        assert!(lab.completed(host).await.at >= lab.happened("exited", pod).await.at);
        agent.stop(lab::process::Signal::TERM).await;
        agent = lab.nth(&[]).await;
    }
}

#[tokio::test]
async fn a_hook_is_completed_while_the_groups_hooks_cannot_be_read() {
    let lab = Lab::start().await;
    let (agent, hosts) = lab.serving(1, json!({})).await;
    drop(agent);
    break_aws(&lab, "DescribeLifecycleHooks", Effect::InternalError);
    let _agent = lab.agent().await;
    lab.scale_in(&hosts[0]);
    lab.completed(&hosts[0]).await;
}

#[tokio::test]
async fn a_termination_is_drained_while_the_warm_pool_cannot_be_read() {
    let lab = Lab::start().await;
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.pod("app", &hosts[0], json!({})).await;
    break_aws(&lab, "DescribeWarmPool", Effect::Hang);
    lab.aws.change(|world| {
        world.group("web").warm_pool = Some(0);
        world.set_lifecycle(&hosts[0].id, "Terminating");
    });
    assert!(lab.completed(&hosts[0]).await.at >= lab.happened("exited", "app").await.at);
}

fn image(id: &str, day: u32) -> serde_json::Value {
    json!({"imageId": id, "name": format!("capa-ami-ubuntu-24.04-v1.34.0-{day}"), "imageOwnerId": "819546954734", "architecture": "x86_64",
        "imageState": "available", "virtualizationType": "hvm", "creationDate": format!("2026-01-0{day}T00:00:00Z")})
}

#[tokio::test]
async fn join_tokens_go_on_with_the_image_in_use_when_it_is_deprecated_or_gone() {
    let lab = Lab::start().await;
    let offer = |images: Vec<serde_json::Value>| {
        lab.aws
            .change(|world| world.catalogue.insert("DescribeImages", images))
    };
    offer(vec![image("ami-old", 1), image("ami-new", 2)]);
    let (_agent, _) = lab
        .owned_pool(1, json!({"awsLaunchTemplate": {"ami": null}}))
        .await;

    let deprecated = lab::merged(
        image("ami-new", 2),
        json!({"deprecationTime": "2026-02-01T00:00:00Z"}),
    );
    for (round, images) in [vec![image("ami-old", 1), deprecated], Vec::new()]
        .into_iter()
        .enumerate()
    {
        offer(images);
        for token in ["first", "second"] {
            let user_data = format!("#cloud-config\n# {token} of round {round}");
            lab.bootstrap_secret("web-bootstrap", &user_data).await;
            lab.launches_with(&user_data).await;
        }
        assert_eq!(lab.launch_data()["ImageId"], "ami-new");
    }
    lab.pool_condition("web", "Provisioned", "LookupFailed")
        .await;
    assert!(lab.refreshes().is_empty());
}

#[tokio::test]
async fn resizes_and_join_tokens_go_on_while_other_calls_fail() {
    let lab = Lab::start().await;
    let (_agent, _) = lab.owned_pool(1, json!({})).await;
    break_aws(&lab, "DescribeInstanceRefreshes", Effect::InternalError);
    for token in ["#cloud-config\n# two", "#cloud-config\n# three"] {
        lab.bootstrap_secret("web-bootstrap", token).await;
        lab.launches_with(token).await;
    }
    break_aws(&lab, "ec2", Effect::Hang);
    lab.bootstrap_secret("web-bootstrap", "#cloud-config\n# four")
        .await;
    for replicas in [2, 3] {
        lab.scale_objects("web", replicas).await;
        within_25s("the group is resized", async || {
            lab.aws.read(|world| world.group("web").desired) == replicas
        })
        .await;
    }
}

#[tokio::test]
async fn a_workload_cluster_is_reached_through_a_proxy_whose_password_is_never_shown() {
    let lab = Lab::start().await;
    let proxy = HttpProxy::start().await;
    let hosts = lab.pool("web", 3, json!({})).await;
    lab.policy(json!({})).await;
    let token = lab.token("workload", None).await;
    let mut kubeconfig = lab
        .plane
        .kubeconfig(lab.plane.port, json!({"token": token}), "default");

    // The host, NO_PROXY, the kubeconfig's own proxy, and whether the proxy is used.
    for (host, exempt, own, is_used) in [
        (&hosts[0], "example.com", None, true),
        (&hosts[1], "127.0.0.0/8", None, false),
        (&hosts[2], "127.0.0.1", Some(&proxy.url), true),
    ] {
        kubeconfig["clusters"][0]["cluster"]["proxy-url"] = json!(own);
        lab.set_kubeconfig(CLUSTER, &kubeconfig.to_string()).await;
        let mut command = lab.command(&["run", "--log-level=debug"]);
        command
            .env("HTTPS_PROXY", &proxy.url)
            .env("NO_PROXY", exempt);
        let before = proxy.tunnels();
        let agent = lab.spawn(command).ready().await;
        lab.pool_condition("web", "LifecycleHookReady", "InPlace")
            .await;
        lab.scale_in(host);
        lab.completed(host).await;
        assert!(lab.moment("cordoned", &host.node).is_some());
        assert_eq!(proxy.tunnels() > before, is_used, "NO_PROXY={exempt}");
        assert!(!agent.process.log().contains(PASSWORD));
    }

    kubeconfig["clusters"][0]["cluster"]["proxy-url"] =
        proxy.url.replace("http:", "gopher:").into();
    lab.set_kubeconfig(CLUSTER, &kubeconfig.to_string()).await;
    let agent = lab.agent().await;
    let message = lab
        .pool_condition("web", "WorkloadReachable", "Unreachable")
        .await;
    assert!(
        message.contains("proxy")
            && !message.contains(PASSWORD)
            && !agent.process.log().contains(PASSWORD),
        "{message}"
    );
}

#[tokio::test]
async fn a_deadline_is_kept_on_our_clock_when_awss_is_behind() {
    let lab = Lab::start().await;
    lab.aws.set_back(std::time::Duration::from_secs(200));
    let (_agent, hosts) = lab.serving(1, json!({})).await;
    lab.guarded_pod("db", &hosts[0], json!({})).await;
    let warned_at = wall_clock();
    lab.warn(&hosts[0]);
    let status = lab
        .retirement(&hosts[0], "has a deadline", |status| {
            status["deadline"].is_string()
        })
        .await;
    let deadline: jiff::Timestamp = status["deadline"].as_str().unwrap().parse().unwrap();
    assert!(
        (115_000..125_000).contains(&(deadline.as_millisecond() - warned_at)),
        "{deadline}"
    );
    lab.blocked(&hosts[0]).await;
}
