//! Bootstrap data in S3.

use std::time::{Duration, SystemTime};

use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_s3::presigning::PresigningConfig;
use aws_sdk_s3::types::{MetadataDirective, ServerSideEncryption};

use super::calls::failure;
use super::session::Session;
use crate::model::facts::pool_spec::UserData;
use crate::model::failure::{Class, Failure, Fallible, root_cause, unless_gone};
use crate::model::ignition::{Payload, S3Object};
use crate::model::time::{Span, Time};
use crate::runtime::Priority::Tidying;

const LONGEST_SIGNATURE: Duration = Duration::from_secs(7 * 86_400);

impl Session {
    /// Stores the object first, so that no version ever names one that is missing.
    pub(super) async fn user_data(&self, payload: &Payload) -> Fallible<UserData> {
        let stored = match payload {
            Payload::Inline(data) => return Ok(data.clone()),
            Payload::Stored(stored) => stored,
        };
        self.store_object(&stored.object, stored.contents.as_ref())
            .await?;
        Ok(stored.stub(&match stored.presigned_for {
            Some(life) => self.presign(&stored.object, life).await?,
            None => stored.object.url(),
        }))
    }

    /// Without contents it is copied onto itself, which makes it as young.
    pub(super) async fn store_object(
        &self,
        S3Object { bucket, key }: &S3Object,
        contents: Option<&UserData>,
    ) -> Fallible {
        let encryption = ServerSideEncryption::AwsKms;
        let Some(contents) = contents else {
            let call = self
                .s3
                .copy_object()
                .bucket(bucket)
                .key(key)
                .copy_source(format!("{bucket}/{key}"))
                .metadata_directive(MetadataDirective::Replace)
                .server_side_encryption(encryption);
            return self.change("s3:PutObject", Tidying, call.send()).await;
        };
        let call = self
            .s3
            .put_object()
            .bucket(bucket)
            .key(key)
            .body(contents.0.clone().into())
            .server_side_encryption(encryption);
        self.change("s3:PutObject", Tidying, call.send()).await
    }

    pub(super) async fn delete_object(&self, S3Object { bucket, key }: &S3Object) -> Fallible {
        let call = self.s3.delete_object().bucket(bucket).key(key);
        self.change("s3:DeleteObject", Tidying, call.send()).await
    }

    pub(super) async fn head_object(
        &self,
        S3Object { bucket, key }: &S3Object,
    ) -> Fallible<Option<Time>> {
        let call = self.s3.head_object().bucket(bucket).key(key);
        let answer = unless_gone(self.read("s3:GetObject", Tidying, call.send()).await)?;
        Ok(answer.and_then(|answer| answer.last_modified?.to_millis().ok().map(Time)))
    }

    /// A URL ends with the session that signed it. So it gets a new session, and states no longer a life than that has.
    async fn presign(&self, S3Object { bucket, key }: &S3Object, life: Span) -> Fallible<String> {
        let cannot =
            |why: String| Failure::new(Class::Unavailable, format!("cannot presign a URL: {why}"));
        let provider = self
            .credentials
            .as_ref()
            .ok_or_else(|| cannot("no credentials".into()))?;
        let credentials = provider
            .provide_credentials()
            .await
            .map_err(|error| cannot(root_cause(&error)))?;
        let mut life = life.to_std().min(LONGEST_SIGNATURE);
        if let (Some(_), Some(end)) = (credentials.session_token(), credentials.expiry()) {
            life = life.min(end.duration_since(SystemTime::now()).unwrap_or_default());
        }
        let signer = self
            .s3
            .config()
            .to_builder()
            .credentials_provider(credentials)
            .identity_cache(aws_sdk_s3::config::IdentityCache::no_cache());
        let config =
            PresigningConfig::expires_in(life).map_err(|error| cannot(error.to_string()))?;
        let call = aws_sdk_s3::Client::from_conf(signer.build())
            .get_object()
            .bucket(bucket)
            .key(key);
        let signed = call
            .presigned(config)
            .await
            .map_err(|error| failure("s3:GetObject", &error))?;
        Ok(signed.uri().to_owned())
    }
}
