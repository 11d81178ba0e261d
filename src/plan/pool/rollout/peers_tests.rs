use std::sync::Arc;

use serde_json::json;

use super::peers::{after, for_image};
use crate::model::api::policy_status::RolloutPhase;
use crate::model::api::rollout_state::GivenUp;
use crate::model::facts::peer::{Peer, Trial, TrialResult};
use crate::model::ids::Key;
use crate::model::time::Time;

fn peer(name: &str) -> Peer {
    Peer {
        key: Key::new("fleet", name),
        labels: [("pool".into(), name.into())].into(),
        is_selected: true,
        ..Peer::default()
    }
}

fn trying(name: &str, image: &str, result: TrialResult) -> Peer {
    Peer {
        trial: Trial {
            current: Some((image.into(), result)),
            given_up: None,
        },
        ..peer(name)
    }
}

#[test]
fn one_pool_takes_the_canary_of_an_image() {
    use TrialResult::{Failed, Passed, Running};
    let reverted = |at| Peer {
        trial: Trial {
            current: None,
            given_up: Some(GivenUp {
                image: "new".into(),
                at: Time(at),
            }),
        },
        ..peer("a")
    };
    for (name, peers, expected) in [
        ("nobody", vec![peer("a")], None),
        ("another image", vec![trying("a", "other", Failed)], None),
        ("ourselves", vec![trying("web", "new", Running)], None),
        (
            "running",
            vec![trying("a", "new", Running)],
            Some(RolloutPhase::Pending),
        ),
        (
            "failed",
            vec![trying("a", "new", Failed)],
            Some(RolloutPhase::Held),
        ),
        (
            "passed elsewhere",
            vec![trying("a", "new", Failed), trying("b", "new", Passed)],
            None,
        ),
        (
            "reverted while we waited",
            vec![reverted(11)],
            Some(RolloutPhase::Held),
        ),
        ("we were changed since", vec![reverted(9)], None),
    ] {
        let peers = Vec::from_iter(peers.into_iter().map(Arc::new));
        let wait = for_image(&peer("web").key, &peers, "new", Time(10));
        assert!(
            wait.iter().all(|wait| wait.message.contains("fleet/a")),
            "{name}"
        );
        assert_eq!(wait.map(|wait| wait.phase), expected, "{name}");
    }
}

#[test]
fn whatever_the_selectors_some_pool_can_go_on_and_each_wait_is_for_a_selected_pool() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut cycles = 0;
    for _ in 0..500 {
        let names = &["a", "b", "c", "d", "e"][..random.usize(1..=5)];
        let mut peers = Vec::new();
        for name in names {
            let values = Vec::from_iter(names.iter().filter(|_| random.u8(..3) == 0));
            let selector =
                json!({"matchExpressions": [{"key": "pool", "operator": "In", "values": values}]});
            peers.push(Arc::new(Peer {
                after: serde_json::from_value(selector).ok(),
                ..peer(name)
            }));
        }
        while peers.iter().any(|peer| !peer.is_done) {
            let free = peers
                .iter()
                .position(|peer| !peer.is_done && after(&peer.key, &peers).hold.is_none());
            let free = free.expect("a pool that waits for no other");
            let (own, cycle) = (&peers[free], after(&peers[free].key, &peers).cycle);
            for other in peers
                .iter()
                .filter(|other| !other.is_done && other.key != own.key)
            {
                assert!(
                    !own.after.as_ref().unwrap().matches(&other.labels)
                        || cycle.contains(&other.key)
                );
            }
            cycles += cycle.len();
            Arc::make_mut(&mut peers[free]).is_done = true;
        }
    }
    assert!(cycles > 100);
}
