//! The EC2 API, apart from launch templates. Each instance has one volume and one interface, named after it.

use serde_json::{Value, json};

use super::wire::{Refusal, Reply, list, refuse, tags, text, texts, unknown_action};
use super::world::{Instance, Place, Tags, World, iso};

pub fn tag_set(tags: &Tags) -> Value {
    tags.iter()
        .rev()
        .map(|(key, value)| json!({"key": key, "value": value}))
        .collect()
}

fn glob(pattern: &str, text: &str) -> bool {
    match pattern.as_bytes().first() {
        None => text.is_empty(),
        Some(b'*') => (0..=text.len()).any(|skip| {
            text.get(skip..)
                .is_some_and(|rest| glob(&pattern[1..], rest))
        }),
        Some(byte) => {
            text.as_bytes()
                .first()
                .is_some_and(|first| *byte == b'?' || first == byte)
                && pattern
                    .get(1..)
                    .zip(text.get(1..))
                    .is_some_and(|(pattern, text)| glob(pattern, text))
        }
    }
}

/// `values_of` gives an item's values for a filter's name.
pub(super) fn passes(params: &Value, values_of: impl Fn(&str) -> Vec<String>) -> bool {
    list(&params["Filter"]).iter().all(|filter| {
        let values = values_of(text(&filter["Name"]));
        list(&filter["Value"])
            .iter()
            .any(|pattern| values.iter().any(|value| glob(text(pattern), value)))
    })
}

fn groups(instance: &Instance) -> Value {
    instance
        .security_groups
        .iter()
        .rev()
        .map(|id| json!({"groupId": id}))
        .collect()
}

fn interface(instance: &Instance) -> Value {
    json!({"networkInterfaceId": instance.id.replacen('i', "eni", 1), "groupSet": groups(instance), "attachment": {"deviceIndex": 0, "instanceId": instance.id}})
}

fn describe(instance: &Instance) -> Value {
    let data = instance
        .template
        .as_ref()
        .map_or(&Value::Null, |(.., data)| data);
    let or = |value: &Value, default: &str| value.as_str().unwrap_or(default).to_owned();
    let (options, alive) = (&data["MetadataOptions"], instance.power != "terminated");
    json!({
        "instanceId": instance.id, "instanceState": {"name": instance.power}, "launchTime": iso(instance.launched),
        "imageId": or(&data["ImageId"], "ami-1"), "instanceType": or(&data["InstanceType"], "m5.large"), "keyName": data["KeyName"],
        "placement": {"availabilityZone": instance.zone}, "subnetId": alive.then_some("subnet-1"), "vpcId": alive.then_some("vpc-1"),
        "privateDnsName": if alive { instance.dns_name() } else { String::new() }, "privateIpAddress": alive.then_some(&instance.ip),
        "instanceLifecycle": instance.spot.then_some("spot"), "capacityReservationId": instance.capacity_reservation,
        "iamInstanceProfile": data["IamInstanceProfile"]["Name"].as_str().map(|name| json!({"arn": format!("arn:aws:iam::{}:instance-profile/{name}", instance.place.account)})),
        "metadataOptions": {
            "httpEndpoint": or(&options["HttpEndpoint"], "enabled"), "httpTokens": or(&options["HttpTokens"], "required"),
            "httpPutResponseHopLimit": or(&options["HttpPutResponseHopLimit"], "2"), "instanceMetadataTags": or(&options["InstanceMetadataTags"], "disabled"),
        },
        "groupSet": groups(instance), "tagSet": tag_set(&instance.tags), "networkInterfaceSet": [interface(instance)], "rootDeviceName": "/dev/xvda",
        "blockDeviceMapping": [{"deviceName": "/dev/xvda", "ebs": {"volumeId": instance.id.replacen('i', "vol", 1), "deleteOnTermination": true}}],
    })
}

impl World {
    pub(super) fn ec2(&mut self, place: &Place, action: &str, params: &Value) -> Reply {
        if list(&params["Filter"])
            .iter()
            .map(|filter| list(&filter["Value"]).len())
            .sum::<usize>()
            > 200
        {
            return Err(refuse(
                "FilterLimitExceeded",
                "The maximum number of filter values specified on a single call is 200",
            ));
        }
        match action {
            "DescribeInstances" => self.describe_instances(place, params),
            "DescribeInstanceStatus" => self.describe_statuses(place, params),
            "DescribeImages" => Ok(
                json!({"imagesSet": self.look_up("DescribeImages", &params["ImageId"], "imageId", params)}),
            ),
            "DescribeSubnets" => Ok(
                json!({"subnetSet": self.look_up("DescribeSubnets", &params["SubnetId"], "subnetId", params)}),
            ),
            "DescribeSecurityGroups" => Ok(
                json!({"securityGroupInfo": self.look_up("DescribeSecurityGroups", &params["GroupId"], "groupId", params)}),
            ),
            "DescribeInstanceTypes" => {
                let name = text(&params["InstanceType"][0]);
                let architecture = if name.contains("g.") {
                    "arm64"
                } else {
                    "x86_64"
                };
                Ok(
                    json!({"instanceTypeSet": [{"instanceType": name, "processorInfo": {"supportedArchitectures": [architecture]}}]}),
                )
            }
            "RunInstances" if params["DryRun"] == "true" => Err(Refusal {
                status: 412,
                ..refuse(
                    "DryRunOperation",
                    "Request would have succeeded, but DryRun flag is set.",
                )
            }),
            "TerminateInstances" => {
                for id in texts(&params["InstanceId"]) {
                    self.resource(place, &id)?;
                    self.set_power(&id, "shutting-down");
                }
                Ok(json!({}))
            }
            "ModifyNetworkInterfaceAttribute" => match texts(&params["SecurityGroupId"]) {
                groups if groups.is_empty() => Err(refuse(
                    "InvalidParameterCombination",
                    "No attributes specified.",
                )),
                groups => self
                    .resource(place, text(&params["NetworkInterfaceId"]))
                    .map(|instance| instance.security_groups = groups)
                    .map(|()| json!({"return": true})),
            },
            "CreateTags" | "DeleteTags" => self.tag(place, params, action == "DeleteTags"),
            _ if action.contains("LaunchTemplate") => self.launch_templates(place, action, params),
            _ => Err(unknown_action(action)),
        }
    }

    /// The instance that an instance, volume or interface id belongs to.
    fn resource(&mut self, place: &Place, id: &str) -> Result<&mut Instance, Refusal> {
        let instance = id
            .split_once('-')
            .and_then(|(_, tail)| self.instances.get_mut(&format!("i-{tail}")));
        instance
            .filter(|instance| instance.place == *place)
            .ok_or_else(|| {
                refuse(
                    "InvalidInstanceID.NotFound",
                    format!("The ID '{id}' does not exist"),
                )
            })
    }

    fn tag(&mut self, place: &Place, params: &Value, delete: bool) -> Reply {
        let given = tags(&params["Tag"]);
        if given.keys().any(|key| key.starts_with("aws:")) {
            return Err(refuse(
                "InvalidParameterValue",
                "Tag keys starting with 'aws:' are reserved for internal use",
            ));
        }
        for id in texts(&params["ResourceId"]) {
            let held = match self.templates.iter().position(|template| template.id == id) {
                Some(index) => &mut self.templates[index].tags,
                None if id.starts_with("vol-") => &mut self.resource(place, &id)?.volume_tags,
                None => &mut self.resource(place, &id)?.tags,
            };
            let mut changed = held.clone();
            if delete {
                // With a value, a tag is deleted only if it has that value.
                changed.retain(|key, value| {
                    !list(&params["Tag"]).iter().any(|tag| {
                        tag["Key"] == **key
                            && tag["Value"].as_str().is_none_or(|named| named == value)
                    })
                });
            } else {
                changed.extend(given.clone());
            }
            if changed
                .keys()
                .filter(|key| !key.starts_with("aws:"))
                .count()
                > 50
            {
                return Err(refuse(
                    "TagLimitExceeded",
                    "The maximum number of Tags for a resource has been reached.",
                ));
            }
            *held = changed;
        }
        Ok(json!({"return": true}))
    }

    fn describe_instances(&self, place: &Place, params: &Value) -> Reply {
        let visible = |instance: &&Instance| {
            instance.place == *place && instance.launched + self.ec2_lag <= self.now
        };
        let ids = texts(&params["InstanceId"]);
        if !ids.is_empty() && !params["MaxResults"].is_null() {
            return Err(refuse(
                "InvalidParameterCombination",
                "The parameter instancesSet cannot be used with the parameter maxResults",
            ));
        }
        if let Some(id) = ids
            .iter()
            .find(|id| self.instances.get(*id).filter(visible).is_none())
        {
            return Err(refuse(
                "InvalidInstanceID.NotFound",
                format!("The instance ID '{id}' does not exist"),
            ));
        }
        let by_filter = list(&params["Filter"])
            .iter()
            .find(|filter| filter["Name"] == "instance-id")
            .map(|filter| texts(&filter["Value"]));
        let named = by_filter.or((!ids.is_empty()).then_some(ids));
        if let Some(zone) = &self.zone_outage
            && named.as_ref().is_none_or(|ids| {
                ids.iter().any(|id| {
                    self.instances
                        .get(id)
                        .is_some_and(|instance| instance.zone == *zone)
                })
            })
        {
            return Err(Refusal {
                status: 503,
                ..refuse("Unavailable", "The service is unavailable.")
            });
        }
        let candidates: Vec<&Instance> = match named {
            Some(ids) => ids.iter().filter_map(|id| self.instances.get(id)).collect(),
            None => self.instances.values().collect(),
        };
        let matching = candidates.into_iter().filter(visible).filter(|instance| {
            passes(params, |name| match name {
                "instance-id" => vec![instance.id.clone()],
                "instance-state-name" => vec![instance.power.into()],
                "tag-key" => instance.tags.keys().cloned().collect(),
                _ => name
                    .strip_prefix("tag:")
                    .and_then(|key| instance.tags.get(key))
                    .cloned()
                    .into_iter()
                    .collect(),
            })
        });
        let (page, next) = self.page(matching.collect(), params, "MaxResults", 1000, 1000)?;
        let reservations: Vec<Value> = page
            .iter()
            .map(|instance| json!({"ownerId": place.account, "instancesSet": [describe(instance)]}))
            .collect();
        Ok(json!({"reservationSet": reservations, "nextToken": next}))
    }

    /// A filter named `group-name` reads the field `groupName`.
    fn look_up(&self, action: &str, ids: &Value, id_field: &str, params: &Value) -> Vec<Value> {
        let values_of = |item: &Value, name: &str| match name.strip_prefix("tag:") {
            Some(key) => list(&item["tagSet"])
                .iter()
                .filter(|tag| tag["key"] == key)
                .map(|tag| text(&tag["value"]).to_owned())
                .collect(),
            None => {
                let field = name.replace('-', "");
                let named = |key: &&String| {
                    [field.clone(), format!("image{field}")]
                        .iter()
                        .any(|field| key.eq_ignore_ascii_case(field))
                };
                item.as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(key, _)| named(key))
                    .map(|(_, value)| text(value).to_owned())
                    .collect()
            }
        };
        let items = self
            .catalogue
            .get(action)
            .into_iter()
            .flatten()
            .filter(|item| ids.is_null() || list(ids).contains(&item[id_field]));
        // A deprecated image is found only by its id, or on request.
        let shows_deprecated = !ids.is_null() || params["IncludeDeprecated"] == "true";
        let items = items.filter(|item| shows_deprecated || item["deprecationTime"].is_null());
        items
            .filter(|item| passes(params, |name| values_of(item, name)))
            .cloned()
            .collect()
    }
}
