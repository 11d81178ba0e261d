//! An instance's lifecycle state in its group, and the order in which states come.

/// AWS's 30 and growing lifecycle states, folded into those that call for different handling.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Pending,
    InService,
    Standby,
    Detaching,
    /// A refresh is giving it a new root volume, after which it is `Pending` again.
    ReplacingRootVolume,
    Terminating,
    /// Its terminate hook was abandoned, and the group keeps it until a person terminates it.
    Retained,
    /// Entering the warm pool, new or returning.
    Warming,
    Warm,
    WarmTerminating,
    WarmRetained,
    /// Left alone: nothing is started or ended because of a state that we do not know.
    Other,
}

/// Where an instance is within a stage that runs lifecycle hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HookStep {
    Before,
    Waiting,
    After,
}

/// An instance's lifecycle state in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifecycle {
    pub stage: Stage,
    pub step: HookStep,
}

impl Lifecycle {
    pub fn parse(state: &str) -> Self {
        let parts: Vec<_> = state.split(':').collect();
        let stage = match parts[..] {
            ["Pending", ..] => Stage::Pending,
            ["InService"] => Stage::InService,
            ["Standby" | "EnteringStandby"] => Stage::Standby,
            ["Detaching" | "Detached"] => Stage::Detaching,
            ["ReplacingRootVolume" | "RootVolumeReplaced", ..] => Stage::ReplacingRootVolume,
            ["Terminating", "Retained"] => Stage::Retained,
            ["Terminating" | "Terminated", ..] => Stage::Terminating,
            ["Warmed", _, "Retained"] => Stage::WarmRetained,
            ["Warmed", "Terminating" | "Terminated", ..] => Stage::WarmTerminating,
            ["Warmed", "Pending", ..] => Stage::Warming,
            ["Warmed", ..] => Stage::Warm,
            _ => Stage::Other,
        };
        let step = match parts[..] {
            _ if stage == Stage::Other => HookStep::Before,
            [.., "Wait"] => HookStep::Waiting,
            [
                ..,
                "Proceed" | "Retained" | "Terminated" | "RootVolumeReplaced",
            ] => HookStep::After,
            _ => HookStep::Before,
        };
        Self { stage, step }
    }

    /// Held by a lifecycle hook.
    pub fn is_waiting(self) -> bool {
        self.step == HookStep::Waiting
    }

    /// Whether `next` is a step ahead. Any other change is a way back, or a read that is older than this state.
    pub fn leads_to(self, next: Self) -> bool {
        use Stage::*;
        match (self.stage, next.stage) {
            (now, then) if now == then => next.step > self.step,
            (_, Retained | WarmRetained) => true,
            (now, _) if now.is_terminating() => false,
            (_, Terminating | WarmTerminating | Other) | (Other, _) => true,
            (Pending, InService) | (Warming, Warm) => true,
            (Pending | InService, Standby | Detaching | ReplacingRootVolume | Warming) => true,
            (Warm | ReplacingRootVolume, Pending) => true,
            _ => false,
        }
    }
}

impl Stage {
    pub fn is_warm(self) -> bool {
        matches!(
            self,
            Self::Warming | Self::Warm | Self::WarmTerminating | Self::WarmRetained
        )
    }

    pub fn is_retained(self) -> bool {
        matches!(self, Self::Retained | Self::WarmRetained)
    }

    /// There is no way back from these.
    pub fn is_terminating(self) -> bool {
        matches!(self, Self::Terminating | Self::WarmTerminating) || self.is_retained()
    }

    pub fn is_serving(self) -> bool {
        matches!(self, Self::Pending | Self::InService)
    }

    /// The group's terminate hooks run in this stage.
    pub fn runs_terminate_hooks(self) -> bool {
        matches!(
            self,
            Self::Terminating | Self::WarmTerminating | Self::Warming | Self::ReplacingRootVolume
        )
    }
}
