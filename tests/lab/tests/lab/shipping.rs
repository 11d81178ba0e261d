//! What is shipped agrees with the binary: IAM, CRDs, metrics and the three ways to make the queue.

use std::collections::BTreeSet;
use std::process::Command;

use lab::chart::{DEPLOY_TOOLS, tools};
use lab::kube::{documents, items};
use lab::process::{Process, free_port};
use lab::{Lab, read_json, released, source, until};
use serde_json::{Value, json};

fn read(path: &str) -> String {
    std::fs::read_to_string(source(path)).unwrap()
}

#[test]
fn both_templates_grant_the_same_actions_and_every_one_that_the_agent_calls() {
    let stack = documents(&read("infra/cloudformation.yaml")).remove(0);
    for part in [
        "shared", "full", "rollouts", "deletion", "ignition", "optional",
    ] {
        let policies = stack["Resources"]
            .as_object()
            .unwrap()
            .values()
            .map(|resource| &resource["Properties"]);
        let named = policies.filter(|policy| {
            policy["PolicyName"]
                .as_str()
                .is_some_and(|name| name.starts_with(part))
        });
        let actions = named
            .flat_map(|policy| items(&policy["PolicyDocument"]["Statement"]))
            .flat_map(|statement| items(&statement["Action"]));
        assert_eq!(
            actions
                .map(|action| action.as_str().unwrap().to_owned())
                .collect::<BTreeSet<_>>(),
            lab::iam_actions(&[part])
        );
    }
    // Every other lab test runs under the policy too. This catches the calls that none of them reaches.
    let files = std::fs::read_dir(source("src/aws"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| !path.ends_with("queue_setup.rs"));
    let code: String = files
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect();
    let is_action = |text: &&str| {
        text.split_once(':').is_some_and(|(service, name)| {
            [
                "autoscaling",
                "ec2",
                "eks",
                "elasticloadbalancing",
                "s3",
                "sqs",
                "ssm",
            ]
            .contains(&service)
                && !name.is_empty()
        })
    };
    let called: BTreeSet<String> = code
        .split('"')
        .filter(is_action)
        .map(str::to_owned)
        .collect();
    assert!(called.len() > 30);
    assert_eq!(
        &called - &lab::iam_actions(&["shared", "full", "ignition"]),
        BTreeSet::new()
    );
}

#[test]
fn the_chart_has_the_binarys_crds() {
    assert!(
        read("deploy/helm/poolwarden/crds/poolwarden.yaml") == lab::agent::output(&["crds"]),
        "run deploy/generate with the binary"
    );
}

#[tokio::test]
async fn every_metric_is_documented_and_every_one_that_is_used_or_released_exists() {
    let lab = Lab::start().await;
    let (text, hosts) = lab.scrape_every_metric().await;
    for release in released::all() {
        released::names::assert_kept(
            &released::names::read(&release.join("metrics.txt")),
            &released::names::metrics(&text),
        );
    }
    let names = |text: &str| -> BTreeSet<String> {
        let words = text
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .filter(|word| word.len() > 11 && word.starts_with("poolwarden_"));
        words
            .map(|word| {
                ["_bucket", "_sum", "_count"]
                    .iter()
                    .fold(word, |word, suffix| word.trim_end_matches(suffix))
                    .to_owned()
            })
            .collect()
    };
    let used = names(
        &(read("deploy/helm/poolwarden/files/alerts.yaml")
            + &read("deploy/helm/poolwarden/files/dashboard.json")),
    );
    assert!(used.len() > 10);
    assert_eq!(&used - &names(&text), BTreeSet::new());
    assert_eq!(names(&read("docs/metrics.md")), names(&text));
    assert!(!text.contains(&hosts[0].id) && !text.contains(&hosts[0].node));
    let scrape = std::fs::File::open(lab.folder.write("metrics", text)).unwrap();
    let checked = Command::new(DEPLOY_TOOLS.join("promtool"))
        .args(["check", "metrics"])
        .stdin(scrape)
        .output()
        .unwrap();
    assert!(checked.status.success(), "{checked:?}");
}

struct Moto {
    url: String,
    _process: Process,
}

impl Moto {
    async fn call(&self, service: &str, target: &str, body: String) -> String {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        let signature = format!(
            "AWS4-HMAC-SHA256 Credential=dummy/20260101/us-east-1/{service}/aws4_request, SignedHeaders=host, Signature=0"
        );
        let request = client
            .post(&self.url)
            .header("authorization", signature)
            .body(body);
        let request = match target {
            "" => request.header("content-type", "application/x-www-form-urlencoded"),
            _ => request
                .header("content-type", "application/x-amz-json-1.0")
                .header("x-amz-target", target),
        };
        let response = request.send().await.unwrap();
        let (status, text) = (response.status(), response.text().await.unwrap());
        assert!(status.is_success(), "{target}: {text}");
        text
    }

    async fn json(&self, target: &str, body: Value) -> Value {
        serde_json::from_str(
            &self
                .call(
                    if target.starts_with("AmazonSQS") {
                        "sqs"
                    } else {
                        "events"
                    },
                    target,
                    body.to_string(),
                )
                .await,
        )
        .unwrap()
    }

    /// Checks the queues and rules of this name against the Terraform module's data, and gives the queue's URL.
    async fn check(&self, name: &str) -> String {
        let parsed = |text: &Value| serde_json::from_str::<Value>(text.as_str().unwrap()).unwrap();
        let attributes = async |name: &str| {
            let url = self
                .json("AmazonSQS.GetQueueUrl", json!({"QueueName": name}))
                .await["QueueUrl"]
                .take();
            (
                self.json(
                    "AmazonSQS.GetQueueAttributes",
                    json!({"QueueUrl": url, "AttributeNames": ["All"]}),
                )
                .await["Attributes"]
                    .take(),
                url,
            )
        };
        let ((queue, url), (dead, _)) = (
            attributes(name).await,
            attributes(&format!("{name}-dlq")).await,
        );
        let redrive = parsed(&queue["RedrivePolicy"]);
        let made = json!({
            "retentionSeconds": parsed(&queue["MessageRetentionPeriod"]), "visibilitySeconds": parsed(&queue["VisibilityTimeout"]),
            "deadLetterRetentionSeconds": parsed(&dead["MessageRetentionPeriod"]), "maxReceiveCount": redrive["maxReceiveCount"],
        });
        assert_eq!(
            (made, &redrive["deadLetterTargetArn"]),
            (read_json("infra/terraform/queue.json"), &dead["QueueArn"]),
            "{name}"
        );
        for (suffix, pattern) in read_json("infra/terraform/rules.json").as_object().unwrap() {
            let rule = format!("{name}-{suffix}");
            assert_eq!(
                parsed(
                    &self
                        .json("AWSEvents.DescribeRule", json!({"Name": rule}))
                        .await["EventPattern"]
                ),
                *pattern
            );
            assert_eq!(
                self.json("AWSEvents.ListTargetsByRule", json!({"Rule": rule}))
                    .await["Targets"][0]["Arn"],
                queue["QueueArn"]
            );
        }
        url.as_str().unwrap().to_owned()
    }
}

#[tokio::test]
async fn moto_takes_setup_and_the_stack_which_agree_with_terraform_and_an_event_reaches_the_agent()
{
    let (lab, port) = (Lab::start().await, free_port());
    let mut server = Command::new(tools("infra/moto").join("moto_server"));
    let url = format!("http://127.0.0.1:{port}");
    server
        .args(["--host", "127.0.0.1", "--port", &port.to_string()])
        .env_clear()
        .envs(lab::agent::aws_environment(&url, "dummy"));
    let moto = Moto {
        _process: Process::start(server, lab.folder.path.join("moto.log")),
        url,
    };
    until("moto is up", async || {
        lab::http_get(&format!("{}/moto-api/", moto.url))
            .await
            .is_some()
    })
    .await;
    let on_moto = |arguments: &[&str]| {
        let mut command = lab.command(arguments);
        command.env("AWS_ENDPOINT_URL", &moto.url);
        lab.spawn(command)
    };
    let setup = async |flag: &[&str]| {
        let mut command = on_moto(&[&["setup", "--name=made"], flag].concat());
        assert!(command.exit().await.success(), "{}", command.process.log());
        command.process.log()
    };

    assert_eq!(
        setup(&["--dry-run"]).await.matches("would create").count(),
        5
    );
    assert_eq!(setup(&[]).await.matches("created").count(), 5);
    let again = setup(&[]).await;
    assert_eq!(again.matches("as it should be").count(), 5, "{again}");
    moto.json(
        "AWSEvents.PutRule",
        json!({"Name": "made-ec2", "EventPattern": r#"{"source": ["other"]}"#}),
    )
    .await;
    assert_eq!(setup(&[]).await.matches("updated").count(), 1);
    let made = moto.check("made").await;
    assert!(again.contains(&made));

    let template = read("infra/cloudformation.yaml");
    let create = [
        ("Action", "CreateStack"),
        ("Version", "2010-05-15"),
        ("StackName", "poolwarden"),
        ("Capabilities.member.1", "CAPABILITY_IAM"),
        ("TemplateBody", &template),
    ];
    moto.call(
        "cloudformation",
        "",
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(create)
            .finish(),
    )
    .await;
    let stacked = moto.check("poolwarden").await;
    let agent = on_moto(&["run", "--queue-url", &made, "--queue-url", &stacked])
        .ready()
        .await;
    let event = json!({"Source": "aws.ec2", "DetailType": "EC2 Spot Instance Interruption Warning", "Detail": r#"{"instance-id": "i-0123456789abcdef0"}"#});
    moto.json("AWSEvents.PutEvents", json!({"Entries": [event]}))
        .await;
    until("it arrives through both queues", async || {
        agent
            .metric("messages_total", &["kind=\"interruption\""])
            .await
            == 2.0
    })
    .await;
}
