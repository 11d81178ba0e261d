use serde_json::json;

use super::Source::{Answer, CustomWrite, Watch};
use super::Store;
use crate::k8s::kinds;
use crate::k8s::raw::Raw;
use crate::model::facts::pool::InfraPool;

const WHOLE: Option<&str> = Some("aws:///web");
const PRUNED: Option<&str> = None;

fn pool(version: u64, provider_id: Option<&str>) -> Raw {
    let metadata = json!({"name": "web", "uid": "1", "resourceVersion": version.to_string()});
    serde_json::from_value(json!({"metadata": metadata, "spec": {"providerID": provider_id}}))
        .unwrap()
}

#[test]
fn the_newest_copy_is_kept_and_of_one_version_the_answer_to_our_write() {
    let cases = [
        ([(CustomWrite, 5, WHOLE), (Watch, 5, PRUNED)], WHOLE),
        ([(Watch, 5, PRUNED), (CustomWrite, 5, WHOLE)], WHOLE),
        ([(CustomWrite, 5, WHOLE), (Watch, 4, PRUNED)], WHOLE),
        ([(Watch, 5, WHOLE), (CustomWrite, 4, PRUNED)], WHOLE),
        ([(CustomWrite, 5, WHOLE), (Watch, 6, PRUNED)], PRUNED),
    ];
    for (row, (copies, expected)) in cases.into_iter().enumerate() {
        let store = Store::<InfraPool>::new(kinds::AWS_MACHINE_POOL);
        for (source, version, provider_id) in copies {
            store.put(&pool(version, provider_id), source);
        }
        assert_eq!(store.all()[0].provider_id.as_deref(), expected, "row {row}");
    }
}

#[test]
fn a_get_does_not_undo_what_a_dry_run_has_pretended() {
    let store = Store::<InfraPool>::new(kinds::AWS_MACHINE_POOL);
    let pool = pool(5, WHOLE);
    store.put(&pool, Watch);
    store.pretend(&pool.key(), |pool| pool.meta.finalizers.push("ours".into()));
    store.absorb(&pool);
    assert_eq!(store.all()[0].meta.finalizers, ["ours"]);
}

#[test]
fn a_late_answer_neither_spares_a_deleted_object_from_a_list_nor_brings_it_back() {
    for source in [Answer, CustomWrite] {
        let store = Store::<InfraPool>::new(kinds::AWS_MACHINE_POOL);
        let pool = pool(5, WHOLE);
        store.put(&pool, Watch);
        store.contents.write().unseen.insert(pool.key());
        store.put(&pool, source);
        assert!(store.contents.read().unseen.contains(&pool.key()));

        store.remove(&pool.key(), Some(6));
        store.put(&pool, source);
        assert!(store.all().is_empty());
    }
}
