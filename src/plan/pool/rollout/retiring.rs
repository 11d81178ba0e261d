//! The strategy Retire: whether a group's rollout may go on, and whose turn it is.

use std::sync::Arc;

use crate::model::api::policy_status::RolloutPhase;
use crate::model::api::rollout_state::{Attempt, Ending, RolloutState};
use crate::model::facts::course::{Age, Course, RolloutTurn};
use crate::model::facts::peer::Peer;
use crate::model::ids::Key;
use crate::model::text::line;
use crate::model::time::{Span, Time, secs};
use crate::plan::pool::rollout::counts::Progress;
use crate::plan::pool::rollout::roster::{Entry, Roster};
use crate::plan::pool::rollout::{canary, guard, order, peers, stop};
use crate::plan::{FRESH, Plan};

/// A launch this soon after a change may still have the old settings.
const LAUNCH_LAG: Span = secs(35);

/// What each mode has to say about a group's rollout.
pub struct Terms<'a> {
    /// The pool's or the group's name among `peers`.
    pub key: &'a Key,
    pub peers: &'a [Arc<Peer>],
    /// It stops departures that can still be withdrawn too.
    pub obstacle: Option<Progress>,
    /// A served terminate hook is known to be on the group.
    pub has_hook: bool,
    /// New instances get all that the spec asks for, the newest join token included.
    pub is_launchable: bool,
    pub image: Option<&'a str>,
    /// As in `Attempt`, for the latest version.
    pub build: Option<(i64, String)>,
    pub template_read_at: Time,
}

/// Why no member's turn can come, and until when.
struct Stopped(Progress, Option<Time>);

impl From<Progress> for Stopped {
    fn from(progress: Progress) -> Self {
        Self(progress, None)
    }
}

/// `None` if nothing is left to do. `stored` is the attempt as it is stored, which alone lets an instance leave.
pub fn advance(
    roster: &Roster,
    terms: Terms,
    stored: Option<&Attempt>,
    state: &mut RolloutState,
    course: &mut Course,
    plan: &mut Plan,
) -> Option<Progress> {
    // CAPA may have pruned the versions that would show a change, before we have read them.
    let began_with = state
        .attempt
        .as_ref()
        .and_then(|attempt| attempt.build.as_ref());
    if let (Some((old_version, old)), Some((version, new))) = (began_with, &terms.build)
        && version > old_version
        && new != old
    {
        state.begin_anew(plan.now);
    }
    if terms.obstacle.is_none() {
        follow(roster, state, plan);
    }
    let is_over = state.running().is_none() && state.failure().is_none();
    if is_over && terms.obstacle.is_none() && roster.outdated().next().is_none() {
        // The pool runs on the image after all, so that is no reason to hold the others.
        let is_sound = roster.is_whole(&Attempt::default()) && roster.active().next().is_some();
        state
            .given_up
            .take_if(|given_up| is_sound && Some(&*given_up.image) == terms.image);
        return roster
            .has_unread()
            .then(|| Progress::pending("reading the instances"));
    }
    if let Err(Stopped(progress, until)) = begin(roster, &terms, state, plan) {
        wait_all(roster, &progress.message, until, course);
        return Some(progress);
    }
    wait_all(roster, "waiting for its turn in the rollout", None, course);
    let attempt = state.attempt.as_mut()?;
    for (id, record) in &roster.departures {
        // One that was admitted for an earlier change has to wait for this one's canary.
        let is_current = roster
            .find(id.as_str())
            .is_some_and(|entry| entry.age == Age::Current);
        if record.rolling_since() >= Some(attempt.started_at) && !is_current {
            course.turns.insert((*id).clone(), RolloutTurn::Now);
        }
    }
    if let Some(why) = unready(roster, &terms) {
        return Some(Progress::new(RolloutPhase::Rolling, why));
    }
    let next = order::next(roster, attempt, plan);
    if !next.members.is_empty()
        && is_template_fresh(terms.template_read_at, plan)
        && stored == Some(&*attempt)
    {
        for id in next.members {
            course.turns.insert(id.clone(), RolloutTurn::Now);
        }
    }
    Some(Progress::new(RolloutPhase::Rolling, &next.message))
}

/// Every outdated member has its Retirement, and none may leave.
pub fn wait_all(roster: &Roster, why: &str, until: Option<Time>, course: &mut Course) {
    let why: Arc<str> = line(why, 500).into();
    for entry in roster.outdated() {
        let turn = RolloutTurn::Later {
            why: why.clone(),
            until,
        };
        course.turns.insert(entry.id.clone(), turn);
    }
}

/// A change that we have not seen would reach the next instance without a canary.
pub fn is_template_fresh(read_at: Time, plan: &mut Plan) -> bool {
    plan.reads.launch |= plan.reached(read_at + FRESH / 3);
    !plan.reached(read_at + FRESH)
}

/// Takes in what has become of the departures so far.
fn follow(roster: &Roster, state: &mut RolloutState, plan: &mut Plan) {
    let running = state
        .attempt
        .as_mut()
        .filter(|attempt| attempt.outcome.is_none() && attempt.refresh.is_none());
    if let Some(attempt) = running {
        canary::follow(roster, attempt, plan);
        if let Some(entry) = born_outdated(roster, attempt) {
            let reason = format!(
                "the group has launched {}, which is out of date too",
                entry.id
            );
            attempt.outcome = Some(Ending::Failed(reason));
        }
        if attempt.outcome.is_none() && canary::waiting(roster, attempt).is_some() {
            return;
        }
    }
    guard::conclude(roster, state);
}

/// Replacing such an instance would only bring another. Those of a warm pool come to an end.
fn born_outdated<'a>(roster: &'a Roster, attempt: &Attempt) -> Option<&'a Entry<'a>> {
    roster.outdated().find(|entry| {
        let member = entry.member;
        !roster.group.has_warm_pool
            && !member.may_have_been_warm
            && member.not_before > Some(attempt.started_at + LAUNCH_LAG)
            && entry.launched() > Some(attempt.launched_from + LAUNCH_LAG)
            && member.left.last().is_none()
    })
}

/// Leaves `state` with a running attempt of our own, or says what is in the way.
fn begin(
    roster: &Roster,
    terms: &Terms,
    state: &mut RolloutState,
    plan: &mut Plan,
) -> Result<(), Stopped> {
    let settings = &roster.scope.settings;
    if let Some(obstacle) = &terms.obstacle {
        return Err(obstacle.clone().into());
    }
    if let Some(reason) = state.failure() {
        return Err(stop::failed(reason).into());
    }
    let own = state.running().filter(|attempt| attempt.refresh.is_none());
    if own.is_some() && roster.outdated().next().is_none() {
        return Ok(());
    }
    let after = peers::after(terms.key, terms.peers)
        .hold
        .map(|why| (why, None));
    if let Some((why, until)) = stop::bar(roster.scope, plan).or(after) {
        // Another pool can take the canary meanwhile.
        if own.is_some_and(|attempt| is_untouched(roster, attempt)) {
            state.attempt = None;
        }
        return Err(Stopped(Progress::new(RolloutPhase::Held, &why), until));
    }
    if let Some(attempt) = own {
        // A write that got no answer can land after another pool has taken the canary.
        let image = attempt
            .image
            .as_ref()
            .filter(|_| is_untouched(roster, attempt));
        let wait = image
            .and_then(|image| peers::for_image(terms.key, terms.peers, image, state.noticed_at));
        let Some(wait) = wait else { return Ok(()) };
        state.attempt = None;
        return Err(wait.into());
    }
    if !plan.reached(state.noticed_at + settings.rollout.settle) {
        return Err(Progress::pending("waiting for the change to settle").into());
    }
    if let Some(why) = unready(roster, terms) {
        return Err(Progress::pending(why).into());
    }
    let is_new = |image: &&str| {
        roster.outdated().any(|entry| {
            entry
                .instance
                .is_some_and(|old| old.image.as_deref() != Some(image))
        })
    };
    let image = terms.image.filter(is_new);
    if let Some(wait) =
        image.and_then(|image| peers::for_image(terms.key, terms.peers, image, state.noticed_at))
    {
        return Err(wait.into());
    }
    let attempt = Attempt {
        started_at: plan.now,
        image: image.map(str::to_owned),
        build: terms.build.clone(),
        ..roster.after_outdated()
    };
    // An instance that has come by a scale-out may take the last place, and is a canary already.
    let can_start = roster
        .candidates()
        .any(|entry| !entry.is_usable || roster.has_free_place());
    if !can_start && roster.starting(&attempt).next().is_none() {
        return Err(Progress::pending("waiting for a place in the budget, and an outdated instance that is in service and not paused").into());
    }
    state.attempt = Some(attempt);
    Ok(())
}

/// Why no further member can be chosen for now.
fn unready(roster: &Roster, terms: &Terms) -> Option<&'static str> {
    if !roster.can_see_nodes() {
        Some("cannot see the workload cluster")
    } else if roster.has_unread() {
        Some("reading the instances")
    } else if !terms.has_hook {
        Some(
            "Retire needs a served terminate hook; see the condition LifecycleHookReady, and hooks.serve",
        )
    } else if !terms.is_launchable {
        Some("updating the launch template")
    } else {
        None
    }
}

fn is_untouched(roster: &Roster, attempt: &Attempt) -> bool {
    !attempt.has_passed()
        && canary::waiting(roster, attempt).is_none()
        && roster.departures.is_empty()
        && roster.is_whole(attempt)
}
