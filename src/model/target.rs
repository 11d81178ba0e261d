//! Which kind of object a write goes to.

/// The kinds that actions write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Policy,
    Retirement,
    MachinePool,
    Machine,
    AwsMachine,
    AwsMachinePool,
    AwsManagedMachinePool,
}
