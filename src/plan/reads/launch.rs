//! How much of a pool's launch template has to be read.

use crate::model::facts::lag;
use crate::model::facts::launch_template::{
    Found, GroupTemplates, LATEST, LaunchFacts, Query, Refresh, Template, TemplateRef,
    TemplateVersion,
};
use crate::model::facts::scope::Operator;
use crate::model::facts::tracked_pool::TrackedPool;
use crate::model::failure::Fallible;

/// Under Shared, enough versions to see a change that CAPA made while no agent ran.
const RECENT_VERSIONS: i64 = 20;

/// Under Full all of them, because the old ones are ours to delete.
pub fn versions_to_read(operator: Operator) -> i64 {
    if operator.is_or_will_be_us() {
        i64::MAX
    } else {
        RECENT_VERSIONS
    }
}

/// The last read, if its older versions still hold: only our own writes change those without adding a newer one.
pub fn reusable(tracked: &TrackedPool, operator: Operator) -> Option<&Template> {
    let known = tracked.launch.as_ref()?;
    let is_as_deep = known.lookup.is_some() == operator.is_or_will_be_us();
    if !is_as_deep || known.read_at <= tracked.written_at {
        return None;
    }
    known.template.as_ref()
}

/// What to believe after another read. A version or a refresh that has shown is not undone by a read that may be older.
pub fn after_read(known: Option<&LaunchFacts>, mut new: LaunchFacts) -> LaunchFacts {
    new.since = new.read_at;
    let Some(known) = known else { return new };
    if !lag::shows(Some(new.read_at), known.since) {
        if let (Some(held), Some(read)) = (&known.template, &new.template)
            && held.id == read.id
            && held.latest.number > read.latest.number
        {
            new.template.clone_from(&known.template);
            new.object_written.clone_from(&known.object_written);
        }
        let is_behind = |held: &Refresh| {
            new.refreshes
                .iter()
                .find(|read| read.id == held.id)
                .is_none_or(|read| read.is_active() && !held.is_active())
        };
        if known.refreshes.first().is_some_and(is_behind) {
            new.refreshes.clone_from(&known.refreshes);
        }
    }
    let latest = |facts: &LaunchFacts| {
        facts
            .template
            .as_ref()
            .map(|template| template.latest.number)
    };
    if latest(&new) == latest(known) && new.refreshes == known.refreshes {
        new.since = known.since;
    }
    new
}

/// A lookup that gets no answer leaves the last one to the same query standing.
pub fn after_lookup(
    known: Option<&LaunchFacts>,
    query: &Query,
    answer: &Fallible<Found>,
) -> Result<Found, String> {
    match (answer, known.and_then(|known| known.lookup.as_ref())) {
        (Err(failure), Some((asked, last))) if failure.is_transient() && asked == query => {
            last.clone()
        }
        _ => answer.clone().map_err(|failure| failure.to_string()),
    }
}

/// Standalone: what is known of a version that cannot change, and so is not read again.
pub fn settled_version(
    known: &GroupTemplates,
    named: &TemplateRef,
) -> Option<Option<TemplateVersion>> {
    let number = named.number()?;
    let version = known.versions.get(named)?;
    // One that was not found may only have been too new.
    let has_successor = known
        .versions
        .keys()
        .any(|other| other.id == named.id && other.number() > Some(number));
    (version.is_some() || has_successor).then(|| version.clone())
}

/// Standalone: adds one answer to a read. A latest version that has shown is not undone by a read that may be older.
pub fn add_version(
    read: &mut GroupTemplates,
    known: &GroupTemplates,
    named: TemplateRef,
    mut version: Option<TemplateVersion>,
) {
    if named.version == LATEST
        && let Some(Some(held)) = known.versions.get(&named)
        && version
            .as_ref()
            .is_some_and(|version| version.number < held.number)
        && !lag::shows(Some(read.read_at), known.since)
    {
        version = Some(held.clone());
    }
    if known.versions.get(&named) != Some(&version) {
        read.since = read.read_at;
    }
    if let Some(version) = &version {
        let numbered = TemplateRef {
            id: named.id.clone(),
            version: version.number.to_string(),
        };
        read.versions.insert(numbered, Some(version.clone()));
    }
    read.versions.insert(named, version);
}
