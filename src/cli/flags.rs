//! Commands and flags.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use super::values::{
    address, length, name, period, queue_name, reason, rollout_scope, span, trimmed,
};
use crate::k8s::kubeconfig::Choice;
use crate::model::facts::peer::RolloutScope;
use crate::model::facts::queue_address::QueueAddress;
use crate::model::time::Span;
use crate::nth::Nth;
use crate::telemetry::logs;

/// Drains, pairs and rolls the EC2 instances of Cluster API machine pools.
///
/// Kubernetes access comes from a kubeconfig or the pod's service account, and AWS access from the SDK's usual variables.
#[derive(Debug, Parser)]
#[command(name = "poolwarden", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub kubectl: KubectlFlags,
}

/// The flags that kubectl has too. They may stand before or after the command.
#[derive(Debug, Args)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubectlFlags {
    /// The kubeconfig file, in place of KUBECONFIG
    #[arg(long, global = true, value_name = "PATH")]
    pub kubeconfig: Option<OsString>,
    /// The kubeconfig's context, in place of its current one
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// Every namespace, whatever --namespace or POOLWARDEN_NAMESPACE says
    #[arg(long, short = 'A', global = true)]
    pub all_namespaces: bool,
    // Hands its value on to the command's own flag, which has the help.
    #[arg(long, short, global = true, hide = true, value_parser = name)]
    pub namespace: Option<String>,
}

impl KubectlFlags {
    /// An empty value counts as unset, as in kubectl.
    pub fn cluster(self) -> Choice {
        Choice {
            file: self
                .kubeconfig
                .filter(|file| !file.is_empty())
                .map(Into::into),
            context: self.context.filter(|name| !name.is_empty()),
        }
    }
}

/// The subcommands. The doc comments on them and on their flags are what `--help` prints.
#[derive(Debug, Subcommand)]
pub enum Command {
    /// Say what draining nodes would meet; needs nothing installed, and changes nothing
    ///
    /// In a Cluster API management cluster it covers every workload cluster. It exits with 3 if a pod would block a drain or a workload would go down, and else with 1 if a cluster could not be read whole.
    Plan(PlanArgs),
    /// Run the agent
    Run(Box<RunArgs>),
    /// Print the CustomResourceDefinitions as YAML
    Crds,
    /// Make or mend the SQS queue, its dead-letter queue and the EventBridge rules, and print the queue's URL
    Setup(SetupArgs),
    /// Check the queue, rules, hooks, permissions and clusters, and say how to mend each finding; changes nothing
    Doctor(Reach),
    /// Show the agent, pools, rollouts and drains, and what blocks them; or what has happened to one node
    Status(StatusArgs),
    /// Drain one instance and have its group replace it
    Retire(RetireArgs),
    /// Follow or restart a pool's rollout
    #[command(subcommand)]
    Rollout(RolloutCommand),
    /// Stop every chosen departure and cancel the instance refreshes of MachinePools, until a thaw
    Freeze(FreezeArgs),
    /// Lift what freeze has set
    Thaw(ThawArgs),
    /// Print a completion script, as in: source <(poolwarden completions bash)
    Completions { shell: clap_complete::Shell },
    /// Remove every pair, finalizer, pause and injected hook before an uninstall; instances, Nodes and pods stay as they are
    Release(ReleaseArgs),
}

impl Command {
    /// Its `--namespace`, if it has one.
    pub fn namespace(&mut self) -> Option<&mut Option<String>> {
        match self {
            Self::Plan(args) => Some(&mut args.namespace),
            Self::Run(args) => Some(&mut args.reach.namespace),
            Self::Doctor(reach) => Some(&mut reach.namespace),
            Self::Status(args) => Some(&mut args.namespace),
            Self::Retire(args) => Some(&mut args.namespace),
            Self::Rollout(RolloutCommand::Status(args)) => Some(&mut args.pool.namespace),
            Self::Rollout(RolloutCommand::Restart(args)) => Some(&mut args.namespace),
            Self::Freeze(args) => Some(&mut args.namespace),
            Self::Thaw(args) => Some(&mut args.namespace),
            Self::Release(args) => Some(&mut args.reach.namespace),
            Self::Crds | Self::Setup(_) | Self::Completions { .. } => None,
        }
    }
}

/// How a command prints its reports.
#[derive(Clone, Copy, Debug, Args)]
pub struct Output {
    /// With json, each report is one line, and no list in it is shortened
    #[arg(
        id = "output",
        long,
        short,
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    pub format: logs::Format,
}

/// The flags of `plan`.
#[derive(Clone, Debug, Args)]
pub struct PlanArgs {
    /// A pool's or a Node's name, an instance's id or a Machine's name; pool/NAME, node/NAME and NAMESPACE/POOL also work [default: every worker]
    #[arg(value_name = "POOL|NODE", value_parser = trimmed)]
    pub subject: Option<String>,
    /// Only the Nodes that this label selector matches, as in kubectl
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = trimmed)]
    pub selector: Option<String>,
    /// Take Clusters and PoolPolicies from this namespace only; pods of all namespaces count
    #[arg(long, short, env = "POOLWARDEN_NAMESPACE", value_parser = name)]
    pub namespace: Option<String>,
    /// Look at the kubeconfig's own cluster, although it has workload clusters
    #[arg(long, env = "POOLWARDEN_STANDALONE")]
    pub standalone: bool,
    #[command(flatten)]
    pub output: Output,
}

/// The flags of `setup`.
#[derive(Clone, Debug, Args)]
pub struct SetupArgs {
    /// Name of the queue, and the start of the other names
    #[arg(long, default_value = "poolwarden", value_parser = queue_name)]
    pub name: String,
    /// AWS region, in place of the usual AWS_REGION
    #[arg(long, value_parser = name)]
    pub region: Option<String>,
    /// Say what would be made or changed, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

/// The flags of `status`.
#[derive(Clone, Debug, Args)]
pub struct StatusArgs {
    /// Tell one node's story: a Node's name, an instance's id or a Machine's name; node/NAME and machine/NAME also work
    #[arg(value_name = "NODE", value_parser = trimmed)]
    pub node: Option<String>,
    /// Show this namespace only
    #[arg(long, short, env = "POOLWARDEN_NAMESPACE", value_parser = name)]
    pub namespace: Option<String>,
    /// Print again after each change
    #[arg(long, short)]
    pub watch: bool,
    #[command(flatten)]
    pub output: Output,
}

/// The flags of `retire`.
#[derive(Clone, Debug, Args)]
pub struct RetireArgs {
    /// A Node's name, an instance's id or a Machine's name; node/NAME and machine/NAME also work
    #[arg(value_name = "NODE|INSTANCE|MACHINE")]
    pub target: String,
    /// Look in this namespace only; in standalone mode, the agent's namespace
    #[arg(long, short, env = "POOLWARDEN_NAMESPACE", value_parser = name)]
    pub namespace: Option<String>,
    /// The agent runs with --standalone, although the cluster has Cluster API
    #[arg(long, env = "POOLWARDEN_STANDALONE")]
    pub standalone: bool,
    /// Have its group launch the replacement first, and evict once that is usable; this cannot be called off
    #[arg(long)]
    pub replace_first: bool,
    /// Skip budgets and freezes, and delete pods that refuse to leave at once, gracefully
    #[arg(long)]
    pub force: bool,
    /// Why; it is kept in the Retirement
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    pub reason: Option<String>,
    /// Follow the retirement to its end, and fail unless it completes
    #[arg(long)]
    pub wait: bool,
    /// How long to wait; the retirement goes on afterwards
    #[arg(long, default_value = "2h", value_name = "DURATION", value_parser = period)]
    pub timeout: Duration,
}

/// The subcommands of `rollout`.
#[derive(Debug, Subcommand)]
pub enum RolloutCommand {
    /// Say how a pool's rollout stands; exits with 1 if it has failed, and with 3 if --wait runs out
    Status(RolloutStatusArgs),
    /// Replace every instance of a pool, or try a failed rollout again
    Restart(PoolArgs),
}

/// Which pool a command is about.
#[derive(Clone, Debug, Args)]
pub struct PoolArgs {
    /// A MachinePool's name, or NAMESPACE/NAME; in standalone mode an Auto Scaling group's name, or nodes for all
    #[arg(value_name = "POOL", value_parser = trimmed)]
    pub pool: String,
    /// Look in this namespace only
    #[arg(long, short, env = "POOLWARDEN_NAMESPACE", value_parser = name)]
    pub namespace: Option<String>,
}

/// The flags of `rollout status`.
#[derive(Clone, Debug, Args)]
pub struct RolloutStatusArgs {
    #[command(flatten)]
    pub pool: PoolArgs,
    /// Print each step until the rollout is Done or has failed
    #[arg(long, short, visible_alias = "watch")]
    pub wait: bool,
    /// Wait, for this long at most; the rollout goes on afterwards [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = length)]
    pub timeout: Option<Span>,
    #[command(flatten)]
    pub output: Output,
}

/// The flags of `freeze`.
#[derive(Clone, Debug, Args)]
pub struct FreezeArgs {
    /// Freeze this namespace's policies only
    #[arg(long, short, env = "POOLWARDEN_NAMESPACE", value_parser = name)]
    pub namespace: Option<String>,
    /// End by itself after this long, such as 4h or 72h
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    pub length: Option<Span>,
    /// Why; status and each waiting Retirement show it
    #[arg(long, value_name = "TEXT", value_parser = reason)]
    pub reason: Option<String>,
}

/// The flags of `thaw`.
#[derive(Clone, Debug, Args)]
pub struct ThawArgs {
    /// Thaw this namespace's policies only
    #[arg(long, short, env = "POOLWARDEN_NAMESPACE", value_parser = name)]
    pub namespace: Option<String>,
}

/// The flags that set up the webhook.
#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Webhook")]
pub struct WebhookArgs {
    /// POST here when a drain ends or is stuck past its timeout, and at each milestone of a rollout
    #[arg(
        long,
        env = "POOLWARDEN_WEBHOOK_URL",
        value_name = "URL",
        hide_env_values = true
    )]
    pub webhook_url: Option<String>,
    /// Headers, as a JSON object of strings
    #[arg(
        long,
        env = "POOLWARDEN_WEBHOOK_HEADERS",
        value_name = "JSON",
        hide_env_values = true
    )]
    pub webhook_headers: Option<String>,
    /// Send through this proxy
    #[arg(
        long,
        env = "POOLWARDEN_WEBHOOK_PROXY",
        value_name = "URL",
        hide_env_values = true
    )]
    pub webhook_proxy: Option<String>,
    /// The body, as a Go template such as {"text": "{{ .NodeName }}: {{ .Outcome }}"}
    #[arg(long, env = "POOLWARDEN_WEBHOOK_TEMPLATE", value_name = "TEMPLATE")]
    pub webhook_template: Option<String>,
    /// A file with the template, read again for each send; it wins over --webhook-template
    #[arg(long, env = "POOLWARDEN_WEBHOOK_TEMPLATE_FILE", value_name = "PATH")]
    pub webhook_template_file: Option<std::path::PathBuf>,
}

/// The flags of `release`.
#[derive(Clone, Debug, Args)]
pub struct ReleaseArgs {
    #[command(flatten)]
    pub reach: Reach,
    /// How long to wait for drains that are under way
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = period)]
    pub timeout: Duration,
}

/// What the agent looks after, and how it gets there.
#[derive(Clone, Debug, Args)]
pub struct Reach {
    /// SQS queue to read; repeat it, or separate with commas, for several
    #[arg(
        long = "queue-url",
        env = "POOLWARDEN_QUEUE_URL",
        value_name = "URL",
        value_delimiter = ','
    )]
    pub queues: Vec<QueueAddress>,
    /// Look after this namespace only; in standalone mode, where Retirements are kept, in place of the pod's
    #[arg(long, short, env = "POOLWARDEN_NAMESPACE", value_parser = name)]
    pub namespace: Option<String>,
    /// Look after only the policies, pools and Machines whose cluster.x-k8s.io/watch-filter label has this value
    #[arg(long, env = "POOLWARDEN_WATCH_FILTER", value_name = "VALUE", value_parser = name)]
    pub watch_filter: Option<String>,
    /// Namespace of the Secrets that AWSClusterStaticIdentities name
    #[arg(long, env = "POOLWARDEN_CAPA_NAMESPACE", default_value = "capa-system", value_name = "NAMESPACE", value_parser = name)]
    pub capa_namespace: String,
    /// Most calls a second per account and region, to Auto Scaling, to Elastic Load Balancing and to the other services together; ten seconds' worth may come at once
    #[arg(long, env = "POOLWARDEN_AWS_RATE", default_value_t = 20, value_name = "CALLS", value_parser = clap::value_parser!(u32).range(1..))]
    pub aws_rate: u32,
    /// Look after the cluster that the agent runs in, without Cluster API; aws-node-termination-handler's variables and flags then apply
    #[arg(long, env = "POOLWARDEN_STANDALONE")]
    pub standalone: bool,
    /// Standalone: the tag key that members carry
    #[arg(long, env = "POOLWARDEN_MANAGED_TAG", default_value = "aws-node-termination-handler/managed", value_name = "KEY", value_parser = trimmed)]
    pub managed_tag: String,
    /// Standalone: the name in this cluster's ownership tag, which shows that a group with no Node here is this cluster's
    #[arg(long, env = "POOLWARDEN_CLUSTER_NAME", value_name = "NAME", value_parser = trimmed)]
    pub cluster_name: Option<String>,
    /// Standalone: also serve hooks of this name before any message has named them; a trailing * matches any ending
    #[arg(long = "serve-hook", env = "POOLWARDEN_SERVE_HOOK", value_name = "NAME", value_delimiter = ',', value_parser = trimmed)]
    pub serve_hooks: Vec<String>,
    /// Name of the agent's Lease; agents that split a fleet need one each
    #[arg(long, env = "POOLWARDEN_LEASE_NAME", default_value = "poolwarden", value_name = "NAME", value_parser = name)]
    pub lease_name: String,
    #[arg(skip)]
    pub nth: Nth,
}

/// The flags of `run`.
#[derive(Clone, Debug, Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub reach: Reach,
    /// How often to compare everything with AWS, in case messages were lost
    #[arg(long, env = "POOLWARDEN_RESYNC_PERIOD", default_value = "60s", value_name = "DURATION", value_parser = period)]
    pub resync_period: Duration,
    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:8080]
    #[arg(long, env = "POOLWARDEN_HTTP_ADDR", value_name = "IP:PORT", value_parser = address)]
    pub http_addr: Option<SocketAddr>,
    /// Act only while holding a Lease in the pod's namespace, so that several replicas can run
    #[arg(long, env = "POOLWARDEN_LEADER_ELECT")]
    pub leader_elect: bool,
    /// How long a finished Retirement is kept. Beyond 5,000, the oldest go sooner
    #[arg(long, env = "POOLWARDEN_KEEP_RETIREMENTS", default_value = "24h", value_name = "DURATION", value_parser = span)]
    pub keep_retirements: Span,
    /// Which pools share one canary for a new image, and can be named by rollout.after: those of a namespace, or the whole fleet
    #[arg(long, env = "POOLWARDEN_ROLLOUT_SCOPE", default_value = "namespace", value_name = "namespace|fleet", value_parser = rollout_scope)]
    pub rollout_scope: RolloutScope,
    /// Release messages that are not ours for another consumer, and do not delete them
    #[arg(long, env = "POOLWARDEN_SHARED_QUEUE")]
    pub shared_queue: bool,
    /// Log what would be done; change nothing, and leave the queue unread
    #[arg(long, env = "POOLWARDEN_DRY_RUN")]
    pub dry_run: bool,
    /// Let a dry run read and delete messages; only for a queue that nothing else reads
    #[arg(long, env = "POOLWARDEN_CONSUME_QUEUE")]
    pub consume_queue: bool,
    /// One of error, warn, info, debug
    #[arg(
        long,
        env = "POOLWARDEN_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL"
    )]
    pub log_level: tracing::Level,
    /// How logs are written to standard error
    #[arg(
        long,
        env = "POOLWARDEN_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    pub log_format: logs::Format,
    #[command(flatten)]
    pub webhook: WebhookArgs,
}
