//! Everything that differs from one cause to another. A `CauseKind` without a complete row does not compile.

use super::demand::{Demand, Inquiry};
use super::signs::{self, Scene};
use super::{chosen, forced};
use crate::model::api::retirement::CauseKind;
use crate::model::time::Time;
use crate::plan::Plan;
use crate::plan::retire::causes::routine;

/// All that has to be decided about a cause.
pub struct Rules {
    /// When it began, if it shows without a message.
    pub sign: fn(&Scene) -> Option<Time>,
    /// What it asks for now. `None` withdraws it.
    pub judge: fn(&Inquiry, &mut Plan) -> Option<Demand>,
    /// Who is behind it, and their reason.
    pub asker: (Asker, &'static str),
    pub pressure: Pressure,
    /// AWS ends the instance, whatever we do.
    pub ends_instance: bool,
    pub after_drain: AfterDrain,
    /// A standalone `release` calls it off, because only its Retirement keeps it alive.
    pub ends_at_release: bool,
    /// Nothing delays its cordon on purpose, so it counts in `time_to_cordon_seconds`.
    pub cordon_is_timed: bool,
    pub nth: NthWords,
}

/// Who is behind a cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Asker {
    /// An AWS service. Only its message tells of the cause, so only the Retirement keeps it.
    Notice(&'static str),
    /// The cause shows in AWS or in Cluster API, where this party has put it.
    Other(&'static str),
    Policy,
    Order,
}

/// What AWS is doing to the instance meanwhile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pressure {
    None,
    /// A lifecycle hook holds it, and needs heartbeats.
    HeldByHook,
    /// It goes in two minutes, so its drain waits for no other.
    TwoMinuteNotice,
    /// It went without notice, so no deadline can be missed.
    AlreadyDown,
}

/// How a retirement for this cause ends, once there is nothing more to drain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AfterDrain {
    /// When the instance does. If the cause goes first, the retirement is cancelled.
    AwaitEnd,
    /// When the instance is back in service, or in the warm pool.
    ComesBack,
    /// At once: the instance is no longer ours, and the cause shows for ever.
    LeftRunning,
}

/// A cause in aws-node-termination-handler's words, for webhooks, Events and taints.
#[derive(Clone, Copy)]
pub struct NthWords {
    pub kind: &'static str,
    pub id_prefix: &'static str,
    pub reason: &'static str,
    pub taint: Option<&'static str>,
    /// Follows "Instance i-...".
    pub what: &'static str,
}

/// Makes the list and the match from the same rows, so that neither can lack one.
macro_rules! table {
    ($($kind:ident => $rules:expr,)*) => {
        /// In the order in which causes that show at once are recorded. Of two equal ones, the first leads.
        pub const KINDS: &[CauseKind] = &[$(CauseKind::$kind),*];

        pub fn rules(kind: CauseKind) -> Rules {
            match kind {
                $(CauseKind::$kind => $rules,)*
            }
        }
    };
}

/// What the causes that a pool's own passes find have in common. Each gives its own sign and judge.
const ROUTINE: Rules = Rules {
    sign: |_| None,
    judge: |_, _| None,
    asker: (Asker::Policy, ""),
    pressure: Pressure::None,
    ends_instance: false,
    after_drain: AfterDrain::AwaitEnd,
    ends_at_release: true,
    cordon_is_timed: false,
    nth: NTH_RETIREMENT,
};

table! {
    Termination => Rules {
        sign: signs::termination,
        judge: forced::termination,
        asker: (Asker::Other("Auto Scaling"), "its group is terminating it"),
        pressure: Pressure::HeldByHook,
        ends_instance: true,
        after_drain: AfterDrain::AwaitEnd,
        ends_at_release: false,
        cordon_is_timed: true,
        nth: NTH_LIFECYCLE,
    },
    WarmPoolReturn => Rules {
        sign: signs::warm_pool_return,
        judge: forced::warm_pool_return,
        asker: (Asker::Other("Auto Scaling"), "its group is returning it to the warm pool"),
        pressure: Pressure::HeldByHook,
        ends_instance: false,
        after_drain: AfterDrain::ComesBack,
        ends_at_release: false,
        cordon_is_timed: true,
        nth: NTH_LIFECYCLE,
    },
    RootVolumeReplacement => Rules {
        sign: signs::root_volume_replacement,
        judge: forced::root_volume_replacement,
        asker: (Asker::Other("Auto Scaling"), "a refresh is replacing its root volume"),
        pressure: Pressure::HeldByHook,
        ends_instance: false,
        after_drain: AfterDrain::ComesBack,
        ends_at_release: false,
        cordon_is_timed: true,
        nth: NTH_LIFECYCLE,
    },
    SpotInterruption => Rules {
        sign: signs::none,
        judge: forced::interruption,
        asker: (Asker::Notice("EC2"), "its Spot capacity is being reclaimed"),
        pressure: Pressure::TwoMinuteNotice,
        ends_instance: true,
        after_drain: AfterDrain::AwaitEnd,
        ends_at_release: false,
        cordon_is_timed: true,
        nth: NTH_SPOT,
    },
    CapacityReservationInterruption => Rules {
        sign: signs::none,
        judge: forced::interruption,
        asker: (Asker::Notice("EC2"), "its capacity reservation is ending"),
        pressure: Pressure::TwoMinuteNotice,
        ends_instance: true,
        after_drain: AfterDrain::AwaitEnd,
        ends_at_release: false,
        cordon_is_timed: true,
        nth: NTH_SPOT,
    },
    Rebalance => Rules {
        sign: signs::none,
        judge: chosen::rebalance,
        asker: (Asker::Notice("EC2"), "it is at risk of interruption"),
        pressure: Pressure::None,
        ends_instance: false,
        after_drain: AfterDrain::AwaitEnd,
        ends_at_release: true,
        cordon_is_timed: true,
        nth: NTH_REBALANCE,
    },
    ScheduledChange => Rules {
        sign: signs::none,
        judge: chosen::scheduled_change,
        asker: (Asker::Notice("AWS Health"), "maintenance is scheduled"),
        pressure: Pressure::None,
        ends_instance: false,
        after_drain: AfterDrain::AwaitEnd,
        ends_at_release: true,
        cordon_is_timed: false,
        nth: NTH_SCHEDULED,
    },
    Standby => Rules {
        sign: signs::standby,
        judge: chosen::standby,
        asker: (Asker::Other("Auto Scaling"), "it was put in standby"),
        pressure: Pressure::None,
        ends_instance: false,
        after_drain: AfterDrain::AwaitEnd,
        ends_at_release: false,
        cordon_is_timed: true,
        nth: NTH_RETIREMENT,
    },
    Detached => Rules {
        sign: signs::detached,
        judge: forced::detached,
        asker: (Asker::Other("Auto Scaling"), "it was detached from its group"),
        pressure: Pressure::None,
        ends_instance: false,
        after_drain: AfterDrain::LeftRunning,
        ends_at_release: false,
        cordon_is_timed: true,
        nth: NTH_RETIREMENT,
    },
    InstanceDown => Rules {
        sign: signs::instance_down,
        judge: forced::instance_down,
        asker: (Asker::Other("EC2"), "it is no longer running"),
        pressure: Pressure::AlreadyDown,
        ends_instance: false,
        after_drain: AfterDrain::AwaitEnd,
        ends_at_release: false,
        cordon_is_timed: true,
        nth: NTH_STATE_CHANGE,
    },
    MachineDeleted => Rules {
        sign: signs::machine_deleted,
        judge: chosen::machine_deleted,
        asker: (Asker::Other("Cluster API"), "its Machine or AWSMachine was deleted"),
        pressure: Pressure::None,
        ends_instance: false,
        after_drain: AfterDrain::AwaitEnd,
        ends_at_release: false,
        cordon_is_timed: true,
        nth: NTH_RETIREMENT,
    },
    Remediation => Rules {
        sign: signs::remediation,
        judge: chosen::remediation,
        asker: (Asker::Other("a MachineHealthCheck"), "its Machine is unhealthy"),
        pressure: Pressure::None,
        ends_instance: false,
        after_drain: AfterDrain::AwaitEnd,
        ends_at_release: false,
        cordon_is_timed: false,
        nth: NTH_RETIREMENT,
    },
    Requested => Rules {
        sign: signs::requested,
        judge: chosen::requested,
        asker: (Asker::Order, "no reason was given"),
        pressure: Pressure::None,
        ends_instance: false,
        after_drain: AfterDrain::AwaitEnd,
        ends_at_release: true,
        cordon_is_timed: true,
        nth: NTH_RETIREMENT,
    },
    Unhealthy => Rules {
        sign: routine::shows_unhealthy,
        judge: routine::unhealthy,
        asker: (Asker::Policy, "it has stayed unhealthy"),
        ..ROUTINE
    },
    Outdated => Rules {
        sign: routine::shows_outdated,
        judge: routine::outdated,
        asker: (Asker::Policy, "a rollout is replacing it"),
        ..ROUTINE
    },
    Expired => Rules {
        sign: routine::shows_expired,
        judge: routine::expired,
        asker: (Asker::Policy, "it has reached causes.expireAfter"),
        ..ROUTINE
    },
}

const NTH_LIFECYCLE: NthWords = NthWords {
    kind: "ASG_LIFECYCLE",
    id_prefix: "asg-lifecycle-term-",
    reason: "ASGLifecycle",
    taint: Some("asg-lifecycle-termination"),
    what: "is leaving its Auto Scaling group",
};
const NTH_SPOT: NthWords = NthWords {
    kind: "SPOT_ITN",
    id_prefix: "spot-itn-event-",
    reason: "SpotInterruption",
    taint: Some("spot-itn"),
    what: "is being reclaimed by EC2",
};
const NTH_REBALANCE: NthWords = NthWords {
    kind: "REBALANCE_RECOMMENDATION",
    id_prefix: "rebalance-recommendation-event-",
    reason: "RebalanceRecommendation",
    taint: Some("rebalance-recommendation"),
    what: "is at risk of interruption",
};
const NTH_SCHEDULED: NthWords = NthWords {
    kind: "SCHEDULED_EVENT",
    id_prefix: "aws-health-scheduled-change-event-",
    reason: "ScheduledEvent",
    taint: Some("scheduled-maintenance"),
    what: "has maintenance scheduled",
};
const NTH_STATE_CHANGE: NthWords = NthWords {
    kind: "STATE_CHANGE",
    id_prefix: "ec2-state-change-event-",
    reason: "StateChange",
    taint: None,
    what: "is no longer running",
};
/// For the causes that it has no word for.
const NTH_RETIREMENT: NthWords = NthWords {
    kind: "RETIREMENT",
    id_prefix: "retirement-",
    reason: "Retirement",
    taint: None,
    what: "is being retired",
};
