//! What holds a pool's rollout back for other pools: the one canary of a new image, and `rollout.after`.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::api::policy_status::RolloutPhase;
use crate::model::facts::peer::{Peer, TrialResult};
use crate::model::ids::Key;
use crate::model::time::Time;
use crate::plan::pool::rollout::counts::Progress;

/// `None` if the pool may begin on this image. `noticed_at` is when its own change was seen.
pub fn for_image(
    own: &Key,
    peers: &[Arc<Peer>],
    image: &str,
    noticed_at: Time,
) -> Option<Progress> {
    let others = || peers.iter().filter(|peer| peer.key != *own);
    let with =
        |result| others().find(|peer| peer.trial.current == Some((image.to_owned(), result)));
    if with(TrialResult::Passed).is_some() {
        return None;
    }
    if let Some(peer) = with(TrialResult::Running) {
        return Some(Progress::pending(&format!(
            "waiting for {} to try image {image} on its canary",
            peer.key
        )));
    }
    // A change or a restart of this pool since then is somebody's decision to try again.
    let has_given_up = |peer: &&Arc<Peer>| {
        let given_up = peer.trial.given_up.as_ref();
        given_up.is_some_and(|given_up| given_up.image == image && given_up.at >= noticed_at)
    };
    let failed = with(TrialResult::Failed).or_else(|| others().find(has_given_up))?;
    Some(Progress::new(
        RolloutPhase::Held,
        &format!(
            "held, because image {image} has failed on the canary of {}",
            failed.key
        ),
    ))
}

/// What `rollout.after` means for one pool.
#[derive(Debug, Default, PartialEq)]
pub struct After {
    /// Why the pool is held.
    pub hold: Option<String>,
    /// The selected pools that wait for this one in turn, and so are not waited for.
    pub cycle: Vec<Key>,
}

fn waits_for(pool: &Peer, other: &Peer) -> bool {
    pool.key != other.key
        && pool
            .after
            .as_ref()
            .is_some_and(|after| after.matches(&other.labels))
}

pub fn after(own: &Key, peers: &[Arc<Peer>]) -> After {
    let mut after = After::default();
    let Some(pool) = peers
        .iter()
        .find(|peer| peer.key == *own && peer.after.is_some())
    else {
        return after;
    };
    let mut behind = BTreeSet::new();
    let mut to_visit = vec![pool];
    while let Some(awaited) = to_visit.pop() {
        for peer in peers {
            if !behind.contains(&peer.key) && waits_for(peer, awaited) {
                behind.insert(&peer.key);
                to_visit.push(peer);
            }
        }
    }
    for peer in peers.iter().filter(|peer| waits_for(pool, peer)) {
        if behind.contains(&peer.key) {
            after.cycle.push(peer.key.clone());
        } else if !peer.is_done {
            let note = if peer.is_selected {
                ""
            } else {
                ", and no policy selects it"
            };
            after.hold.get_or_insert(format!(
                "held by rollout.after: {} is not Done{note}",
                peer.key
            ));
        }
    }
    after
}
