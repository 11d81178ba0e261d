//! Runs agents in a lab, and follows what they write.

use std::process::Command;
use std::time::Duration;

use crate::agent::{self, Agent};
use crate::aws::{Call, Effect, Fault};
use crate::process::{Process, Signal, free_port};
use crate::{Lab, QUEUE, until};

impl Lab {
    /// The binary with access to this lab, and nothing else in its environment.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(agent::binary());
        command
            .args(arguments)
            .env_clear()
            .envs(agent::aws_environment(self.aws.url(), agent::KEY))
            .env("KUBECONFIG", &self.kubeconfig);
        command
            .env("POOLWARDEN_QUEUE_URL", self.aws.queue_url(QUEUE))
            .env("POOLWARDEN_NAMESPACE", self.namespace());
        command
    }

    pub fn spawn(&self, mut command: Command) -> Agent {
        let port = free_port();
        let address = format!("127.0.0.1:{port}");
        command.env("POOLWARDEN_HTTP_ADDR", &address);
        Agent {
            process: Process::start(command, self.folder.path.join(format!("agent-{port}.log"))),
            address,
        }
    }

    /// Runs a command to its end. Gives whether it succeeded, and all that it printed.
    pub async fn run(&self, arguments: &[&str]) -> (bool, String) {
        let mut command = self.spawn(self.command(arguments));
        (command.exit().await.success(), command.process.log())
    }

    /// Its resync is so rare that only events and watches can explain what it does.
    pub async fn agent(&self) -> Agent {
        self.agent_with(&["--resync-period=1h"]).await
    }

    pub async fn agent_with(&self, flags: &[&str]) -> Agent {
        self.spawn(self.command(&[&["run", "--log-level=debug"], flags].concat()))
            .ready()
            .await
    }

    /// The agent's writes to Kubernetes so far, from the API server's audit log.
    pub fn kubernetes_writes(&self) -> Vec<String> {
        self.plane.writes_from(&self.accounts_namespace())
    }

    pub fn aws_calls(&self, action: &str) -> Vec<Call> {
        self.aws.read(|world| {
            world
                .calls_of(action)
                .filter(|call| call.key != "CAPA")
                .cloned()
                .collect()
        })
    }

    /// The agent's writes to AWS so far, apart from the queue.
    pub fn aws_writes(&self) -> Vec<String> {
        self.aws.read(|world| {
            let writes = world
                .calls
                .iter()
                .filter(|call| call.is_write() && call.service != "sqs" && call.key != "CAPA");
            writes.map(|call| call.action.clone()).collect()
        })
    }

    /// Waits for an agent with a short resync period to have read the groups this many more times.
    pub async fn resyncs(&self, count: usize) {
        let reads = || {
            self.aws_calls("DescribeLifecycleHooks").len()
                / self.aws.read(|world| world.groups.len().max(1))
        };
        let target = reads() + count;
        until("the agent has resynced", async || reads() >= target).await;
    }

    /// Waits for an agent with a short resync period to go through three resyncs without a write.
    async fn writes_cease(&self) {
        until("the agent has stopped writing", async || {
            let before = (self.kubernetes_writes(), self.aws_writes());
            self.resyncs(3).await;
            (self.kubernetes_writes(), self.aws_writes()) == before
        })
        .await;
    }

    /// Lets the fleet settle, then fails if a new agent writes anything. Gives that agent, which resyncs each second.
    pub async fn restart_in_silence(&self, mut agent: Agent) -> Agent {
        let resyncing = async || self.agent_with(&["--resync-period=1s"]).await;
        assert!(agent.stop(Signal::TERM).await.success());
        agent = resyncing().await;
        self.writes_cease().await;
        assert!(agent.stop(Signal::TERM).await.success());

        // The groups are then known well before the instances are.
        let slow = Fault {
            times: Some(1),
            ..Fault::new("DescribeInstances", Effect::Delay(Duration::from_secs(2)))
        };
        self.aws.change(|world| world.faults.push(slow));
        let (kubernetes, aws) = (self.kubernetes_writes().len(), self.aws_writes().len());
        agent = resyncing().await;
        self.resyncs(6).await;
        let written = [
            &self.kubernetes_writes()[kubernetes..],
            &self.aws_writes()[aws..],
        ]
        .concat();
        assert!(written.is_empty(), "a restart wrote {written:?}");
        agent
    }
}
