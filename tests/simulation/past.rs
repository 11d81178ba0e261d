//! What AWS looked like in the last seconds, for reads that lag.

use std::collections::VecDeque;

use lab::aws::World;

use crate::scenario::Sim;

/// Oldest first.
pub type Past = VecDeque<World>;

impl Sim {
    pub fn remember_aws(&mut self) {
        let now = self.aws.now;
        if self.rude.lag == 0 {
            return self.past.clear();
        }
        while self
            .past
            .front()
            .is_some_and(|oldest| oldest.now < now - self.rude.lag)
        {
            self.past.pop_front();
        }
        // A picture every two seconds is enough to show every order of old and new.
        if self
            .past
            .back()
            .is_none_or(|newest| newest.now <= now - 2000)
        {
            let aws = &self.aws;
            self.past.push_back(World {
                now,
                groups: aws.groups.clone(),
                instances: aws.instances.clone(),
                templates: aws.templates.clone(),
                node_groups: aws.node_groups.clone(),
                ec2_lag: aws.ec2_lag,
                target_groups: aws.target_groups.clone(),
                ..World::default()
            });
        }
    }

    /// The present, or any moment that is recent enough. Each read chooses by itself.
    pub fn some_moment(&mut self) -> &mut World {
        let oldest = self.aws.now - self.rude.lag;
        let chosen = self.random.usize(..=self.past.len() * 3 / 2);
        self.past
            .get_mut(chosen)
            .filter(|moment| moment.now >= oldest)
            .unwrap_or(&mut self.aws)
    }
}
