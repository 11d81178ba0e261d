//! Counts the pods that a drain has moved and forced, and the time in which their workloads had no Ready pod.

use super::pass::Pass;
use super::pods::{Pods, Treatment};
use super::tries::stays;
use crate::model::api::receipt::Outage;
use crate::model::api::receipt::Receipt;
use crate::model::facts::workload::Pod;
use crate::model::ids::Key;
use crate::model::time::{Span, Time, millis, mins, secs};

/// For how long after a retirement's end its outages are followed.
pub const FOLLOWED_FOR: Span = mins(15);
/// For how long a workload is followed that has no pod at all, and may not want one.
const EMPTY_PATIENCE: Span = secs(30);
const FASTEST_POLL: Span = millis(100);
const SLOWEST_POLL: Span = secs(2);
const MOST_OUTAGES: usize = 64;

/// How a workload that has lost a pod stands.
enum Sight {
    Unseen,
    Down,
    /// It has no pod, and whether it wants one is not known.
    Empty,
    Unwanted,
    /// With the time at which its first Ready pod became so, if that is known.
    Up(Option<Time>),
}

pub fn follow(pass: &mut Pass) {
    count_downtime(pass);
    if let Some(pods) = &pass.context.pods {
        count_pods(pass, pods);
    }
    if pass.status.outcome.is_some() && pass.status.finished_at.is_some() {
        pass.status.receipt.get_or_insert_default();
    }
    if let Some(end) = pass.status.finished_at
        && !pass.status.outages.is_empty()
        && (pass.plan.reached(end + FOLLOWED_FOR) || !pass.view.scope.stage.is_selected())
    {
        pass.status.outages.clear();
        pass.status.receipt.get_or_insert_default().incomplete = true;
    }
    for outage in &pass.status.outages {
        pass.watches
            .workloads
            .insert(Key::new(&outage.namespace, &outage.workload));
        let pace = ((pass.now - outage.since) / 20).clamp(FASTEST_POLL, SLOWEST_POLL);
        pass.plan.wake_at(pass.now + pace);
    }
}

/// An accepted eviction is not enough: only the pod shows that it is leaving.
fn count_pods(pass: &mut Pass, pods: &Pods) {
    let settings = &pass.view.scope.settings;
    for pod in pods.tries.departures(&pods.list) {
        let treatment = pods.treatment(
            pod,
            &settings.drain,
            &settings.drain_options,
            &mut pass.plan,
        );
        let receipt = pass.status.receipt.get_or_insert_default();
        if pods.tries.deletions.contains_key(&pod.meta.uid)
            || matches!(treatment, Treatment::Await(_))
        {
            receipt.forced += 1;
        } else {
            receipt.moved += 1;
        }
        let (Some(workload), true) = (&pod.workload, pod.is_ready) else {
            continue;
        };
        let (namespace, outages) = (&pod.meta.key.namespace, &mut pass.status.outages);
        if outages
            .iter()
            .any(|known| known.namespace == *namespace && known.workload == *workload)
        {
            continue;
        }
        if outages.len() >= MOST_OUTAGES {
            receipt.incomplete = true;
            continue;
        }
        outages.push(Outage {
            namespace: namespace.clone(),
            workload: workload.clone(),
            since: pass.now,
            counted_to: pass.now,
        });
    }
}

/// Time in which several workloads are down counts once.
fn count_downtime(pass: &mut Pass) {
    let mut outages = std::mem::take(&mut pass.status.outages);
    let mut counted_to = outages
        .iter()
        .map(|outage| outage.counted_to)
        .min()
        .unwrap_or_default();
    let mut more = Receipt::default();
    outages.retain_mut(|outage| {
        let (end, goes_on) = match look(pass, outage) {
            Sight::Unseen => (outage.counted_to, true),
            Sight::Empty => {
                let is_given_up = pass.now >= outage.counted_to + EMPTY_PATIENCE;
                more.incomplete |= is_given_up;
                (outage.counted_to, !is_given_up)
            }
            Sight::Unwanted => (outage.counted_to, false),
            Sight::Down => (pass.now, true),
            // That covers the time in which no agent was looking.
            Sight::Up(since) => (
                since
                    .unwrap_or_default()
                    .min(pass.now)
                    .max(outage.counted_to),
                false,
            ),
        };
        more.downtime = more.downtime + (end - outage.counted_to.max(counted_to)).max(Span::ZERO);
        counted_to = counted_to.max(end);
        outage.counted_to = end;
        goes_on
    });
    pass.status.outages = outages;
    if let Some(receipt) = &mut pass.status.receipt {
        receipt.add(more);
    }
}

fn look(pass: &mut Pass, outage: &Outage) -> Sight {
    let key = Key::new(&outage.namespace, &outage.workload);
    let Some(Ok(pods)) = pass.context.workloads.pods.get(&key) else {
        return Sight::Unseen;
    };
    let has_succeeded = |pod: &Pod| {
        pod.finished && !pod.has_failed && pod.meta.created >= outage.since.whole_seconds()
    };
    let up = Vec::from_iter(
        pods.iter()
            .filter(|pod| pod.is_serving() || has_succeeded(pod)),
    );
    // A list that has yet to show our pod leave may lack another drain's eviction too.
    let has_left = |pod: &Pod| {
        let here = pass
            .context
            .pods
            .as_ref()
            .filter(|_| Some(&pod.node) == pass.status.node.as_ref());
        here.is_some_and(|here| !stays(pod, &here.list))
    };
    if up.iter().any(|pod| has_left(pod)) {
        Sight::Unseen
    } else if !up.is_empty() {
        Sight::Up(up.iter().map(|pod| pod.ready_since).min().flatten())
    } else if pods.iter().all(|pod| pod.finished) {
        look_at_deployment(pass, outage).unwrap_or(Sight::Empty)
    } else if pods
        .iter()
        .all(|pod| pod.finished || pod.meta.is_deleting())
    {
        look_at_deployment(pass, outage).unwrap_or(Sight::Down)
    } else {
        Sight::Down
    }
}

/// A workload without a live pod may have been deleted, or its pods may be refused. `None` if that cannot be told: only Deployments are ours to read.
fn look_at_deployment(pass: &mut Pass, outage: &Outage) -> Option<Sight> {
    let name = outage.workload.strip_prefix("Deployment/")?;
    let key = Key::new(&outage.namespace, name);
    pass.watches.deployments.insert(key.clone());
    match pass.context.workloads.deployments.get(&key) {
        Some(Ok(Some(deployment))) if deployment.wants_pods() => Some(Sight::Down),
        Some(Ok(_)) => Some(Sight::Unwanted),
        Some(Err(_)) => None,
        None => Some(Sight::Unseen),
    }
}
