//! The loops that read AWS. They run on a standby too.

pub mod groups;
pub mod instances;
pub mod launch_templates;
