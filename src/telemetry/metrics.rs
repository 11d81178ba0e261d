//! Every metric. No label ever holds a node, pod, instance or message id.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{
    CounterVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, Registry,
    TextEncoder,
};

const POOL: &[&str] = &["namespace", "pool"];
const QUICK: &[f64] = &[
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0,
];
const SLOW: &[f64] = &[
    1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0, 7200.0,
];

/// The process's one registry. Released names and labels must not change.
pub struct Metrics {
    registry: Registry,
    pub messages: IntCounterVec,
    pub message_age: HistogramVec,
    pub queue_last_read: IntGaugeVec,
    pub time_to_cordon: HistogramVec,
    pub drain_duration: HistogramVec,
    pub retirements: IntCounterVec,
    pub open_retirements: IntGaugeVec,
    pub blocked_drains: IntGaugeVec,
    pub hook_headroom: IntGaugeVec,
    pub deadlines_missed: IntCounterVec,
    pub lifecycle_actions: IntCounterVec,
    pub pods_moved: IntCounterVec,
    pub pods_forced: IntCounterVec,
    pub workload_downtime: CounterVec,
    pub workloads_down: IntGaugeVec,
    pub surges: IntCounterVec,
    pub load_balancer_waits: IntCounterVec,
    pub members: IntGaugeVec,
    pub pairs: IntGaugeVec,
    pub pool_protected: IntGaugeVec,
    pub pool_faults: IntGaugeVec,
    pub policy_ready: IntGaugeVec,
    pub places: IntGaugeVec,
    pub free_places: IntGaugeVec,
    pub frozen: IntGaugeVec,
    pub window_open: IntGaugeVec,
    pub missing_nodes: IntGaugeVec,
    pub departures_queued: IntGaugeVec,
    pub work_without_window: IntGaugeVec,
    pub replacement_wait: IntGaugeVec,
    pub replacement_waits: IntCounterVec,
    pub rollout_in_progress: IntGaugeVec,
    pub rollout_failed: IntGaugeVec,
    pub rollout_held: IntGaugeVec,
    pub rollout_events: IntCounterVec,
    pub unhealthy_nodes: IntGaugeVec,
    pub repair_stopped: IntGaugeVec,
    pub rollout_percent: IntGaugeVec,
    pub rollout_up_to_date: IntGaugeVec,
    pub cluster_reachable: IntGaugeVec,
    pub resync_repairs: IntCounterVec,
    pub aws_calls: IntCounterVec,
    pub kubernetes_calls: IntCounterVec,
    pub webhooks: IntCounterVec,
    pub errors: IntCounterVec,
    pub leader: IntGaugeVec,
    pub tasks: IntGaugeVec,
}

pub fn metrics() -> &'static Metrics {
    static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);
    &METRICS
}

fn register<T: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<T>,
) -> T {
    let metric = metric.expect("metric names and labels are valid constants");
    registry
        .register(Box::new(metric.clone()))
        .expect("each metric is registered once");
    metric
}

impl Metrics {
    fn new() -> Self {
        let registry = Registry::new();
        let opts = |name: &str, help: &str| Opts::new(format!("poolwarden_{name}"), help);
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(opts(name, help), labels))
        };
        let gauge = |name, help, labels: &[&str]| {
            register(&registry, IntGaugeVec::new(opts(name, help), labels))
        };
        let histogram = |name, help, labels: &[&str], buckets: &[f64]| {
            register(
                &registry,
                HistogramVec::new(
                    HistogramOpts::from(opts(name, help)).buckets(buckets.to_vec()),
                    labels,
                ),
            )
        };
        let metrics = Self {
            messages: counter(
                "messages_total",
                "Queue messages received.",
                &["kind", "outcome"],
            ),
            message_age: histogram(
                "message_age_seconds",
                "From SQS accepting a message to its receipt.",
                &[],
                QUICK,
            ),
            queue_last_read: gauge(
                "queue_last_read_timestamp_seconds",
                "When a receive last succeeded, or reading began.",
                &["queue"],
            ),
            time_to_cordon: histogram(
                "time_to_cordon_seconds",
                "From learning of an urgent cause to the cordon.",
                &["cause"],
                QUICK,
            ),
            drain_duration: histogram(
                "drain_duration_seconds",
                "From a drain's start to its last pod leaving.",
                &["cause"],
                SLOW,
            ),
            retirements: counter(
                "retirements_total",
                "Retirements that ended.",
                &["cause", "outcome"],
            ),
            open_retirements: gauge(
                "retirements_open",
                "Retirements that have not ended.",
                &["phase"],
            ),
            blocked_drains: gauge("drains_blocked", "Drains that a pod is holding up.", POOL),
            hook_headroom: gauge(
                "hook_headroom_seconds",
                "Least time until a held instance reaches AWS's cap on its hook.",
                POOL,
            ),
            deadlines_missed: counter(
                "deadlines_missed_total",
                "Announced departures whose pods were forced out or lost.",
                &["cause"],
            ),
            lifecycle_actions: counter(
                "lifecycle_actions_total",
                "Heartbeats and completions sent.",
                &["action", "outcome"],
            ),
            pods_moved: counter(
                "pods_moved_total",
                "Pods that have left by eviction.",
                &["cause"],
            ),
            pods_forced: counter(
                "pods_forced_total",
                "Pods that were deleted, or evicted against their wish to finish.",
                &["cause"],
            ),
            workload_downtime: register(
                &registry,
                CounterVec::new(
                    opts(
                        "workload_downtime_seconds_total",
                        "Time in which a workload that a drain took a Ready pod from had none.",
                    ),
                    &["cause"],
                ),
            ),
            workloads_down: gauge(
                "workloads_down",
                "Such workloads that have no Ready pod now.",
                POOL,
            ),
            surges: counter(
                "surges_total",
                "Pods that were surged or put back, and drains that could not surge.",
                &["outcome"],
            ),
            load_balancer_waits: counter(
                "load_balancer_waits_total",
                "Waits for load balancers that ended.",
                &["outcome"],
            ),
            members: gauge("pool_members", "Instances in a pool's groups.", POOL),
            pairs: gauge(
                "pool_pairs",
                "Members with an AWSMachine and a Machine.",
                POOL,
            ),
            pool_faults: gauge(
                "pool_faults",
                "1 for each fault that leaves a pool unprotected or a setting unapplied.",
                &["namespace", "pool", "effect", "reason"],
            ),
            policy_ready: gauge(
                "policy_ready",
                "1 if the policy is Ready.",
                &["namespace", "policy", "reason"],
            ),
            pool_protected: gauge(
                "pool_protected",
                "1 if no fault keeps the pool's departures from being drained.",
                POOL,
            ),
            places: gauge("pool_places", "The size of a pool's budget.", POOL),
            free_places: gauge("pool_free_places", "The places that nothing takes.", POOL),
            frozen: gauge("pool_frozen", "1 during a freeze.", POOL),
            window_open: gauge(
                "pool_window_open",
                "1 while a window is open, or the policy has none.",
                POOL,
            ),
            missing_nodes: gauge(
                "pool_missing_nodes",
                "Instances short of the desired capacity, or without a usable Node.",
                POOL,
            ),
            departures_queued: gauge(
                "departures_queued",
                "Chosen departures that wait for admission.",
                POOL,
            ),
            work_without_window: gauge(
                "work_without_window",
                "Rollouts and departures that need a window and will get none in time.",
                POOL,
            ),
            replacement_wait: gauge(
                "replacement_wait_seconds",
                "The longest current wait for a replacement.",
                POOL,
            ),
            replacement_waits: counter(
                "replacement_waits_total",
                "Waits for a replacement that ended.",
                &["outcome"],
            ),
            rollout_in_progress: gauge(
                "rollout_in_progress",
                "1 while a rollout is pending or running.",
                POOL,
            ),
            rollout_failed: gauge("rollout_failed", "1 while a rollout is Failed.", POOL),
            rollout_held: gauge("rollout_held", "1 while a rollout is held.", POOL),
            rollout_events: counter(
                "rollout_events_total",
                "Milestones that rollouts have reached.",
                &["event"],
            ),
            unhealthy_nodes: gauge(
                "pool_unhealthy_nodes",
                "With repair on, the members that count as unhealthy.",
                POOL,
            ),
            repair_stopped: gauge(
                "repair_stopped",
                "1 while a repair is due and too many members are unhealthy for it.",
                POOL,
            ),
            rollout_percent: gauge(
                "rollout_percent",
                "The share of instances that are up to date and have a usable Node.",
                POOL,
            ),
            rollout_up_to_date: gauge(
                "rollout_up_to_date_instances",
                "Instances that need no replacement.",
                POOL,
            ),
            cluster_reachable: gauge(
                "cluster_reachable",
                "1 if a workload cluster's Nodes can be watched.",
                &["namespace", "cluster"],
            ),
            resync_repairs: counter(
                "resync_repairs_total",
                "Changes that the resync found before any message.",
                &["kind"],
            ),
            aws_calls: counter(
                "aws_calls_total",
                "AWS requests, each retry included.",
                &["service", "operation", "outcome"],
            ),
            kubernetes_calls: counter(
                "kubernetes_calls_total",
                "Kubernetes requests.",
                &["cluster", "verb", "resource", "outcome"],
            ),
            webhooks: counter("webhooks_total", "Webhook notifications.", &["outcome"]),
            errors: counter(
                "errors_total",
                "Passes that failed and are retried.",
                &["loop", "class"],
            ),
            leader: gauge("leader", "1 on the replica that acts.", &[]),
            tasks: gauge("tasks", "Live asynchronous tasks.", &[]),
            registry,
        };
        // A counter that first appears at 1 shows no increase, so the ones that alerts watch start at 0.
        for kind in ["new_instance", "gone_instance", "waiting_hook"] {
            metrics.resync_repairs.with_label_values(&[kind]);
        }
        for event in ["Started", "CanaryPassed", "Completed", "Held", "Failed"] {
            metrics.rollout_events.with_label_values(&[event]);
        }
        for outcome in ["Started", "PutBack", "Refused"] {
            metrics.surges.with_label_values(&[outcome]);
        }
        for outcome in ["Deregistered", "TimedOut"] {
            metrics.load_balancer_waits.with_label_values(&[outcome]);
        }
        for outcome in ["Usable", "NotTried", "TimedOut"] {
            metrics.replacement_waits.with_label_values(&[outcome]);
        }
        for cause in [
            "Termination",
            "SpotInterruption",
            "CapacityReservationInterruption",
            "ScheduledChange",
        ] {
            metrics.deadlines_missed.with_label_values(&[cause]);
        }
        metrics
    }

    /// For a name that is not ours.
    pub fn add<T: Collector + Clone + 'static>(&self, metric: prometheus::Result<T>) -> T {
        register(&self.registry, metric)
    }

    pub fn render(&self) -> String {
        TextEncoder::new()
            .encode_to_string(&self.registry.gather())
            .unwrap_or_default()
    }
}
