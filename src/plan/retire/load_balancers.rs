//! Waits for an instance to leave its ELBv2 target groups. We only read: the exclusion label has their controller deregister it.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use super::causes::Verdict;
use super::pass::Pass;
use super::wait::Wait;
use crate::model::api::retirement::{Deregistration, LoadBalancerWait};
use crate::model::facts::target_group::{TargetQuery, TargetRead, TargetState};
use crate::model::text::line;
use crate::model::time::{Span, Time, secs};

const FASTEST_POLL: Span = secs(1);
const SLOWEST_POLL: Span = secs(10);
/// Room to complete the hooks before a deadline.
const MARGIN: Span = secs(15);

/// Before the first eviction: continues once the instance takes no new connections.
pub fn await_draining(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Wait> {
    let Some(patience) = patience(pass, verdict) else {
        return Continue(());
    };
    let start = LoadBalancerWait {
        state: Deregistration::Registered,
        since: pass.now,
        message: None,
    };
    let wait = pass.status.load_balancers.get_or_insert(start);
    let since = wait.since;
    if wait.state != Deregistration::Registered {
        return Continue(());
    }
    let read = last_read(pass, since);
    let obstacle = match obstacle(read, TargetState::Serving) {
        Some(obstacle) => obstacle,
        None => return move_on(pass, Deregistration::Deregistering, None),
    };
    // The pods get at least half of the timeout, and of the time before a deadline.
    let before_deadline = verdict
        .deadline
        .map_or(Span::ENDLESS, |deadline| deadline.at - since);
    let until = since + patience.min(pass.view.drain_timeout().min(before_deadline) / 2);
    if pass.plan.reached(until) {
        // Where AWS has told us nothing, a second wait would only double the first.
        let is_any_read = read.is_some_and(|read| {
            read.failure.is_none() || !read.names(TargetState::Draining).is_empty()
        });
        let state = if is_any_read {
            Deregistration::Deregistering
        } else {
            Deregistration::TimedOut
        };
        return move_on(
            pass,
            state,
            Some(format!("the pods were evicted although {obstacle}")),
        );
    }
    ask(pass, read, since);
    Break(Wait::Connections { obstacle, until })
}

/// After the last one: continues once no deregistration is running.
pub fn await_deregistration(pass: &mut Pass, verdict: &Verdict) -> ControlFlow<Wait> {
    let (Some(patience), Some(wait)) = (patience(pass, verdict), &pass.status.load_balancers)
    else {
        return Continue(());
    };
    if wait.state != Deregistration::Deregistering {
        return Continue(());
    }
    let drained_at = pass.status.drained_at.unwrap_or(pass.now);
    let read = last_read(pass, wait.since);
    // A group that had not begun at the first bound may have by now. Any other that seems to serve again is only a read that lags.
    let has_timed_out = wait.message.is_some();
    let read = read
        .filter(|read| read.names(TargetState::Serving).is_empty() || read.read_at >= drained_at);
    let serving = obstacle(read, TargetState::Serving).filter(|_| !has_timed_out);
    let Some(obstacle) = obstacle(read, TargetState::Draining).or(serving) else {
        let state = if has_timed_out {
            Deregistration::TimedOut
        } else {
            Deregistration::Deregistered
        };
        return move_on(pass, state, None);
    };
    let last_moment = verdict
        .deadline
        .map_or(Time::NEVER, |deadline| deadline.at - MARGIN);
    let until = (drained_at + patience).min(last_moment);
    if pass.plan.reached(until) {
        return move_on(
            pass,
            Deregistration::TimedOut,
            Some(format!("the instance was let go although {obstacle}")),
        );
    }
    ask(pass, read, drained_at);
    Break(Wait::Deregistration { obstacle, until })
}

/// `None` where nothing is waited for.
fn patience(pass: &Pass, verdict: &Verdict) -> Option<Span> {
    let patience = pass.view.scope.settings.drain.wait_for_load_balancers;
    (patience > Span::ZERO && !verdict.urgent && !pass.spec.is_forced_order()).then_some(patience)
}

fn last_read<'a>(pass: &Pass<'a>, since: Time) -> Option<&'a TargetRead> {
    pass.context
        .targets
        .as_ref()
        .filter(|read| read.read_at >= since)
}

/// `None` once no group has the instance in this state.
fn obstacle(read: Option<&TargetRead>, state: TargetState) -> Option<String> {
    let Some(read) = read else {
        return Some("its target groups have not been read".into());
    };
    let names = line(&read.names(state).join(", "), 200);
    match (&read.failure, state) {
        (Some(failure), _) => Some(format!(
            "its target groups cannot be read: {}",
            line(failure, 300)
        )),
        _ if names.is_empty() => None,
        (None, TargetState::Draining) => Some(format!("it is still deregistering from {names}")),
        (None, _) => Some(format!("it still takes connections from {names}")),
    }
}

fn move_on(pass: &mut Pass, state: Deregistration, message: Option<String>) -> ControlFlow<Wait> {
    if let Some(wait) = &mut pass.status.load_balancers {
        wait.state = state;
        wait.message = message.or(wait.message.take());
    }
    Continue(())
}

/// The first read covers the VPC, and later ones only the groups that have the instance.
fn ask(pass: &mut Pass, read: Option<&TargetRead>, since: Time) {
    let view = pass.view;
    if let Some(read) = read {
        let pace = ((pass.now - since) / 6).clamp(FASTEST_POLL, SLOWEST_POLL);
        if !pass.plan.reached(read.read_at + pace) {
            return;
        }
    }
    if let Some(groups) = read.and_then(|read| read.groups.as_ref()) {
        let groups = groups.iter().map(|(group, _)| group.clone());
        pass.targets_to_read = Some(TargetQuery::Groups(groups.collect()));
    } else if view.instance_read.is_some() || view.instance_reads_failing {
        pass.targets_to_read = Some(TargetQuery::Vpc(
            view.instance().and_then(|instance| instance.vpc.clone()),
        ));
    } else {
        pass.plan.reads.instance = true;
    }
}
