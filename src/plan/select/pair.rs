//! Which AWSMachine and which Machine are an instance's.

use std::sync::Arc;

use crate::model::api::names;
use crate::model::api::names::capi;
use crate::model::facts::machine::{AwsMachine, Machine};
use crate::model::facts::meta::Meta;

/// What Cluster API has for one instance. Control planes stay out of sight.
#[derive(Debug, Default)]
pub struct Pair {
    pub aws_machine: Option<Arc<AwsMachine>>,
    /// CAPA has its own AWSMachine for the instance beside ours.
    pub has_twin: bool,
    pub machine: Option<Arc<Machine>>,
}

fn names_a_pool(meta: &Meta) -> bool {
    meta.has(names::POOL) || meta.label(capi::POOL_NAME).is_some()
}

impl Pair {
    /// Takes the objects that name the instance, and a way to find the Machines that refer to an AWSMachine.
    pub fn choose(
        aws_machines: &[Arc<AwsMachine>],
        mut machines: Vec<Arc<Machine>>,
        referring_to: impl Fn(&AwsMachine) -> Vec<Arc<Machine>>,
    ) -> Self {
        let ours = aws_machines.iter().find(|aws| aws.is_ours());
        let has_twin = ours.is_some()
            && aws_machines
                .iter()
                .any(|other| other.generated_name && !other.is_ours());
        let aws_machine = ours.or(aws_machines.first()).cloned();
        if let Some(aws) = &aws_machine {
            machines.extend(referring_to(aws));
        }
        machines.retain(|machine| machine.infrastructure.kind == "AWSMachine");

        // A Machine that is being unpaired is seen through first, or it would be left behind.
        if let Some(machine) = machines
            .iter()
            .find(|machine| machine.meta.has(names::UNPAIR))
        {
            let aws_machine =
                aws_machine.filter(|aws| aws.meta.key.name == machine.infrastructure.name);
            return Self {
                aws_machine,
                has_twin: false,
                machine: Some(machine.clone()),
            };
        }
        if let Some(aws) = &aws_machine {
            machines.retain(|machine| machine.infrastructure.name == aws.meta.key.name);
        }
        match machines.into_iter().next() {
            Some(machine) if machine.is_control_plane() => Self::default(),
            // Outside pools, only its Machine shows that an AWSMachine is a worker's.
            None => Self {
                aws_machine: aws_machine.filter(|aws| names_a_pool(&aws.meta)),
                has_twin,
                machine: None,
            },
            machine => Self {
                aws_machine,
                has_twin,
                machine,
            },
        }
    }

    /// The half whose labels say where the pair belongs.
    pub fn meta(&self) -> Option<&Meta> {
        match &self.aws_machine {
            Some(aws) if names_a_pool(&aws.meta) => Some(&aws.meta),
            _ => Some(&self.machine.as_ref()?.meta),
        }
    }

    pub fn cluster(&self) -> Option<&str> {
        match &self.machine {
            Some(machine) => Some(&machine.cluster),
            None => self.meta()?.label(capi::CLUSTER_NAME),
        }
    }

    pub fn has_our_marks(&self) -> bool {
        if self.aws_machine.as_ref().is_some_and(|aws| aws.is_ours()) {
            return true;
        }
        let Some(machine) = &self.machine else {
            return false;
        };
        // Only its name, which we gave it, ties such a Machine to the instance.
        let is_ours_by_name =
            machine.instance.is_none() && self.aws_machine.is_none() && names_a_pool(&machine.meta);
        machine.has_our_hooks() || machine.meta.has(names::POOL) || is_ours_by_name
    }
}
