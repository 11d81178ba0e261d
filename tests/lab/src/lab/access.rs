//! The agent's credentials and rights, and its routes to the API server.

use serde_json::{Value, json};

use crate::proxy::Proxy;
use crate::{CLUSTER, Lab, agent};

impl Lab {
    /// Limits the agent to these parts of the shipped IAM policy.
    pub fn allow(&self, parts: &[&str]) {
        self.aws.change(|world| {
            world
                .allowed
                .insert(agent::KEY.into(), crate::iam_actions(parts))
        });
    }

    /// The account lives apart from the lab's namespace, so that it survives that namespace's deletion.
    pub async fn token(&self, account: &str, role: Option<&str>) -> String {
        let home = self.kube.within(&self.accounts_namespace());
        home.apply(json!({"kind": "Namespace", "metadata": {"name": home.namespace}}))
            .await;
        home.apply(json!({"kind": "ServiceAccount", "metadata": {"name": account}}))
            .await;
        if let Some(role) = role {
            home.apply(json!({
                "kind": "ClusterRoleBinding", "metadata": {"name": format!("{}-{account}", home.namespace)},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": home.namespace}],
            }))
            .await;
        }
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {"expirationSeconds": 86_400}});
        let issued = home
            .post(&format!("serviceaccounts/{account}/token"), &request)
            .await
            .expect("a token");
        issued["status"]["token"]
            .as_str()
            .expect("a token")
            .to_owned()
    }

    pub fn accounts_namespace(&self) -> String {
        self.accounts.clone()
    }

    pub async fn point_agent_at(&self, port: u16) {
        let token = self.token("poolwarden", None).await;
        self.folder.write(
            "kubeconfig",
            self.plane
                .kubeconfig(port, json!({"token": token}), &self.accounts_namespace())
                .to_string(),
        );
    }

    /// A kubeconfig for an account that has these rules and no others.
    pub async fn kubeconfig_with(&self, account: &str, rules: Value) -> String {
        let role = format!("{}-{account}-rules", self.namespace());
        self.kube
            .apply(json!({"kind": "ClusterRole", "metadata": {"name": role}, "rules": rules}))
            .await;
        let token = self.token(account, Some(&role)).await;
        self.plane
            .kubeconfig(self.plane.port, json!({"token": token}), "default")
            .to_string()
    }

    pub async fn point_cluster_at(&self, port: u16) {
        let token = self.token("workload", Some("cluster-admin")).await;
        self.set_kubeconfig(
            CLUSTER,
            &self
                .plane
                .kubeconfig(port, json!({"token": token}), "default")
                .to_string(),
        )
        .await;
    }

    pub async fn set_kubeconfig(&self, cluster: &str, kubeconfig: &str) {
        let metadata = json!({"name": format!("{cluster}-kubeconfig"), "labels": {"cluster.x-k8s.io/cluster-name": cluster}});
        self.kube.apply(json!({"kind": "Secret", "metadata": metadata, "stringData": {"value": kubeconfig}})).await;
    }

    /// Agents started from now on reach the management cluster through it.
    pub async fn management_proxy(&self) -> Proxy {
        let proxy = Proxy::to(self.plane.port).await;
        self.point_agent_at(proxy.port).await;
        proxy
    }

    pub async fn workload_proxy(&self) -> Proxy {
        let proxy = Proxy::to(self.plane.port).await;
        self.point_cluster_at(proxy.port).await;
        proxy
    }
}
