//! How causes show in AWS and in Cluster API, so that none of these depends on a message.
//! Each function gives the time at which its cause began, if it shows.

use crate::model::api::policy::Response;
use crate::model::api::retirement::{CauseKind, Origin, Record};
use crate::model::facts::instance_view::{InstanceView, Membership};
use crate::model::facts::lag;
use crate::model::facts::lifecycle::{HookStep, Stage};
use crate::model::time::{Time, mins};

/// What a sign is looked for in.
pub struct Scene<'a> {
    pub view: &'a InstanceView,
    pub record: &'a Record,
    pub now: Time,
    /// The Node is cordoned for a cause that ends the instance, so a deleted Machine may be our own doing.
    pub is_ending: bool,
}

impl Scene<'_> {
    fn now_if(&self, shows: bool) -> Option<Time> {
        shows.then_some(self.now)
    }

    /// The earliest time at which the member can have entered its lifecycle state.
    fn entered_if(&self, shows: bool) -> Option<Time> {
        shows.then(|| {
            self.view
                .member()
                .and_then(|member| member.not_before)
                .unwrap_or(self.now)
        })
    }

    fn is_being_replaced(&self) -> bool {
        self.view.is_terminating() || self.view.is_gone()
    }
}

/// For a cause that only a message can tell of.
pub fn none(_: &Scene) -> Option<Time> {
    None
}

pub fn termination(scene: &Scene) -> Option<Time> {
    let view = scene.view;
    let is_over = view.is_gone() && !view.is_waiting() && !view.has_node_to_remove();
    scene.entered_if(
        view.is_terminating() && !view.stage().is_some_and(Stage::is_retained) && !is_over,
    )
}

pub fn root_volume_replacement(scene: &Scene) -> Option<Time> {
    let lifecycle = scene.view.member()?.reported.lifecycle;
    scene.entered_if(
        lifecycle.stage == Stage::ReplacingRootVolume && lifecycle.step != HookStep::After,
    )
}

/// New and returning instances wait in the same state. A long wait means that the launch hook was not the cause.
pub fn warm_pool_return(scene: &Scene) -> Option<Time> {
    let view = scene.view;
    let member = view.member()?;
    let has_history = view.has_pair() || member.has_served;
    let seems_used = match view.node.present() {
        // A Node that is newer than the read has come of a promotion since.
        Some(node) if view.is_waiting() => view.group_read_at() > Some(node.meta.created),
        Some(node) => lag::shows(view.group_read_at(), node.meta.created),
        None => view.is_waiting() && scene.now - member.since >= mins(1),
    };
    // A first read can show the end of a warming that the instance has come out of since.
    let is_credible = view.is_waiting() || member.is_firm(view.group_read_at());
    scene.entered_if(
        view.stage() == Some(Stage::Warming) && is_credible && (has_history || seems_used),
    )
}

pub fn standby(scene: &Scene) -> Option<Time> {
    let view = scene.view;
    scene.now_if(
        view.stage() == Some(Stage::Standby)
            && view.scope.settings.causes.standby != Response::Report,
    )
}

pub fn detached(scene: &Scene) -> Option<Time> {
    scene.now_if(scene.view.is_ours() && scene.view.is_detached())
}

pub fn instance_down(scene: &Scene) -> Option<Time> {
    let Scene { view, record, .. } = scene;
    let may_have_pods = view.node.present().is_some() || view.workload_failure.is_some();
    let is_expected = view.is_warm()
        || view.is_terminating()
        || record.standing(CauseKind::Termination).is_some()
        || (view.is_gone() && record.status.drained_at.is_some());
    scene.now_if(view.is_ours() && view.is_down() && may_have_pods && !is_expected)
}

pub fn machine_deleted(scene: &Scene) -> Option<Time> {
    let view = scene.view;
    let ours_to_drain = match view.membership {
        Membership::Ungrouped => view
            .machine
            .as_ref()
            .is_some_and(|machine| machine.has_our_hooks()),
        Membership::Listed { .. } => true,
        Membership::Unknown | Membership::Unlisted { .. } => false,
    };
    let by_a_person = ours_to_drain && view.is_pair_deleted() && view.is_free();
    scene.now_if(by_a_person && !scene.is_being_replaced() && !scene.is_ending)
}

pub fn remediation(scene: &Scene) -> Option<Time> {
    scene.now_if(
        scene.view.needs_remediation()
            && scene.view.is_free()
            && !scene.is_being_replaced()
            && !scene.view.is_detached()
            && !scene.view.is_warm(),
    )
}

/// An order counts once, so one that was withdrawn stays withdrawn.
pub fn requested(scene: &Scene) -> Option<Time> {
    let spec = &scene.record.spec;
    scene.now_if(
        spec.origin == Origin::User
            && spec
                .causes
                .iter()
                .all(|cause| cause.kind != CauseKind::Requested),
    )
}
