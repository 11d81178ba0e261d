//! The last poll of each account's scheduled events and status checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::facts::aws_identity::AwsIdentity;
use crate::model::facts::instance_status::StatusRead;
use crate::model::facts::scope::Scope;
use crate::model::time::Time;

/// An entry for each identity that has been polled.
#[derive(Default)]
pub struct Statuses(Mutex<BTreeMap<AwsIdentity, Poll>>);

/// How an identity's last poll went.
#[derive(Clone)]
pub enum Poll {
    Read(Arc<StatusRead>),
    /// With its time.
    Denied(Time),
}

impl Statuses {
    pub fn last(&self, identity: &AwsIdentity) -> Option<Poll> {
        self.0.lock().get(identity).cloned()
    }

    pub fn of(&self, scope: &Scope) -> Option<Arc<StatusRead>> {
        match self.last(scope.aws_identity.as_ref().ok()?)? {
            Poll::Read(read) => Some(read),
            Poll::Denied(_) => None,
        }
    }

    pub fn is_awaited(&self, scope: &Scope) -> bool {
        scope
            .aws_identity
            .as_ref()
            .is_ok_and(|identity| self.last(identity).is_none())
    }

    /// `None` after a failure, because what was read before may no longer hold.
    pub fn set(&self, identity: &AwsIdentity, poll: Option<Poll>) {
        match poll {
            Some(poll) => self.0.lock().insert(identity.clone(), poll),
            None => self.0.lock().remove(identity),
        };
    }
}
