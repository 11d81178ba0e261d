//! What its variables mean in our settings. Where they decide what happens to a node, the defaults are its own.

use std::ops::RangeInclusive;

use super::{NAME, Variables};
use crate::model::api::disruption::{Disruption, MaxNodes};
use crate::model::api::drain_options::{DrainOptions, TaintRule};
use crate::model::api::policy::{AtDeadline, Causes, Drain, Hooks, Pairs, Response, Settings};
use crate::model::api::selector::Labels;
use crate::model::text::brief;
use crate::model::time::{Span, secs};
use crate::plan::retire::causes::table::{KINDS, rules};

/// The layout that receivers of its messages parse.
pub const WEBHOOK_TEMPLATE: &str = r#"{"text":"[NTH][Instance Interruption] EventID: {{ .EventID }} - Kind: {{ .Kind }} - Instance: {{ .InstanceID }} - Node: {{ .NodeName }} - Description: {{ .Description }} - Start Time: {{ .StartTime }}"}"#;
/// It starts without a queue in its metadata mode, which is its default.
pub const NO_QUEUE: &str = "no queue is given. poolwarden does not read instance metadata, as aws-node-termination-handler does without one. \
    Make a queue with `poolwarden setup` and pass it as --queue-url or QUEUE_URL; see \"From metadata mode\" in docs/standalone.md";
const LONGEST_HEARTBEATS: i64 = 172_800;
/// It takes any number for most settings, so we do too, and use at most this many seconds.
const YEAR: i64 = 365 * 86_400;
const ANY: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// The default is that of Cluster API mode, where none of this applies.
#[derive(Clone, Debug, Default)]
pub struct Nth {
    pub settings: Settings,
    pub any_instance: bool,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub api_server: Option<(String, String)>,
    pub visibility_seconds: Option<i32>,
    pub node_name: Option<String>,
    pub pod_name: Option<String>,
    pub pod_namespace: Option<String>,
    /// With the annotations that every Event gets.
    pub events: Option<Labels>,
    pub ports: Vec<u16>,
    pub probe_path: Option<String>,
}

fn drain_options(given: &Variables) -> Result<DrainOptions, String> {
    let on = |name, default| given.switch(name).map(|on| on.unwrap_or(default));
    let span = |name| {
        given.number(name, ANY).map(|seconds| {
            seconds
                .filter(|seconds| *seconds >= 0)
                .map(|seconds| secs(seconds.min(YEAR)))
        })
    };
    let unless_off = |name, least, most| match given.text(name) {
        Some("-1") => Ok(None),
        _ => given
            .number(name, least..=most)
            .map(|seconds| seconds.map(secs)),
    };
    let heartbeat_interval = unless_off("HEARTBEAT_INTERVAL", 30, 3600)?;
    let heartbeat_until = unless_off("HEARTBEAT_UNTIL", 60, LONGEST_HEARTBEATS)?;
    if heartbeat_until
        .zip(heartbeat_interval)
        .is_some_and(|(until, interval)| until < interval)
    {
        return Err("HEARTBEAT_UNTIL must be at least HEARTBEAT_INTERVAL".into());
    }
    let effect = ["PreferNoSchedule", "NoExecute"]
        .into_iter()
        .find(|effect| given.text("TAINT_EFFECT") == Some(effect))
        .unwrap_or("NoSchedule");
    let mut taints = Vec::new();
    if on("TAINT_NODE", false)? {
        for &cause in KINDS {
            let words = rules(cause).nth;
            if let Some(taint) = words.taint {
                taints.push(TaintRule {
                    cause,
                    key: format!("{NAME}/{taint}"),
                    effect,
                    value_prefix: words.id_prefix,
                });
            }
        }
    }
    Ok(DrainOptions {
        taints,
        exclusion_value: Some(NAME),
        out_of_service_when_drained: on("ENABLE_OUT_OF_SERVICE_TAINT", false)?,
        cordon_only: on("CORDON_ONLY", false)?,
        pod_grace: span(if given.text("POD_TERMINATION_GRACE_PERIOD").is_some() {
            "POD_TERMINATION_GRACE_PERIOD"
        } else {
            "GRACE_PERIOD"
        })?,
        daemon_sets_block: !on("IGNORE_DAEMON_SETS", true)?,
        local_data_blocks: !on("DELETE_LOCAL_DATA", true)?,
        completion_delay: span("COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS")?.unwrap_or_default(),
        heartbeat_interval,
        heartbeat_until,
    })
}

fn settings(given: &Variables) -> Result<Settings, String> {
    let drain_options = drain_options(given)?;
    let attempt = given
        .number("NODE_TERMINATION_GRACE_PERIOD", ANY)?
        .unwrap_or(120);
    let at_once = given.switch("DELETE_SQS_MSG_IF_NODE_NOT_FOUND")? == Some(true);
    let drain = Drain {
        timeout: secs(if attempt > 0 { attempt.min(YEAR) } else { YEAR }),
        // It never breaks a budget, and a failed drain never completes its hook.
        at_deadline: AtDeadline::Hold,
        join_wait: if at_once {
            Span::ZERO
        } else {
            Drain::default().join_wait
        },
        max_concurrent: Some(
            given
                .number("WORKERS", ANY)?
                .unwrap_or(10)
                .clamp(1, 100_000) as i32,
        ),
        exclude_from_load_balancers: given.switch("EXCLUDE_FROM_LOAD_BALANCERS")? == Some(true)
            && !drain_options.cordon_only,
        respect_do_not_disrupt: false,
        wait_for_replacement: Span::ZERO,
        ..Drain::default()
    };
    let causes = Causes {
        interruption: Response::Drain,
        rebalance: Response::Drain,
        scheduled_change: Response::Drain,
        instance_down: if drain_options.cordon_only {
            Response::Cordon
        } else {
            Response::Drain
        },
        out_of_service_taint: drain_options.out_of_service_when_drained,
        detach: Response::Report,
        ..Causes::default()
    };
    Ok(Settings {
        pairs: Pairs::Off,
        hooks: Hooks {
            add_drain_hook: false,
            ..Hooks::default()
        },
        disruption: Disruption {
            max_nodes: MaxNodes::NO_LIMIT,
            ..Disruption::default()
        },
        drain,
        causes,
        drain_options,
        ..Settings::default()
    })
}

fn annotations(text: &str) -> Result<Labels, String> {
    let pair = |entry: &str| {
        let (key, value) = entry.split_once('=').ok_or_else(|| {
            format!(
                "KUBERNETES_EVENTS_EXTRA_ANNOTATIONS: {} is not key=value",
                brief(entry)
            )
        })?;
        Ok((key.trim().to_owned(), value.trim().to_owned()))
    };
    text.split(',')
        .filter(|entry| !entry.trim().is_empty())
        .map(pair)
        .collect()
}

impl Nth {
    pub fn new(given: &Variables) -> Result<Self, String> {
        given.check_switches()?;
        given.number("LOG_FORMAT_VERSION", ANY)?;
        let owned = |name| given.text(name).map(str::to_owned);
        let on = |name| given.switch(name) == Ok(Some(true));
        let mut ports = Vec::new();
        for (switch, port, default) in [
            ("ENABLE_PROBES_SERVER", "PROBES_SERVER_PORT", 8080),
            ("ENABLE_PROMETHEUS_SERVER", "PROMETHEUS_SERVER_PORT", 9092),
        ] {
            given.number(port, ANY)?;
            if on(switch) {
                ports.push(given.number(port, 0..=65_535)?.unwrap_or(default) as u16);
            }
        }
        let probe_path = format!(
            "/{}",
            given
                .text("PROBES_SERVER_ENDPOINT")
                .unwrap_or("healthz")
                .trim_start_matches('/')
        );
        let extra = given
            .text("KUBERNETES_EVENTS_EXTRA_ANNOTATIONS")
            .unwrap_or_default();
        Ok(Self {
            settings: settings(given)?,
            any_instance: given
                .switch("CHECK_TAG_BEFORE_DRAINING")?
                .or(given.switch("CHECK_ASG_TAG_BEFORE_DRAINING")?)
                == Some(false),
            region: owned("AWS_REGION"),
            endpoint: owned("AWS_ENDPOINT"),
            api_server: owned("KUBERNETES_SERVICE_HOST").zip(owned("KUBERNETES_SERVICE_PORT")),
            visibility_seconds: Some(
                given
                    .number("SQS_MSG_VISIBILITY_TIMEOUT_SEC", 1..=119)?
                    .unwrap_or(20) as i32,
            ),
            node_name: owned("NODE_NAME"),
            pod_name: owned("POD_NAME"),
            pod_namespace: owned("NAMESPACE"),
            events: on("EMIT_KUBERNETES_EVENTS")
                .then(|| annotations(extra))
                .transpose()?,
            probe_path: on("ENABLE_PROBES_SERVER").then_some(probe_path),
            ports,
        })
    }
}
