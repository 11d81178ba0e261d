//! What `poolwarden plan -o json` prints.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::model::time::Time;

/// What draining the chosen nodes would meet.
#[derive(Debug, Default, Serialize)]
pub struct Forecast {
    /// The worst first.
    pub clusters: Vec<ClusterForecast>,
    /// What the forecast has had to assume.
    pub notes: Vec<String>,
}

/// The part of one cluster.
#[derive(Debug, Default, Serialize)]
pub struct ClusterForecast {
    /// The Cluster's namespace and name. Empty for the kubeconfig's own cluster.
    pub name: String,
    /// Why nothing is known of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The lists that could not be read, so that findings may be missing.
    pub unchecked: Vec<String>,
    pub nodes: usize,
    /// Those that would have to leave.
    pub pods: usize,
    /// The worst first.
    pub workloads: Vec<WorkloadForecast>,
    pub windows: Vec<PolicyWindow>,
    /// The workloads that ask for a surge on Nodes without a policy. It becomes a note.
    #[serde(skip)]
    pub assumed_surges: usize,
}

/// The findings about the pods of one controller, or about one pod that has none.
#[derive(Debug, Serialize)]
pub struct WorkloadForecast {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// That of its first finding.
    pub severity: Severity,
    pub findings: Vec<Finding>,
}

/// One thing that a drain would meet.
#[derive(Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    pub message: String,
    pub fix: String,
    /// As namespace/name.
    pub pods: BTreeSet<String>,
    pub nodes: BTreeSet<String>,
}

/// The worst is the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Severity {
    Blocks,
    GoesDown,
    Notice,
}

/// Each kind has one severity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum FindingKind {
    SeveralBudgets,
    BudgetAllowsNone,
    BudgetSpent,
    BudgetRunsOut,
    Awaited,
    StuckTerminating,
    VolumeHasNoOtherNode,
    SurgeCannotMount,
    NoReadyPod,
    BarePod,
    NoBudget,
    LocalData,
    Finalizer,
    JobInterrupted,
}

/// When a policy with windows or a freeze lets nodes leave.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyWindow {
    /// As namespace/name.
    pub policy: String,
    pub frozen: bool,
    pub window_open: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_window: Option<Time>,
    pub message: String,
}

impl FindingKind {
    pub fn severity(self) -> Severity {
        match self {
            Self::SeveralBudgets
            | Self::BudgetAllowsNone
            | Self::BudgetSpent
            | Self::BudgetRunsOut
            | Self::Awaited
            | Self::StuckTerminating => Severity::Blocks,
            Self::VolumeHasNoOtherNode
            | Self::SurgeCannotMount
            | Self::NoReadyPod
            | Self::BarePod => Severity::GoesDown,
            Self::NoBudget | Self::LocalData | Self::Finalizer | Self::JobInterrupted => {
                Severity::Notice
            }
        }
    }
}

impl ClusterForecast {
    pub fn worst(&self) -> Option<Severity> {
        Some(self.workloads.first()?.severity)
    }

    pub fn is_complete(&self) -> bool {
        self.error.is_none() && self.unchecked.is_empty()
    }
}

impl Forecast {
    /// The workloads whose worst finding has this severity.
    pub fn count(&self, severity: Severity) -> usize {
        let workloads = self.clusters.iter().flat_map(|cluster| &cluster.workloads);
        workloads
            .filter(|workload| workload.severity == severity)
            .count()
    }
}
