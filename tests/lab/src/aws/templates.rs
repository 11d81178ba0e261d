//! EC2 launch templates.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::ec2::tag_set;
use super::wire::{
    Refusal, Reply, invalid, list, number, refuse, tags, text, texts, unknown_action,
};
use super::world::{Group, Place, Template, TemplateVersion, World, iso};

const MOST_VERSIONS: usize = 10_000;
const PLAIN: &str = "/LaunchTemplate";
const MIXED: &str = "/LaunchTemplate/LaunchTemplateSpecification";

pub fn reference(group: &Group) -> Option<&Value> {
    group
        .settings
        .get(&PLAIN[1..])
        .or_else(|| group.settings.get("MixedInstancesPolicy")?.pointer(MIXED))
}

/// EC2 answers with other element names than it takes, and in no fixed order.
fn as_response(request: &Value) -> Value {
    match request {
        Value::Object(fields) => {
            let rename = |name: &String| {
                let set = [
                    "BlockDeviceMapping",
                    "TagSpecification",
                    "Tag",
                    "SecurityGroupId",
                    "NetworkInterface",
                ]
                .contains(&name.as_str());
                format!(
                    "{}{}{}",
                    name[..1].to_lowercase(),
                    &name[1..],
                    if set { "Set" } else { "" }
                )
            };
            fields
                .iter()
                .map(|(name, value)| (rename(name), as_response(value)))
                .collect()
        }
        Value::Array(items) => items.iter().rev().map(as_response).collect(),
        other => other.clone(),
    }
}

impl Template {
    pub fn latest(&self) -> (usize, &TemplateVersion) {
        self.versions
            .last_key_value()
            .map(|(number, version)| (*number, version))
            .expect("the default version cannot be deleted")
    }

    fn resolve(&self, version: &str) -> Option<usize> {
        match version {
            "$Latest" => Some(self.latest().0),
            "$Default" | "" => Some(1),
            number => number
                .parse()
                .ok()
                .filter(|number| self.versions.contains_key(number)),
        }
    }

    fn summary(&self) -> Value {
        json!({"launchTemplateId": self.id, "launchTemplateName": self.name, "defaultVersionNumber": 1, "latestVersionNumber": self.latest().0, "tagSet": tag_set(&self.tags)})
    }

    fn describe(&self, number: usize) -> Value {
        let version = &self.versions[&number];
        json!({
            "launchTemplateId": self.id, "launchTemplateName": self.name, "versionNumber": number, "defaultVersion": number == 1,
            "versionDescription": version.description, "createTime": iso(version.created), "launchTemplateData": as_response(&version.data),
        })
    }

    fn add_version(&mut self, params: &Value, now: i64) -> Result<usize, Refusal> {
        let source = params["SourceVersion"]
            .as_str()
            .and_then(|version| self.resolve(version));
        let mut data = source.map_or(json!({}), |number| self.versions[&number].data.clone());
        if let Some(given) = params["LaunchTemplateData"].as_object() {
            for (name, value) in given {
                data[name] = value.clone();
            }
        }
        let client_token = params["ClientToken"].as_str().map(str::to_owned);
        if let Some((number, same)) = self
            .versions
            .iter()
            .find(|(_, version)| client_token.is_some() && version.client_token == client_token)
        {
            return if same.data == data {
                Ok(*number)
            } else {
                Err(refuse(
                    "IdempotentParameterMismatch",
                    "The client token was used with other parameters",
                ))
            };
        }
        if STANDARD
            .decode(text(&data["UserData"]))
            .map_err(|_| {
                refuse(
                    "InvalidUserData.Malformed",
                    "Invalid BASE64 encoding of user data.",
                )
            })?
            .len()
            > 16_384
        {
            return Err(refuse(
                "InvalidUserData.Malformed",
                "User data is limited to 16384 bytes.",
            ));
        }
        if self.versions.len() >= MOST_VERSIONS {
            return Err(refuse(
                "VersionLimitExceeded",
                "You have exceeded the limit of versions for this launch template",
            ));
        }
        self.last_number += 1;
        self.versions.insert(
            self.last_number,
            TemplateVersion {
                data,
                description: params["VersionDescription"].as_str().map(str::to_owned),
                created: now,
                client_token,
            },
        );
        Ok(self.last_number)
    }
}

impl World {
    pub fn template(&mut self, name: &str) -> &mut Template {
        self.templates
            .iter_mut()
            .find(|template| template.name == name)
            .unwrap_or_else(|| panic!("no launch template {name}"))
    }

    fn find_template(&self, place: &Place, params: &Value) -> Result<usize, Refusal> {
        let (id, name) = (
            params["LaunchTemplateId"].as_str(),
            text(&params["LaunchTemplateName"]),
        );
        let found = self.templates.iter().position(|template| {
            template.place == *place && id.map_or(template.name == name, |id| template.id == id)
        });
        let code = if id.is_some() {
            "InvalidLaunchTemplateId.NotFound"
        } else {
            "InvalidLaunchTemplateName.NotFoundException"
        };
        found.ok_or_else(|| refuse(code, "The specified launch template does not exist."))
    }

    /// A group holds its template by id, so a new template of the same name is not the group's.
    pub(super) fn bind_template(&self, group: &mut Group) -> Result<(), Refusal> {
        let place = group.place.clone();
        for (name, setting) in &mut group.settings {
            let Some(reference) = (if name == &PLAIN[1..] {
                Some(setting)
            } else {
                setting.pointer_mut(MIXED)
            }) else {
                continue;
            };
            let template = &self.templates[self
                .find_template(&place, reference)
                .map_err(|refusal| invalid(refusal.message))?];
            (
                reference["LaunchTemplateId"],
                reference["LaunchTemplateName"],
            ) = (template.id.as_str().into(), template.name.as_str().into());
        }
        Ok(())
    }

    pub(super) fn template_of(&self, group: &Group) -> Option<(String, usize, Value)> {
        let reference = reference(group)?;
        let template = &self.templates[self.find_template(&group.place, reference).ok()?];
        let number = template.resolve(text(&reference["Version"]))?;
        Some((
            template.id.clone(),
            number,
            template.versions[&number].data.clone(),
        ))
    }

    pub(super) fn launch_templates(
        &mut self,
        place: &Place,
        action: &str,
        params: &Value,
    ) -> Reply {
        if action == "CreateLaunchTemplate" {
            if self.find_template(place, params).is_ok() {
                return Err(refuse(
                    "InvalidLaunchTemplateName.AlreadyExistsException",
                    "Launch template name already in use.",
                ));
            }
            let (name, tags) = (
                text(&params["LaunchTemplateName"]).into(),
                tags(&params["TagSpecification"][0]["Tag"]),
            );
            let mut template = Template {
                place: place.clone(),
                id: self.id("lt"),
                name,
                tags,
                ..Template::default()
            };
            template.add_version(params, self.now)?;
            let summary = template.summary();
            self.templates.push(template);
            return Ok(json!({"launchTemplate": summary}));
        }
        if action == "DescribeLaunchTemplates" {
            let named = list(&params["LaunchTemplateName"])
                .iter()
                .map(|name| self.find_template(place, &json!({"LaunchTemplateName": name})));
            let found: Result<Vec<Value>, Refusal> = named
                .map(|index| Ok(self.templates[index?].summary()))
                .collect();
            return Ok(json!({"launchTemplates": found?}));
        }
        let (index, now) = (self.find_template(place, params)?, self.now);
        let template = &mut self.templates[index];
        let named = texts(&params["LaunchTemplateVersion"]);
        if named.len() > 200 {
            return Err(refuse(
                "InvalidParameterValue",
                "At most 200 versions per call",
            ));
        }
        match action {
            "CreateLaunchTemplateVersion" => template
                .add_version(params, now)
                .map(|number| json!({"launchTemplateVersion": template.describe(number)})),
            "DeleteLaunchTemplate" => {
                Ok(json!({"launchTemplate": self.templates.remove(index).summary()}))
            }
            "DeleteLaunchTemplateVersions" => {
                let numbers = named
                    .iter()
                    .filter_map(|version| version.parse::<usize>().ok());
                let (deleted, kept): (Vec<_>, Vec<_>) = numbers
                    .partition(|number| *number != 1 && template.versions.remove(number).is_some());
                let entries = |numbers: Vec<usize>| {
                    numbers
                        .iter()
                        .map(|number| json!({"versionNumber": number}))
                        .collect::<Vec<_>>()
                };
                Ok(
                    json!({"successfullyDeletedLaunchTemplateVersionSet": entries(deleted), "unsuccessfullyDeletedLaunchTemplateVersionSet": entries(kept)}),
                )
            }
            "DescribeLaunchTemplateVersions" => {
                let template = &self.templates[index];
                let missing = || {
                    refuse(
                        "InvalidLaunchTemplateId.VersionNotFound",
                        "Could not find the specified version",
                    )
                };
                let mut numbers = named
                    .iter()
                    .map(|version| template.resolve(version).ok_or_else(missing))
                    .collect::<Result<Vec<_>, _>>()?;
                if named.is_empty() {
                    let bound = |name: &str| number(&params[name]).map(|number| number as usize);
                    numbers.extend(template.versions.keys().rev().filter(|number| {
                        (bound("MinVersion").unwrap_or(0)
                            ..=bound("MaxVersion").unwrap_or(usize::MAX))
                            .contains(number)
                    }));
                }
                let (page, next) = self.page(numbers, params, "MaxResults", 200, 200)?;
                Ok(
                    json!({"launchTemplateVersionSet": page.into_iter().map(|number| template.describe(number)).collect::<Vec<_>>(), "nextToken": next}),
                )
            }
            _ => Err(unknown_action(action)),
        }
    }
}
