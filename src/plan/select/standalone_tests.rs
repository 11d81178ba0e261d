use super::standalone::keep_known;
use std::collections::BTreeMap;

use super::standalone::{Candidate, members};
use crate::model::facts::group::GroupSnapshot;
use crate::model::facts::instance::Instance;
use crate::model::facts::known::Known;
use crate::plan::fixture::world::{Fixture, id};

/// The groups that count, each with its number of members.
fn found(world: &Fixture, previous: Option<&GroupSnapshot>) -> String {
    let membership = world
        .member
        .clone()
        .map(|member| ("web".to_owned(), member));
    let candidate = Candidate {
        id: &id(),
        instance: &world.instance,
        has_node: world.node.present().is_some(),
        membership: membership.as_ref(),
    };
    let groups = members(&[candidate], previous, Some("demo"));
    Vec::from_iter(
        groups
            .iter()
            .map(|(group, members)| format!("'{}' {}", group.name, members.len())),
    )
    .join(", ")
}

#[test]
fn a_tagged_instance_is_ours_by_its_node_its_clusters_tag_or_its_group() {
    let nodeless = || Fixture {
        node: Known::Absent,
        ..Fixture::untouched()
    };
    let tagged = |key: &str, value: &str| {
        nodeless().with(|world| world.instance.tags = [(key.into(), value.into())].into())
    };
    assert_eq!(found(&Fixture::untouched(), None), "'web' 1");
    assert_eq!(found(&nodeless(), None), "");
    assert_eq!(
        found(&tagged("kubernetes.io/cluster/demo", "owned"), None),
        "'web' 1"
    );
    assert_eq!(found(&tagged("eks:cluster-name", "demo"), None), "'web' 1");
    assert_eq!(found(&tagged("eks:cluster-name", "other"), None), "");

    let before = Fixture::untouched().snapshot();
    assert_eq!(found(&nodeless(), before.as_deref()), "'web' 1");
    assert_eq!(
        found(&Fixture::untouched().unlisted(), None),
        "'' 1",
        "in no group"
    );
    assert_eq!(
        found(&Fixture::untouched().unlisted(), before.as_deref()),
        "'web' 0",
        "detached"
    );
}

#[test]
fn a_listing_drops_a_member_only_if_it_is_neither_leaving_nor_new() {
    let earlier = BTreeMap::from([(id(), Instance::default().into())]);
    for (world, kept) in [
        (Fixture::untouched(), 0),
        (Fixture::untouched().terminating(), 1),
        (Fixture::untouched().lifecycle("Pending"), 1),
    ] {
        let mut found = BTreeMap::new();
        let untagged = keep_known(&mut found, &earlier, world.snapshot().as_deref(), world.now);
        assert_eq!((found.len(), untagged.len()), (kept, 1 - kept));
    }
}
