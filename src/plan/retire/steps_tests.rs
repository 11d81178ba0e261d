use serde_json::{Value, json};

use crate::model::api::names::capi;
use crate::model::api::retirement::{CauseKind, Phase, Status};
use crate::model::facts::known::Known;
use crate::model::target::Target;
use crate::model::time::{Time, secs};
use crate::plan::fixture::run::{check, retires, retires_within};
use crate::plan::fixture::world::{Fixture, START};

const LET_GO: &str = "complete hook poolwarden-drain with CONTINUE";
const BACKUP: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/backup";

fn leaving(drain: Value) -> Fixture {
    Fixture::serving()
        .terminating()
        .policy(json!({"drain": drain}))
}

fn reclaimed(drain: Value) -> Fixture {
    let policy = json!({"drain": drain, "causes": {"interruption": "Drain"}});
    Fixture::serving()
        .policy(policy)
        .cause(CauseKind::SpotInterruption)
}

fn behind_another(world: Fixture) -> Fixture {
    let draining = Status {
        phase: Phase::Draining,
        drain_started_at: Some(START),
        ..Status::default()
    };
    world
        .policy(json!({"drain": {"maxConcurrent": 1}}))
        .peer(CauseKind::Termination, draining)
}

fn with_volume(world: Fixture) -> Fixture {
    world.with_node(|node| node.attached_volumes.push("vol-1".into()))
}

fn unjoined() -> Fixture {
    Fixture {
        node: Known::Absent,
        ..leaving(json!({}))
    }
}

#[test]
fn each_wait_shows_its_phase_and_its_reason() {
    let waits = |world: Fixture| {
        let run = world.retire();
        run.ending(format!(
            "{:?}: {}",
            run.world.status().phase,
            run.world.status().message
        ))
    };
    let busy = |drain| leaving(drain).pod("app");
    check(
        waits,
        [
            (
                "no sight of the cluster",
                Fixture {
                    node: Known::Unknown,
                    ..busy(json!({}))
                },
                "=> WaitingForNode: cannot see the workload cluster: no answer",
            ),
            (
                "no Node yet",
                unjoined(),
                "=> WaitingForNode: the instance has no Node; waiting in case it joins",
            ),
            (
                "pods not listed",
                Fixture {
                    pods: None,
                    ..busy(json!({}))
                },
                "cordon Node => Pending: listing the pods",
            ),
            (
                "no turn",
                behind_another(busy(json!({}))),
                "cordon Node => Queued: the cluster is at its limit of concurrent drains",
            ),
            (
                "gathering",
                busy(json!({"gather": "10s"})),
                "cordon Node => Cordoned: waiting for other leaving nodes to be cordoned",
            ),
            (
                "other cordons",
                Fixture {
                    cordons_pending: true,
                    ..busy(json!({}))
                },
                "cordon Node => Cordoned: waiting for other leaving nodes to be cordoned",
            ),
            (
                "load balancers",
                busy(json!({"loadBalancerDelay": "10s"})),
                "cordon Node => Cordoned: waiting for load balancers to deregister the node",
            ),
            (
                "a pre-drain hook",
                busy(json!({})).annotate(Target::Machine, BACKUP, "x"),
                &format!("delete Machine, cordon Node => WaitingForHooks: waiting for {BACKUP}"),
            ),
            (
                "a budget",
                leaving(json!({})).pod("guarded"),
                "cordon Node, evict guarded => Draining: pod fleet/guarded is blocked by budget db",
            ),
            (
                "a job",
                leaving(json!({})).pod_with("job", |pod| pod.protected_until = Some(Time::NEVER)),
                "cordon Node => Draining: pod fleet/job: it is marked not to be disrupted",
            ),
            (
                "a pod that is stopping",
                leaving(json!({}))
                    .pod_with("app", |pod| pod.meta.deletion = Some(START + secs(30))),
                "cordon Node => Draining: waiting for the pods to leave",
            ),
            (
                "a volume",
                with_volume(busy(json!({}))),
                "cordon Node, evict app => WaitingForVolumes: 1 volumes are still attached",
            ),
        ],
    );
}

#[test]
fn every_wait_ends_at_its_own_bound_or_at_the_timeout() {
    let drained = format!("cordon Node, evict app, {LET_GO} => Terminating (Drained)");
    let short = || leaving(json!({"timeout": "20s"}));
    check(
        retires_within(secs(65)),
        [
            (
                "no Node joins",
                unjoined(),
                &format!("{LET_GO} => Terminating (Skipped)"),
            ),
            (
                "gathering",
                leaving(json!({"gather": "10s"})).pod("app"),
                &drained,
            ),
            (
                "other cordons",
                Fixture {
                    cordons_pending: true,
                    ..short().pod("app")
                },
                &drained,
            ),
            (
                "load balancers",
                leaving(json!({"loadBalancerDelay": "1h", "timeout": "20s"})).pod("app"),
                &drained,
            ),
            (
                "a pre-drain hook",
                short().pod("app").annotate(Target::Machine, BACKUP, "x"),
                &format!("delete Machine, {drained}"),
            ),
            (
                "a volume",
                with_volume(leaving(json!({"volumeDetachTimeout": "10s"})).pod("app")),
                &drained,
            ),
            (
                "a budget",
                short().pod("guarded"),
                &format!(
                    "cordon Node, evict guarded, delete guarded, {LET_GO} => Terminating (Forced)"
                ),
            ),
            (
                "a budget, under Hold",
                leaving(json!({"timeout": "20s", "atDeadline": "Hold"})).pod("guarded"),
                "cordon Node, evict guarded => Draining",
            ),
            (
                "time in the queue does not count",
                behind_another(short().pod("app")),
                "cordon Node => Queued",
            ),
            (
                "nor does time without sight",
                Fixture {
                    node: Known::Unknown,
                    ..short()
                },
                "=> WaitingForNode",
            ),
        ],
    );
}

#[test]
fn no_wait_outlasts_a_deadline() {
    let maintained = Fixture::serving()
        .policy(json!({"causes": {"scheduledChange": "Drain"}}))
        .maintenance_in(secs(100));
    check(
        retires_within(secs(90)),
        [
            (
                "a warning takes no turn",
                behind_another(reclaimed(json!({"gather": "1h"})).pod("app")),
                "cordon Node, evict app => Drained (Drained)",
            ),
            (
                "load balancers",
                reclaimed(json!({"loadBalancerDelay": "1h"})).pod("app"),
                "cordon Node, evict app => Cordoned",
            ),
            (
                "the queue",
                behind_another(maintained.clone().pod("app")),
                "cordon Node, evict app => Queued",
            ),
            (
                "a budget",
                reclaimed(json!({})).pod("guarded"),
                "cordon Node, evict guarded, delete guarded => Drained (Forced)",
            ),
        ],
    );
    check(
        retires_within(secs(125)),
        [
            (
                "load balancers",
                reclaimed(json!({"loadBalancerDelay": "1h"})).pod("app"),
                "cordon Node, evict app => Drained (Drained)",
            ),
            (
                "the queue",
                behind_another(maintained.pod("app")),
                "cordon Node, evict app, mark Node => Drained (Drained)",
            ),
            (
                "a volume",
                with_volume(reclaimed(json!({"volumeDetachTimeout": "1h"}))),
                "cordon Node => Drained (Drained)",
            ),
        ],
    );
}

#[test]
fn some_nodes_and_pods_are_not_drained() {
    let busy = || leaving(json!({})).pod("app");
    let skipped = format!("cordon Node, {LET_GO} => Terminating (Skipped)");
    let empty = format!("cordon Node, {LET_GO} => Terminating (Drained)");
    let kept_warm = busy()
        .lifecycle("Warmed:Pending:Wait")
        .policy(json!({"causes": {"warmPoolReturn": "Report"}}));
    check(
        retires,
        [
            (
                "the Machine is excluded",
                busy().annotate(Target::Machine, capi::EXCLUDE_DRAIN, ""),
                &skipped,
            ),
            (
                "cordon only",
                busy().with(|world| world.options.cordon_only = true),
                &skipped,
            ),
            (
                "a warm pool's return is only reported",
                kept_warm,
                &format!("{LET_GO} => Drained (Skipped)"),
            ),
            (
                "a DaemonSet's pod",
                leaving(json!({})).pod_with("agent", |pod| pod.bound_to_node = true),
                &empty,
            ),
            (
                "a finished pod",
                leaving(json!({})).pod_with("job", |pod| pod.finished = true),
                &empty,
            ),
            (
                "volumes are not waited for",
                with_volume(leaving(json!({}))).annotate(
                    Target::Machine,
                    capi::EXCLUDE_VOLUME_WAIT,
                    "",
                ),
                &empty,
            ),
        ],
    );
}

#[test]
fn a_drained_node_gets_its_last_taint_before_it_is_let_go() {
    let world = leaving(json!({})).with(|world| world.options.out_of_service_when_drained = true);
    assert_eq!(
        retires(world),
        format!("cordon Node, mark Node, {LET_GO} => Terminating (Drained)")
    );
}
