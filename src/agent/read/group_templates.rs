//! Standalone mode under Retire: reads the launch template versions of the groups and of their members.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::agent::state::State;
use crate::aws::Account;
use crate::model::api::policy::Strategy;
use crate::model::facts::launch_template::{GroupTemplates, TemplateRef};
use crate::model::failure::Fallible;
use crate::model::ids::Key;
use crate::model::time::Time;
use crate::plan::pool::rollout::comparison;
use crate::plan::reads::launch;
use crate::runtime::PassResult;

pub async fn pass(state: Arc<State>, key: Key) -> PassResult {
    let (Some(tracked), Some(scope)) = (state.inventory.pool(&key), state.scopes.of_pool(&key))
    else {
        return Ok(None);
    };
    let (Some(snapshot), Some(policy), Strategy::Retire) = (
        &tracked.snapshot,
        state.management.policy_of(&scope),
        scope.settings.rollout.strategy,
    ) else {
        return Ok(None);
    };
    let account = state.cloud.account(&tracked.source.aws_identity).await;
    let known = tracked.templates.clone().unwrap_or_default();
    let named = comparison::versions_to_read(snapshot, &policy.meta);
    let answer = read(account.as_ref(), named, &known, state.clock.now()).await;
    state.inventory.update(&key, &tracked.source, |tracked| {
        tracked.launch_failure = answer.as_ref().err().map(ToString::to_string);
        if let Ok(read) = &answer {
            tracked.templates = Some(read.clone());
        }
    });
    answer.map(|_| None)
}

async fn read(
    account: &dyn Account,
    named: Vec<TemplateRef>,
    known: &GroupTemplates,
    read_at: Time,
) -> Fallible<Arc<GroupTemplates>> {
    let mut read = GroupTemplates {
        read_at,
        since: known.since,
        versions: BTreeMap::new(),
    };
    for named in named {
        if read.versions.contains_key(&named) {
            continue;
        }
        let version = match launch::settled_version(known, &named) {
            Some(version) => version,
            None => account.template_version(&named).await?,
        };
        launch::add_version(&mut read, known, named, version);
    }
    Ok(Arc::new(read))
}
