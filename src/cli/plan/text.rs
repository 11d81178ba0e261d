//! A forecast, for people.

use crate::model::api::forecast::{ClusterForecast, Forecast, Severity, WorkloadForecast};
use crate::model::text::line;

/// More names than these are left to `-o json`.
const MOST_NAMED: usize = 8;
/// The same for the workloads that have only notices, which would otherwise bury the rest.
const MOST_NOTICES: usize = 20;

pub fn report(forecast: &Forecast) -> String {
    let mut lines = Vec::new();
    for cluster in &forecast.clusters {
        add_cluster(cluster, &mut lines);
    }
    lines.extend(forecast.notes.iter().map(|note| format!("Note: {note}")));
    lines.push(summary(forecast));
    lines
        .iter()
        .map(|text| format!("{}\n", line(text, 1000)))
        .collect()
}

fn add_cluster(cluster: &ClusterForecast, lines: &mut Vec<String>) {
    let before = lines.len();
    if let Some(error) = &cluster.error {
        lines.push(format!("Cluster {} cannot be read: {error}", cluster.name));
    } else if !cluster.name.is_empty() {
        lines.push(format!(
            "Cluster {}: {}",
            cluster.name,
            size(cluster.nodes, cluster.pods)
        ));
    }
    lines.extend(
        cluster
            .unchecked
            .iter()
            .map(|why| format!("Not checked: {why}")),
    );
    lines.extend(
        cluster
            .windows
            .iter()
            .map(|window| format!("Policy {}: {}", window.policy, window.message)),
    );
    let serious = cluster
        .workloads
        .partition_point(|workload| workload.severity < Severity::Notice);
    let (shown, hidden) = cluster
        .workloads
        .split_at(cluster.workloads.len().min(serious + MOST_NOTICES));
    for workload in shown {
        if lines.len() > before {
            lines.push(String::new());
        }
        add_workload(workload, lines);
    }
    if !hidden.is_empty() {
        lines.extend([
            String::new(),
            format!(
                "{} with notices; -o json lists them.",
                counted(hidden.len(), "more workload")
            ),
        ]);
    }
    if !shown.is_empty() {
        lines.push(String::new());
    }
}

fn add_workload(workload: &WorkloadForecast, lines: &mut Vec<String>) {
    lines.push(format!(
        "{} {}/{}",
        workload.kind, workload.namespace, workload.name
    ));
    for finding in &workload.findings {
        let word = match finding.severity {
            Severity::Blocks => "BLOCKS",
            Severity::GoesDown => "GOES DOWN",
            Severity::Notice => "notice",
        };
        lines.push(format!("  {word:<9}  {}", finding.message));
        if workload.kind != "Pod" {
            let names = finding
                .pods
                .iter()
                .map(|pod| pod.rsplit('/').next().unwrap_or_default());
            lines.push(format!("       pods  {}", some_of(names)));
        }
        lines.push(format!("      nodes  {}", some_of(finding.nodes.iter())));
        lines.push(format!("        fix  {}", finding.fix));
    }
}

fn summary(forecast: &Forecast) -> String {
    let clusters = &forecast.clusters;
    let nodes = clusters.iter().map(|cluster| cluster.nodes).sum();
    let size = size(nodes, clusters.iter().map(|cluster| cluster.pods).sum());
    let mut parts = Vec::new();
    for (severity, what) in [
        (Severity::Blocks, "would block a drain"),
        (Severity::GoesDown, "would go down"),
    ] {
        if let count @ 1.. = forecast.count(severity) {
            parts.push(format!("{} {what}", counted(count, "workload")));
        }
    }
    if let count @ 1.. = clusters
        .iter()
        .filter(|cluster| !cluster.is_complete())
        .count()
    {
        parts.push(format!(
            "{} could not be read whole",
            counted(count, "cluster")
        ));
    }
    if !parts.is_empty() {
        format!("{size}: {}.", parts.join(", "))
    } else if nodes == 0 {
        "There is no worker Node to drain. To look at another, name it.".into()
    } else {
        format!("All clear: {size}. Nothing would block a drain or go down.")
    }
}

fn size(nodes: usize, pods: usize) -> String {
    format!(
        "{} with {} to move",
        counted(nodes, "node"),
        counted(pods, "pod")
    )
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn some_of(names: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = names.len().saturating_sub(MOST_NAMED);
    let shown = Vec::from_iter(names.take(MOST_NAMED).map(|name| name.to_string())).join(", ");
    if more > 0 {
        format!("{shown} and {more} more")
    } else {
        shown
    }
}
