//! A lab to play in.

use lab::{Lab, QUEUE, agent};
use serde_json::json;

pub async fn run() {
    let lab = Lab::alone().await;
    let hosts = lab.spot_pool("web", 3).await;
    lab.policy(json!({})).await;
    // With a Lease, so that `status` and `doctor` can tell that it is alive.
    let agent = lab.agent_with(&["--leader-elect"]).await;
    lab.settled(&hosts).await;
    lab.deployment("shop", 6, 1000).await;
    let mut config = lab.plane.admin_kubeconfig();
    config["contexts"][0]["context"]["namespace"] = lab.namespace().into();
    println!(
        "The lab is up: a pool web of 3 instances, a Deployment shop, and the agent. In another shell:\n"
    );
    println!(
        "export KUBECONFIG={}",
        lab.folder.write("admin", config.to_string()).display()
    );
    println!(
        "export PATH={}:{}:$PATH",
        agent::binary().with_file_name("").display(),
        lab::variable("KUBEBUILDER_ASSETS").unwrap_or_default()
    );
    println!("export POOLWARDEN_QUEUE_URL={}", lab.aws.queue_url(QUEUE));
    for (name, value) in agent::aws_environment(lab.aws.url(), "USER") {
        println!("export {name}={value}");
    }
    // Version 1 of the AWS CLI reads only this one.
    println!("export AWS_DEFAULT_REGION={}", lab::aws::REGION);
    println!(
        "\naws autoscaling set-desired-capacity --auto-scaling-group-name web --desired-capacity 2"
    );
    println!("kubectl get retirements --watch");
    println!("poolwarden setup --dry-run");
    println!(
        "\nMetrics are at http://{}/metrics, and logs in {}. Ctrl-C ends it all.",
        agent.address,
        lab.folder.path.display()
    );
    std::future::pending().await
}
