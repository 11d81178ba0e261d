//! What the parts of a Full pool's plan go by.

/// A pool that we operate, with everything about it read.
pub struct FullInputs<'a> {
    pub view: &'a PoolView,
    pub spec: &'a PoolSpec,
    pub facts: &'a LaunchFacts,
    pub snapshot: &'a GroupSnapshot,
    pub hooks: &'a declared::Outcome,
    pub scale_in: ScaleIn,
}
