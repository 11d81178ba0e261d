//! How a Full pool's bootstrap data reaches its instances, and keeping it in S3 where it goes that way.

use std::collections::BTreeSet;

use crate::model::api::condition::{Obstacle, Reason};
use crate::model::api::names::capa;
use crate::model::facts::known::Known;
use crate::model::facts::launch_template::TemplateVersion;
use crate::model::facts::pool_spec::{Bootstrap, BootstrapFormat, Bucket, PoolSpec};
use crate::model::facts::pool_view::PoolView;
use crate::model::ignition::{Payload, S3Object, Stored};
use crate::model::provision::Provision;
use crate::model::text::{brief, sha256_hex};
use crate::model::time::{Span, hours, secs};
use crate::plan::Plan;
use crate::plan::pool::writes;

const MOST_USER_DATA: usize = 16_384;
/// The bucket's rule removes an object a day after it was written.
const WRITE_AGAIN_AFTER: Span = hours(6);
/// Credentials that are about to expire give a URL that is, and each new one is a new version.
const FASTEST_RENEWAL: Span = secs(5);

fn uses_bucket(spec: &PoolSpec) -> bool {
    !spec.ignition.is_null() && spec.ignition["storageType"] != "UnencryptedUserData"
}

/// As CAPA reads it: `2.3` is 2.3.0.
fn version(spec: &PoolSpec) -> Result<String, Obstacle> {
    let given = spec.ignition["version"]
        .as_str()
        .filter(|text| !text.is_empty())
        .unwrap_or("2.3");
    let numbers: Option<Vec<u32>> = given.split('.').map(|part| part.parse().ok()).collect();
    match numbers.as_deref() {
        Some([major @ (2 | 3), minor]) => Ok(format!("{major}.{minor}.0")),
        Some([major @ (2 | 3), minor, patch]) => Ok(format!("{major}.{minor}.{patch}")),
        _ => Err(Obstacle::new(
            Reason::InvalidSpec,
            format!(
                "ignition.version is {}; expected one such as 2.3 or 3.4",
                brief(given)
            ),
        )),
    }
}

pub fn payload(
    view: &PoolView,
    spec: &PoolSpec,
    bootstrap: &Bootstrap,
) -> Result<Payload, Obstacle> {
    if bootstrap.format == BootstrapFormat::Ignition && uses_bucket(spec) {
        let Some(bucket) = &view.cluster.bucket else {
            let message =
                "ignition.storageType: ClusterObjectStore needs spec.s3Bucket on the AWSCluster";
            return Err(Obstacle::new(Reason::InvalidSpec, message));
        };
        return Ok(Payload::Stored(Stored {
            object: S3Object::of_pool(
                &bucket.name,
                &view.pool.infra.meta.key.name,
                &bootstrap.hash,
            ),
            contents: Some(bootstrap.data.clone()),
            version: version(spec)?,
            presigned_for: bucket.presigned_for,
        }));
    }
    let size = bootstrap.data.0.len();
    if size > MOST_USER_DATA {
        let message = format!(
            "Secret {} holds {size} bytes of user data; EC2 takes at most 16 KB ({MOST_USER_DATA})",
            bootstrap.secret
        );
        return Err(Obstacle::new(Reason::UserDataTooLarge, message));
    }
    Ok(Payload::Inline(bootstrap.data.clone()))
}

/// Whether the version has this payload, whose data has this hash, and at least half of a presigned URL's life left.
pub fn is_in(version: &TemplateVersion, payload: &Payload, hash: &str, plan: &mut Plan) -> bool {
    let Payload::Stored(stored) = payload else {
        return version.user_data_hash == hash;
    };
    let Some(longest) = stored.presigned_for else {
        return version.user_data_hash == sha256_hex(stored.stub(&stored.object.url()).0);
    };
    let stub = version
        .stub
        .as_ref()
        .filter(|stub| stub.names(&stored.object) && stub.version == stored.version);
    stub.and_then(|stub| stub.signed)
        .is_some_and(|(at, life)| !plan.reached(at + (life.min(longest) / 2).max(FASTEST_RENEWAL)))
}

/// The object that a version of this pool's template names.
pub fn object_of(
    version: &TemplateVersion,
    pool: &str,
    bucket: Option<&Bucket>,
) -> Option<S3Object> {
    let object = S3Object::of_pool(&bucket?.name, pool, version.tags.get(capa::BOOTSTRAP_HASH)?);
    version.stub.as_ref()?.names(&object).then_some(object)
}

/// What new instances boot from now, whatever the spec and the Secret have become.
pub fn live(view: &PoolView) -> Option<Stored> {
    let (latest, bucket) = (&view.own_template()?.latest, view.cluster.bucket.as_ref());
    let bootstrap = view.bootstrap.present();
    let same = bootstrap
        .filter(|bootstrap| latest.tags.get(capa::BOOTSTRAP_HASH) == Some(&bootstrap.hash));
    Some(Stored {
        object: object_of(latest, &view.pool.infra.meta.key.name, bucket)?,
        contents: same.map(|bootstrap| bootstrap.data.clone()),
        version: latest.stub.as_ref()?.version.clone(),
        presigned_for: bucket?.presigned_for,
    })
}

/// Has the live object written again long before it expires, and at once if it is missing.
pub fn keep_live_object(view: &PoolView, plan: &mut Plan) {
    let (
        Some(Stored {
            object, contents, ..
        }),
        Some(facts),
    ) = (live(view), &view.launch)
    else {
        return;
    };
    let ours = view
        .stored_object
        .as_ref()
        .filter(|(stored, _)| *stored == object);
    let written_at = match facts.object_written {
        Known::Present(at) => Some(at),
        Known::Absent if contents.is_none() => return,
        Known::Absent => None,
        Known::Unknown => ours.map(|(_, at)| *at),
    };
    if written_at.is_none_or(|at| plan.reached(at + WRITE_AGAIN_AFTER)) {
        plan.act(
            Provision::StoreObject { object, contents },
            "the launch template names it",
        );
    }
}

/// Writing an object again changes nothing that a pause is meant to hold.
pub fn keep_through_pause(view: &PoolView, plan: &mut Plan) {
    let mut keeping = Plan::new(plan.now);
    keep_live_object(view, &mut keeping);
    if keeping.steps.is_empty() || writes::may_write(view, plan) {
        plan.absorb(keeping);
    }
}

/// Deletes the objects of the versions that go, unless one that stays names them too, or the next will.
pub fn delete_objects(view: &PoolView, goes: impl Fn(&TemplateVersion) -> bool, plan: &mut Plan) {
    let Some(template) = view.own_template() else {
        return;
    };
    let (mut unused, mut needed) = (BTreeSet::new(), BTreeSet::new());
    for version in template.older.values().chain([&template.latest]) {
        let set = if goes(version) {
            &mut unused
        } else {
            &mut needed
        };
        set.extend(object_of(
            version,
            &view.pool.infra.meta.key.name,
            view.cluster.bucket.as_ref(),
        ));
    }
    let next = view.bootstrap.present().filter(|_| !goes(&template.latest));
    for object in unused.difference(&needed) {
        if next.is_none_or(|bootstrap| !object.key.ends_with(&bootstrap.hash)) {
            plan.act(Provision::DeleteObject(object.clone()), "its version goes");
        }
    }
}

/// A presigned URL has only its signer's rights, so without this one no instance could boot.
pub fn presign_refusal(view: &PoolView) -> Option<Obstacle> {
    let bucket = view.cluster.bucket.as_ref()?;
    let why = view.launch.as_ref()?.object_denial.as_ref()?;
    let message = format!("our presigned URLs do not work: {why}");
    bucket
        .presigned_for
        .is_some()
        .then(|| Obstacle::new(Reason::RefusedByAws, message))
}

/// Without the right to store them, a takeover would end the pool's join tokens. So the object is stored first, as CAPA would store it.
pub fn prove_access(view: &PoolView, plan: &mut Plan) -> Result<(), Obstacle> {
    let waiting = || {
        Obstacle::new(
            Reason::Pending,
            "it is taken over once its bootstrap data is stored in S3",
        )
    };
    let payload = match (&view.pool.infra.spec, &view.bootstrap) {
        (Ok(spec), Known::Present(bootstrap)) => payload(view, spec, bootstrap),
        (Ok(spec), Known::Unknown) if uses_bucket(spec) => return Err(waiting()),
        _ => return Ok(()),
    };
    let Ok(Payload::Stored(Stored {
        object, contents, ..
    })) = payload
    else {
        return Ok(());
    };
    if let Some((stored, at)) = &view.stored_object
        && stored.bucket == object.bucket
    {
        // A read from the time under Shared has not tried the object.
        if view.launch.as_ref().is_none_or(|facts| facts.read_at < *at) {
            plan.reads.launch = true;
            return Err(waiting());
        }
        return presign_refusal(view).map_or(Ok(()), Err);
    }
    let write = Provision::StoreObject { object, contents }.into();
    let refusal = view.refusal(&write);
    plan.act(write, "to see that we may");
    Err(refusal.map_or_else(waiting, |why| Obstacle::new(Reason::RefusedByAws, why)))
}
