//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::client::{Kube, items, name_of};
use super::kubelet::{self, Kubelets};
use super::{crds, machines, managers};
use crate::process::{Process, Scratch, free_port};
use crate::until;

/// No node lifecycle controller runs: the lab itself says when a node stops reporting.
const CONTROLLERS: &str = "deployment,replicaset,daemonset,disruption,endpointslice,namespace";

#[derive(Clone, Debug)]
pub struct Options {
    pub capi_version: &'static str,
    /// Leaves out every CRD whose name has one of these in it.
    pub without: &'static [&'static str],
    /// Runs Cluster API's Machine controller, real or stand-in.
    pub machine_controller: bool,
    /// Logs the service accounts' writes.
    pub audit: bool,
    /// Without it, an object outlives its owner.
    pub garbage_collector: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            capi_version: "v1beta2",
            without: &[],
            machine_controller: true,
            audit: true,
            garbage_collector: true,
        }
    }
}

pub struct ControlPlane {
    pub port: u16,
    pub certificate: String,
    pub kubelets: Arc<Kubelets>,
    pub options: Options,
    token: String,
    /// The stand-ins outlive the test that started them, so they have a runtime of their own.
    stand_ins: Mutex<Option<tokio::runtime::Runtime>>,
    processes: Mutex<Vec<Process>>,
    pub folder: Scratch,
}

fn binary(name: &str) -> PathBuf {
    let folder = crate::variable("KUBEBUILDER_ASSETS")
        .expect("KUBEBUILDER_ASSETS is not set; run this through make, which fetches the Kubernetes binaries");
    let path = Path::new(&folder).join(name);
    assert!(
        path.is_file(),
        "{name} is missing from KUBEBUILDER_ASSETS ({folder})"
    );
    path
}

impl ControlPlane {
    /// One for all the tests of a process. Each keeps to its own namespace.
    pub fn shared() -> Arc<Self> {
        static SHARED: OnceLock<Option<Arc<ControlPlane>>> = OnceLock::new();
        let start = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .expect("a runtime")
                .block_on(Self::start(Options::default()))
        };
        SHARED
            .get_or_init(|| std::thread::spawn(start).join().ok())
            .clone()
            .expect("the control plane did not start; see the first failure")
    }

    pub async fn start(options: Options) -> Arc<Self> {
        let identity =
            rcgen::generate_simple_self_signed(["127.0.0.1".to_owned(), "localhost".to_owned()])
                .expect("a certificate");
        let plane = Arc::new(Self {
            port: free_port(),
            certificate: identity.cert.pem(),
            kubelets: Arc::default(),
            token: format!("{:032x}", fastrand::u128(..)),
            stand_ins: Mutex::default(),
            processes: Mutex::default(),
            folder: Scratch::new(),
            options,
        });
        plane.folder.write("tls.crt", &plane.certificate);
        plane
            .folder
            .write("tls.key", identity.signing_key.serialize_pem());
        plane
            .folder
            .write("kubeconfig", plane.admin_kubeconfig().to_string());
        plane.start_api_server();
        let kube = plane.admin().await;
        let real_capi = if plane.options.machine_controller && plane.options.without.is_empty() {
            managers::capi()
        } else {
            None
        };
        let definitions = crds::all(
            &plane.options,
            managers::capi().or(managers::capa()).is_some(),
        );
        until("the API server is up", async || {
            plane.assert_running();
            kube.text("/readyz").await.is_ok()
        })
        .await;
        futures::future::join_all(definitions.iter().map(|crd| kube.apply(crd.clone()))).await;
        for crd in &definitions {
            let path = format!("customresourcedefinitions/{}", name_of(crd));
            let established = |condition: &Value| {
                condition["type"] == "Established" && condition["status"] == "True"
            };
            until(&path, async || {
                items(&kube.get(&path).await["status"]["conditions"])
                    .iter()
                    .any(established)
            })
            .await;
        }
        // After the CRDs, or the garbage collector would learn of them only half a minute later.
        let common = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=1000";
        let collector = if plane.options.garbage_collector {
            ",garbagecollector"
        } else {
            ""
        };
        plane.run(
            binary("kube-controller-manager"),
            &format!("{common} --controllers={CONTROLLERS}{collector}"),
        );
        plane.run(binary("kube-scheduler"), common);
        let own = kube.within("kube-public");
        own.apply(json!({"kind": "PodDisruptionBudget", "metadata": {"name": "probe"}, "spec": {"minAvailable": 0}}))
            .await;
        until("the controllers run", async || {
            plane.assert_running();
            own.get("poddisruptionbudgets/probe").await["status"]["observedGeneration"] == 1
        })
        .await;
        if let Some(manager) = &real_capi {
            let process = managers::start_capi(&plane, &kube, manager).await;
            plane.processes.lock().push(process);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .expect("a runtime");
        let (kubeconfig, kubelets, options) = (
            plane.admin_kubeconfig(),
            plane.kubelets.clone(),
            plane.options.clone(),
        );
        runtime.spawn(async move {
            let kube = Kube::new(&kubeconfig, options.capi_version).await;
            if options.machine_controller && real_capi.is_none() {
                tokio::spawn(machines::run(kube.clone()));
            }
            kubelet::run(kube, kubelets).await;
        });
        *plane.stand_ins.lock() = Some(runtime);
        plane
    }

    fn run(&self, program: PathBuf, flags: &str) {
        let mut command = Command::new(&program);
        command
            .args(flags.split_whitespace())
            .current_dir(&self.folder.path)
            .env_clear();
        let log = format!(
            "{}.log",
            program.file_name().unwrap_or_default().to_string_lossy()
        );
        self.processes
            .lock()
            .push(Process::start(command, self.folder.path.join(log)));
    }

    fn start_api_server(&self) {
        let (client, peer) = (
            format!("http://127.0.0.1:{}", free_port()),
            format!("http://127.0.0.1:{}", free_port()),
        );
        let etcd = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-client-urls={client} --advertise-client-urls={client}
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        self.run(binary("etcd"), &etcd);
        self.folder.write(
            "tokens.csv",
            format!("{},admin,admin,system:masters\n", self.token),
        );
        let writes = json!({"level": "Metadata", "userGroups": ["system:serviceaccounts"], "verbs": ["create", "update", "patch", "delete"]});
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [writes]});
        self.folder.write("audit.json", policy.to_string());
        let audit = if self.options.audit {
            "--audit-policy-file=audit.json --audit-log-path=audit.log"
        } else {
            ""
        };
        let api_server = format!(
            "--etcd-servers={client} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --secure-port={}
             --cert-dir=. --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv --authorization-mode=RBAC
             --service-account-issuer=https://127.0.0.1 --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key
             --service-cluster-ip-range=10.255.0.0/24 --disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection {audit}",
            self.port
        );
        self.run(binary("kube-apiserver"), &api_server);
    }

    pub fn kubeconfig(&self, port: u16, user: Value, namespace: &str) -> Value {
        let cluster = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": STANDARD.encode(&self.certificate)});
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": user}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab", "namespace": namespace}}],
        })
    }

    pub fn admin_kubeconfig(&self) -> Value {
        self.kubeconfig(self.port, json!({"token": self.token}), "default")
    }

    /// A client belongs to the runtime that made it.
    pub async fn admin(&self) -> Kube {
        Kube::new(&self.admin_kubeconfig(), self.options.capi_version).await
    }

    /// What the namespace's service accounts have written or tried to, as `<verb> <resource>/<name>`.
    pub fn writes_from(&self, namespace: &str) -> Vec<String> {
        let log =
            std::fs::read_to_string(self.folder.path.join("audit.log")).expect("the audit log");
        let user = format!("\"username\":\"system:serviceaccount:{namespace}:");
        let entries = log
            .lines()
            .filter(|line| line.contains(&user))
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let describe = |entry: Value| {
            let parts =
                ["resource", "name", "subresource"].map(|part| entry["objectRef"][part].as_str());
            format!(
                "{} {}",
                entry["verb"].as_str().unwrap_or_default(),
                parts.into_iter().flatten().collect::<Vec<_>>().join("/")
            )
        };
        entries.map(describe).collect()
    }

    pub fn cpu_seconds(&self) -> Vec<(String, f64)> {
        self.processes
            .lock()
            .iter()
            .map(|process| (process.name(), process.cpu_seconds()))
            .collect()
    }

    fn assert_running(&self) {
        for process in self.processes.lock().iter_mut() {
            process.assert_running();
        }
    }

    pub fn stop(&self) {
        if let Some(runtime) = self.stand_ins.lock().take() {
            runtime.shutdown_background();
        }
        self.processes.lock().clear();
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        self.stop();
    }
}
