//! Instance refresh. It replaces one instance at a time, each once the group is whole again.

use serde_json::{Value, json};

use super::wire::{Reply, invalid, number, refuse};
use super::world::{Refresh, World, iso};

const SIX_WEEKS: i64 = 42 * 86_400_000;

impl Refresh {
    pub fn is_active(&self) -> bool {
        matches!(
            self.status.as_str(),
            "Pending" | "InProgress" | "Cancelling"
        )
    }
}

impl World {
    pub(super) fn start_refresh(&mut self, index: usize, params: &Value) -> Reply {
        let id = self.uuid();
        let (group, preferences) = (&self.groups[index], params["Preferences"].clone());
        if group.refreshes.iter().any(Refresh::is_active) {
            return Err(refuse(
                "InstanceRefreshInProgress",
                "An Instance Refresh is already in progress and blocks the execution of this Instance Refresh.",
            ));
        }
        let (least, most) = (
            number(&preferences["MinHealthyPercentage"]),
            number(&preferences["MaxHealthyPercentage"]),
        );
        if most.is_some_and(|most| least.is_none_or(|least| most - least > 100)) {
            return Err(invalid(
                "MaxHealthyPercentage needs MinHealthyPercentage, at most 100 below it",
            ));
        }
        let staying = self.instances.values().filter(|instance| {
            instance.is_in(group) && !instance.lifecycle.contains("Terminating")
        });
        let to_replace: Vec<String> = staying.map(|instance| instance.id.clone()).collect();
        let refresh = Refresh {
            id: id.clone(),
            status: "Pending".into(),
            started: self.now,
            preferences,
            total: to_replace.len(),
            to_replace,
            ..Refresh::default()
        };
        self.groups[index].refreshes.insert(0, refresh);
        self.refreshes_started += 1;
        Ok(json!({"InstanceRefreshId": id}))
    }

    pub(super) fn cancel_refresh(&mut self, index: usize, params: &Value) -> Reply {
        let active = self.groups[index]
            .refreshes
            .first_mut()
            .filter(|refresh| refresh.is_active() && refresh.status != "Cancelling");
        let refresh = active.ok_or_else(|| {
            refuse(
                "ActiveInstanceRefreshNotFound",
                "No in progress or pending Instance Refresh found",
            )
        })?;
        (refresh.status, refresh.reason) = (
            "Cancelling".into(),
            Some("Cancelled due to user request.".into()),
        );
        let answer = json!({"InstanceRefreshId": refresh.id});
        if params["WaitForTransitioningInstances"] == "false" {
            self.move_refresh(index, "Cancelled", "Cancelled");
        }
        Ok(answer)
    }

    pub(super) fn describe_refreshes(&self, index: usize, params: &Value) -> Reply {
        let group = &self.groups[index];
        let (page, next) = self.page(
            group.refreshes.iter().collect(),
            params,
            "MaxRecords",
            50,
            100,
        )?;
        let describe = |refresh: &&Refresh| {
            json!({
                "InstanceRefreshId": refresh.id, "AutoScalingGroupName": group.name, "Status": refresh.status, "StatusReason": refresh.reason,
                "StartTime": iso(refresh.started), "EndTime": refresh.ended.map(iso), "Preferences": refresh.preferences,
                "InstancesToUpdate": refresh.to_replace.len(), "PercentageComplete": 100 - 100 * refresh.to_replace.len() / refresh.total.max(1),
            })
        };
        Ok(
            json!({"InstanceRefreshes": page.iter().map(describe).collect::<Vec<_>>(), "NextToken": next}),
        )
    }

    pub fn fail_refresh(&mut self, group: &str, reason: &str) {
        let index = self
            .groups
            .iter()
            .position(|known| known.name == group)
            .expect("the group");
        self.groups[index].refreshes[0].reason = Some(reason.into());
        self.move_refresh(index, "Failed", "Failed");
    }

    fn move_refresh(&mut self, index: usize, status: &str, event: &str) {
        let group = &mut self.groups[index];
        let refresh = &mut group.refreshes[0];
        refresh.status = status.into();
        refresh.ended = (!refresh.is_active()).then_some(self.now);
        let (place, detail) = (
            group.place.clone(),
            json!({"InstanceRefreshId": refresh.id, "AutoScalingGroupName": group.name}),
        );
        self.emit(
            &place,
            "aws.autoscaling",
            &format!("EC2 Auto Scaling Instance Refresh {event}"),
            detail,
        );
    }

    pub(super) fn advance_refreshes(&mut self) {
        let forgotten = self.now - self.refresh_history.unwrap_or(SIX_WEEKS);
        for index in 0..self.groups.len() {
            self.groups[index]
                .refreshes
                .retain(|refresh| refresh.ended.is_none_or(|ended| ended > forgotten));
            let group = &self.groups[index];
            let Some(status) = group
                .refreshes
                .first()
                .filter(|refresh| refresh.is_active())
                .map(|refresh| refresh.status.clone())
            else {
                continue;
            };
            let members: Vec<_> = self
                .instances
                .values()
                .filter(|instance| {
                    instance.is_in(group) && !instance.lifecycle.starts_with("Warmed")
                })
                .collect();
            let whole = members.len() == group.desired
                && members
                    .iter()
                    .all(|instance| instance.lifecycle == "InService");
            let paused = ["InstanceRefresh", "Launch", "Terminate"]
                .iter()
                .any(|process| group.suspended.contains(*process));
            let members: Vec<String> = members.iter().map(|instance| instance.id.clone()).collect();
            let refresh = &mut self.groups[index].refreshes[0];
            refresh.to_replace.retain(|id| members.contains(id));
            match (status.as_str(), refresh.to_replace.first().cloned()) {
                ("Pending", _) => self.move_refresh(index, "InProgress", "Started"),
                // A cancellation waits for the launches and terminations that are under way.
                _ if !whole => {}
                ("Cancelling", _) => self.move_refresh(index, "Cancelled", "Cancelled"),
                _ if paused || self.refreshes_stall => {}
                (_, Some(id)) if self.instances[&id].protected => {}
                (_, Some(id)) => {
                    let second = self.groups[index].refreshes[0].to_replace.get(1).cloned();
                    let second = second
                        .filter(|id| self.refreshes_in_pairs && !self.instances[id].protected);
                    for id in [id].into_iter().chain(second) {
                        self.set_lifecycle(&id, "Terminating");
                    }
                }
                (_, None) => self.move_refresh(index, "Successful", "Succeeded"),
            }
        }
    }
}
