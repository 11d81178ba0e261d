//! Our two CustomResourceDefinitions, generated from the types that read them.

use kube::core::schema::StructuralSchemaRewriter;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::kinds;
use super::kinds::Kind;
use super::raw::items;
use crate::model::api::policy::Settings;
use crate::model::api::policy_status::PolicyStatus;
use crate::model::api::retirement;
use crate::model::failure::{Class, Failure, Fallible};

fn schema<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3()
        .with(|settings| (settings.inline_subschemas, settings.meta_schema) = (true, None));
    let mut schema = settings
        .with_transform(StructuralSchemaRewriter)
        .into_generator()
        .into_root_schema_for::<T>();
    schema.remove("title");
    schema.to_value()
}

fn column(name: &str, kind: &str, path: &str, priority: u8) -> Value {
    let mut column = json!({"name": name, "type": kind, "jsonPath": path});
    // The API server stores no zero, so a server-side apply of one would always be a change, and conflict.
    if priority > 0 {
        column["priority"] = priority.into();
    }
    column
}

fn definition(kind: Kind, mut root: Value, mut columns: Vec<Value>) -> Value {
    root["type"] = "object".into();
    root["properties"]["spec"]["default"] = json!({});
    columns.push(column("Age", "date", ".metadata.creationTimestamp", 0));
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": kind.full_name(),
            // With both labels, clusterctl moves the objects along with their clusters.
            "labels": {"clusterctl.cluster.x-k8s.io": "", "clusterctl.cluster.x-k8s.io/move": ""},
        },
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.kind, "plural": kind.plural, "singular": kind.kind.to_lowercase(), "categories": ["poolwarden"]},
            "versions": [{
                "name": kind.version,
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": root},
            }],
        },
    })
}

pub fn all() -> [Value; 2] {
    let policy = json!({
        "description": "PoolPolicy opts MachinePools in to poolwarden and tunes how their instances leave.",
        "properties": {"spec": schema::<Settings>(), "status": schema::<PolicyStatus>()},
    });
    let policy_columns = vec![
        column("Ownership", "string", ".spec.ownership", 0),
        column("Priority", "integer", ".spec.priority", 1),
        column(
            "Ready",
            "string",
            ".status.conditions[?(@.type==\"Ready\")].status",
            0,
        ),
        column(
            "Message",
            "string",
            ".status.conditions[?(@.type==\"Ready\")].message",
            0,
        ),
    ];
    let retirement = json!({
        "description": "Retirement is the record of one EC2 instance leaving, named after the instance's id.",
        "properties": {"spec": schema::<retirement::Spec>(), "status": schema::<retirement::Status>()},
        "x-kubernetes-validations": [{
            "rule": "self.metadata.name.matches('^i-[0-9a-z]{1,32}$')",
            "message": "a Retirement is named after its instance's id, such as i-0123456789abcdef0",
        }],
    });
    let retirement_columns = vec![
        column("Pool", "string", ".spec.pool", 0),
        column("Node", "string", ".status.node", 0),
        column("Cause", "string", ".status.cause", 0),
        column("Phase", "string", ".status.phase", 0),
        column("Pods", "integer", ".status.podsRemaining", 0),
        column("Message", "string", ".status.message", 0),
        column("Deadline", "string", ".status.deadline", 1),
        column("By", "string", ".status.request.by", 1),
        column("Outcome", "string", ".status.outcome", 1),
        column("Moved", "integer", ".status.receipt.moved", 1),
        column("Forced", "integer", ".status.receipt.forced", 1),
        column("Downtime", "string", ".status.receipt.downtime", 1),
    ];
    [
        definition(kinds::POLICY, policy, policy_columns),
        definition(kinds::RETIREMENT, retirement, retirement_columns),
    ]
}

pub fn yaml() -> anyhow::Result<String> {
    all()
        .iter()
        .map(|crd| Ok(format!("---\n{}", serde_saphyr::to_string(crd)?)))
        .collect()
}

/// Compares the schemas that the API server publishes with our own. Later CRDs pass, because they only add.
pub fn check(served: &Value) -> Fallible {
    for crd in all() {
        let version = &crd["spec"]["versions"][0];
        let is_of_kind = |schema: &&Value| {
            schema["x-kubernetes-group-version-kind"][0]["kind"] == crd["spec"]["names"]["kind"]
        };
        // A CRD that was installed a moment ago may not be published yet.
        let Some(installed) = served
            .as_object()
            .and_then(|schemas| schemas.values().find(is_of_kind))
        else {
            continue;
        };
        if let Some(lacking) = first_lacking(&version["schema"]["openAPIV3Schema"], installed, "") {
            let name = crd["metadata"]["name"].as_str().unwrap_or_default();
            let problem = format!("the CRD {name} is older than this version: it lacks {lacking}");
            return Err(Failure::new(Class::Invalid, problem).with_fix("update it with: poolwarden crds | kubectl apply --server-side --force-conflicts -f -"));
        }
    }
    Ok(())
}

/// The first field or enum value of ours that the installed schema does not have.
fn first_lacking(ours: &Value, installed: &Value, path: &str) -> Option<String> {
    if installed.is_null() {
        return Some(path.to_owned());
    }
    if let Some(allowed) = installed["enum"].as_array()
        && let Some(value) = items(&ours["enum"])
            .iter()
            .find(|value| !value.is_null() && !allowed.contains(value))
    {
        return Some(format!("the value {value} of {path}"));
    }
    for (name, field) in ours["properties"].as_object().into_iter().flatten() {
        if let Some(lacking) = first_lacking(
            field,
            &installed["properties"][name],
            &format!("{path}.{name}"),
        ) {
            return Some(lacking);
        }
    }
    first_lacking(ours.get("items")?, &installed["items"], path)
}
