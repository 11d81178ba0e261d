use std::collections::BTreeSet;

use serde_json::json;

use super::heard::{Heard, Hearing};
use crate::model::facts::hook::Transition;
use crate::model::facts::notice::Path;
use crate::plan::fixture::world::hook;

const LEAVING: Transition = Transition::Terminating;

#[test]
fn a_hook_is_learned_once_and_never_eks_own_or_more_than_aws_allows() {
    let mut heard = Heard::default();
    assert_eq!(
        heard.hear("web", "drain", LEAVING, Path::EventBridge),
        Hearing::New
    );
    assert_eq!(
        heard.hear("web", "drain", LEAVING, Path::EventBridge),
        Hearing::Known
    );
    assert_eq!(
        json!(heard),
        json!({"web": {"drain": "autoscaling:EC2_INSTANCE_TERMINATING"}})
    );
    assert_eq!(
        heard.hear("web", "drain", Transition::Launching, Path::EventBridge),
        Hearing::New
    );
    assert_eq!(
        heard.hear("web", "Terminate-LC-Hook", LEAVING, Path::EventBridge),
        Hearing::Ignored
    );
    let learned = (0..60).filter(|n| {
        heard.hear("web", &format!("hook-{n}"), LEAVING, Path::EventBridge) == Hearing::New
    });
    assert_eq!(learned.count(), 49);
}

#[test]
fn heard_hooks_are_served_whether_or_not_they_can_be_described() {
    let mut heard = Heard::default();
    heard.hear("web", "drain", LEAVING, Path::EventBridge);
    let stored =
        json!({"web": {"drain": Transition::Launching.as_str(), "later": "autoscaling:LATER"}});
    heard.add_stored(&serde_json::from_value(stored).unwrap());
    assert!(heard.has("web", "later"), "an unknown transition is kept");

    let marked = heard.mark("web", vec![hook("drain", LEAVING), hook("backup", LEAVING)]);
    assert_eq!([marked[0].heard, marked[1].heard], [true, false]);
    let assumed = heard.assume("web", &["named".into(), "pattern-*".into()]);
    let names = Vec::from_iter(
        assumed
            .iter()
            .map(|hook| (hook.name.as_str(), hook.transition)),
    );
    assert_eq!(names, [("drain", LEAVING), ("named", LEAVING)]);

    heard.keep_groups(&BTreeSet::new());
    assert!(!heard.has("web", "drain"));
}

#[test]
fn a_hook_with_eks_name_is_ours_once_its_own_target_has_led_here() {
    let mut heard = Heard::default();
    let hearings = [Path::EventBridge, Path::Target, Path::EventBridge]
        .map(|path| heard.hear("web", "Launch-LC-Hook", Transition::Launching, path));
    assert_eq!(hearings, [Hearing::Ignored, Hearing::New, Hearing::Known]);
}
