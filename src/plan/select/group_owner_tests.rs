use std::collections::BTreeMap;
use std::sync::Arc;

use super::group_owner::{Claim, claim};
use crate::model::api::selector::Labels;
use crate::model::facts::group::Group;
use crate::model::facts::tracked_pool::Source;
use crate::model::ids::Key;
use crate::model::time::secs;
use crate::plan::fixture::world::Fixture;

#[test]
fn a_group_needs_the_clusters_tag_and_goes_to_the_oldest_pool_that_names_it() {
    let world = Fixture::untouched();
    let (group, holder) = (world.group.clone().unwrap(), Key::new("fleet", "web"));
    let source = world.tracked().source;
    let pools = BTreeMap::from([(holder.clone(), Arc::new(world.tracked()))]);
    assert_eq!(claim(&holder, &source, &group, &pools), Claim::Granted);

    let untagged = Group {
        tags: Labels::new(),
        ..group.clone()
    };
    assert!(matches!(
        claim(&holder, &source, &untagged, &pools),
        Claim::Refused(_)
    ));

    let rival = Key::new("theirs", "web");
    let created = |by| Source {
        created: source.created + secs(by),
        ..source.clone()
    };
    assert!(matches!(
        claim(&rival, &created(1), &group, &pools),
        Claim::Refused(_)
    ));
    assert!(
        matches!(claim(&rival, &created(-1), &group, &pools), Claim::TakenFrom(loser, _) if loser == holder)
    );
    let in_another_account = Group {
        arn: "other".into(),
        ..group
    };
    assert_eq!(
        claim(&rival, &created(1), &in_another_account, &pools),
        Claim::Granted
    );
}
