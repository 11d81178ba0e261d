//! The loop that propagates an AWSMachineTemplate.

use crate::agent::Agent;
use crate::k8s::store::in_namespace;
use crate::model::api::names::capi;
use crate::model::event::EventText;
use crate::model::ids::Key;
use crate::plan::Plan;
use crate::plan::propagate::{self, annotations};
use crate::runtime::PassResult;

impl Agent {
    pub async fn template_pass(&self, key: &Key) -> PassResult {
        let management = &self.management;
        let reported = self.bad_templates.lock().remove(key);
        let Some(template) = management
            .machine_templates
            .get(key)
            .filter(|template| !template.meta.is_paused_by_user())
        else {
            return Ok(None);
        };
        let wanted = match annotations::wanted(&template) {
            Ok(wanted) => wanted,
            Err(error) => {
                if reported.as_ref() != Some(&error) && management.share.includes(&template.meta) {
                    tracing::warn!(template = %key, error, "nothing is propagated");
                    management.event(
                        management.machine_templates.kind,
                        &template.meta,
                        EventText::warning("InvalidAnnotation", &error),
                    );
                }
                self.bad_templates.lock().insert(key.clone(), error);
                return Ok(None);
            }
        };
        let mut plan = Plan::new(self.now());
        for machine in
            management
                .aws_machines
                .find(&in_namespace(&key.namespace, "template", &key.name))
        {
            let cluster = machine
                .meta
                .label(capi::CLUSTER_NAME)
                .and_then(|name| management.clusters.get(&key.sibling(name)));
            let paused =
                cluster.is_some_and(|cluster| cluster.paused || cluster.meta.is_paused_by_user());
            if !paused && management.share.includes(&machine.meta) {
                propagate::plan(&template, wanted.as_ref(), &machine, &mut plan);
            }
        }
        self.execute_on_objects(&plan, key).await
    }
}
