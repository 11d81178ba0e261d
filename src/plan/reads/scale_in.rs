//! Tells the members that leave because their group shrinks from those that it will replace. No read or message says which is which.

use crate::model::facts::group::{GroupSnapshot, Member};

/// Marks as many of the members that have just left service as the desired capacity has been seen to fall by.
pub fn mark(previous: Option<&GroupSnapshot>, next: &mut GroupSnapshot) {
    let Some(previous) = previous else { return };
    let is_serving = |member: &Member| member.reported.lifecycle.stage.is_serving();
    for group in &next.groups {
        let Some(before) = previous.groups.iter().find(|old| old.name == group.name) else {
            continue;
        };
        if before.desired_unread.is_some() || group.desired_unread.is_some() {
            continue;
        }
        let unspent = previous.surplus.get(&group.name).copied().unwrap_or(0);
        let mut surplus = unspent + before.desired - group.desired;
        let members = next.members.values();
        let serving = members.filter(|member| *member.group == *group.name && is_serving(member));
        let capacity: i32 = serving.map(|member| member.reported.weight).sum();
        // What is left for later members, and so was not spent on these.
        let pending = surplus.min(capacity - group.desired).max(0);
        for (id, old) in &previous.members {
            // In a group that is short, only a fall in the same read shows a termination with a decrement.
            if surplus <= pending || (capacity < group.desired && before.desired <= group.desired) {
                break;
            }
            let member = next.members.get_mut(id);
            if *old.group != *group.name
                || !is_serving(old)
                || member.as_deref().is_some_and(is_serving)
            {
                continue;
            }
            surplus -= old.reported.weight;
            if let Some(member) = member {
                member.is_scaled_in = true;
            }
        }
        if pending > 0 {
            next.surplus.insert(group.name.clone(), pending);
        }
    }
}
