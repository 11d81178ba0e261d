//! The loop that writes drafts to Retirements, and removes finished ones.

use std::sync::Arc;

use crate::agent::Agent;
use crate::k8s::kinds;
use crate::model::action::ObjectWrite;
use crate::model::api::retirement::Record;
use crate::model::facts::objects::Retirement;
use crate::model::failure::Fallible;
use crate::model::ids::InstanceKey;
use crate::model::target::Target;
use crate::plan::retire::record::{self, SaveClock};
use crate::runtime::{PassResult, Priority};

impl Agent {
    pub async fn record_pass(&self, key: &InstanceKey) -> PassResult {
        self.damper.lull().await;
        self.save(key, false).await?;
        let idle = self
            .stored(key)
            .filter(|_| !self.cases.lock().contains_key(key) && self.view(key).is_some());
        let expired = idle.filter(|stored| record::has_expired(&stored.record, self.now()));
        if let Some(stored) = expired {
            self.management
                .write(
                    &ObjectWrite::Delete(Target::Retirement, stored.meta.clone()),
                    Priority::Tidying,
                )
                .await?;
        }
        Ok(None)
    }

    fn stored(&self, key: &InstanceKey) -> Option<Arc<Retirement>> {
        self.management.retirements.get(&key.retirement())
    }

    pub async fn save(&self, key: &InstanceKey, exact_clock: bool) -> Fallible {
        let Some((draft, replaces)) = self
            .cases
            .lock()
            .get(key)
            .map(|case| (case.draft.clone(), case.replaces.clone()))
        else {
            return Ok(());
        };
        if self.config.dry_run {
            self.cases
                .lock()
                .get_mut(key)
                .into_iter()
                .flat_map(|case| case.waiting.drain(..))
                .for_each(|waiting| waiting.send(()).unwrap_or(()));
            return Ok(());
        }
        let saved = self.save_spec(key, &draft, replaces.as_ref()).await;
        // A namespace that is being deleted takes no new objects, and a finished case has nothing to lose.
        if saved
            .as_ref()
            .is_err_and(|failure| record::may_go_unsaved(&draft, failure))
        {
            self.close(key, &draft);
        }
        saved?;
        let Some(stored) = self
            .stored(key)
            .filter(|stored| Some(&stored.meta.uid) != replaces.as_ref())
        else {
            return Ok(());
        };
        if let Some(case) = self
            .cases
            .lock()
            .get_mut(key)
            .filter(|case| case.draft.spec.causes == stored.record.spec.causes)
        {
            for waiting in case.waiting.drain(..) {
                let _ = waiting.send(());
            }
        }
        let (old, new) = (&stored.record.status, &draft.status);
        let clock = if exact_clock {
            SaveClock::Exactly
        } else {
            SaveClock::InSteps
        };
        if let Some(write) = record::status_write(&stored.meta, old, new, clock) {
            self.management.write(&write, Priority::Tidying).await?;
            for text in record::events(old, new) {
                self.management.event(kinds::RETIREMENT, &stored.meta, text);
            }
        }
        self.close(key, &draft);
        Ok(())
    }

    fn close(&self, key: &InstanceKey, saved: &Record) {
        let mut open = self.cases.lock();
        if saved.is_finished() && open.get(key).is_some_and(|case| case.draft == *saved) {
            open.remove(key);
        }
    }

    async fn save_spec(
        &self,
        key: &InstanceKey,
        draft: &Record,
        replaces: Option<&String>,
    ) -> Fallible {
        let (target, mut stored) = (Target::Retirement, self.stored(key));
        if let Some(finished) = stored.take_if(|stored| Some(&stored.meta.uid) == replaces) {
            self.management
                .write(
                    &ObjectWrite::Delete(target, finished.meta.clone()),
                    Priority::Tidying,
                )
                .await?;
        }
        let stored = stored.as_ref().map(|stored| (&stored.meta, &stored.record));
        match record::spec_write(
            key,
            stored,
            &draft.spec,
            self.management.share.watch_filter.as_deref(),
        ) {
            Some(write) => self.management.write(&write, Priority::Tidying).await,
            None => Ok(()),
        }
    }
}
