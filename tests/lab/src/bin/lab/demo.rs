//! The main job, told as it happens. Every claim is checked.

use std::time::Instant;

use lab::aws::wall_clock;
use lab::kube::name_of;
use lab::{BAD_IMAGE, Host, Lab, until};
use serde_json::json;

const PODS: usize = 6;

struct Act(Instant);

impl Act {
    fn begin(title: &str) -> Self {
        println!("\n== {title}");
        Self(Instant::now())
    }

    fn tell(&self, what: impl AsRef<str>) {
        println!(
            "  {:>6.2}s  {}",
            self.0.elapsed().as_secs_f64(),
            what.as_ref()
        );
    }
}

async fn pods_on(lab: &Lab, host: &Host) -> Vec<String> {
    lab.kube
        .list(&format!("pods?fieldSelector=spec.nodeName={}", host.node))
        .await
        .iter()
        .map(|pod| name_of(pod).to_owned())
        .collect()
}

async fn all_ready(lab: &Lab) {
    until("every pod is ready again", async || {
        lab.kube.get("deployments/shop").await["status"]["readyReplicas"] == PODS
    })
    .await;
}

/// Checks that the hook outlasted the pods, and waits for the clean-up.
async fn see_off(lab: &Lab, act: &Act, host: &Host, pods: &[String]) {
    let completed = lab.completed(host).await;
    for pod in pods {
        assert!(
            lab.happened("exited", pod).await.at <= completed.at,
            "the hook was completed before {pod} had left"
        );
    }
    act.tell("its pods have moved, and only then is the hook completed with CONTINUE");
    lab.removed(host).await;
    act.tell("the instance, its Node, Machine and AWSMachine are gone");
}

async fn stop_bad_image(lab: &Lab) {
    all_ready(lab).await;
    let act =
        Act::begin("Someone sets an image whose nodes never join, under rollout.strategy: Retire");
    let (good, evictions) = (lab.joined("web", 3).await, lab.watch_evictions());
    let policy = json!({"rollout": {"strategy": "Retire"}, "hooks": {"launchTimeout": "3s"}, "drain": {"joinWait": "0s"}});
    lab.change_policy(policy).await;
    lab.set_image("web", BAD_IMAGE).await;
    let canary = lab.in_state("web", "Terminating:Wait", 1).await.remove(0);
    act.tell(format!(
        "the canary {} waits at the hook, while its group launches the replacement",
        canary.id
    ));
    act.tell(format!(
        "Failed: {}",
        lab.rollout_says("web", "Failed", "has no Node").await
    ));
    let bad = lab.in_state("web", "InService", 3).await.remove(2);
    assert!(
        evictions() == 0
            && lab.is_held(&canary)
            && lab.terminated().ends_with(std::slice::from_ref(&canary.id)),
        "the bad image got past its canary"
    );
    act.tell("no pod has been evicted, and the other 2 nodes are in service");

    let act = Act::begin("The image is reverted");
    let pods = pods_on(lab, &canary).await;
    lab.change_policy(json!({"hooks": {"launchTimeout": "15m"}}))
        .await;
    lab.set_image("web", "ami-1").await;
    until("the bad instance leaves", async || {
        lab.terminated().contains(&bad.id)
    })
    .await;
    act.tell(format!(
        "{} is replaced by an instance of the good image, which the canary's pods can move to",
        bad.id
    ));
    see_off(lab, &act, &canary, &pods).await;
    lab.rollout("Done").await;
    let left = lab.joined("web", 3).await;
    assert_eq!(
        good.iter().filter(|host| left.contains(host)).count(),
        2,
        "the revert has replaced a good instance"
    );
    act.tell("Done: the other 2 nodes were never drained");
}

pub async fn run() {
    let act = Act::begin(
        "Starting a real Kubernetes control plane, a simulated AWS and poolwarden, all on loopback",
    );
    let lab = Lab::alone().await;
    let (_agent, _) = lab
        .owned_pool(2, json!({"awsLaunchTemplate": {"spotMarketOptions": {}}}))
        .await;
    act.tell("the pool web has 2 Spot instances, and the lifecycle hook poolwarden-drain");

    let act = Act::begin("The pool scales out to 4");
    lab.scale_objects("web", 4).await;
    let hosts = lab.joined("web", 4).await;
    act.tell("AWS has launched 2 more instances");
    lab.paired(&hosts).await;
    for host in &hosts[2..] {
        act.tell(format!(
            "Machine {} is Running on Node {}",
            host.pair, host.node
        ));
    }
    lab.deployment("shop", PODS, 500).await;
    lab.budget("shop", PODS).await;
    let fewest = lab.watch_availability("shop").await;
    act.tell(format!(
        "the Deployment shop runs {PODS} pods, under a budget that lets none go"
    ));

    let act = Act::begin("The pool scales in to 3");
    let (host, pods) = (&hosts[0], pods_on(&lab, &hosts[0]).await);
    lab.aws
        .change(|world| world.next_to_leave.push(host.id.clone()));
    lab.scale_objects("web", 3).await;
    lab.happened("cordoned", &host.node).await;
    act.tell(format!("AWS picks {}; its Node is cordoned", host.id));
    act.tell(format!(
        "its Retirement says: {}",
        lab.blocked(host).await["message"]
            .as_str()
            .unwrap_or_default()
    ));
    assert!(
        lab.is_held(host) && pods_on(&lab, host).await == pods,
        "the budget did not hold"
    );
    lab.budget("shop", PODS - 1).await;
    act.tell("someone lets one pod go at a time");
    see_off(&lab, &act, host, &pods).await;
    all_ready(&lab).await;

    let act = Act::begin("AWS reclaims a Spot instance in two minutes");
    let (host, pods, sent) = (&hosts[1], pods_on(&lab, &hosts[1]).await, wall_clock());
    lab.warn(host);
    act.tell(format!(
        "its Node is cordoned, {} ms after the message was sent",
        lab.happened("cordoned", &host.node).await.at - sent
    ));
    until("the replacement is in service", async || {
        lab.instances().len() == 3
            && lab
                .instances()
                .iter()
                .all(|instance| instance.id != host.id)
    })
    .await;
    act.tell("its replacement is already in service");
    see_off(&lab, &act, host, &pods).await;
    all_ready(&lab).await;

    let act = Act::begin("The bootstrap config changes");
    let old = lab.joined("web", 3).await;
    lab.bootstrap_secret("web-bootstrap-2", "#cloud-config\n# new settings")
        .await;
    lab.use_bootstrap("web-bootstrap-2").await;
    let mut told = String::new();
    until("the pool has rolled", async || {
        let rollout = lab.pool_status("web").await["rollout"].take();
        let progress = format!(
            "{}: {} of {} instances are up to date",
            rollout["phase"].as_str().unwrap_or_default(),
            rollout["upToDate"],
            rollout["instances"]
        );
        if rollout["phase"] == "Rolling"
            && progress != std::mem::replace(&mut told, progress.clone())
        {
            act.tell(progress);
        }
        lab.refreshes() == ["Successful"]
    })
    .await;
    lab.rolled(1).await;
    assert!(
        lab.joined("web", 3)
            .await
            .iter()
            .all(|host| !old.contains(host)),
        "an old instance is left"
    );
    act.tell("Done: one instance refresh has replaced all 3");
    stop_bad_image(&lab).await;
    assert!(
        fewest() >= PODS - 1,
        "the budget was broken: {} pods were left",
        fewest()
    );
    println!(
        "\nAll checks passed. shop never had fewer than {} ready pods; its budget asks for {}.",
        fewest(),
        PODS - 1
    );
}
