//! Reads scheduled events and status checks.

use aws_sdk_ec2::primitives::DateTime;
use aws_sdk_ec2::types::{
    self, EventCode, Filter, InstanceStatusEvent, InstanceStatusSummary, SummaryStatus,
};

use super::calls::all_pages;
use super::session::Session;
use crate::model::facts::instance_status::{InstanceStatus, ScheduledEvent, StatusFilter};
use crate::model::failure::Fallible;
use crate::model::ids::InstanceId;
use crate::model::time::Time;
use crate::runtime::Priority;

fn time(stamp: &DateTime) -> Option<Time> {
    stamp.to_millis().ok().map(Time)
}

fn event(described: &InstanceStatusEvent) -> Option<ScheduledEvent> {
    // Only its description shows that an event is over.
    let description = described.description().unwrap_or_default().trim_start();
    Some(ScheduledEvent {
        start: time(described.not_before()?)?,
        is_closed: ["[Completed]", "[Canceled]"]
            .iter()
            .any(|word| description.starts_with(word)),
    })
}

fn impaired_since(check: Option<&InstanceStatusSummary>) -> Option<Time> {
    let check = check.filter(|check| check.status() == Some(&SummaryStatus::Impaired))?;
    check
        .details()
        .iter()
        .filter_map(|detail| time(detail.impaired_since()?))
        .min()
}

fn status(described: types::InstanceStatus) -> Option<(InstanceId, InstanceStatus)> {
    let checks = [described.system_status(), described.instance_status()];
    let status = InstanceStatus {
        events: described.events().iter().filter_map(event).collect(),
        impaired_since: checks.into_iter().filter_map(impaired_since).min(),
    };
    Some((InstanceId::parse(described.instance_id()?)?, status))
}

impl Session {
    /// By filter, because ids would take a call for each hundred.
    pub(super) async fn describe_statuses(
        &self,
        filter: StatusFilter,
    ) -> Fallible<Vec<(InstanceId, InstanceStatus)>> {
        let (name, values) = match filter {
            StatusFilter::WithEvents => ("event.code", EventCode::values()),
            StatusFilter::SystemImpaired => ("system-status.status", &["impaired"][..]),
            StatusFilter::InstanceImpaired => ("instance-status.status", &["impaired"][..]),
        };
        let values = values.iter().map(ToString::to_string).collect();
        let filter = Filter::builder().name(name).set_values(Some(values));
        let call = self
            .ec2
            .describe_instance_status()
            .filters(filter.build())
            .max_results(1000);
        let pages = all_pages(|token| {
            let page = self.read(
                "ec2:DescribeInstanceStatus",
                Priority::Tidying,
                call.clone().set_next_token(token).send(),
            );
            async {
                page.await
                    .map(|page| (page.instance_statuses, page.next_token))
            }
        });
        Ok(pages.await?.into_iter().filter_map(status).collect())
    }
}
