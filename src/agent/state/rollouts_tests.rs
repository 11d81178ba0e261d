use std::sync::Arc;

use serde_json::json;

use crate::agent::state::rollouts::Rollouts;
use crate::agent::wakes::Wakes;
use crate::model::facts::peer::RolloutScope;
use crate::model::ids::Key;
use crate::plan::fixture::world::Fixture;

#[test]
fn a_pool_sees_other_namespaces_only_in_the_scope_of_the_fleet() {
    let scope = Fixture::serving()
        .policy(json!({"rollout": {"strategy": "Retire"}}))
        .scope();
    let keys = [
        Key::new("a", "web"),
        Key::new("b", "api"),
        Key::new("b", "web"),
        Key::new("c", "web"),
    ];
    for (reach, expected) in [
        (RolloutScope::Namespace, &keys[1..3]),
        (RolloutScope::Fleet, &keys[..]),
    ] {
        let rollouts = Rollouts::new(reach, Arc::new(Wakes::new()));
        for key in &keys {
            rollouts.track(key, Some(&scope));
        }
        let peers = rollouts.decide(&keys[2], &scope.settings, |peers| peers);
        assert_eq!(
            Vec::from_iter(peers.iter().map(|peer| peer.key.clone())),
            expected
        );
    }
}
