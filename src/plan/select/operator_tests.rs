use serde_json::json;

use crate::model::target::Target;
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::Fixture;

#[test]
fn a_pools_operator_follows_its_policy_its_kind_and_its_pause() {
    let operator = |world: Fixture| {
        let pool = world.scope().pool().unwrap().clone();
        format!(
            "{:?} {:?}",
            pool.operator,
            pool.takeover_refusal.map(|refusal| refusal.reason)
        )
    };
    let wanted = || Fixture::serving().policy(json!({"ownership": "Full"}));
    let unsupported = json!({"refreshPreferences": {"strategy": "Other"}});
    check(
        operator,
        [
            ("shared", Fixture::serving(), "Capa None"),
            ("wanted", wanted(), "TakingOver None"),
            ("taken", Fixture::full(), "Poolwarden None"),
            (
                "deleted",
                Fixture::full().delete(Target::MachinePool),
                "Poolwarden None",
            ),
            (
                "shared again",
                Fixture::full().policy(json!({"ownership": "Shared"})),
                "HandingBack None",
            ),
            ("released", Fixture::full().releasing(), "HandingBack None"),
            (
                "unsupported",
                wanted().pool_spec(unsupported.clone()),
                "Capa Some(UnsupportedSpec)",
            ),
            (
                "no longer supported",
                Fixture::full().pool_spec(unsupported),
                "HandingBack Some(UnsupportedSpec)",
            ),
            ("managed", Fixture::untouched().eks(), "Eks None"),
            (
                "managed, under Full",
                wanted().eks(),
                "Eks Some(ManagedPool)",
            ),
        ],
    );
}
