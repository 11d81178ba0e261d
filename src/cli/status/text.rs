//! The tables that `status` prints.

use super::overview::{Overview, Pool};
use crate::model::api::condition::{ConditionType, Reason};
use crate::model::api::policy_status::{DisruptionReport, RolloutPhase};
use crate::model::api::receipt::Outage;
use crate::model::api::retirement::{Record, Status};
use crate::model::facts::objects::UnreadableRecord;
use crate::model::facts::presence::AgentState;
use crate::model::ids::Key;
use crate::model::text::line;
use crate::model::time::Time;
use crate::plan::protection;

/// A line of a table, and the notes that go under it.
struct Row<const N: usize> {
    cells: [String; N],
    notes: Vec<String>,
}

fn table<const N: usize>(head: [&str; N], mut rows: Vec<Row<N>>, empty: &str) -> String {
    if rows.is_empty() {
        return format!("{empty}\n");
    }
    rows.insert(
        0,
        Row {
            cells: head.map(str::to_owned),
            notes: Vec::new(),
        },
    );
    let mut widths = [0; N];
    for row in &mut rows {
        for (cell, width) in row.cells.iter_mut().zip(&mut widths) {
            *cell = line(cell, 100);
            *width = cell.chars().count().max(*width);
        }
    }
    let mut text = String::new();
    for row in rows {
        let cells: Vec<String> = row
            .cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        text += &format!("{}\n", cells.join("  ").trim_end());
        for note in row.notes {
            text += &format!("    {}\n", line(&note, 600));
        }
    }
    text
}

pub fn overview(overview: &Overview) -> String {
    let pools = Vec::from_iter(overview.pools.iter().map(pool_row));
    let mut drains = Vec::new();
    for stored in &overview.retirements {
        match &stored.record {
            Ok(record)
                if record.is_finished()
                    && !record.status.outages.iter().any(Outage::is_confirmed) => {}
            Ok(record) => drains.push(drain_row(&stored.meta.key, record)),
            Err(unreadable) => drains.push(unreadable_row(&stored.meta.key, unreadable)),
        }
    }
    let pools = table(
        [
            "POOL",
            "CLUSTER",
            "OPERATOR",
            "MEMBERS",
            "PAIRS",
            "PROTECTED",
            "STATE",
            "ROLLOUT",
            "FREE PLACES",
        ],
        pools,
        "No PoolPolicy reports a pool.",
    );
    let drains = table(
        ["INSTANCE", "NODE", "CAUSE", "PHASE", "PODS", "DEADLINE"],
        drains,
        "No instance is leaving.",
    );
    let agents: String = overview
        .agents
        .iter()
        .map(|agent| format!("Agent: {}\n", line(&agent.to_string(), 400)))
        .collect();
    format!("{agents}\n{pools}{}\n{drains}", selection_notes(overview))
}

/// The policies that lack pools, and the pools that lack a policy.
fn selection_notes(overview: &Overview) -> String {
    let mut notes = Vec::new();
    for policy in &overview.policies {
        let (key, status) = (&policy.meta.key, &policy.status);
        let ready = status.condition(&ConditionType::Ready);
        if let Some(ready) =
            ready.filter(|ready| !ready.holds() && ready.reason != Reason::PoolsNotProtected)
        {
            notes.push(format!(
                "Policy {key} is not Ready: {}: {}",
                ready.reason, ready.message
            ));
        } else if let Some(conflict) = status
            .condition(&ConditionType::Conflict)
            .filter(|conflict| conflict.holds())
        {
            notes.push(format!("Policy {key}: {}", conflict.message));
        }
    }
    match &overview.unselected {
        Ok(pools) => notes.extend(pools.iter().map(|pool| {
            format!(
                "No policy selects the pool {}, so nothing protects it.",
                pool.meta.key
            )
        })),
        Err(why) => notes.push(format!("Cannot tell which pools no policy selects: {why}")),
    }
    let text: String = notes.iter().map(|note| line(note, 1200) + "\n").collect();
    if text.is_empty() {
        text
    } else {
        format!("\n{text}")
    }
}

fn pool_row(shown: &Pool) -> Row<9> {
    let (policy, pool, faults) = (&shown.policy, &shown.report, shown.faults());
    let mut notes = Vec::from_iter(
        faults
            .iter()
            .map(|fault| format!("{}: {}", fault.reason, fault.message)),
    );
    let protected = match shown.agent.state {
        _ if !protection::is_protected(&faults) => "NO",
        AgentState::Alive => "yes",
        _ => "yes?",
    };
    let state = match (pool.is_paused(), pool.is_frozen()) {
        (true, true) => "Paused, Frozen",
        (true, false) => "Paused",
        (false, true) => "Frozen",
        (false, false) => "-",
    };
    if let Some(rollout) = &pool.rollout
        && !rollout.message.is_empty()
    {
        notes.push(format!("rollout: {}", rollout.message));
    }
    if let Some(receipt) = pool
        .rollout
        .as_ref()
        .and_then(|rollout| rollout.receipt.as_ref())
    {
        let which = if receipt.ended_at.is_some() {
            "last rollout"
        } else {
            "rollout so far"
        };
        notes.push(format!("{which}: {}", receipt.total));
    }
    notes.extend(pool.disruption.iter().flat_map(DisruptionReport::notes));
    let rollout = pool.rollout.as_ref().map(|rollout| match &rollout.phase {
        RolloutPhase::Done | RolloutPhase::Unknown => rollout.phase.to_string(),
        phase => format!(
            "{phase} {}/{} ({}%)",
            rollout.up_to_date, rollout.instances, rollout.percent
        ),
    });
    let cells = [
        policy.meta.key.sibling(&pool.name).to_string(),
        pool.cluster.clone(),
        or_dash(pool.operator.as_ref()),
        pool.members.to_string(),
        pool.pairs.to_string(),
        protected.into(),
        state.into(),
        or_dash(rollout),
        or_dash(
            pool.disruption
                .as_ref()
                .and_then(|report| Some(format!("{} of {}", report.free_places?, report.places?))),
        ),
    ];
    Row { cells, notes }
}

/// What a drain waits for, and what it has cost.
pub fn drain_notes(status: &Status) -> Vec<String> {
    let mut notes: Vec<String> = status
        .blockers
        .iter()
        .map(|blocker| format!("pod {}: {}", blocker.pod, blocker.reason))
        .collect();
    if notes.is_empty() && !status.message.is_empty() {
        notes.push(status.message.clone());
    }
    notes.extend(
        status
            .unready_pods
            .iter()
            .map(|pod| format!("pod {pod} has moved, and is not Ready")),
    );
    for outage in status.outages.iter().filter(|outage| outage.is_confirmed()) {
        let Outage {
            namespace,
            workload,
            since,
            ..
        } = outage;
        notes.push(format!(
            "{workload} in {namespace} has had no Ready pod since {}",
            since.whole_seconds()
        ));
    }
    let when = if status.is_closed() {
        "in all"
    } else {
        "so far"
    };
    notes.extend(status.receipt.map(|receipt| format!("{when}: {receipt}")));
    notes
}

fn drain_row(key: &Key, Record { spec, status }: &Record) -> Row<6> {
    let mut notes = drain_notes(status);
    notes.extend(spec.reason.iter().map(|reason| format!("reason: {reason}")));
    let cells = [
        key.to_string(),
        or_dash(status.node.as_ref()),
        or_dash(status.cause.map(|cause| format!("{cause:?}"))),
        format!("{:?}", status.phase),
        or_dash(status.pods_remaining),
        or_dash(status.deadline.map(Time::whole_seconds)),
    ];
    Row { cells, notes }
}

fn unreadable_row(key: &Key, unreadable: &UnreadableRecord) -> Row<6> {
    let status = &unreadable.status;
    let word = |name: &str| or_dash(status[name].as_str());
    let cells = [
        key.to_string(),
        word("node"),
        word("cause"),
        word("phase"),
        or_dash(status["podsRemaining"].as_i64()),
        word("deadline"),
    ];
    Row {
        cells,
        notes: vec![format!(
            "this version cannot read it, and leaves it alone: {}",
            unreadable.error
        )],
    }
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
