//! Where a burst's time goes: its stages, processor time by process, and calls by kind.

use std::collections::BTreeMap;

use lab::agent::Agent;
use lab::{Host, Lab};

use super::contender::{PODS_PER_NODE, pod_name};

/// The milliseconds from `began` at which the first, the middle and the last node or pod reached each stage.
pub fn stages(lab: &Lab, hosts: &[Host], began: i64) -> String {
    let nodes = Vec::from_iter(hosts.iter().map(|host| host.node.clone()));
    let of_host = |host| (0..PODS_PER_NODE).map(move |index| pod_name(host, index));
    let pods = Vec::from_iter(hosts.iter().flat_map(of_host));
    let mut parts = Vec::new();
    for (stage, names) in [
        ("cordoned", &nodes),
        ("terminating", &pods),
        ("gone", &pods),
    ] {
        let moments = names.iter().filter_map(|name| lab.moment(stage, name));
        let mut times = Vec::from_iter(moments.map(|moment| moment.at - began));
        times.sort_unstable();
        let [first, middle, last] = [0, times.len() / 2, times.len() - 1].map(|index| times[index]);
        parts.push(format!("{stage} {first}/{middle}/{last}"));
    }
    parts.join(", ")
}

/// Running totals, by name.
pub struct Profile(BTreeMap<String, f64>);

fn label<'a>(line: &'a str, name: &str) -> &'a str {
    let rest = line
        .split([',', '{'])
        .find_map(|part| part.strip_prefix(name)?.strip_prefix("=\""));
    rest.and_then(|rest| rest.split('"').next())
        .unwrap_or_default()
}

impl Profile {
    pub fn of_processes(lab: &Lab, handler: Option<&Agent>) -> Self {
        let handler = handler.map(|agent| ("handler".to_owned(), agent.process.cpu_seconds()));
        let own = (
            "lab".to_owned(),
            lab::process::cpu_seconds(std::process::id()),
        );
        Self(
            lab.plane
                .cpu_seconds()
                .into_iter()
                .chain(handler)
                .chain([own])
                .collect(),
        )
    }

    /// Whoever made them, the stand-in for the kubelets included.
    pub async fn of_api_calls(lab: &Lab) -> Self {
        let (text, mut calls) = (
            lab.kube
                .text("/metrics")
                .await
                .expect("the API server's metrics"),
            BTreeMap::new(),
        );
        for line in text
            .lines()
            .filter(|line| line.starts_with("apiserver_request_total{"))
        {
            let name = format!(
                "{} {}/{}",
                label(line, "verb"),
                label(line, "resource"),
                label(line, "subresource")
            );
            let count = line
                .rsplit(' ')
                .next()
                .and_then(|count| count.parse::<f64>().ok());
            *calls
                .entry(name.trim_end_matches('/').to_owned())
                .or_default() += count.unwrap_or_default();
        }
        Self(calls)
    }

    /// What has grown by at least `least`.
    pub fn since(&self, before: &Self, least: f64) -> String {
        let growth = self
            .0
            .iter()
            .map(|(name, total)| (name, total - before.0.get(name).unwrap_or(&0.0)));
        let parts = growth.filter(|(_, more)| *more >= least);
        parts
            .map(|(name, more)| format!("{name} {}", (more * 10.0).round() / 10.0))
            .collect::<Vec<_>>()
            .join(", ")
    }
}
