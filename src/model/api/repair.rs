//! A PoolPolicy's settings for repair. The doc comments on fields are what `kubectl explain` prints.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::api::disruption::MaxNodes;
use crate::model::time::{Span, mins};

/// Which members count as unhealthy, and when there are too many to repair.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Repair {
    /// The Node conditions that call for a repair. A list replaces the defaults, which are those of EKS.
    #[schemars(length(max = 64))]
    pub conditions: Vec<Symptom>,
    /// Nothing is repaired while more of a pool's members than this are unhealthy: a number, or a share, rounded up.
    pub max_unhealthy: MaxNodes,
}

/// A Node condition that calls for a repair once it has lasted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Symptom {
    /// The condition's type, such as Ready or KernelReady.
    #[schemars(length(min = 1, max = 316))]
    pub r#type: String,
    /// The status that is unhealthy. Put True and False in quotes.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
    /// How long poolwarden has to see it.
    #[serde(default = "usual_wait")]
    pub after: Span,
}

fn usual_wait() -> Span {
    mins(30)
}

impl Default for Repair {
    fn default() -> Self {
        let table = [
            ("Ready", "False", usual_wait()),
            ("Ready", "Unknown", usual_wait()),
            ("KernelReady", "False", usual_wait()),
            ("NetworkingReady", "False", usual_wait()),
            ("StorageReady", "False", usual_wait()),
            ("ContainerRuntimeReady", "False", usual_wait()),
            ("AcceleratedHardwareReady", "False", mins(10)),
        ];
        let symptom = |(kind, status, after): (&str, &str, Span)| Symptom {
            r#type: kind.into(),
            status: status.into(),
            after,
        };
        Self {
            conditions: table.map(symptom).into(),
            max_unhealthy: MaxNodes::Percent(20),
        }
    }
}
