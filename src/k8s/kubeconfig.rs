//! Reads kubeconfigs: the one that a user has chosen, and a workload cluster's.

use std::path::PathBuf;

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::model::failure::{Class, Failure, Fallible, root_cause};
use crate::model::text::brief;

/// What `--kubeconfig` and `--context` say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    pub file: Option<PathBuf>,
    pub context: Option<String>,
}

/// The parser's own message quotes the input, which is secret.
pub fn malformed() -> Failure {
    Failure::new(Class::Invalid, "the kubeconfig is malformed")
        .with_fix("kubectl config view says where")
}

impl Choice {
    /// A choice that cannot be had is an error. Falling back would act on another cluster.
    pub async fn load(&self) -> Fallible<Config> {
        let invalid = |problem: String| Failure::new(Class::Invalid, problem);
        let read = match &self.file {
            Some(file) => Kubeconfig::read_from(file),
            None => Kubeconfig::read(),
        };
        let kubeconfig = read.map_err(|error| match error {
            KubeconfigError::ReadConfig(cause, file) => invalid(format!(
                "cannot read the kubeconfig {}: {cause}",
                file.display()
            )),
            KubeconfigError::Parse(_) => malformed(),
            other => invalid(format!("the kubeconfig is unusable: {other}")),
        })?;
        let names = Vec::from_iter(kubeconfig.contexts.iter().map(|named| named.name.as_str()));
        if let Some(context) = &self.context
            && !names.contains(&context.as_str())
        {
            let problem = format!("the kubeconfig has no context {}", brief(context));
            return Err(invalid(problem).with_fix(format!("choose one of: {}", names.join(", "))));
        }
        let options = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let config = Config::from_custom_kubeconfig(kubeconfig, &options).await;
        config.map_err(|error| {
            invalid(format!(
                "the kubeconfig is unusable: {}",
                root_cause(&error)
            ))
        })
    }

    /// The same choice, to follow a command that we suggest.
    pub fn as_flags(&self) -> String {
        let mut flags = String::new();
        if let Some(file) = &self.file {
            flags += &format!(" --kubeconfig {file:?}");
        }
        if let Some(context) = &self.context {
            flags += &format!(" --context {context:?}");
        }
        flags
    }
}

/// A kubeconfig is a tenant's input. Anything but inline credentials would run their command or read our files.
pub fn inline_only(text: &str) -> Result<Kubeconfig, String> {
    // The parser's own message quotes the input, which is secret.
    let config = Kubeconfig::from_yaml(text.trim_start_matches('\u{feff}'))
        .map_err(|_| "is not a kubeconfig")?;
    let users = config
        .auth_infos
        .iter()
        .filter_map(|named| named.auth_info.as_ref())
        .flat_map(|user| {
            [
                ("exec", user.exec.is_some()),
                ("auth-provider", user.auth_provider.is_some()),
                ("tokenFile", user.token_file.is_some()),
                ("client-certificate", user.client_certificate.is_some()),
                ("client-key", user.client_key.is_some()),
            ]
        });
    let clusters = config
        .clusters
        .iter()
        .filter_map(|named| named.cluster.as_ref());
    let mut fields = users.chain(clusters.map(|cluster| {
        (
            "certificate-authority",
            cluster.certificate_authority.is_some(),
        )
    }));
    match fields.find(|(_, used)| *used) {
        Some((name, _)) => Err(format!("uses {name}; only inline credentials are accepted")),
        None => Ok(config),
    }
}

/// The `proxy-url` of the current context's cluster.
pub fn proxy_of(config: &Kubeconfig) -> Option<http::Uri> {
    let context = config
        .contexts
        .iter()
        .find(|named| Some(&named.name) == config.current_context.as_ref())?
        .context
        .as_ref()?;
    let cluster = config
        .clusters
        .iter()
        .find(|named| named.name == context.cluster)?
        .cluster
        .as_ref()?;
    cluster.proxy_url.as_ref()?.parse().ok()
}
