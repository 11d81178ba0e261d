//! Reads a workload cluster's kubeconfig.

use kube::config::Kubeconfig;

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
