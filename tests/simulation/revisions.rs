//! The images of a seed, good and bad, and the people who set and revert them.

use std::collections::BTreeMap;

use poolwarden::internals::names;
use serde_json::{Value, json};

use crate::fleet::Fleet;
use crate::scenario::Sim;
use crate::store::text;

/// What is wrong with a bad image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    NeverJoins,
    KeepsTaint,
    CannotLaunch,
    /// Its Nodes are usable, and no pod on them is ever Ready.
    BreaksPods,
}

#[derive(Debug, Default)]
pub struct Revisions {
    /// The policies have the strategy Retire.
    pub retires: bool,
    /// The seed is about rollouts: its storm is long, and has little else.
    pub is_the_story: bool,
    pub flaws: BTreeMap<String, Flaw>,
    /// Every image so far, with the time at which it was set, on AWS's clock.
    pub history: Vec<(String, i64)>,
    /// When a restart was last asked for.
    pub restarted_at: Option<i64>,
    /// By pool under Shared: the last outdated version that was stored when the image last changed.
    pub noted: BTreeMap<&'static str, Value>,
    /// By pool under Shared: when a change last came before the one before it had been stored.
    pub overtaken_at: BTreeMap<&'static str, i64>,
}

impl Sim {
    /// The groups that get each new image.
    pub fn rolled_groups(&self) -> &'static [&'static str] {
        match self.fleet {
            Fleet::TwoPools | Fleet::WarmPool | Fleet::Standalone if self.revisions.retires => {
                &["web", "batch"]
            }
            Fleet::Standalone => &[],
            _ => &["web"],
        }
    }

    pub fn image_of(&self, id: &str) -> Option<&str> {
        let (.., data) = self.aws.instances.get(id)?.template.as_ref()?;
        Some(text(&data["ImageId"]))
    }

    pub fn flaw(&self) -> Option<Flaw> {
        self.revisions.flaws.get(&self.image).copied()
    }

    pub fn flaw_of(&self, id: &str) -> Option<Flaw> {
        self.revisions.flaws.get(self.image_of(id)?).copied()
    }

    pub fn follow_launches(&mut self) {
        if self.revisions.is_the_story {
            let mut images = self
                .aws
                .templates
                .iter()
                .map(|template| text(&template.latest().1.data["ImageId"]));
            self.aws.launches_fail =
                images.any(|image| self.revisions.flaws.get(image) == Some(&Flaw::CannotLaunch));
        }
    }

    pub fn new_image(&mut self, flaw: Option<Flaw>) {
        let image = format!("ami-{}", self.changes + 1);
        if self.set_image(&image) {
            self.revisions.flaws.extend(flaw.map(|flaw| (image, flaw)));
            self.tell(format_args!("{} has the flaw {flaw:?}", self.image));
        }
    }

    pub fn bad_image(&mut self) {
        let flaws = [
            Flaw::NeverJoins,
            Flaw::KeepsTaint,
            Flaw::CannotLaunch,
            Flaw::BreaksPods,
            Flaw::BreaksPods,
        ];
        // Only Retire looks at pods. That flaw comes twice, because it shows only if the canary has some.
        let flaw = self
            .random
            .choice(&flaws[..if self.revisions.retires { 5 } else { 3 }]);
        self.new_image(flaw.copied());
    }

    /// To the last good image before this one.
    pub fn revert(&mut self) {
        let mut earlier = self
            .revisions
            .history
            .iter()
            .rev()
            .map(|(image, _)| image.clone());
        let good =
            earlier.find(|image| *image != self.image && !self.revisions.flaws.contains_key(image));
        if let Some(image) = good
            && self.set_image(&image)
        {
            self.count("reverts");
        }
    }

    /// Under Shared, CAPA writes the version, and half the time loses the refresh. It would first cancel a running one.
    fn set_image(&mut self, image: &str) -> bool {
        if !self.full
            && self
                .aws
                .group("web")
                .refreshes
                .iter()
                .any(|refresh| refresh.is_active())
        {
            return false;
        }
        self.begin_try(image);
        self.changes += 1;
        self.image = image.to_owned();
        self.revisions
            .history
            .push((image.to_owned(), self.aws.now));
        for group in self.rolled_groups() {
            let mut patch = json!({"spec": {"awsLaunchTemplate": {"ami": {"id": image}}}});
            if !self.is_full(group) {
                self.note_overtaken(group);
                patch["status"] = json!({"launchTemplateVersion": self.add_version(group)});
            }
            if self.fleet != Fleet::Standalone {
                self.kube.patch("awsmachinepools", group, &patch).unwrap();
            }
        }
        if !self.full && !self.revisions.retires && self.random.bool() {
            self.aws.call(
                "autoscaling",
                "StartInstanceRefresh",
                json!({"AutoScalingGroupName": "web"}),
            );
        }
        true
    }

    fn note_overtaken(&mut self, group: &'static str) {
        let Some(pool) = self.kube.get("awsmachinepools", group) else {
            return;
        };
        let state = text(&pool["metadata"]["annotations"][names::ROLLOUT_STATE]);
        let outdated = serde_json::from_str::<Value>(state).unwrap_or_default()["outdated"].take();
        if self.revisions.noted.insert(group, outdated.clone()) == Some(outdated) {
            self.revisions.overtaken_at.insert(group, self.aws.now);
        }
    }

    /// CAPA keeps only the default version and the two newest.
    pub fn add_version(&mut self, group: &str) -> Value {
        if self.fleet != Fleet::Standalone && self.revisions.retires {
            let template = self.aws.template(group);
            let latest = template.latest().0;
            template
                .versions
                .retain(|number, _| [1, latest].contains(number));
        }
        let data = self.capa_data(group);
        let made = self.aws.call("ec2", "CreateLaunchTemplateVersion", data);
        made["launchTemplateVersion"]["versionNumber"]
            .to_string()
            .into()
    }

    pub fn new_join_token(&mut self) {
        let token = format!("{:08}", self.random.u32(..99_999_999));
        if self.fleet != Fleet::Standalone {
            self.kube
                .patch("secrets", "bootstrap", &json!({"data": {"value": token}}))
                .unwrap();
        }
        for group in self.rolled_groups() {
            if self.revisions.retires && !self.is_full(group) {
                self.add_version(group);
            }
        }
    }

    pub fn restart(&mut self) {
        self.begin_try(&self.image.clone());
        self.changes += 1;
        self.revisions.restarted_at = Some(self.aws.now);
        let patch =
            json!({"metadata": {"annotations": {names::RESTARTED_AT: self.aws.now.to_string()}}});
        let plural = if self.fleet == Fleet::Standalone {
            "poolpolicies"
        } else {
            "machinepools"
        };
        for group in self.rolled_groups() {
            self.kube.patch(plural, group, &patch).unwrap();
        }
    }
}
