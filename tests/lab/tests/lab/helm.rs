//! The chart's life under both Helms, by the documented commands.

use std::path::Path;
use std::process::Command;

use lab::chart::tools;
use lab::kube::{ControlPlane, Options, documents};
use lab::source;

const INSTALL: &str = "helm install poolwarden \"$CHART\" -n poolwarden-system --create-namespace --set 'queueUrls={https://sqs.invalid/0/q}'";
const APPLY_CRDS: &str =
    "helm show crds \"$CHART\" | kubectl apply --server-side --force-conflicts -f -";
const UPGRADE: &str =
    "helm upgrade poolwarden \"$CHART\" -n poolwarden-system --reset-then-reuse-values";
/// No kubelet would run the release Job. Other tests run its container.
const UNINSTALL: &str = "helm uninstall poolwarden -n poolwarden-system --no-hooks";

async fn install_upgrade_uninstall_and_reinstall(helm: &Path) {
    let options = Options {
        without: &["poolwarden.dev"],
        ..Options::default()
    };
    let plane = ControlPlane::start(options).await;
    let (folder, kube) = (&plane.folder.path, plane.admin().await);
    let assets = lab::variable("KUBEBUILDER_ASSETS").unwrap();
    let run = |line: &str, chart: &Path| {
        let mut shell = Command::new("bash");
        shell.args(["-o", "pipefail", "-c", line]).env_clear();
        shell
            .env("PATH", format!("{}:{assets}:/usr/bin:/bin", helm.display()))
            .env("HOME", folder)
            .env("KUBECONFIG", folder.join("kubeconfig"))
            .env("CHART", chart);
        let output = shell.output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{line}: {errors}");
    };
    let (chart, older) = (source("deploy/helm/poolwarden"), folder.join("older"));
    let released = source("tests/released/0.1.0/crds.yaml");
    run(
        &format!("cp -r \"$CHART\" {older:?} && cp {released:?} {older:?}/crds/poolwarden.yaml"),
        &chart,
    );

    run(INSTALL, &older);
    for line in [
        APPLY_CRDS, UPGRADE, UNINSTALL, INSTALL, APPLY_CRDS, UPGRADE, UNINSTALL, INSTALL,
    ] {
        run(line, &chart);
    }
    let home = kube.within("poolwarden-system");
    assert!(!home.get("deployments/poolwarden").await.is_null());
    for crd in documents(&lab::agent::output(&["crds"])) {
        let path = format!("customresourcedefinitions/{}", lab::kube::name_of(&crd));
        let columns = "/spec/versions/0/additionalPrinterColumns";
        assert_eq!(kube.get(&path).await.pointer(columns), crd.pointer(columns));
    }
}

#[tokio::test]
async fn helm_3_installs_upgrades_uninstalls_and_reinstalls() {
    install_upgrade_uninstall_and_reinstall(&tools("deploy/tools-helm3")).await;
}

#[tokio::test]
async fn so_does_helm_4() {
    install_upgrade_uninstall_and_reinstall(&lab::chart::DEPLOY_TOOLS).await;
}
