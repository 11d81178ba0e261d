//! The connections to one API server. HTTP/2 pings tell a dead one from a quiet watch or a slow admission webhook.

use std::sync::Arc;
use std::time::Duration;

use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use kube::{Client, Config};
use parking_lot::Mutex;
use tower::{BoxError, ServiceBuilder};

use crate::model::failure::{Class, Failure, Fallible, root_cause};

/// An API server allows 100 streams on a connection, and further ones would wait for ever.
const STREAMS_PER_CONNECTION: usize = 80;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const PING_EVERY: Duration = Duration::from_secs(4);
const PING_TIMEOUT: Duration = Duration::from_secs(6);

/// Shares connections among one cluster's calls and watches, and opens another when they are full.
pub struct Connections {
    config: Config,
    open: Mutex<Vec<Arc<Client>>>,
}

impl Connections {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            open: Mutex::default(),
        }
    }

    /// The place on the connection is taken for as long as the result is held.
    pub fn place(&self) -> Fallible<Arc<Client>> {
        let mut open = self.open.lock();
        if let Some(roomy) = open
            .iter()
            .find(|client| Arc::strong_count(client) <= STREAMS_PER_CONNECTION)
        {
            return Ok(roomy.clone());
        }
        let client = connect(&self.config)
            .map_err(|error| Failure::new(Class::Invalid, root_cause(error.as_ref())))?;
        let client = Arc::new(client);
        open.push(client.clone());
        Ok(client)
    }

    /// After a call got no answer: the next ones go over new connections. Those under way keep theirs.
    pub fn abandon(&self) {
        self.open.lock().clear();
    }
}

fn connect(config: &Config) -> Result<Client, BoxError> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // For a server that speaks only HTTP/1, which has no pings.
    tcp.set_keepalive(Some(PING_EVERY));
    tcp.set_keepalive_interval(Some(PING_TIMEOUT / 3));
    tcp.set_keepalive_retries(Some(3));

    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = &config.tls_server_name {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name.clone().try_into()?));
    }
    let tls = tls.enable_all_versions();

    let Some(url) = &config.proxy_url else {
        return client(config, tls.wrap_connector(tcp));
    };
    let proxy = Matcher::builder()
        .all(url.to_string())
        .build()
        .intercept(&config.cluster_url);
    let proxy = proxy.ok_or("the proxy's URL must begin with http://, https:// or socks5://")?;
    if proxy
        .uri()
        .scheme_str()
        .is_some_and(|scheme| scheme.starts_with("socks"))
    {
        let mut socks = SocksV5::new(proxy.uri().clone(), tcp);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        return client(config, tls.wrap_connector(socks));
    }
    let to_proxy = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp);
    let mut tunnel = Tunnel::new(proxy.uri().clone(), to_proxy);
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    client(config, tls.wrap_connector(tunnel))
}

fn client(
    config: &Config,
    connector: impl Connect + Clone + Send + Sync + 'static,
) -> Result<Client, BoxError> {
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http2_keep_alive_interval(PING_EVERY)
        .http2_keep_alive_timeout(PING_TIMEOUT)
        .http2_keep_alive_while_idle(true)
        .build(connector);
    let layers = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?);
    Ok(Client::new(
        layers.map_err(BoxError::from).service(http),
        &config.default_namespace,
    ))
}
