//! The shipped binary, run as a user would run it.

use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use crate::aws::REGION;
use crate::process::{Process, Signal};
use crate::{http_get, until, variable};

/// The access key that marks the agent's calls in the simulator's log.
pub const KEY: &str = "AGENT";

/// `LAB_AGENT`, or else the binary that cargo built beside this one.
pub fn binary() -> PathBuf {
    let built = || {
        std::env::current_exe()
            .ok()?
            .ancestors()
            .skip(1)
            .take(2)
            .map(|folder| folder.join("poolwarden"))
            .find(|path| path.is_file())
    };
    variable("LAB_AGENT")
        .map(PathBuf::from)
        .or_else(built)
        .expect("poolwarden is not built; run cargo build first")
}

pub fn output(arguments: &[&str]) -> String {
    let output = Command::new(binary())
        .args(arguments)
        .env_clear()
        .output()
        .expect("poolwarden runs");
    assert!(
        output.status.success(),
        "poolwarden {arguments:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Everything that keeps an AWS client on the simulator.
pub fn aws_environment(url: &str, key: &str) -> Vec<(&'static str, String)> {
    let fixed = [
        ("AWS_ENDPOINT_URL", url),
        ("AWS_REGION", REGION),
        ("AWS_ACCESS_KEY_ID", key),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_CONFIG_FILE", "/dev/null"),
        ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
    ];
    fixed
        .into_iter()
        .map(|(name, value)| (name, value.to_owned()))
        .collect()
}

pub struct Agent {
    pub process: Process,
    pub address: String,
}

impl Agent {
    pub async fn get(&self, path: &str) -> (u16, String) {
        http_get(&format!("http://{}{path}", self.address))
            .await
            .unwrap_or_default()
    }

    pub async fn ready(mut self) -> Self {
        until("the agent is ready", async || {
            self.process.assert_running();
            self.get("/readyz").await.0 == 200
        })
        .await;
        self
    }

    /// The sum of the series of that name which have all these labels, written `name="value"`.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let (_, text) = self.get("/metrics").await;
        let named = |line: &&str| {
            line.strip_prefix("poolwarden_")
                .unwrap_or(line)
                .strip_prefix(name)
                .is_some_and(|rest| rest.starts_with(['{', ' ']))
        };
        let series = text
            .lines()
            .filter(named)
            .filter(|line| labels.iter().all(|label| line.contains(label)));
        series
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum()
    }

    pub async fn logs(&self, text: &str) {
        until(&format!("the log has {text:?}"), async || {
            self.process.log().contains(text)
        })
        .await;
    }

    pub async fn exit(&mut self) -> ExitStatus {
        until("the agent exits", async || {
            self.process.exit_status().is_some()
        })
        .await;
        self.process.exit_status().expect("it has exited")
    }

    pub async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.process.signal(signal);
        self.exit().await
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- the agent's log ends ---\n{}",
                self.process.log_tail(40)
            );
        }
    }
}
