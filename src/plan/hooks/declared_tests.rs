use serde_json::json;

use super::declared;
use crate::model::facts::hook::Transition;
use crate::plan::Plan;
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::{Fixture, hook};

const RECORD: &str = "AwsMachinePool: recording the hooks that are ours";

fn keeps(world: Fixture) -> String {
    let run = world.settle(|world| {
        let mut plan = Plan::new(world.now);
        declared::plan(&world.pool_view(), &mut plan);
        plan
    });
    run.ending(run.world.reason("LifecycleHookReady"))
}

fn declaring(hooks: &[(&str, &str)]) -> Fixture {
    let transition = Transition::Terminating.as_str();
    let declare = |(name, timeout): &(&str, &str)| json!({"name": name, "lifecycleTransition": transition, "heartbeatTimeout": timeout});
    Fixture::serving()
        .pool_spec(json!({"lifecycleHooks": Vec::from_iter(hooks.iter().map(declare))}))
}

#[test]
fn the_group_gets_the_hooks_that_the_pool_declares() {
    let stranger = |name: &'static str| {
        Fixture::serving().with(|world| world.hooks.push(hook(name, Transition::Terminating)))
    };
    let prune = json!({"hooks": {"prune": true}});
    check(
        keeps,
        [
            (
                "none declared",
                Fixture::untouched(),
                &format!(
                    "AwsMachinePool: the pool declares no lifecycle hook, {RECORD}, put hook poolwarden-drain => InPlace"
                ),
            ),
            (
                "an EKS pool",
                Fixture::untouched().eks(),
                "AwsManagedMachinePool: recording the hooks that are ours, put hook poolwarden-drain => InPlace",
            ),
            (
                "no drain hook wanted",
                Fixture::untouched().policy(json!({"hooks": {"addDrainHook": false}})),
                "=> DrainHookMissing",
            ),
            (
                "paused",
                Fixture::untouched().paused(),
                "=> DrainHookMissing",
            ),
            ("as declared", Fixture::serving(), "=> InPlace"),
            (
                "a new timeout",
                declaring(&[("poolwarden-drain", "5m")]),
                "put hook poolwarden-drain => InPlace",
            ),
            (
                "a typo deletes nothing",
                declaring(&[("poolwarden-drain", "5")]),
                "=> InvalidHook",
            ),
            (
                "the successor goes on first",
                declaring(&[("poolwarden-2", "5m")]),
                &format!(
                    "{RECORD}, put hook poolwarden-2, delete hook poolwarden-drain, {RECORD} => InPlace"
                ),
            ),
            (
                "a hook that holds an instance stays",
                declaring(&[("poolwarden-2", "5m")]).terminating(),
                &format!("{RECORD}, put hook poolwarden-2 => Pending"),
            ),
            ("another's hook", stranger("theirs"), "=> InPlace"),
            (
                "another's hook, pruned",
                stranger("theirs").policy(prune.clone()),
                "delete hook theirs => InPlace",
            ),
            (
                "EKS's hook is never pruned",
                stranger("Terminate-LC-Hook").policy(prune),
                "=> InPlace",
            ),
            (
                "released",
                Fixture::serving().releasing(),
                &format!(
                    "AwsMachinePool: withdrawing the drain hook, delete hook poolwarden-drain, {RECORD} => DrainHookMissing"
                ),
            ),
            (
                "released while it holds an instance",
                Fixture::serving().releasing().terminating(),
                "=> InPlace",
            ),
        ],
    );
}
