---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
  name: poolpolicies.poolwarden.dev
spec:
  group: poolwarden.dev
  names:
    categories:
    - poolwarden
    kind: PoolPolicy
    plural: poolpolicies
    singular: poolpolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.ownership
      name: Ownership
      priority: 0
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      priority: 0
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 0
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          PoolPolicy opts MachinePools in to poolwarden and tunes how their instances
          leave.
        properties:
          spec:
            default: {}
            description: >-
              Which pools poolwarden looks after, and how. An empty spec selects every
              MachinePool in the namespace.
            properties:
              causes:
                default:
                  detach: Drain
                  instanceDown: Drain
                  interruption: Replace
                  outOfServiceTaint: false
                  rebalance: Report
                  rebalanceExpiry: 30m
                  remediation: Replace
                  request: Replace
                  scheduledChange: Replace
                  scheduledChangeLeadTime: 1h
                  standby: Report
                  warmPoolReturn: Drain
                description: >-
                  The response to each cause. Report only records it, Cordon also cordons, Drain
                  also evicts, Replace also terminates the instance.
                properties:
                  detach:
                    default: Drain
                    description: The instance was detached from its group. It is never terminated.
                    enum:
                    - Report
                    - Drain
                    type: string
                  instanceDown:
                    default: Drain
                    description: >-
                      The instance is stopping, stopped, shutting down or terminated. Drain deletes
                      its pods without waiting for the kubelet.
                    enum:
                    - Report
                    - Cordon
                    - Drain
                    type: string
                  interruption:
                    default: Replace
                    description: >-
                      A Spot or capacity reservation warning. Replace terminates at once where a
                      served hook holds the instance for the drain, so that its replacement starts early.
                    enum:
                    - Report
                    - Cordon
                    - Drain
                    - Replace
                    type: string
                  outOfServiceTaint:
                    default: false
                    description: >-
                      Sets the out-of-service taint once EC2 says that the instance is stopped or
                      terminated, so that its volumes detach at once.
                    type: boolean
                  rebalance:
                    default: Report
                    description: A Spot rebalance recommendation.
                    enum:
                    - Report
                    - Cordon
                    - Drain
                    - Replace
                    type: string
                  rebalanceExpiry:
                    default: 30m
                    description: >-
                      How long a rebalance recommendation counts. Its cordon is then undone; a
                      replacement under way goes on.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                  remediation:
                    default: Replace
                    description: >-
                      A MachineHealthCheck marked a pool's Machine. One instance per pool is handled
                      at a time.
                    enum:
                    - Report
                    - Cordon
                    - Drain
                    - Replace
                    type: string
                  request:
                    default: Replace
                    description: >-
                      A person deleted a pool's Machine or AWSMachine, or created a Retirement. Drain
                      leaves the termination to them.
                    enum:
                    - Drain
                    - Replace
                    type: string
                  scheduledChange:
                    default: Replace
                    description: An AWS Health scheduled change.
                    enum:
                    - Report
                    - Cordon
                    - Drain
                    - Replace
                    type: string
                  scheduledChangeLeadTime:
                    default: 1h
                    description: How long before a scheduled change starts the response begins.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                  standby:
                    default: Report
                    description: The instance is in standby. It is never terminated.
                    enum:
                    - Report
                    - Cordon
                    - Drain
                    type: string
                  warmPoolReturn:
                    default: Drain
                    description: >-
                      The instance is returning to the warm pool. With Report its hook is completed
                      undrained.
                    enum:
                    - Report
                    - Drain
                    type: string
                type: object
              drain:
                default:
                  atDeadline: DeletePods
                  excludeFromLoadBalancers: true
                  gather: 0s
                  joinWait: 1m
                  loadBalancerDelay: 0s
                  respectDoNotDisrupt: true
                  timeout: 1h
                  volumeDetachTimeout: 2m
                description: How nodes are drained.
                properties:
                  atDeadline:
                    default: DeletePods
                    description: >-
                      DeletePods deletes blocked pods gracefully at the timeout, or before a deadline
                      while their grace period still fits. Hold never breaks a budget.
                    enum:
                    - DeletePods
                    - Hold
                    type: string
                  excludeFromLoadBalancers:
                    default: true
                    description: Sets the load balancer exclusion label on the Node before the first eviction.
                    type: boolean
                  gather:
                    default: 0s
                    description: >-
                      The time between cordon and first eviction, so that terminations which arrive
                      apart are all cordoned first. Two-minute notices do not wait.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                  joinWait:
                    default: 1m
                    description: How long a leaving instance that has never had a Node is given to join.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                  loadBalancerDelay:
                    default: 0s
                    description: >-
                      The time between that label and the first eviction. Before a deadline, pods
                      still leave in time.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                  maxConcurrent:
                    description: >-
                      The most drains at once in a cluster; unset means no limit. Two-minute notices
                      do not wait.
                    format: int32
                    minimum: 1
                    nullable: true
                    type: integer
                  respectDoNotDisrupt:
                    default: true
                    description: >-
                      Lets pods marked do-not-disrupt or not safe-to-evict finish, until the timeout
                      or deadline.
                    type: boolean
                  timeout:
                    default: 1h
                    description: >-
                      How long a drain may take before atDeadline applies. Time spent queued or
                      unable to reach the cluster does not count. nodeDrainTimeoutSeconds on a Machine or
                      MachinePool beats it.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                  volumeDetachTimeout:
                    default: 2m
                    description: >-
                      How long to wait, once the pods are gone, for their volumes to detach.
                      nodeVolumeDetachTimeoutSeconds on a Machine or MachinePool beats it.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                type: object
              hooks:
                default:
                  addDrainHook: true
                  launchTimeout: 15m
                  prune: false
                description: Which lifecycle hooks poolwarden serves and keeps.
                properties:
                  addDrainHook:
                    default: true
                    description: Adds the hook poolwarden-drain to a pool that has no terminate hook to serve.
                    type: boolean
                  launchTimeout:
                    default: 15m
                    description: >-
                      How long a served launch hook waits for a Ready Node before the launch is
                      abandoned.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                  prune:
                    default: false
                    description: Deletes every hook that the pool does not declare, except EKS's own.
                    type: boolean
                  serve:
                    description: >-
                      Names of the hooks to heartbeat and complete; a trailing * matches any ending.
                      Unset means poolwarden-*, aws-node-termination-handler* and any hook that targets
                      the queue. EKS's own hooks are never served.
                    items:
                      type: string
                    nullable: true
                    type: array
                type: object
              machines:
                description: >-
                  Also looks after worker Machines outside pools. Unset selects none. Control
                  plane Machines are never selected.
                nullable: true
                properties:
                  selector:
                    default: {}
                    description: Matches Machines in this namespace; empty matches every worker outside a pool.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          description: One test of a label.
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            operator:
                              description: How the label is compared.
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: The values for In and NotIn.
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: In and NotIn need values; Exists and DoesNotExist take none
                            rule: >-
                              (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                              0)
                        maxItems: 64
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be present with these values.
                        type: object
                    type: object
                type: object
              ownership:
                default: Shared
                description: "Who runs an AWSMachinePool's group and launch template: CAPA (Shared) or poolwarden (Full)."
                enum:
                - Shared
                - Full
                type: string
              pairs:
                default: Auto
                description: >-
                  Auto makes an AWSMachine/Machine pair per instance, unless CAPA makes them.
                  Create makes them even if CAPA once did. Off makes none.
                enum:
                - Auto
                - Create
                - "Off"
                type: string
              rollout:
                default:
                  hold: false
                  settle: 30s
                description: How changes roll out.
                properties:
                  hold:
                    default: false
                    description: poolwarden starts no instance refresh, and the status shows the drift.
                    type: boolean
                  settle:
                    default: 30s
                    description: >-
                      How long a change must stand before poolwarden starts an instance refresh, so
                      that changes close together make one.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                type: object
              selector:
                default: {}
                description: >-
                  Matches MachinePools in this namespace; empty matches all. Where several
                  policies match, the oldest wins.
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      description: One test of a label.
                      properties:
                        key:
                          description: The label's key.
                          type: string
                        operator:
                          description: How the label is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values for In and NotIn.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present with these values.
                    type: object
                type: object
            type: object
          status:
            description: What poolwarden sees of the selected pools.
            properties:
              conditions:
                default: []
                description: "Ready: every selected pool is protected. Conflict: an older policy has some of the matching pools."
                items:
                  description: One thing that does or does not hold, and why.
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      default: ""
                      description: Why, and what to do about it.
                      type: string
                    observedGeneration:
                      default: 0
                      description: The generation of the policy that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: True or False.
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - reason
                  - status
                  - type
                  type: object
                type: array
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              pools:
                default: []
                description: The pools that this policy looks after.
                items:
                  description: One pool, as its policy's status shows it.
                  properties:
                    cluster:
                      description: The Cluster's name.
                      type: string
                    conditions:
                      description: The pool's conditions.
                      items:
                        description: One thing that does or does not hold, and why.
                        properties:
                          lastTransitionTime:
                            description: When the status last changed.
                            format: date-time
                            type: string
                          message:
                            default: ""
                            description: Why, and what to do about it.
                            type: string
                          observedGeneration:
                            default: 0
                            description: The generation of the policy that the condition describes.
                            format: int64
                            type: integer
                          reason:
                            description: Why, in one word.
                            type: string
                          status:
                            description: True or False.
                            type: string
                          type:
                            description: What the condition is about.
                            type: string
                        required:
                        - lastTransitionTime
                        - reason
                        - status
                        - type
                        type: object
                      type: array
                    members:
                      description: Instances in the pool's groups, not counting a warm pool.
                      format: int32
                      type: integer
                    name:
                      description: The MachinePool's name.
                      type: string
                    pairs:
                      description: Members that have both an AWSMachine and a Machine.
                      format: int32
                      type: integer
                    rollout:
                      description: How far the pool's instances are from its spec.
                      nullable: true
                      properties:
                        instances:
                          description: Instances that the pool has or should have, without those that are leaving.
                          format: int32
                          type: integer
                        message:
                          description: What the rollout is waiting for, or why it failed.
                          type: string
                        observedGeneration:
                          description: The generation of the MachinePool that this describes.
                          format: int64
                          type: integer
                        observedInfrastructureGeneration:
                          description: >-
                            The generation of the AWSMachinePool or AWSManagedMachinePool that this
                            describes.
                          format: int64
                          type: integer
                        percent:
                          description: The share of instances that are up to date and have a Ready Node.
                          format: int32
                          type: integer
                        phase:
                          description: Done means that every instance is up to date and its Node Ready.
                          enum:
                          - Done
                          - Pending
                          - Held
                          - Rolling
                          - WaitingForNodes
                          - Failed
                          - Unknown
                          type: string
                        upToDate:
                          description: Instances that need no replacement.
                          format: int32
                          type: integer
                      required:
                      - instances
                      - observedGeneration
                      - observedInfrastructureGeneration
                      - percent
                      - phase
                      - upToDate
                      type: object
                  required:
                  - cluster
                  - conditions
                  - members
                  - name
                  - pairs
                  type: object
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move: ""
  name: retirements.poolwarden.dev
spec:
  group: poolwarden.dev
  names:
    categories:
    - poolwarden
    kind: Retirement
    plural: retirements
    singular: retirement
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.pool
      name: Pool
      priority: 0
      type: string
    - jsonPath: .status.node
      name: Node
      priority: 0
      type: string
    - jsonPath: .status.cause
      name: Cause
      priority: 0
      type: string
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.podsRemaining
      name: Pods
      priority: 0
      type: integer
    - jsonPath: .status.message
      name: Message
      priority: 0
      type: string
    - jsonPath: .status.deadline
      name: Deadline
      priority: 1
      type: string
    - jsonPath: .status.outcome
      name: Outcome
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      priority: 0
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Retirement is the record of one EC2 instance leaving, named after the
          instance's id.
        properties:
          spec:
            default: {}
            description: >-
              Why the instance is leaving. To retire an instance, create a Retirement named
              after its id, with an empty spec.
            properties:
              causes:
                description: Every cause seen so far. Set by poolwarden.
                items:
                  description: One reason for the instance to leave.
                  properties:
                    deadline:
                      description: When AWS will act, drained or not.
                      format: date-time
                      nullable: true
                      type: string
                    eventId:
                      description: The id of the event that announced it.
                      nullable: true
                      type: string
                    id:
                      description: The hook's name or the Health event's ARN.
                      nullable: true
                      type: string
                    kind:
                      description: What happened.
                      enum:
                      - Termination
                      - SpotInterruption
                      - CapacityReservationInterruption
                      - Rebalance
                      - ScheduledChange
                      - InstanceDown
                      - MachineDeleted
                      - Requested
                      - Remediation
                      - WarmPoolReturn
                      - Detached
                      - Standby
                      - RootVolumeReplacement
                      type: string
                    noticedAt:
                      description: When poolwarden learned of it.
                      format: date-time
                      type: string
                    time:
                      description: When it happened, as far as is known.
                      format: date-time
                      type: string
                    withdrawn:
                      description: The cause was closed, expired or proved untrue.
                      type: boolean
                  required:
                  - kind
                  - noticedAt
                  - time
                  type: object
                maxItems: 32
                type: array
              cluster:
                description: The Cluster's name. Set by poolwarden.
                nullable: true
                type: string
              origin:
                default: User
                description: >-
                  User is an order to retire the instance. Agent is only a record, whose causes
                  are checked before they count.
                enum:
                - User
                - Agent
                type: string
              pool:
                description: The MachinePool's name, unless the Machine is outside pools. Set by poolwarden.
                nullable: true
                type: string
            type: object
          status:
            description: How far the retirement has come.
            properties:
              blockers:
                description: The first ten pods that hold up the drain, or that it has left behind.
                items:
                  description: A pod that holds up the drain.
                  properties:
                    budget:
                      description: The PodDisruptionBudget that refuses its eviction.
                      nullable: true
                      type: string
                    pod:
                      description: The pod, as namespace/name.
                      type: string
                    reason:
                      description: Why the pod is still there.
                      type: string
                  required:
                  - pod
                  - reason
                  type: object
                type: array
              cause:
                description: The cause that decides the response.
                enum:
                - Termination
                - SpotInterruption
                - CapacityReservationInterruption
                - Rebalance
                - ScheduledChange
                - InstanceDown
                - MachineDeleted
                - Requested
                - Remediation
                - WarmPoolReturn
                - Detached
                - Standby
                - RootVolumeReplacement
                - null
                nullable: true
                type: string
              completedHooks:
                description: The lifecycle hooks that no longer wait.
                items:
                  type: string
                type: array
              cordonedAt:
                description: When the Node was first seen cordoned.
                format: date-time
                nullable: true
                type: string
              deadline:
                description: The nearest time at which AWS will act, drained or not.
                format: date-time
                nullable: true
                type: string
              drainStartedAt:
                description: When the drain got its turn.
                format: date-time
                nullable: true
                type: string
              drainTime:
                description: The time that counts towards the drain timeout, saved every 30 seconds.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: must be a duration such as 90s, 15m or 1h30m
                  rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
              drainedAt:
                description: When the last pod left.
                format: date-time
                nullable: true
                type: string
              finishedAt:
                description: When the retirement ended. It is removed an hour later.
                format: date-time
                nullable: true
                type: string
              forced:
                description: Pods were deleted against their budget or their wish to finish.
                type: boolean
              message:
                description: What the retirement is waiting for, or why it ended.
                type: string
              node:
                description: The Node's name.
                nullable: true
                type: string
              outcome:
                description: "Drained: the pods left. Forced: some were deleted or left behind at a deadline. Interrupted: the instance went down first. Skipped: there was no Node, or the drain is switched off."
                enum:
                - Drained
                - Forced
                - Interrupted
                - Skipped
                - null
                nullable: true
                type: string
              phase:
                default: Pending
                description: The current step. Completed, Cancelled and Rejected are final.
                enum:
                - Pending
                - Reported
                - Scheduled
                - Cordoned
                - Queued
                - WaitingForNode
                - Draining
                - WaitingForVolumes
                - WaitingForHooks
                - Drained
                - Terminating
                - Completed
                - Cancelled
                - Rejected
                type: string
              podsRemaining:
                description: Pods that have yet to leave.
                format: int32
                nullable: true
                type: integer
              terminationRequestedAt:
                description: When poolwarden asked the group to terminate the instance.
                format: date-time
                nullable: true
                type: string
            type: object
        type: object
        x-kubernetes-validations:
        - message: a Retirement is named after its instance's id, such as i-0123456789abcdef0
          rule: self.metadata.name.matches('^i-[0-9a-z]{1,32}$')
    served: true
    storage: true
    subresources:
      status: {}
