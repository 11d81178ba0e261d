//! Fixtures for launch templates and instance refreshes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::agent::Agent;
use crate::aws::Instance;
use crate::{CLUSTER, Host, Lab, merged, until};

pub const SECRET_TAG: &str = "sigs.k8s.io/cluster-api-provider-aws/bootstrap-data-secret";

/// Its instances run, and never register a Node.
pub const BAD_IMAGE: &str = "ami-bad";

impl Lab {
    /// A pool `web` that poolwarden has made from nothing.
    pub async fn owned_pool(&self, size: usize, spec: Value) -> (Agent, Vec<Host>) {
        self.policy(json!({"ownership": "Full", "rollout": {"settle": "1s"}}))
            .await;
        let agent = self.agent().await;
        self.pool_objects(CLUSTER, "AWSMachinePool", "web", size, spec)
            .await;
        let hosts = self.joined("web", size).await;
        self.settled(&hosts).await;
        self.rollout("Done").await;
        (agent, hosts)
    }

    /// What CAPA would put into the template of `web`, with a patch. Without a Secret's name it is an old CAPA's.
    pub fn capa_data(&self, secret: Option<&str>, patch: Value) -> Value {
        let mut tags =
            vec![json!({"Key": format!("kubernetes.io/cluster/{CLUSTER}"), "Value": "owned"})];
        if let Some(name) = secret {
            tags.push(json!({"Key": SECRET_TAG, "Value": format!("{}/{name}", self.namespace())}));
        }
        let data = json!({
            "ImageId": "ami-1", "InstanceType": "m5.large", "SecurityGroupId": ["sg-node", "sg-lb"],
            "UserData": STANDARD.encode("#cloud-config\n# token one"), "TagSpecification": [{"ResourceType": "instance", "Tag": tags}],
        });
        merged(data, patch)
    }

    /// A pool `web` with the template and group that CAPA would have made.
    pub async fn capa_pool(&self, size: usize, data: Value) -> Vec<Host> {
        self.aws.change(|world| {
            world.call("ec2", "CreateLaunchTemplate", json!({"LaunchTemplateName": "web", "LaunchTemplateData": data}));
            let group = json!({
                "AutoScalingGroupName": "web", "MinSize": 0, "MaxSize": 100, "DesiredCapacity": size, "VPCZoneIdentifier": "subnet-1, subnet-2",
                "DefaultCooldown": 300, "DefaultInstanceWarmup": 300, "LaunchTemplate": {"LaunchTemplateName": "web", "Version": "$Latest"},
                "Tags": [{"Key": format!("kubernetes.io/cluster/{CLUSTER}"), "Value": "owned"}],
            });
            world.call("autoscaling", "CreateAutoScalingGroup", group);
        });
        self.pool_objects(CLUSTER, "AWSMachinePool", "web", size, json!({}))
            .await;
        self.joined("web", size).await
    }

    /// Plays CAPA writing a new version, pruning the one before last, and perhaps starting a refresh.
    pub async fn capa_version(&self, data: Value, refresh: bool) {
        let number = self.aws.change(|world| {
            let template = world.template("web");
            let latest = template.latest().0;
            template
                .versions
                .retain(|number, _| [1, latest].contains(number));
            world.call(
                "ec2",
                "CreateLaunchTemplateVersion",
                json!({"LaunchTemplateName": "web", "LaunchTemplateData": data}),
            );
            if refresh {
                world.call(
                    "autoscaling",
                    "StartInstanceRefresh",
                    json!({"AutoScalingGroupName": "web"}),
                );
            }
            latest + 1
        });
        self.kube
            .set_status(
                "awsmachinepools/web",
                json!({"launchTemplateVersion": number.to_string()}),
            )
            .await;
    }

    pub async fn set_image(&self, pool: &str, image: &str) {
        let patch = json!({"spec": {"awsLaunchTemplate": {"ami": {"id": image}}}});
        self.kube
            .patch(&format!("awsmachinepools/{pool}"), patch)
            .await;
    }

    pub async fn change_policy(&self, spec: Value) {
        self.kube
            .patch("poolpolicies/default", json!({"spec": spec}))
            .await;
    }

    /// The instances that the agent has asked a group to terminate, in order.
    pub fn terminated(&self) -> Vec<String> {
        let calls = self.aws_calls("TerminateInstanceInAutoScalingGroup");
        let accepted = calls.iter().filter(|call| call.error.is_none());
        accepted
            .filter_map(|call| Some(call.params["InstanceId"].as_str()?.to_owned()))
            .collect()
    }

    /// The message of a pool's rollout, once it is in this phase and the message has this text.
    pub async fn rollout_says(&self, pool: &str, phase: &str, text: &str) -> String {
        let mut message = String::new();
        until(
            &format!("the rollout of {pool} is {phase} and says {text:?}"),
            async || {
                let rollout = self.pool_status(pool).await["rollout"].take();
                message = rollout["message"].as_str().unwrap_or_default().to_owned();
                rollout["phase"] == phase && message.contains(text)
            },
        )
        .await;
        message
    }

    /// The reasons of the Events about rollouts, in order.
    pub async fn rollout_events(&self) -> Vec<String> {
        let mut events = self.kube.list("events").await;
        events.sort_by_key(|event| {
            event["metadata"]["resourceVersion"]
                .as_str()
                .and_then(|version| version.parse::<u64>().ok())
        });
        let reasons = events
            .iter()
            .filter_map(|event| event["reason"].as_str()?.strip_prefix("Rollout"));
        reasons.map(str::to_owned).collect()
    }

    pub async fn change_template(&self, patch: Value) {
        self.kube
            .patch(
                "awsmachinepools/web",
                json!({"spec": {"awsLaunchTemplate": patch}}),
            )
            .await;
    }

    pub async fn use_bootstrap(&self, secret: &str) {
        self.kube
            .patch(
                "machinepools/web",
                json!({"spec": {"template": {"spec": {"bootstrap": {"dataSecretName": secret}}}}}),
            )
            .await;
    }

    /// The rollout of `web`, once it is in this phase for the spec as it is now.
    pub async fn rollout(&self, phase: &str) -> Value {
        let mut rollout = Value::Null;
        until(&format!("the rollout is {phase}"), async || {
            let generation =
                async |path| self.kube.get(path).await["metadata"]["generation"].take();
            let infrastructure = generation("awsmachinepools/web").await;
            rollout = self.pool_status("web").await["rollout"].take();
            rollout["phase"] == phase
                && rollout["observedGeneration"] == generation("machinepools/web").await
                && (infrastructure.is_null()
                    || rollout["observedInfrastructureGeneration"] == infrastructure)
        })
        .await;
        rollout
    }

    /// The statuses of the refreshes of `web`, oldest first.
    pub fn refreshes(&self) -> Vec<String> {
        self.aws.read(|world| {
            world
                .group("web")
                .refreshes
                .iter()
                .rev()
                .map(|refresh| refresh.status.clone())
                .collect()
        })
    }

    /// Waits for the pool to be done with exactly this many refreshes in all.
    pub async fn rolled(&self, count: usize) {
        let ended = async || {
            self.refreshes().len() >= count
                && self
                    .refreshes()
                    .last()
                    .is_some_and(|status| status == "Successful")
        };
        until(&format!("refresh {count} has succeeded"), ended).await;
        self.rollout("Done").await;
        assert_eq!(self.refreshes().len(), count, "{:?}", self.refreshes());
    }

    pub fn instances(&self) -> Vec<Instance> {
        self.aws.read(|world| {
            world
                .members("web", "InService")
                .iter()
                .map(|id| world.instances[id].clone())
                .collect()
        })
    }

    pub fn launch_data(&self) -> Value {
        self.aws
            .read(|world| world.template("web").latest().1.data.clone())
    }

    pub async fn launches_with(&self, user_data: &str) {
        until("the template has the new user data", async || {
            self.launch_data()["UserData"] == STANDARD.encode(user_data)
        })
        .await;
    }
}
