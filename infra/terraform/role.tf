locals {
  issuer = replace(var.oidc_provider_arn, "/^.*:oidc-provider//", "")

  pod_identity_trust = {
    Sid       = "PodIdentity"
    Effect    = "Allow"
    Principal = { Service = "pods.eks.amazonaws.com" }
    Action    = ["sts:AssumeRole", "sts:TagSession"]
    Condition = {
      StringEquals = {
        "aws:RequestTag/kubernetes-namespace"       = var.namespace
        "aws:RequestTag/kubernetes-service-account" = var.service_account
      }
    }
  }

  irsa_trust = {
    Sid       = "Irsa"
    Effect    = "Allow"
    Principal = { Federated = var.oidc_provider_arn }
    Action    = "sts:AssumeRoleWithWebIdentity"
    Condition = {
      StringEquals = {
        "${local.issuer}:aud" = "sts.amazonaws.com"
        "${local.issuer}:sub" = "system:serviceaccount:${var.namespace}:${var.service_account}"
      }
    }
  }

  # Any region, because workload clusters need not share the queue's.
  arn = {
    for service in ["autoscaling", "ec2", "eks", "events"] :
    service => "arn:${local.partition}:${service}:*:${local.account}"
  }
  groups = "${local.arn.autoscaling}:autoScalingGroup:*:autoScalingGroupName/*"

  # Any partition, as in the template, which cannot put its own into each member of a list.
  buckets = [for name in var.ignition_buckets : "arn:*:s3:::${name}"]

  passes_roles = length(compact(var.pass_role_arns)) > 0

  # No fallback: a statement added to actions.json fails the plan until it has a scope here.
  resources = {
    ReadQueue          = aws_sqs_queue.events.arn
    DescribeFleet      = "*"
    OperateGroups      = [local.groups]
    DescribeNodeGroups = ["${local.arn.eks}:cluster/*", "${local.arn.eks}:nodegroup/*"]
    FindRules          = "*"
    DescribeRules      = ["${local.arn.events}:rule/*"]

    # A launch also names images, snapshots and subnets of other accounts, so a condition narrows it instead.
    LaunchFromTemplates = "*"
    TagAtLaunch = [
      for type in ["instance", "network-interface", "spot-instances-request", "volume"] :
      "${local.arn.ec2}:${type}/*"
    ]

    OwnGroups            = [local.groups]
    OwnLaunchTemplates   = ["${local.arn.ec2}:launch-template/*"]
    DescribeLaunchInputs = "*"
    TagResources = [
      for type in ["instance", "launch-template", "network-interface", "spot-instances-request", "volume"] :
      "${local.arn.ec2}:${type}/*"
    ]
    SetSecurityGroups = [
      "${local.arn.ec2}:instance/*",
      "${local.arn.ec2}:network-interface/*",
      # In a shared VPC, these can belong to another account.
      "arn:${local.partition}:ec2:*:*:security-group/*",
      "arn:${local.partition}:ec2:*:*:subnet/*",
    ]
    # Auto Scaling checks that whoever gives a group a template could launch it.
    UseLaunchTemplates    = "*"
    FindEksImages         = ["arn:${local.partition}:ssm:*:*:parameter/aws/service/eks/*"]
    CreateAutoScalingRole = ["arn:${local.partition}:iam::${local.account}:role/aws-service-role/autoscaling.amazonaws.com/*"]

    ProtectGroups = [local.groups]

    StoreIgnition = [for bucket in local.buckets : "${bucket}/machine-pool/*"]
    # Without this, S3 answers 403 and not 404 for a missing object.
    ListIgnitionBuckets = local.buckets

    AssumeRoles = var.assume_role_arns
    PassRoles   = var.pass_role_arns
  }

  conditions = {
    # Without ec2:IsLaunchTemplateResource, because the subnet comes from the group and not from its template.
    LaunchFromTemplates   = { ArnLike = { "ec2:LaunchTemplate" = "${local.arn.ec2}:launch-template/*" } }
    TagAtLaunch           = { StringEquals = { "ec2:CreateAction" = "RunInstances" } }
    CreateAutoScalingRole = { StringEquals = { "iam:AWSServiceName" = "autoscaling.amazonaws.com" } }
  }

  policies = {
    shared                = { wanted = true, statements = local.actions.shared }
    rollouts              = { wanted = var.rollouts, statements = local.actions.rollouts }
    full                  = { wanted = var.ownership == "Full", statements = local.actions.full }
    deletion              = { wanted = var.protect_deletion, statements = local.actions.deletion }
    ignition              = { wanted = length(local.buckets) > 0, statements = local.actions.ignition }
    optional-assume-roles = { wanted = length(var.assume_role_arns) > 0, statements = { AssumeRoles = local.actions.optional.AssumeRoles } }
    optional-pass-roles   = { wanted = local.passes_roles, statements = { PassRoles = local.actions.optional.PassRoles } }
  }
}

resource "aws_iam_role" "agent" {
  count = var.create_role ? 1 : 0

  # A prefix, because role names are global and the module may be used in several regions.
  name_prefix = "${substr(var.name, 0, 37)}-"
  description = "The poolwarden agent."
  tags        = var.tags

  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = concat(
      var.pod_identity ? [local.pod_identity_trust] : [],
      var.oidc_provider_arn != "" ? [local.irsa_trust] : [],
    )
  })

  lifecycle {
    precondition {
      condition     = var.pod_identity || var.oidc_provider_arn != ""
      error_message = "The role needs pod_identity or an oidc_provider_arn."
    }

    precondition {
      condition     = var.ownership != "Full" || local.passes_roles
      error_message = "With ownership = \"Full\", AWS needs iam:PassRole to create, update or refresh a group. Set pass_role_arns to the ARNs of the roles in the nodes' instance profiles."
    }

    precondition {
      condition     = !var.rollouts || local.passes_roles
      error_message = "With rollouts = true, AWS needs iam:PassRole to start an instance refresh. Set pass_role_arns to the ARNs of the roles in the nodes' instance profiles."
    }
  }
}

resource "aws_iam_role_policy" "agent" {
  for_each = { for name, policy in local.policies : name => policy.statements if var.create_role && policy.wanted }

  name = each.key
  role = aws_iam_role.agent[0].name

  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for sid, actions in each.value : merge(
        { Sid = sid, Effect = "Allow", Action = actions, Resource = local.resources[sid] },
        try({ Condition = local.conditions[sid] }, {}),
      )
    ]
  })
}
