//! Marks on a Node. Those that we set are listed in an annotation, and only those are ever undone.

use super::causes::table::{Pressure, rules};
use crate::model::action::WorkloadWrite;
use crate::model::api::names;
use crate::model::api::names::node;
use crate::model::api::retirement::{Cause, CauseKind, Outcome};
use crate::model::api::taint::Taint;
use crate::model::facts::course::Age;
use crate::model::facts::instance::InstanceState;
use crate::model::facts::instance_view::InstanceView;
use crate::model::facts::workload::{CORDON_MARK as CORDON, MarkPart, Node, NodeEdit};
use crate::model::lane::{Call, Lane};
use crate::model::time::{Span, Time, secs};
use crate::plan::Plan;

const SCALE_DOWN: &str = "scale-down-disabled";
const LOAD_BALANCERS: &str = "exclude-from-load-balancers";
/// It changes nothing on the Node. As its last mark, it has the next agent look for surged pods.
const SURGED_PODS: &str = "surged-pods";
const TAINT: &str = "taint:";

/// How long the patch of all marks may go unanswered before each is also tried alone.
const SPLIT_AFTER: Span = secs(5);

/// The marks that a Node should have from us. The default is none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    /// Also keeps cluster-autoscaler from removing the Node under us.
    pub cordon: bool,
    /// Does only the latter, for a replacement that is still empty.
    pub keep: bool,
    /// Lifts the latter from a cordoned Node that is empty, and that nobody else will end.
    pub may_be_removed: bool,
    /// The value for the label that takes it out of load balancers.
    pub exclusion: Option<String>,
    pub taints: Vec<Taint>,
    /// Pods of it may have to be put back.
    pub has_surged_pods: bool,
}

pub fn out_of_service() -> Taint {
    Taint {
        key: node::OUT_OF_SERVICE.into(),
        value: Some("nodeshutdown".into()),
        effect: "NoExecute".into(),
        time_added: None,
    }
}

fn includes(part: MarkPart, mark: &str) -> bool {
    match part {
        MarkPart::All => true,
        MarkPart::Cordon | MarkPart::BareCordon => mark == CORDON,
        MarkPart::ScaleDown => mark == SCALE_DOWN,
        MarkPart::LoadBalancers => mark == LOAD_BALANCERS,
        MarkPart::Taints => mark.starts_with(TAINT),
        MarkPart::Outdated => false,
    }
}

/// The last patch of all marks, if it has not landed.
pub fn pending(view: &InstanceView) -> Option<&Call> {
    view.calls.get(&Lane::Marks(MarkPart::All))
}

/// Admission may object to one mark only, so after a refusal each is also tried alone.
fn parts_to_try(view: &InstanceView, plan: &mut Plan) -> Vec<MarkPart> {
    let since = pending(view).map_or(plan.now, |call| call.since);
    if pending(view).and_then(Call::refusal).is_none() && !plan.reached(since + SPLIT_AFTER) {
        return Vec::new();
    }
    let mut parts = vec![
        MarkPart::Cordon,
        MarkPart::ScaleDown,
        MarkPart::LoadBalancers,
        MarkPart::Taints,
    ];
    // A cordon that is not recorded as ours is never undone, so it is only for an instance that will not be back.
    let is_interrupted = view.instance().is_some()
        && view.open_record().is_some_and(|record| {
            record.status.drain_started_at.is_some()
                && record
                    .status
                    .cause
                    .is_some_and(|kind| rules(kind).pressure == Pressure::TwoMinuteNotice)
        });
    if (view.is_terminating() || is_interrupted) && plan.reached(since + secs(1)) {
        parts.push(MarkPart::BareCordon);
    }
    parts
}

/// The patch that brings this part of the Node's marks to `wanted`, if it is not there yet.
pub fn edit(node: &Node, wanted: &Marks, part: MarkPart) -> Option<NodeEdit> {
    let mut ours = node.meta.list(names::NODE_MARKS);
    let our_taints: Vec<String> = ours
        .iter()
        .filter_map(|mark| mark.strip_prefix(TAINT))
        .map(str::to_owned)
        .collect();
    // Whether to set or to undo the mark. One that somebody else has set stays theirs.
    let mut change = |mark: &str, present: bool, wanted: bool| {
        if !includes(part, mark) {
            return None;
        }
        if wanted && !present {
            ours.insert(mark.to_owned());
            return Some(true);
        }
        let was_ours = !wanted && ours.remove(mark);
        (was_ours && present).then_some(false)
    };
    let cordoned = change(CORDON, node.cordoned, wanted.cordon);
    let excluded = node
        .meta
        .labels
        .contains_key(node::EXCLUDE_FROM_LOAD_BALANCERS);
    let excluded_from_load_balancers = change(LOAD_BALANCERS, excluded, wanted.exclusion.is_some());
    let mut edit = node.meta.edit();
    if let Some(set) = change(
        SCALE_DOWN,
        node.meta.has(node::SCALE_DOWN_DISABLED),
        (wanted.cordon && !wanted.may_be_removed) || wanted.keep,
    ) {
        edit = edit.annotate(node::SCALE_DOWN_DISABLED, set.then_some("true"));
    }
    let mut taints = node.taints.clone();
    for key in our_taints
        .iter()
        .chain(wanted.taints.iter().map(|taint| &taint.key))
    {
        let taint = wanted.taints.iter().find(|taint| taint.key == *key);
        let present = taints.iter().any(|present| present.key == *key);
        if change(&format!("{TAINT}{key}"), present, taint.is_some()).is_some() {
            taints.retain(|present| present.key != *key);
            taints.extend(taint.cloned());
        }
    }
    ours.remove(SURGED_PODS);
    if ours.is_empty() && node.is_marked() && wanted.has_surged_pods {
        ours.insert(SURGED_PODS.to_owned());
    }
    if part != MarkPart::BareCordon {
        edit = edit.list(names::NODE_MARKS, ours);
    }
    let taints = (taints != node.taints).then_some(taints);
    if edit.annotations.is_empty()
        && cordoned.is_none()
        && excluded_from_load_balancers.is_none()
        && taints.is_none()
    {
        return None;
    }
    Some(NodeEdit {
        part,
        edit,
        cordoned,
        excluded_from_load_balancers,
        exclusion_value: wanted.exclusion.clone().unwrap_or_default(),
        taints,
    })
}

/// Plans that patch for the instance's Node, and says whether none was needed.
pub fn set(view: &InstanceView, wanted: &Marks, plan: &mut Plan) -> bool {
    let Some(node) = view.node.present() else {
        return true;
    };
    let mut wanted = wanted.clone();
    wanted.keep = view
        .is_replacement
        .unwrap_or(node.has_mark(SCALE_DOWN) && !node.has_mark(CORDON));
    wanted.has_surged_pods = view.may_have_surged_pods();
    // A later version's marks stay: we cannot tell whether their cause has gone.
    if view.has_unreadable_record {
        if !wanted.cordon {
            return true;
        }
        wanted.taints.extend(node.taints.iter().cloned());
        if let Some(value) = node.meta.label(node::EXCLUDE_FROM_LOAD_BALANCERS) {
            wanted.exclusion = Some(value.to_owned());
        }
    }
    let Some(all) = edit(node, &wanted, MarkPart::All) else {
        return true;
    };
    let reason = if wanted.cordon {
        "it is leaving"
    } else if wanted.keep {
        "it is a replacement that is still empty"
    } else {
        "its cause has gone"
    };
    for part in parts_to_try(view, plan) {
        // Where only one part is left, the patch of them all is that part.
        if let Some(edit) = edit(node, &wanted, part)
            && edit
                != (NodeEdit {
                    part,
                    ..all.clone()
                })
        {
            plan.act(WorkloadWrite::EditNode(edit), reason);
        }
    }
    plan.act(WorkloadWrite::EditNode(all), reason);
    false
}

/// Steers pods away from an outdated Node, so that each moves once. The key is ours, so it needs no record.
/// It has a patch of its own, which gives way to the others and which nothing waits for.
pub fn follow_age(view: &InstanceView, plan: &mut Plan) {
    let is_wanted = match view.findings.rollout.as_ref().map(|rollout| rollout.age) {
        _ if view.scope.paused || view.is_terminating() || view.is_gone() => return,
        _ if !view.scope.stage.is_selected() => false,
        Some(Age::Stale) => true,
        Some(Age::Current) => false,
        Some(Age::Unread) | None => return,
    };
    let is_marking = pending(view).is_some_and(|call| call.in_flight) || are_planned(plan);
    let Some(node) = view
        .node
        .present()
        .filter(|node| node.is_tainted_outdated() != is_wanted && !is_marking)
    else {
        return;
    };
    let mut taints = node.taints.clone();
    taints.retain(|taint| taint.key != names::OUTDATED);
    if is_wanted {
        taints.push(Taint {
            key: names::OUTDATED.into(),
            effect: "PreferNoSchedule".into(),
            ..Taint::default()
        });
    }
    let edit = NodeEdit {
        part: MarkPart::Outdated,
        edit: node.meta.edit(),
        cordoned: None,
        excluded_from_load_balancers: None,
        exclusion_value: String::new(),
        taints: Some(taints),
    };
    let reason = if is_wanted {
        "it is out of date"
    } else {
        "it is current again, or no longer ours"
    };
    plan.act(WorkloadWrite::EditNode(edit), reason);
}

/// All the marks of a Node that is being drained.
pub fn for_drain(
    view: &InstanceView,
    causes: &[Cause],
    outcome: Option<Outcome>,
    now: Time,
) -> Marks {
    let settings = &view.scope.settings;
    let options = &settings.drain_options;
    let mut marks = Marks {
        cordon: true,
        ..Marks::default()
    };
    if settings.drain.exclude_from_load_balancers {
        marks.exclusion = Some(options.exclusion_value.unwrap_or(names::AGENT).to_owned());
    }
    for cause in causes {
        let is_early = cause.kind == CauseKind::ScheduledChange
            && cause
                .deadline
                .is_some_and(|start| now < start - settings.causes.scheduled_change_lead_time);
        if !cause.withdrawn
            && !is_early
            && let Some(taint) = options.taint(cause, &view.key.id)
        {
            marks.taints.push(taint);
        }
    }
    let is_off = view.is_gone()
        || (view.is_down() && view.instance_state().is_some_and(InstanceState::is_off));
    let is_drained = outcome == Some(Outcome::Drained);
    if (is_off && settings.causes.out_of_service_taint)
        || (is_drained && options.out_of_service_when_drained)
    {
        marks.taints.push(out_of_service());
    }
    marks
}

pub fn are_planned(plan: &Plan) -> bool {
    let mut steps = plan.steps.iter();
    steps.any(|step| matches!(Lane::of(&step.action), Lane::Marks(_)))
}
