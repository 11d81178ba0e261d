//! The EKS API's reads of managed node groups.

use http::Uri;
use serde_json::{Value, json};

use super::wire::{Refusal, Reply, refuse, unknown_action};
use super::world::{Group, Hook, LAUNCHING, NodeGroup, Place, TERMINATING, World};

pub fn route(uri: &Uri) -> (String, Value) {
    let group = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
        .find(|(key, _)| key == "nodegroupName")
        .map(|(_, name)| name.into_owned());
    let (action, params) = match uri.path().split('/').collect::<Vec<_>>()[..] {
        ["", "clusters", cluster, "node-groups", group] => (
            "DescribeNodegroup",
            json!({"cluster": cluster, "group": group}),
        ),
        ["", "clusters", cluster, "updates"] => {
            ("ListUpdates", json!({"cluster": cluster, "group": group}))
        }
        ["", "clusters", cluster, "updates", id] => (
            "DescribeUpdate",
            json!({"cluster": cluster, "group": group, "id": id}),
        ),
        _ => (uri.path(), Value::Null),
    };
    (action.to_owned(), params)
}

impl World {
    /// A node group and its Auto Scaling group, `eks-<name>`, which has EKS's own two hooks.
    pub fn add_node_group(&mut self, cluster: &str, name: &str, desired: usize) -> &mut Group {
        let (place, group) = (Place::default(), format!("eks-{name}"));
        let node_group = NodeGroup {
            place: place.clone(),
            cluster: cluster.into(),
            name: name.into(),
            status: "ACTIVE".into(),
            groups: vec![group.clone()],
            updates: Vec::new(),
            repairs: false,
        };
        self.node_groups.push(node_group);
        let group = self.add_group(place, &group, cluster, desired);
        group.hooks.insert(
            "Launch-LC-Hook".into(),
            Hook::new(LAUNCHING, 1800, "CONTINUE"),
        );
        group.hooks.insert(
            "Terminate-LC-Hook".into(),
            Hook::new(TERMINATING, 1800, "CONTINUE"),
        );
        group
    }

    /// Plays EKS finishing its own hook.
    pub fn complete_hook(&mut self, id: &str, hook: &str) {
        self.end_action(id, hook, "CONTINUE", false);
    }

    pub(super) fn eks(&self, place: &Place, action: &str, params: &Value) -> Reply {
        let missing = || Refusal {
            status: 404,
            ..refuse(
                "ResourceNotFoundException",
                format!("No node group found for name: {}.", params["group"]),
            )
        };
        let mut groups = self.node_groups.iter();
        let found = groups
            .find(|group| {
                group.place == *place
                    && params["cluster"] == group.cluster
                    && params["group"] == group.name
            })
            .ok_or_else(missing)?;
        match action {
            "DescribeNodegroup" => {
                let groups: Vec<Value> = found
                    .groups
                    .iter()
                    .map(|name| json!({"name": name}))
                    .collect();
                Ok(
                    json!({"nodegroup": {"nodegroupName": found.name, "clusterName": found.cluster, "status": found.status, "nodeRepairConfig": {"enabled": found.repairs}, "resources": {"autoScalingGroups": groups}}}),
                )
            }
            "ListUpdates" => Ok(
                json!({"updateIds": found.updates.iter().map(|update| &update["id"]).collect::<Vec<_>>()}),
            ),
            "DescribeUpdate" => Ok(
                json!({"update": found.updates.iter().find(|update| update["id"] == params["id"]).ok_or_else(missing)?}),
            ),
            _ => Err(unknown_action(action)),
        }
    }
}
