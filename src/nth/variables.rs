//! aws-node-termination-handler's variables and flags. A flag beats its variable, and an empty value counts as unset.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::RangeInclusive;

use clap::{Arg, ArgMatches};

use crate::model::text::brief;

const SWITCHES: &str = "ENABLE_SQS_TERMINATION_DRAINING CHECK_TAG_BEFORE_DRAINING CHECK_ASG_TAG_BEFORE_DRAINING USE_PROVIDER_ID IGNORE_DAEMON_SETS \
    DELETE_LOCAL_DATA CORDON_ONLY TAINT_NODE ENABLE_OUT_OF_SERVICE_TAINT EXCLUDE_FROM_LOAD_BALANCERS DELETE_SQS_MSG_IF_NODE_NOT_FOUND USE_APISERVER_CACHE \
    EMIT_KUBERNETES_EVENTS ENABLE_PROMETHEUS_SERVER ENABLE_PROBES_SERVER JSON_LOGGING ENABLE_SPOT_INTERRUPTION_DRAINING ENABLE_SCHEDULED_EVENT_DRAINING \
    ENABLE_ASG_LIFECYCLE_DRAINING ENABLE_REBALANCE_MONITORING ENABLE_REBALANCE_DRAINING";
const VALUES: &str = "AWS_REGION AWS_ENDPOINT MANAGED_ASG_TAG GRACE_PERIOD NODE_TERMINATION_GRACE_PERIOD POD_TERMINATION_GRACE_PERIOD TAINT_EFFECT \
    COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS HEARTBEAT_INTERVAL HEARTBEAT_UNTIL SQS_MSG_VISIBILITY_TIMEOUT_SEC WORKERS KUBE_API_QPS KUBE_API_BURST NODE_NAME \
    POD_NAME NAMESPACE KUBERNETES_EVENTS_EXTRA_ANNOTATIONS PROMETHEUS_SERVER_PORT PROBES_SERVER_PORT PROBES_SERVER_ENDPOINT LOG_FORMAT_VERSION \
    KUBERNETES_SERVICE_HOST KUBERNETES_SERVICE_PORT INSTANCE_METADATA_URL METADATA_TRIES UPTIME_FROM_FILE";
/// Our own flags of the same name stand for these.
const SHARED: &str = "QUEUE_URL MANAGED_TAG DRY_RUN LOG_LEVEL WEBHOOK_URL WEBHOOK_HEADERS WEBHOOK_PROXY WEBHOOK_TEMPLATE WEBHOOK_TEMPLATE_FILE";

fn flag(variable: &str) -> String {
    match variable {
        "NAMESPACE" => "pod-namespace".into(),
        "INSTANCE_METADATA_URL" => "metadata-url".into(),
        _ => variable.to_lowercase().replace('_', "-"),
    }
}

fn own() -> impl Iterator<Item = &'static str> {
    SWITCHES.split_whitespace().chain(VALUES.split_whitespace())
}

/// Hidden, because the migration page lists them.
pub fn flags() -> Vec<Arg> {
    let arg = |variable: &'static str| {
        let arg = Arg::new(variable)
            .long(&*flag(variable).leak())
            .hide(true)
            .requires("standalone");
        if SWITCHES.split_whitespace().any(|switch| switch == variable) {
            arg.num_args(0..=1)
                .require_equals(true)
                .default_missing_value("true")
        } else {
            arg.allow_negative_numbers(true)
        }
    };
    own().map(arg).collect()
}

/// Go also takes a long flag with one dash.
pub fn normalise(argument: OsString) -> OsString {
    let name = argument
        .to_str()
        .and_then(|text| text.strip_prefix('-')?.split('=').next());
    let is_known = name.is_some_and(|name| {
        own()
            .chain(SHARED.split_whitespace())
            .any(|variable| flag(variable) == name)
    });
    if is_known {
        OsString::from_iter(["-".into(), argument])
    } else {
        argument
    }
}

/// The settings that were given, by variable name. None is blank, and each is checked only when it is asked for.
#[derive(Clone, Default)]
pub struct Variables(BTreeMap<&'static str, String>);

impl Variables {
    pub fn read(matches: &ArgMatches) -> Self {
        let value = |name: &'static str| {
            let given = matches
                .try_get_one::<String>(name)
                .ok()
                .flatten()
                .cloned()
                .or_else(|| std::env::var(name).ok());
            Some((name, given.filter(|text| !text.trim().is_empty())?))
        };
        Self(
            own()
                .chain(SHARED.split_whitespace())
                .filter_map(value)
                .collect(),
        )
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|text| text.trim())
    }

    pub fn switch(&self, name: &str) -> Result<Option<bool>, String> {
        let read = |text: &str| match text.to_lowercase().as_str() {
            "1" | "t" | "true" => Ok(true),
            "0" | "f" | "false" => Ok(false),
            _ => Err(format!("{name} is {}; expected true or false", brief(text))),
        };
        self.text(name).map(read).transpose()
    }

    pub fn number(&self, name: &str, range: RangeInclusive<i64>) -> Result<Option<i64>, String> {
        let bounds = match (range.start(), range.end()) {
            (&i64::MIN, _) => String::new(),
            (least, most) => format!(" from {least} to {most}"),
        };
        let invalid = |text| format!("{name} is {}; expected a whole number{bounds}", brief(text));
        self.text(name)
            .map(|text| {
                text.parse()
                    .ok()
                    .filter(|number| range.contains(number))
                    .ok_or_else(|| invalid(text))
            })
            .transpose()
    }

    /// Even a switch that we ignore has to be well formed, as aws-node-termination-handler requires.
    pub fn check_switches(&self) -> Result<(), String> {
        for name in SWITCHES.split_whitespace() {
            self.switch(name)?;
        }
        Ok(())
    }

    /// Our own flags, for the variables that they stand for. `is_open` says whether the command has a flag and it is unset.
    pub fn as_own_flags(&self, is_open: impl Fn(&str) -> bool) -> Result<Vec<String>, String> {
        let level = self.text("LOG_LEVEL").map(str::to_lowercase);
        let translated = [
            (
                "managed-tag",
                self.text("MANAGED_TAG")
                    .or(self.text("MANAGED_ASG_TAG"))
                    .map(str::to_owned),
            ),
            ("dry-run", self.switch("DRY_RUN")?.map(|on| on.to_string())),
            (
                "log-format",
                self.switch("JSON_LOGGING")?
                    .filter(|on| *on)
                    .map(|_| "json".to_owned()),
            ),
            ("log-level", level),
        ];
        let plain = SHARED
            .split_whitespace()
            .filter(|name| name.starts_with("WEBHOOK") || *name == "QUEUE_URL");
        let all = plain
            .map(|name| (flag(name), self.0.get(name).cloned()))
            .chain(translated.map(|(flag, value)| (flag.to_owned(), value)));
        Ok(all
            .filter(|(flag, _)| is_open(flag))
            .filter_map(|(flag, value)| Some(format!("--{flag}={}", value?)))
            .collect())
    }
}
