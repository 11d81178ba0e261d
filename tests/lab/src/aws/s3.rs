//! Objects in buckets, addressed by path. Each expires after a day, as under the rule that CAPA gives its bucket.

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::{Value, json};

use super::wire::{Refusal, Reply, number, refuse, text, unknown_action, xml};
use super::world::{World, iso, mail_date};

const DAY: i64 = 86_400_000;

#[derive(Clone, Debug)]
pub struct Object {
    pub body: String,
    pub encryption: String,
    pub written: i64,
}

pub(super) fn route(
    method: &Method,
    uri: &Uri,
    headers: &HeaderMap,
    body: &[u8],
) -> (String, Value) {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let source = header("x-amz-copy-source");
    let action = match method.as_str() {
        "PUT" if source.is_some() => "CopyObject",
        "PUT" => "PutObject",
        "HEAD" => "HeadObject",
        "DELETE" => "DeleteObject",
        other => other,
    };
    let (bucket, key) = uri.path()[1..].split_once('/').unwrap_or_default();
    let params = json!({
        "Bucket": bucket, "Key": key, "Body": String::from_utf8_lossy(body), "Source": source,
        "Encryption": header("x-amz-server-side-encryption"),
    });
    (action.into(), params)
}

pub(super) fn respond(status: StatusCode, reply: Reply) -> Response {
    let mut body = String::new();
    match reply {
        Ok(result) if let Some(written) = number(&result["Written"]) => {
            return (status, [("last-modified", mail_date(written))]).into_response();
        }
        Ok(result) => xml(&result, "member", &mut body),
        Err(Refusal { code, message, .. }) => {
            let error = json!({"Error": {"Code": code, "Message": message}});
            xml(&error, "member", &mut body);
        }
    }
    (status, body).into_response()
}

fn not_found(code: &str) -> Refusal {
    Refusal {
        status: 404,
        ..refuse(code, "It does not exist")
    }
}

impl World {
    pub(super) fn s3(&mut self, action: &str, params: &Value) -> Reply {
        let (now, name, key) = (self.now, text(&params["Bucket"]), text(&params["Key"]));
        let bucket = self
            .buckets
            .get_mut(name)
            .ok_or_else(|| not_found("NoSuchBucket"))?;
        bucket.retain(|_, object| now - object.written < DAY);
        let object = |body: &str| Object {
            body: body.into(),
            encryption: text(&params["Encryption"]).into(),
            written: now,
        };
        match action {
            "PutObject" => {
                bucket.insert(key.into(), object(text(&params["Body"])));
            }
            "CopyObject" => {
                let source = text(&params["Source"]).strip_prefix(&format!("{name}/"));
                let source = source.and_then(|key| bucket.get(key));
                let copy = object(&source.ok_or_else(|| not_found("NoSuchKey"))?.body);
                bucket.insert(key.into(), copy);
                return Ok(json!({"CopyObjectResult": {"LastModified": iso(now)}}));
            }
            "HeadObject" => {
                let held = bucket.get(key).ok_or_else(|| not_found("NotFound"))?;
                return Ok(json!({"Written": held.written}));
            }
            "DeleteObject" => {
                bucket.remove(key);
            }
            _ => return Err(unknown_action(action)),
        }
        Ok(json!({}))
    }
}
