# Intrinsic functions are in long form so that any YAML parser can read this file.
AWSTemplateFormatVersion: "2010-09-09"
Description: The event queue, EventBridge rules and IAM role for poolwarden.

Parameters:
  Name:
    Type: String
    Default: poolwarden
    Description: Name of the queue, and prefix of the dead-letter queue and the rules.
    AllowedPattern: "[A-Za-z0-9_-]{1,48}"
    ConstraintDescription: must be 1 to 48 letters, digits, hyphens or underscores
  CreateRole:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether to make the agent's role.
  Ownership:
    Type: String
    Default: Shared
    AllowedValues: [Shared, Full]
    Description: Full adds the rights to manage groups and launch templates. It needs the nodes' roles in PassRoleArns.
  Rollouts:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether to add the rights that starting an instance refresh takes under Shared. It needs the nodes' roles in PassRoleArns.
  ProtectDeletion:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Whether to add the rights that a policy's protectDeletion takes. Full has them already.
  IgnitionBuckets:
    Type: CommaDelimitedList
    Default: ""
    Description: Names of the S3 buckets where the agent may keep Ignition data under Full. Wildcards are allowed.
    AllowedPattern: "[a-z0-9.*?-]{0,63}"
    ConstraintDescription: must be names of buckets, not ARNs or URLs, and may hold * and ?
  PodIdentity:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Whether the role trusts EKS Pod Identity.
  OidcProviderArn:
    Type: String
    Default: ""
    Description: IAM OIDC provider of the cluster that runs the agent, for IRSA.
    AllowedPattern: "(arn:[a-z-]+:iam::[0-9]{12}:oidc-provider/[A-Za-z0-9._/-]+)?"
    ConstraintDescription: must be empty or the ARN of an IAM OIDC provider
  Namespace:
    Type: String
    Default: poolwarden-system
    Description: Namespace of the agent's service account.
    AllowedPattern: "[a-z0-9-]{1,63}"
  ServiceAccount:
    Type: String
    Default: poolwarden
    Description: Name of the agent's service account.
    AllowedPattern: "[a-z0-9.-]{1,253}"
  AssumeRoleArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Roles of cluster identities that the agent may assume.
  PassRoleArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Hook notification roles and, under Full or with Rollouts, node instance roles that the agent may pass.
  SenderAccountIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Other accounts that may put events on this region's default bus.
    AllowedPattern: "([0-9]{12})?"
    ConstraintDescription: must be account ids of 12 digits

Rules:
  RoleTrustsSomeone:
    Assertions:
      - AssertDescription: The role needs PodIdentity or an OidcProviderArn.
        Assert:
          Fn::Or:
            - Fn::Equals: [{Ref: CreateRole}, "false"]
            - Fn::Equals: [{Ref: PodIdentity}, "true"]
            - Fn::Not:
                - Fn::Equals: [{Ref: OidcProviderArn}, ""]
  # An empty list parameter holds one empty string, and a rule cannot use Fn::Join.
  FullPassesRoles:
    RuleCondition:
      Fn::And:
        - Fn::Equals: [{Ref: CreateRole}, "true"]
        - Fn::Equals: [{Ref: Ownership}, Full]
    Assertions:
      - AssertDescription: >-
          With Ownership=Full, AWS needs iam:PassRole to create, update or refresh a group.
          Set PassRoleArns to the ARNs of the roles in the nodes' instance profiles.
        Assert:
          Fn::Not:
            - Fn::EachMemberEquals: [{Ref: PassRoleArns}, ""]
  RolloutsPassRoles:
    RuleCondition:
      Fn::And:
        - Fn::Equals: [{Ref: CreateRole}, "true"]
        - Fn::Equals: [{Ref: Rollouts}, "true"]
    Assertions:
      - AssertDescription: >-
          With Rollouts=true, AWS needs iam:PassRole to start an instance refresh.
          Set PassRoleArns to the ARNs of the roles in the nodes' instance profiles.
        Assert:
          Fn::Not:
            - Fn::EachMemberEquals: [{Ref: PassRoleArns}, ""]
  IgnitionBucketsHaveNames:
    RuleCondition:
      Fn::Contains: [{Ref: IgnitionBuckets}, ""]
    Assertions:
      - AssertDescription: IgnitionBuckets has an empty name. Remove the extra comma.
        Assert:
          Fn::EachMemberEquals: [{Ref: IgnitionBuckets}, ""]

Conditions:
  HasRole:
    Fn::Equals: [{Ref: CreateRole}, "true"]
  HasRollouts:
    Fn::And:
      - Condition: HasRole
      - Fn::Equals: [{Ref: Rollouts}, "true"]
  IsFull:
    Fn::And:
      - Condition: HasRole
      - Fn::Equals: [{Ref: Ownership}, Full]
  ProtectsDeletion:
    Fn::And:
      - Condition: HasRole
      - Fn::Equals: [{Ref: ProtectDeletion}, "true"]
  StoresIgnition:
    Fn::And:
      - Condition: HasRole
      - Fn::Not:
          - Fn::Equals: [{Fn::Join: ["", {Ref: IgnitionBuckets}]}, ""]
  TrustsPodIdentity:
    Fn::Equals: [{Ref: PodIdentity}, "true"]
  TrustsOidc:
    Fn::Not:
      - Fn::Equals: [{Ref: OidcProviderArn}, ""]
  TrustsBoth:
    Fn::And:
      - Condition: TrustsPodIdentity
      - Condition: TrustsOidc
  AssumesRoles:
    Fn::And:
      - Condition: HasRole
      - Fn::Not:
          - Fn::Equals: [{Fn::Join: ["", {Ref: AssumeRoleArns}]}, ""]
  PassesRoles:
    Fn::And:
      - Condition: HasRole
      - Fn::Not:
          - Fn::Equals: [{Fn::Join: ["", {Ref: PassRoleArns}]}, ""]
  HasSenders:
    Fn::Not:
      - Fn::Equals: [{Fn::Join: ["", {Ref: SenderAccountIds}]}, ""]

Resources:
  DeadLetterQueue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName:
        Fn::Sub: ${Name}-dlq
      SqsManagedSseEnabled: true
      # A message keeps its age when it moves here, so this must outlast the queue's retention.
      MessageRetentionPeriod: 1209600

  Queue:
    Type: AWS::SQS::Queue
    Properties:
      QueueName:
        Ref: Name
      SqsManagedSseEnabled: true
      MessageRetentionPeriod: 86400
      VisibilityTimeout: 30
      RedrivePolicy:
        deadLetterTargetArn:
          Fn::GetAtt: [DeadLetterQueue, Arn]
        maxReceiveCount: 10

  # EventBridge does not retry a denied delivery, so this precedes the rules and spells out their ARNs.
  QueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Properties:
      Queues:
        - Ref: Queue
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: AllowRules
            Effect: Allow
            Principal:
              Service: events.amazonaws.com
            Action: sqs:SendMessage
            Resource:
              Fn::GetAtt: [Queue, Arn]
            Condition:
              ArnEquals:
                aws:SourceArn:
                  - Fn::Sub: arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${Name}-autoscaling
                  - Fn::Sub: arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${Name}-ec2
                  - Fn::Sub: arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${Name}-health
          - Sid: DenyWithoutTls
            Effect: Deny
            Principal: "*"
            Action: sqs:*
            Resource:
              Fn::GetAtt: [Queue, Arn]
            Condition:
              Bool:
                aws:SecureTransport: "false"

  AutoScalingRule:
    Type: AWS::Events::Rule
    DependsOn: QueuePolicy
    Properties:
      Name:
        Fn::Sub: ${Name}-autoscaling
      State: ENABLED
      EventPattern:
        source: [aws.autoscaling]
        detail-type:
          - EC2 Instance-launch Lifecycle Action
          - EC2 Instance-terminate Lifecycle Action
          - EC2 Instance Launch Successful
          - EC2 Instance Launch Unsuccessful
          - EC2 Instance Terminate Successful
          - EC2 Instance Terminate Unsuccessful
          - EC2 Instance Detach Successful
          - prefix: EC2 Auto Scaling Instance Refresh
      Targets:
        - Id: queue
          Arn:
            Fn::GetAtt: [Queue, Arn]

  Ec2Rule:
    Type: AWS::Events::Rule
    DependsOn: QueuePolicy
    Properties:
      Name:
        Fn::Sub: ${Name}-ec2
      State: ENABLED
      EventPattern:
        source: [aws.ec2]
        detail-type:
          - EC2 Instance State-change Notification
          - EC2 Spot Instance Interruption Warning
          - EC2 Capacity Reservation Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
      Targets:
        - Id: queue
          Arn:
            Fn::GetAtt: [Queue, Arn]

  HealthRule:
    Type: AWS::Events::Rule
    DependsOn: QueuePolicy
    Properties:
      Name:
        Fn::Sub: ${Name}-health
      State: ENABLED
      EventPattern:
        source: [aws.health]
        detail-type:
          - AWS Health Event
        detail:
          service: [EC2]
          eventTypeCategory: [scheduledChange]
      Targets:
        - Id: queue
          Arn:
            Fn::GetAtt: [Queue, Arn]

  BusPolicy:
    Type: AWS::Events::EventBusPolicy
    Condition: HasSenders
    Properties:
      StatementId:
        Fn::Sub: ${Name}-senders
      Statement:
        Effect: Allow
        Principal:
          AWS:
            Ref: SenderAccountIds
        Action: events:PutEvents
        Resource:
          Fn::Sub: arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default

  # Unnamed, because role names are global and the stack may exist in several regions.
  Role:
    Type: AWS::IAM::Role
    Condition: HasRole
    Properties:
      Description: The poolwarden agent.
      # Built as text: IRSA's condition keys hold the issuer, and CloudFormation cannot compute a map key.
      AssumeRolePolicyDocument:
        Fn::Sub:
          - '{"Version": "2012-10-17", "Statement": [${PodIdentityStatement}${Comma}${OidcStatement}]}'
          - PodIdentityStatement:
              Fn::If:
                - TrustsPodIdentity
                - Fn::Sub: |
                    {
                      "Sid": "PodIdentity",
                      "Effect": "Allow",
                      "Principal": {"Service": "pods.eks.amazonaws.com"},
                      "Action": ["sts:AssumeRole", "sts:TagSession"],
                      "Condition": {
                        "StringEquals": {
                          "aws:RequestTag/kubernetes-namespace": "${Namespace}",
                          "aws:RequestTag/kubernetes-service-account": "${ServiceAccount}"
                        }
                      }
                    }
                - ""
            Comma:
              Fn::If: [TrustsBoth, ",", ""]
            OidcStatement:
              Fn::If:
                - TrustsOidc
                - Fn::Sub:
                    - |
                      {
                        "Sid": "Irsa",
                        "Effect": "Allow",
                        "Principal": {"Federated": "${OidcProviderArn}"},
                        "Action": "sts:AssumeRoleWithWebIdentity",
                        "Condition": {
                          "StringEquals": {
                            "${Issuer}:aud": "sts.amazonaws.com",
                            "${Issuer}:sub": "system:serviceaccount:${Namespace}:${ServiceAccount}"
                          }
                        }
                      }
                    - Issuer:
                        Fn::Select:
                          - 1
                          # The suffix keeps the index in range when no provider is given.
                          - Fn::Split: [":oidc-provider/", {Fn::Sub: "${OidcProviderArn}:oidc-provider/"}]
                - ""

  SharedPolicy:
    Type: AWS::IAM::Policy
    Condition: HasRole
    Properties:
      PolicyName: shared
      Roles:
        - Ref: Role
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: ReadQueue
            Effect: Allow
            Action:
              - sqs:ReceiveMessage
              - sqs:DeleteMessage
              - sqs:ChangeMessageVisibility
              - sqs:GetQueueAttributes
            Resource:
              Fn::GetAtt: [Queue, Arn]
          - Sid: DescribeFleet
            Effect: Allow
            Action:
              - autoscaling:DescribeAutoScalingGroups
              - autoscaling:DescribeAutoScalingInstances
              - autoscaling:DescribeWarmPool
              - autoscaling:DescribeLifecycleHooks
              - autoscaling:DescribeInstanceRefreshes
              - autoscaling:DescribeScalingActivities
              - ec2:DescribeInstances
              - ec2:DescribeInstanceStatus
              - ec2:DescribeLaunchTemplateVersions
              - elasticloadbalancing:DescribeTargetGroups
              - elasticloadbalancing:DescribeTargetHealth
            Resource: "*"
          - Sid: OperateGroups
            Effect: Allow
            Action:
              - autoscaling:CompleteLifecycleAction
              - autoscaling:RecordLifecycleActionHeartbeat
              - autoscaling:TerminateInstanceInAutoScalingGroup
              - autoscaling:PutLifecycleHook
              - autoscaling:DeleteLifecycleHook
              - autoscaling:StartInstanceRefresh
              - autoscaling:CancelInstanceRefresh
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:autoscaling:*:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
          - Sid: DescribeNodeGroups
            Effect: Allow
            Action:
              - eks:DescribeNodegroup
              - eks:ListUpdates
              - eks:DescribeUpdate
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:eks:*:${AWS::AccountId}:cluster/*
              - Fn::Sub: arn:${AWS::Partition}:eks:*:${AWS::AccountId}:nodegroup/*
          - Sid: FindRules
            Effect: Allow
            Action:
              - events:ListRuleNamesByTarget
            Resource: "*"
          - Sid: DescribeRules
            Effect: Allow
            Action:
              - events:DescribeRule
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:events:*:${AWS::AccountId}:rule/*

  # Auto Scaling dry-runs a launch as whoever starts a refresh. PassRolesPolicy has the third right that this takes.
  RolloutsPolicy:
    Type: AWS::IAM::Policy
    Condition: HasRollouts
    Properties:
      PolicyName: rollouts
      Roles:
        - Ref: Role
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # A launch also names images, snapshots and subnets of other accounts, so a condition narrows it instead.
          # Without ec2:IsLaunchTemplateResource, because the subnet comes from the group and not from its template.
          - Sid: LaunchFromTemplates
            Effect: Allow
            Action:
              - ec2:RunInstances
            Resource: "*"
            Condition:
              ArnLike:
                ec2:LaunchTemplate:
                  Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:launch-template/*
          - Sid: TagAtLaunch
            Effect: Allow
            Action:
              - ec2:CreateTags
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:network-interface/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:spot-instances-request/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:volume/*
            Condition:
              StringEquals:
                ec2:CreateAction: RunInstances

  FullPolicy:
    Type: AWS::IAM::Policy
    Condition: IsFull
    Properties:
      PolicyName: full
      Roles:
        - Ref: Role
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: OwnGroups
            Effect: Allow
            Action:
              - autoscaling:CreateAutoScalingGroup
              - autoscaling:UpdateAutoScalingGroup
              - autoscaling:DeleteAutoScalingGroup
              - autoscaling:CreateOrUpdateTags
              - autoscaling:DeleteTags
              - autoscaling:SuspendProcesses
              - autoscaling:ResumeProcesses
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:autoscaling:*:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*
          - Sid: OwnLaunchTemplates
            Effect: Allow
            Action:
              - ec2:CreateLaunchTemplate
              - ec2:CreateLaunchTemplateVersion
              - ec2:DeleteLaunchTemplate
              - ec2:DeleteLaunchTemplateVersions
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:launch-template/*
          - Sid: DescribeLaunchInputs
            Effect: Allow
            Action:
              - ec2:DescribeImages
              - ec2:DescribeInstanceTypes
              - ec2:DescribeSubnets
              - ec2:DescribeSecurityGroups
            Resource: "*"
          - Sid: TagResources
            Effect: Allow
            Action:
              - ec2:CreateTags
              - ec2:DeleteTags
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:launch-template/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:network-interface/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:spot-instances-request/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:volume/*
          # In a shared VPC, subnets and security groups can belong to another account.
          - Sid: SetSecurityGroups
            Effect: Allow
            Action:
              - ec2:ModifyNetworkInterfaceAttribute
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:instance/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:${AWS::AccountId}:network-interface/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:security-group/*
              - Fn::Sub: arn:${AWS::Partition}:ec2:*:*:subnet/*
          # Auto Scaling checks that whoever gives a group a template could launch it.
          - Sid: UseLaunchTemplates
            Effect: Allow
            Action:
              - ec2:RunInstances
            Resource: "*"
          - Sid: FindEksImages
            Effect: Allow
            Action:
              - ssm:GetParameter
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:ssm:*:*:parameter/aws/service/eks/*
          - Sid: CreateAutoScalingRole
            Effect: Allow
            Action:
              - iam:CreateServiceLinkedRole
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/autoscaling.amazonaws.com/*
            Condition:
              StringEquals:
                iam:AWSServiceName: autoscaling.amazonaws.com

  ProtectDeletionPolicy:
    Type: AWS::IAM::Policy
    Condition: ProtectsDeletion
    Properties:
      PolicyName: deletion
      Roles:
        - Ref: Role
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: ProtectGroups
            Effect: Allow
            Action:
              - autoscaling:UpdateAutoScalingGroup
              - autoscaling:ResumeProcesses
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:autoscaling:*:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*

  # Joining and splitting turns each name into an ARN. A delimiter must be literal, so the partition is a wildcard.
  IgnitionPolicy:
    Type: AWS::IAM::Policy
    Condition: StoresIgnition
    Properties:
      PolicyName: ignition
      Roles:
        - Ref: Role
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: StoreIgnition
            Effect: Allow
            Action:
              - s3:PutObject
              - s3:GetObject
              - s3:DeleteObject
            Resource:
              Fn::Split:
                - ","
                - Fn::Sub:
                    - arn:*:s3:::${Names}/machine-pool/*
                    - Names:
                        Fn::Join: ["/machine-pool/*,arn:*:s3:::", {Ref: IgnitionBuckets}]
          # Without this, S3 answers 403 and not 404 for a missing object.
          - Sid: ListIgnitionBuckets
            Effect: Allow
            Action:
              - s3:ListBucket
            Resource:
              Fn::Split:
                - ","
                - Fn::Sub:
                    - arn:*:s3:::${Names}
                    - Names:
                        Fn::Join: [",arn:*:s3:::", {Ref: IgnitionBuckets}]

  AssumeRolesPolicy:
    Type: AWS::IAM::Policy
    Condition: AssumesRoles
    Properties:
      PolicyName: optional-assume-roles
      Roles:
        - Ref: Role
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # Pod Identity's session tags carry over to the next role, which takes sts:TagSession.
          - Sid: AssumeRoles
            Effect: Allow
            Action:
              - sts:AssumeRole
              - sts:TagSession
            Resource:
              Ref: AssumeRoleArns

  PassRolesPolicy:
    Type: AWS::IAM::Policy
    Condition: PassesRoles
    Properties:
      PolicyName: optional-pass-roles
      Roles:
        - Ref: Role
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: PassRoles
            Effect: Allow
            Action:
              - iam:PassRole
            Resource:
              Ref: PassRoleArns

Outputs:
  QueueUrl:
    Description: The value for --queue-url, or for queueUrls in the chart.
    Value:
      Ref: Queue
  QueueArn:
    Description: The ARN of the queue.
    Value:
      Fn::GetAtt: [Queue, Arn]
  DeadLetterQueueUrl:
    Description: Where messages go that were received too often.
    Value:
      Ref: DeadLetterQueue
  EventBusArn:
    Description: The bus that other accounts and regions forward to.
    Value:
      Fn::Sub: arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
  RoleArn:
    Condition: HasRole
    Description: The role for the agent's service account.
    Value:
      Fn::GetAtt: [Role, Arn]
