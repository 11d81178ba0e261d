"""What the template and the module grant and refuse, for the same settings. infra/check runs it with the path of tofu.

The module is planned with a mock provider. Nothing offline runs a template's Rules, so `evaluate` stands in for CloudFormation.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import yaml

INFRA = Path(__file__).resolve().parent.parent
TEMPLATE = yaml.safe_load((INFRA / "cloudformation.yaml").read_text())
ACTIONS = json.loads((INFRA / "terraform/actions.json").read_text())

# Not the usual partition, so that a hard-coded one shows.
PARTITION, REGION, ACCOUNT = "aws-cn", "cn-north-1", "123456789012"
QUEUE = f"arn:{PARTITION}:sqs:{REGION}:{ACCOUNT}:poolwarden"
ROLES = [f"arn:{PARTITION}:iam::{ACCOUNT}:role/{name}" for name in ("nodes", "gpu-nodes")]
BUCKETS = ["flatcar.example", "cluster-api-provider-aws-*"]

# By the module's names. The template's are the same words in CamelCase.
CASES = {
    "default": {},
    "roles": {"pass_role_arns": ROLES},
    "rollouts": {"rollouts": True, "pass_role_arns": ROLES},
    "rollouts_without_roles": {"rollouts": True},
    "rollouts_with_blank_roles": {"rollouts": True, "pass_role_arns": ["", ""]},
    "full": {"ownership": "Full", "pass_role_arns": ROLES},
    "full_without_roles": {"ownership": "Full"},
    "full_with_blank_roles": {"ownership": "Full", "pass_role_arns": ["", ""]},
    "deletion": {"protect_deletion": True},
    "one_bucket": {"ownership": "Full", "pass_role_arns": ROLES, "ignition_buckets": BUCKETS[:1]},
    "two_buckets": {"ownership": "Full", "pass_role_arns": ROLES, "ignition_buckets": BUCKETS},
    "bucket_by_arn": {"ignition_buckets": [f"arn:{PARTITION}:s3:::flatcar"]},
    "bucket_with_path": {"ignition_buckets": [BUCKETS[0], "flatcar/control-plane"]},
    "bucket_without_name": {"ignition_buckets": [BUCKETS[0], ""]},
    "everything": {
        "ownership": "Full",
        "rollouts": True,
        "protect_deletion": True,
        "ignition_buckets": BUCKETS,
        "pass_role_arns": ROLES,
        "assume_role_arns": ROLES[:1],
    },
    "no_role": {"create_role": False, "ownership": "Full", "rollouts": True, "protect_deletion": True, "ignition_buckets": BUCKETS},
}

MOCK = f"""
mock_provider "aws" {{
  mock_data "aws_caller_identity" {{ defaults = {{ account_id = "{ACCOUNT}" }} }}
  mock_data "aws_partition" {{ defaults = {{ partition = "{PARTITION}" }} }}
  mock_data "aws_region" {{ defaults = {{ region = "{REGION}" }} }}
  mock_resource "aws_sqs_queue" {{ defaults = {{ arn = "{QUEUE}" }} }}
}}
"""


class Outcome:
    """The messages that refuse some settings, or else the role's statements by policy and Sid."""

    def __init__(self):
        self.refusals = []
        self.policies = {}

    def add(self, name, document):
        self.policies[name] = {statement["Sid"]: statement for statement in document["Statement"]}


def camel(name):
    return name.title().replace("_", "")


def evaluate(node, values):
    if isinstance(node, list):
        return [evaluate(item, values) for item in node]
    if not isinstance(node, dict):
        return node
    (name, argument), *others = node.items()
    if others or not (name in ("Ref", "Condition") or name.startswith("Fn::")):
        return {key: evaluate(value, values) for key, value in node.items()}
    match name, evaluate(argument, values):
        case "Ref", parameter:
            return values[parameter]
        case "Condition", condition:
            return evaluate(TEMPLATE["Conditions"][condition], values)
        case "Fn::GetAtt", ["Queue", "Arn"]:
            return QUEUE
        case "Fn::Sub", str(text):
            return re.sub(r"\$\{(.+?)\}", lambda found: values[found[1]], text)
        case "Fn::Sub", [str(text), dict(variables)]:
            return evaluate({"Fn::Sub": text}, values | variables)
        case "Fn::Split", [separator, str(text)]:
            return text.split(separator)
        case "Fn::Join", [separator, list(parts)]:
            return separator.join(parts)
        case "Fn::Equals", [str(left), str(right)]:
            return left == right
        case "Fn::Contains", [list(members), str(value)]:
            return value in members
        case "Fn::EachMemberEquals", [list(members), str(value)]:
            return all(member == value for member in members)
        case "Fn::Not", [bool(value)]:
            return not value
        case "Fn::And", list(terms):
            return all(terms)
        case "Fn::Or", list(terms):
            return any(terms)
    raise NotImplementedError(node)


def make_stack(settings):
    values = {"AWS::Partition": PARTITION, "AWS::Region": REGION, "AWS::AccountId": ACCOUNT}
    outcome = Outcome()
    given = {camel(name): value for name, value in settings.items()}
    for name, parameter in TEMPLATE["Parameters"].items():
        value = given.get(name, parameter["Default"])
        if isinstance(value, bool):
            value = str(value).lower()
        if parameter["Type"] == "CommaDelimitedList" and isinstance(value, str):
            value = value.split(",")
        values[name] = value
        members = value if isinstance(value, list) else [value]
        if not all(re.fullmatch(parameter.get("AllowedPattern", ".*"), member) for member in members):
            outcome.refusals.append(f"Parameter {name} {parameter.get('ConstraintDescription')}")

    for rule in TEMPLATE["Rules"].values():
        if evaluate(rule.get("RuleCondition", True), values):
            failed = [check for check in rule["Assertions"] if not evaluate(check["Assert"], values)]
            outcome.refusals += [check["AssertDescription"] for check in failed]
    if outcome.refusals:
        return outcome
    for resource in TEMPLATE["Resources"].values():
        if resource["Type"] == "AWS::IAM::Policy" and evaluate({"Condition": resource["Condition"]}, values):
            policy = resource["Properties"]
            outcome.add(policy["PolicyName"], evaluate(policy["PolicyDocument"], values))
    return outcome


def plan_module(tofu):
    """Plans every case. Each has its own file, because an error skips the rest of a file."""
    with tempfile.TemporaryDirectory() as scratch:
        module = Path(shutil.copytree(INFRA / "terraform", f"{scratch}/module"))
        for case, settings in CASES.items():
            variables = "\n".join(f"{name} = {json.dumps(value)}" for name, value in settings.items())
            run = f'run "plan" {{\ncommand = plan\nvariables {{\n{variables}\n}}\n}}\n'
            (module / f"{case}.tftest.hcl").write_text(MOCK + run)
        # Its exit status says nothing here, because some cases must fail.
        report = subprocess.run([tofu, "test", "-json", "-verbose"], cwd=module, capture_output=True, text=True, check=False)

    outcomes = {}
    for line in report.stdout.splitlines():
        event = json.loads(line)
        case = event.get("@testfile", "").removesuffix(".tftest.hcl")
        if event["type"] == "diagnostic" and event["diagnostic"]["severity"] == "error":
            if event["diagnostic"]["summary"] not in ("Resource precondition failed", "Invalid value for variable"):
                raise AssertionError(f"tofu test: {case}: {event['diagnostic']}")
            outcomes.setdefault(case, Outcome()).refusals.append(event["diagnostic"]["detail"])
        elif event["type"] == "test_plan":
            outcome = outcomes.setdefault(case, Outcome())
            for resource in event["test_plan"]["resource_changes"]:
                if resource["type"] == "aws_iam_role_policy":
                    policy = resource["change"]["after"]
                    outcome.add(policy["name"], json.loads(policy["policy"]))
    if outcomes.keys() != CASES.keys():
        raise AssertionError(f"tofu test did not plan {CASES.keys() - outcomes.keys()}: {report.stderr}")
    return outcomes


class Promises:
    """What both forms must do. A subclass gives `outcomes`, and `spell` for the name of a setting."""

    def granted(self, case):
        self.assertEqual(self.outcomes[case].refusals, [])
        return self.outcomes[case].policies

    def assert_refused(self, case, cause):
        refusals = self.outcomes[case].refusals
        self.assertEqual(len(refusals), 1, case)
        self.assertIn(self.spell(cause), refusals[0])
        self.assertIn(f"Set {self.spell('pass_role_arns')} to", refusals[0])

    def test_the_default_can_launch_nothing(self):
        policies = self.granted("default")
        self.assertEqual(policies.keys(), {"shared"})
        actions = {action for statement in policies["shared"].values() for action in statement["Action"]}
        self.assertFalse(actions & {"ec2:RunInstances", "ec2:CreateTags", "iam:PassRole"})

    def test_the_default_can_follow_a_replacement_and_stop_a_refresh(self):
        statements = self.granted("default")["shared"].values()
        scopes = {action: statement["Resource"] for statement in statements for action in statement["Action"]}
        for read in ("DescribeAutoScalingGroups", "DescribeScalingActivities", "DescribeInstanceRefreshes"):
            self.assertEqual(scopes[f"autoscaling:{read}"], "*")
        self.assertEqual(scopes["autoscaling:CancelInstanceRefresh"], scopes["autoscaling:StartInstanceRefresh"])

    def test_the_default_can_retire_and_repair(self):
        statements = self.granted("default")["shared"].values()
        scopes = {action: statement["Resource"] for statement in statements for action in statement["Action"]}
        for read in ("ec2:DescribeInstanceStatus", "ec2:DescribeLaunchTemplateVersions", "autoscaling:DescribeLifecycleHooks"):
            self.assertEqual(scopes[read], "*")
        for write in ("TerminateInstanceInAutoScalingGroup", "RecordLifecycleActionHeartbeat"):
            self.assertEqual(scopes[f"autoscaling:{write}"], scopes["autoscaling:CompleteLifecycleAction"])
        self.assertIn(f"arn:{PARTITION}:eks:*:{ACCOUNT}:nodegroup/*", scopes["eks:DescribeNodegroup"])

    def test_the_default_only_reads_load_balancers(self):
        statements = self.granted("default")["shared"].values()
        scopes = {action: statement["Resource"] for statement in statements for action in statement["Action"]}
        self.assertEqual(
            {action: scope for action, scope in scopes.items() if action.startswith("elasticloadbalancing:")},
            {"elasticloadbalancing:DescribeTargetGroups": "*", "elasticloadbalancing:DescribeTargetHealth": "*"},
        )

    def test_roles_alone_do_not_turn_rollouts_on(self):
        self.assertEqual(self.granted("roles").keys(), {"shared", "optional-pass-roles"})

    def test_rollouts_launch_only_from_a_template_and_tag_only_at_launch(self):
        policies = self.granted("rollouts")
        self.assertEqual(policies.keys(), {"shared", "rollouts", "optional-pass-roles"})
        ec2 = f"arn:{PARTITION}:ec2:*:{ACCOUNT}"
        tagged = [f"{ec2}:{kind}/*" for kind in ("instance", "network-interface", "spot-instances-request", "volume")]
        self.assertEqual(
            [(statement["Action"], statement["Resource"], statement["Condition"]) for statement in policies["rollouts"].values()],
            [
                (["ec2:RunInstances"], "*", {"ArnLike": {"ec2:LaunchTemplate": f"{ec2}:launch-template/*"}}),
                (["ec2:CreateTags"], tagged, {"StringEquals": {"ec2:CreateAction": "RunInstances"}}),
            ],
        )

    def test_only_the_given_roles_are_passed(self):
        for case in ("rollouts", "full"):
            statements = [statement for policy in self.granted(case).values() for statement in policy.values()]
            self.assertEqual([each["Resource"] for each in statements if "iam:PassRole" in each["Action"]], [ROLES])

    def test_rollouts_need_roles(self):
        self.assert_refused("rollouts_without_roles", "rollouts")
        self.assert_refused("rollouts_with_blank_roles", "rollouts")

    def test_full_needs_roles(self):
        self.assert_refused("full_without_roles", "ownership")
        self.assert_refused("full_with_blank_roles", "ownership")

    def test_full_does_not_need_rollouts(self):
        self.assertEqual(self.granted("full").keys(), {"shared", "full", "optional-pass-roles"})

    def test_deletion_only_updates_and_resumes_the_accounts_groups(self):
        policies = self.granted("deletion")
        self.assertEqual(policies.keys(), {"shared", "deletion"})
        groups = policies["shared"]["OperateGroups"]["Resource"]
        self.assertEqual(
            [(statement["Action"], statement["Resource"]) for statement in policies["deletion"].values()],
            [(["autoscaling:UpdateAutoScalingGroup", "autoscaling:ResumeProcesses"], groups)],
        )

    def test_full_does_not_need_deletion(self):
        needed = self.granted("deletion")["deletion"]["ProtectGroups"]
        owned = self.granted("full")["full"]["OwnGroups"]
        self.assertLessEqual(set(needed["Action"]), set(owned["Action"]))
        self.assertEqual(needed["Resource"], owned["Resource"])

    def test_ignition_reaches_only_the_pools_objects_in_the_given_buckets(self):
        for case in ("one_bucket", "two_buckets"):
            policies = self.granted(case)
            self.assertEqual(policies.keys(), {"shared", "full", "ignition", "optional-pass-roles"})
            buckets = [f"arn:*:s3:::{name}" for name in CASES[case]["ignition_buckets"]]
            self.assertCountEqual(
                [(statement["Action"], statement["Resource"]) for statement in policies["ignition"].values()],
                [
                    (["s3:PutObject", "s3:GetObject", "s3:DeleteObject"], [f"{bucket}/machine-pool/*" for bucket in buckets]),
                    (["s3:ListBucket"], buckets),
                ],
            )

    def test_buckets_are_given_by_name(self):
        for case in ("bucket_by_arn", "bucket_with_path", "bucket_without_name"):
            refusals = self.outcomes[case].refusals
            self.assertEqual(len(refusals), 1, case)
            self.assertIn(self.spell("ignition_buckets"), refusals[0])

    def test_nothing_is_asked_for_when_no_role_is_made(self):
        self.assertEqual(self.granted("no_role"), {})

    def test_every_part_of_actions_json_is_granted(self):
        parts = {}
        for name, policy in self.granted("everything").items():
            parts.setdefault(name.split("-")[0], {}).update({sid: each["Action"] for sid, each in policy.items()})
        self.assertEqual(parts, ACTIONS)


class CloudFormation(Promises, unittest.TestCase):
    spell = staticmethod(camel)

    @classmethod
    def setUpClass(cls):
        cls.outcomes = {case: make_stack(settings) for case, settings in CASES.items()}


class Terraform(Promises, unittest.TestCase):
    spell = staticmethod(str)
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        cls.outcomes = plan_module(sys.argv[1])

    def test_the_template_grants_the_same(self):
        for case, settings in CASES.items():
            with self.subTest(case):
                self.assertEqual(self.outcomes[case].policies, make_stack(settings).policies)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
