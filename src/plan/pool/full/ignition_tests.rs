use serde_json::json;

use crate::model::facts::known::Known;
use crate::model::facts::pool_spec::{BootstrapFormat, Bucket};
use crate::model::ignition::{S3Object, Stub};
use crate::model::target::Target;
use crate::model::time::{Span, hours, mins, secs};
use crate::plan::fixture::run::check;
use crate::plan::fixture::world::Fixture;

fn with_token(world: Fixture, hash: &str) -> Fixture {
    world.with(|world| {
        if let Known::Present(bootstrap) = &mut world.bootstrap {
            (bootstrap.hash, bootstrap.format) = (hash.into(), BootstrapFormat::Ignition);
        }
    })
}

fn through_s3(presigned_for: Option<Span>) -> Fixture {
    let bucket = Bucket {
        name: "boot".into(),
        presigned_for,
    };
    let world =
        with_token(Fixture::full(), "token").pool_spec(json!({"ignition": {"version": "3.4"}}));
    Fixture {
        bucket_spec: Some(bucket),
        ..world
    }
    .pool_for(secs(20))
    .world
}

/// How many versions are added, and whether the object that the latest one names is then less than an hour old.
fn keeps(world: Fixture) -> String {
    let number = |world: &Fixture| world.template.as_ref().unwrap().latest.number;
    let before = number(&world);
    let world = world.pool_for(secs(3)).world;
    assert_eq!(world.refreshes, []);
    let object = match world.pool_view().launch.unwrap().object_written {
        Known::Present(at) if world.now - at < hours(1) => "fresh",
        Known::Present(_) => "older",
        _ => "missing",
    };
    format!("{} versions, {object}", number(&world) - before)
}

#[test]
fn the_live_object_and_its_url_never_expire_and_nothing_rolls_for_them() {
    let (plain, signed) = (|| through_s3(None), || through_s3(Some(mins(20))));
    let without_secret = |world| Fixture {
        bootstrap: Known::Absent,
        ..world
    };
    check(
        keeps,
        [
            ("at rest", plain().later(hours(5)), "0 versions, older"),
            (
                "even in a pause",
                plain().paused().later(hours(6)),
                "0 versions, fresh",
            ),
            (
                "after six hours",
                plain().later(hours(6)),
                "0 versions, fresh",
            ),
            (
                "even without its Secret",
                without_secret(plain()).later(hours(6)),
                "0 versions, fresh",
            ),
            (
                "even with a bad spec",
                plain().pool_spec(json!({"minSize": 10})).later(hours(6)),
                "0 versions, fresh",
            ),
            (
                "deleted by somebody",
                plain().with(|world| world.bucket.clear()),
                "0 versions, fresh",
            ),
            (
                "a new join token",
                with_token(plain(), "next"),
                "1 versions, fresh",
            ),
            ("a young URL", signed().later(mins(9)), "0 versions, fresh"),
            (
                "a URL at half its life",
                signed().later(mins(10)),
                "1 versions, fresh",
            ),
            (
                "the same without its Secret",
                without_secret(signed()).later(mins(10)),
                "1 versions, fresh",
            ),
        ],
    );
}

#[test]
fn a_deleted_pool_leaves_no_object() {
    let world = with_token(through_s3(None), "next").pool_for(secs(3)).world;
    assert_eq!(world.bucket.len(), 2);
    let world = world
        .delete(Target::MachinePool)
        .delete(Target::AwsMachinePool)
        .terminated();
    let world = world.pool_for(secs(30)).world;
    assert_eq!((world.template, world.bucket.len()), (None, 0));
}

#[test]
fn a_spec_that_cannot_be_stored_says_why() {
    check(
        |world| world.reason("Provisioned"),
        [
            (
                "no bucket",
                Fixture {
                    bucket_spec: None,
                    ..through_s3(None)
                },
                "InvalidSpec",
            ),
            (
                "no such version",
                through_s3(None).pool_spec(json!({"ignition": {"version": "4"}})),
                "InvalidSpec",
            ),
        ],
    );
}

#[test]
fn a_stub_is_read_without_its_signature() {
    let object = S3Object::of_pool("boot", "web", "abc");
    for start in [
        "https://boot.s3.eu-west-1.amazonaws.com",
        "http://127.0.0.1:1/boot",
    ] {
        let source = format!(
            "{start}/{}?X-Amz-Date=20270115T080000Z&X-Amz-Expires=60&X-Amz-Signature=hush",
            object.key
        );
        let data =
            json!({"ignition": {"version": "2.3.0", "config": {"append": [{"source": source}]}}});
        let stub = Stub::read(data.to_string().as_bytes()).unwrap();
        assert!(stub.names(&object) && !stub.names(&S3Object::of_pool("other", "web", "abc")));
        assert_eq!(stub.signed, Some((Fixture::untouched().now, mins(1))));
        assert!(!format!("{stub:?}").contains("hush"));
    }
}
