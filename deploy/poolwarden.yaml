# Written by deploy/generate from the Helm chart; do not edit.
# The pods start once this ConfigMap exists:
#   kubectl -n poolwarden-system create configmap poolwarden --from-literal=queueUrls=URL --from-literal=awsRegion=REGION
# The copy that "make publish" makes names the image that it pushed. See docs/install.md.
apiVersion: v1
kind: Namespace
metadata:
  name: poolwarden-system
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
      type: string
    - jsonPath: .spec.priority
      name: Priority
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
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
                  also evicts, Replace also terminates the instance. ReplaceFirst terminates it
                  first, and evicts once its replacement is usable.
                properties:
                  detach:
                    default: Drain
                    description: The instance was detached from its group. It is never terminated.
                    enum:
                    - Report
                    - Drain
                    type: string
                  expireAfter:
                    description: >-
                      The age at which a pool's member is replaced, such as 720h. Each is due up to a
                      tenth earlier. Unset or 0s means never.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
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
                    - ReplaceFirst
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
                    - ReplaceFirst
                    type: string
                  request:
                    default: Replace
                    description: >-
                      A person deleted a pool's Machine or AWSMachine, or created a Retirement. Drain
                      leaves the termination to them.
                    enum:
                    - Drain
                    - Replace
                    - ReplaceFirst
                    type: string
                  scheduledChange:
                    default: Replace
                    description: An AWS Health scheduled change.
                    enum:
                    - Report
                    - Cordon
                    - Drain
                    - Replace
                    - ReplaceFirst
                    type: string
                  scheduledChangeLeadTime:
                    default: 1h
                    description: >-
                      How long before a scheduled change starts the response begins, unless a window
                      comes first. From drain.timeout before the start it waits for no admission;
                      without windows, from half this time if the timeout is no shorter.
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
              disruption:
                default:
                  maxNodes: 10%
                  timeZone: UTC
                description: How many nodes may leave by our choice, and when.
                properties:
                  freezes:
                    description: >-
                      Times in which no chosen departure starts or goes on, and no instance refresh
                      runs.
                    items:
                      description: The time between two dates.
                      properties:
                        from:
                          description: When it begins, such as 2027-11-25T00:00:00Z.
                          format: date-time
                          type: string
                        until:
                          description: When it ends.
                          format: date-time
                          type: string
                      required:
                      - from
                      - until
                      type: object
                      x-kubernetes-validations:
                      - message: until must be later than from
                        rule: self.from < self.until
                    maxItems: 64
                    type: array
                  maxNodes:
                    default: 10%
                    description: "A pool's places: a number, or a share of its desired capacity, rounded up. Each member that is leaving, not usable or missing takes one, and a chosen departure needs a free one. 0 stops, and 100% is no limit."
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number such as 3, or a share from 0% to 100%
                      rule: "type(self) == int ? (self >= 0 && self < 1000000000) : self.matches('^([0-9]{1,9}|(100|[0-9]{1,2})%)$')"
                  timeZone:
                    default: UTC
                    description: The IANA time zone of the windows, such as Europe/Berlin.
                    maxLength: 64
                    type: string
                  windows:
                    description: >-
                      When poolwarden may start an instance refresh, or replace an instance that is
                      outdated, expired or ahead of a scheduled change. None means always. Orders,
                      remediation and repair need no window.
                    items:
                      description: A time that comes back every week.
                      properties:
                        days:
                          description: >-
                            The days on which it opens, such as Mon, tuesday, Mon-Fri, weekdays or
                            weekends. None means every day.
                          items:
                            maxLength: 64
                            type: string
                          maxItems: 14
                          type: array
                        duration:
                          description: How long it stays open, a week at most. It may run past midnight.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 90s, 15m or 1h30m
                            rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                        start:
                          description: The time of day at which it opens, such as 22:00, 9:30 or 10pm.
                          maxLength: 32
                          type: string
                      required:
                      - duration
                      - start
                      type: object
                    maxItems: 32
                    type: array
                type: object
              drain:
                default:
                  atDeadline: DeletePods
                  excludeFromLoadBalancers: true
                  gather: 0s
                  joinWait: 1m
                  loadBalancerDelay: 0s
                  respectDoNotDisrupt: true
                  surge: Annotated
                  timeout: 1h
                  volumeDetachTimeout: 2m
                  waitForLoadBalancers: 0s
                  waitForReplacement: 15m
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
                      The most drains at once in a cluster; unset means no limit. A chosen departure
                      waits unmarked. Two-minute notices do not wait.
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
                  surge:
                    default: Annotated
                    description: "Which Deployment pods get a Ready successor before they are evicted. Annotated: those with the annotation poolwarden.dev/surge: \"true\". Auto: also those whose Deployment has no other Ready pod that stays, unless it has Recreate, maxSurge 0, a claim or a host port. In YAML, write \"Off\" in quotes."
                    enum:
                    - "Off"
                    - Annotated
                    - Auto
                    type: string
                  timeout:
                    default: 1h
                    description: >-
                      How long a drain may take before atDeadline applies. Time spent queued, waiting
                      for a replacement or unable to reach the cluster does not count.
                      nodeDrainTimeoutSeconds on a Machine or MachinePool beats it.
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
                  waitForLoadBalancers:
                    default: 0s
                    description: >-
                      The longest wait for the instance to stop taking new connections in every ELBv2
                      target group before the first eviction, and again for its deregistration to end
                      before it is let go. 0s asks no load balancer. Two-minute notices do not wait.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                  waitForReplacement:
                    default: 15m
                    description: >-
                      How long evictions wait for the replacement of an instance that a hook holds.
                      If a rollout caused it, the rollout then fails and the node keeps its pods. 0s
                      drains first.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                type: object
              hooks:
                default:
                  addDrainHook: true
                  addLaunchHook: false
                  launchTimeout: 15m
                  prune: false
                description: Which lifecycle hooks poolwarden serves and keeps.
                properties:
                  addDrainHook:
                    default: true
                    description: Adds the hook poolwarden-drain to a pool that has no terminate hook to serve.
                    type: boolean
                  addLaunchHook:
                    default: false
                    description: >-
                      Adds the hook poolwarden-join to a pool that has no launch hook to serve, so
                      that AWS itself waits for each new Node.
                    type: boolean
                  launchTimeout:
                    default: 15m
                    description: >-
                      How long a new instance may take to have a usable Node. A served launch hook
                      then abandons it, and a rollout fails. A Retire rollout gives moved pods as long to
                      be Ready.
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
                      the queue. EKS's own hooks, which target no queue of ours, are never served.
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
              priority:
                default: 0
                description: Where several policies match, the highest priority wins, and then the oldest.
                format: int32
                type: integer
              protectDeletion:
                default: false
                description: >-
                  Under Shared, drains a deleted AWSMachinePool's nodes before CAPA may delete
                  its group. It needs autoscaling:UpdateAutoScalingGroup. Full always drains them.
                type: boolean
              repair:
                description: >-
                  Replaces a pool's members that stay unhealthy, one at a time. Unset repairs
                  nothing, and {} turns it on.
                nullable: true
                properties:
                  conditions:
                    default:
                    - after: 30m
                      status: "False"
                      type: Ready
                    - after: 30m
                      status: Unknown
                      type: Ready
                    - after: 30m
                      status: "False"
                      type: KernelReady
                    - after: 30m
                      status: "False"
                      type: NetworkingReady
                    - after: 30m
                      status: "False"
                      type: StorageReady
                    - after: 30m
                      status: "False"
                      type: ContainerRuntimeReady
                    - after: 10m
                      status: "False"
                      type: AcceleratedHardwareReady
                    description: >-
                      The Node conditions that call for a repair. A list replaces the defaults, which
                      are those of EKS.
                    items:
                      description: A Node condition that calls for a repair once it has lasted.
                      properties:
                        after:
                          default: 30m
                          description: How long poolwarden has to see it.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 90s, 15m or 1h30m
                            rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                        status:
                          description: The status that is unhealthy. Put True and False in quotes.
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        type:
                          description: The condition's type, such as Ready or KernelReady.
                          maxLength: 316
                          minLength: 1
                          type: string
                      required:
                      - status
                      - type
                      type: object
                    maxItems: 64
                    type: array
                  maxUnhealthy:
                    default: 20%
                    description: "Nothing is repaired while more of a pool's members than this are unhealthy: a number, or a share, rounded up."
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number such as 3, or a share from 0% to 100%
                      rule: "type(self) == int ? (self >= 0 && self < 1000000000) : self.matches('^([0-9]{1,9}|(100|[0-9]{1,2})%)$')"
                type: object
              rollout:
                default:
                  hold: false
                  settle: 30s
                  soak: 5m
                  strategy: Refresh
                description: How changes roll out.
                properties:
                  after:
                    description: >-
                      Matches MachinePools. While the rollout of any of them is not Done, poolwarden
                      starts no refresh and retires no outdated instance.
                    nullable: true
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
                  hold:
                    default: false
                    description: >-
                      poolwarden starts no instance refresh, cancels a running one, retires no
                      outdated instance, and shows the drift. The rollout resumes afterwards.
                    type: boolean
                  settle:
                    default: 30s
                    description: >-
                      How long a change must stand before its rollout starts, so that changes close
                      together make one.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                  soak:
                    default: 5m
                    description: >-
                      Under Retire, how long the canary's Node has to stay usable before the next
                      instance is replaced.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 15m or 1h30m
                      rule: self.matches('^(0|([0-9]+([.][0-9]+)?(ms|s|m|h))+)$')
                  strategy:
                    default: Refresh
                    description: >-
                      Refresh leaves the order to an instance refresh. Retire replaces one canary,
                      soaks it, and goes on zone by zone at the budget's pace. Under Shared, Retire needs
                      refreshPreferences.disable on the AWSMachinePool.
                    enum:
                    - Refresh
                    - Retire
                    type: string
                type: object
              selector:
                default: {}
                description: Matches MachinePools in this namespace; empty matches all.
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
              startupTaints:
                description: >-
                  The keys of the taints that a Node has while it starts. A Node is usable when
                  it is Ready and has none of them. Unset means those of the cloud provider, Cluster
                  API, Cilium and the EBS and EFS drivers; a list replaces them.
                items:
                  type: string
                maxItems: 64
                nullable: true
                type: array
            type: object
          status:
            description: What poolwarden sees of the selected pools.
            properties:
              conditions:
                default: []
                description: "Ready: the policy has the pools that it is meant for, and they and its Machines outside pools are protected. Conflict: another policy has some of the matching pools."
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
              lease:
                description: >-
                  The Lease, as namespace/name, that shows whether the agent which wrote this is
                  still alive. Unset if it runs without leader election.
                nullable: true
                type: string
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
                    disruption:
                      description: What may leave the pool by our choice, and when.
                      nullable: true
                      properties:
                        freePlaces:
                          description: The places that nothing takes.
                          format: int32
                          nullable: true
                          type: integer
                        freezeReason:
                          description: The reason that was given for the freeze.
                          type: string
                        frozen:
                          default: false
                          description: A freeze is on.
                          type: boolean
                        frozenUntil:
                          description: When the freeze ends, unless only a thaw ends it.
                          format: date-time
                          nullable: true
                          type: string
                        groups:
                          description: In standalone mode, the budget of each group. The pool's figures are their sums.
                          items:
                            description: The budget of one Auto Scaling group.
                            properties:
                              freePlaces:
                                description: The places that nothing takes.
                                format: int32
                                type: integer
                              name:
                                description: The group's name.
                                type: string
                              places:
                                description: The size of its budget.
                                format: int32
                                type: integer
                            required:
                            - freePlaces
                            - name
                            - places
                            type: object
                          type: array
                        message:
                          description: What is wrong with the windows, or cannot be read.
                          type: string
                        missingNodes:
                          default: 0
                          description: >-
                            Instances short of the desired capacity, and members that stay and have no
                            usable Node.
                          format: int32
                          type: integer
                        nextWindow:
                          description: When the next window opens, outside freezes.
                          format: date-time
                          nullable: true
                          type: string
                        places:
                          description: The size of the budget. Unset where there is no limit.
                          format: int32
                          nullable: true
                          type: integer
                        queued:
                          default: 0
                          description: Chosen departures that wait for admission.
                          format: int32
                          type: integer
                        repairMessage:
                          description: Why nothing is repaired.
                          type: string
                        repairStopped:
                          description: A repair is due, and too many members are unhealthy for it.
                          type: boolean
                        unhealthyNodes:
                          description: With repair on, the members that count as unhealthy.
                          format: int32
                          nullable: true
                          type: integer
                        windowCloses:
                          description: When the open window closes.
                          format: date-time
                          nullable: true
                          type: string
                        windowOpen:
                          default: false
                          description: A window is open, or the policy has none.
                          type: boolean
                        withoutWindow:
                          default: 0
                          description: Those of them that need a window, and will get none in time.
                          format: int32
                          type: integer
                      type: object
                    members:
                      description: Instances in the pool's groups, not counting a warm pool.
                      format: int32
                      type: integer
                    name:
                      description: The MachinePool's name.
                      type: string
                    operator:
                      description: "Who runs the pool's group and launch template now: CAPA, poolwarden, EKS or, in standalone mode, the User."
                      nullable: true
                      type: string
                    pairs:
                      description: Members that have both an AWSMachine and a Machine.
                      format: int32
                      type: integer
                    rollout:
                      description: How far the pool's instances are from its spec.
                      nullable: true
                      properties:
                        canary:
                          description: Under Retire, how the canary of the last rollout stands.
                          enum:
                          - Replacing
                          - Soaking
                          - Passed
                          - null
                          nullable: true
                          type: string
                        groups:
                          description: >-
                            In standalone mode, the rollout of each group. The pool's figures are their
                            sums.
                          items:
                            description: The rollout of one Auto Scaling group.
                            properties:
                              canary:
                                description: How the canary of the last rollout stands.
                                enum:
                                - Replacing
                                - Soaking
                                - Passed
                                - null
                                nullable: true
                                type: string
                              instances:
                                default: 0
                                description: Instances that the group has or should have, without those that are leaving.
                                format: int32
                                type: integer
                              message:
                                description: What the rollout is waiting for, or why it failed.
                                type: string
                              name:
                                default: ""
                                description: The group's name.
                                type: string
                              phase:
                                default: Done
                                description: Done means that every instance is up to date and its Node usable.
                                enum:
                                - Done
                                - Pending
                                - Held
                                - Rolling
                                - WaitingForNodes
                                - Failed
                                - Unknown
                                type: string
                              receipt:
                                description: What the running or last rollout has cost the workloads.
                                nullable: true
                                properties:
                                  carried:
                                    description: The part of the figures whose Retirements may have been removed.
                                    nullable: true
                                    properties:
                                      downtime:
                                        default: 0s
                                        description: For how long any workload that lost a Ready pod had none at all.
                                        type: string
                                      forced:
                                        default: 0
                                        description: Pods that were deleted, or evicted against their wish to finish.
                                        format: int32
                                        type: integer
                                      incomplete:
                                        description: "The downtime may be longer: a workload could not be followed until it had a Ready pod."
                                        type: boolean
                                      moved:
                                        default: 0
                                        description: Pods that have left by eviction.
                                        format: int32
                                        type: integer
                                      until:
                                        default: "1970-01-01T00:00:00Z"
                                        description: When the last of them ended.
                                        format: date-time
                                        type: string
                                    type: object
                                  downtime:
                                    default: 0s
                                    description: For how long any workload that lost a Ready pod had none at all.
                                    type: string
                                  endedAt:
                                    description: When it had ended, and so had its last Retirement. The figures are then final.
                                    format: date-time
                                    nullable: true
                                    type: string
                                  forced:
                                    default: 0
                                    description: Pods that were deleted, or evicted against their wish to finish.
                                    format: int32
                                    type: integer
                                  incomplete:
                                    description: "The downtime may be longer: a workload could not be followed until it had a Ready pod."
                                    type: boolean
                                  moved:
                                    default: 0
                                    description: Pods that have left by eviction.
                                    format: int32
                                    type: integer
                                  startedAt:
                                    default: "1970-01-01T00:00:00Z"
                                    description: When the rollout was first seen to run.
                                    format: date-time
                                    type: string
                                type: object
                              upToDate:
                                default: 0
                                description: Instances that need no replacement.
                                format: int32
                                type: integer
                            type: object
                          type: array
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
                        observedRestart:
                          description: The request for a restart that this describes.
                          type: string
                        percent:
                          description: The share of instances that are up to date and have a usable Node.
                          format: int32
                          type: integer
                        phase:
                          description: Done means that every instance is up to date and its Node usable.
                          enum:
                          - Done
                          - Pending
                          - Held
                          - Rolling
                          - WaitingForNodes
                          - Failed
                          - Unknown
                          type: string
                        receipt:
                          description: What the running or last rollout has cost the workloads.
                          nullable: true
                          properties:
                            carried:
                              description: The part of the figures whose Retirements may have been removed.
                              nullable: true
                              properties:
                                downtime:
                                  default: 0s
                                  description: For how long any workload that lost a Ready pod had none at all.
                                  type: string
                                forced:
                                  default: 0
                                  description: Pods that were deleted, or evicted against their wish to finish.
                                  format: int32
                                  type: integer
                                incomplete:
                                  description: "The downtime may be longer: a workload could not be followed until it had a Ready pod."
                                  type: boolean
                                moved:
                                  default: 0
                                  description: Pods that have left by eviction.
                                  format: int32
                                  type: integer
                                until:
                                  default: "1970-01-01T00:00:00Z"
                                  description: When the last of them ended.
                                  format: date-time
                                  type: string
                              type: object
                            downtime:
                              default: 0s
                              description: For how long any workload that lost a Ready pod had none at all.
                              type: string
                            endedAt:
                              description: When it had ended, and so had its last Retirement. The figures are then final.
                              format: date-time
                              nullable: true
                              type: string
                            forced:
                              default: 0
                              description: Pods that were deleted, or evicted against their wish to finish.
                              format: int32
                              type: integer
                            incomplete:
                              description: "The downtime may be longer: a workload could not be followed until it had a Ready pod."
                              type: boolean
                            moved:
                              default: 0
                              description: Pods that have left by eviction.
                              format: int32
                              type: integer
                            startedAt:
                              default: "1970-01-01T00:00:00Z"
                              description: When the rollout was first seen to run.
                              format: date-time
                              type: string
                          type: object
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
      type: string
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.cause
      name: Cause
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.podsRemaining
      name: Pods
      type: integer
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .status.deadline
      name: Deadline
      priority: 1
      type: string
    - jsonPath: .status.request.by
      name: By
      priority: 1
      type: string
    - jsonPath: .status.outcome
      name: Outcome
      priority: 1
      type: string
    - jsonPath: .status.receipt.moved
      name: Moved
      priority: 1
      type: integer
    - jsonPath: .status.receipt.forced
      name: Forced
      priority: 1
      type: integer
    - jsonPath: .status.receipt.downtime
      name: Downtime
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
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
                      description: The hook's name, the Health event's ARN, or what is unhealthy.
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
                      - Outdated
                      - Expired
                      - Unhealthy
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
              force:
                description: >-
                  The order needs no admission and waits for no replacement, and pods that refuse
                  to leave are deleted gracefully at once.
                type: boolean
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
              reason:
                description: Why the order was given.
                maxLength: 500
                nullable: true
                type: string
              replaceFirst:
                description: The order's response is ReplaceFirst, whatever the policy's causes.request says.
                type: boolean
              requestedBy:
                description: >-
                  Who gave the order, by their own word. poolwarden retire puts the Kubernetes
                  user here.
                maxLength: 253
                nullable: true
                type: string
            type: object
          status:
            description: How far the retirement has come.
            properties:
              admission:
                description: >-
                  How a chosen departure was admitted. No mark goes on its Node until this is
                  stored.
                nullable: true
                properties:
                  capacity:
                    default: 0
                    description: The capacity to come back to, for where the desired one cannot be read.
                    format: int32
                    type: integer
                  group:
                    default: ""
                    description: >-
                      The standalone group or the MachineDeployment whose budget it counts in. Empty
                      for a MachinePool.
                    type: string
                  time:
                    default: "1970-01-01T00:00:00Z"
                    description: When it was admitted.
                    format: date-time
                    type: string
                type: object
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
                - Outdated
                - Expired
                - Unhealthy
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
                description: When the retirement ended. It is kept for the agent's --keep-retirements.
                format: date-time
                nullable: true
                type: string
              forced:
                description: Pods were deleted against their budget or their wish to finish.
                type: boolean
              launchSeen:
                description: >-
                  The group has launched or tried to during that wait, which then lasts beyond 3
                  minutes.
                type: boolean
              loadBalancers:
                description: How the waits of drain.waitForLoadBalancers stand.
                nullable: true
                properties:
                  message:
                    description: Why a wait has lasted to its bound.
                    nullable: true
                    type: string
                  since:
                    description: When the first wait began.
                    format: date-time
                    type: string
                  state:
                    description: >-
                      Registered holds the evictions, and Deregistering the instance. Deregistered
                      and TimedOut are final.
                    enum:
                    - Registered
                    - Deregistering
                    - Deregistered
                    - TimedOut
                    type: string
                required:
                - since
                - state
                type: object
              message:
                description: What the retirement is waiting for, or why it ended.
                type: string
              node:
                description: The Node's name.
                nullable: true
                type: string
              outOfTimeAt:
                description: When an order with force put the pods out of time.
                format: date-time
                nullable: true
                type: string
              outages:
                description: >-
                  The workloads for which that time is still running. They are followed until 15
                  minutes after the retirement has ended.
                items:
                  description: A workload that has lost a Ready pod, and has not been seen with one since.
                  properties:
                    countedTo:
                      default: "1970-01-01T00:00:00Z"
                      description: How much of it is in the receipt's downtime.
                      format: date-time
                      type: string
                    namespace:
                      default: ""
                      description: Its namespace.
                      type: string
                    since:
                      default: "1970-01-01T00:00:00Z"
                      description: When the pod left.
                      format: date-time
                      type: string
                    workload:
                      default: ""
                      description: Its kind and name, such as Deployment/shop.
                      type: string
                  type: object
                type: array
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
                - WaitingForReplacement
                - Draining
                - WaitingForVolumes
                - WaitingForHooks
                - Drained
                - Terminating
                - WaitingForWorkloads
                - Completed
                - Cancelled
                - Rejected
                type: string
              podsRemaining:
                description: Pods that have yet to leave.
                format: int32
                nullable: true
                type: integer
              receipt:
                description: >-
                  How many pods the drain has moved and forced, and for how long a workload had
                  no Ready pod.
                nullable: true
                properties:
                  downtime:
                    default: 0s
                    description: For how long any workload that lost a Ready pod had none at all.
                    type: string
                  forced:
                    default: 0
                    description: Pods that were deleted, or evicted against their wish to finish.
                    format: int32
                    type: integer
                  incomplete:
                    description: "The downtime may be longer: a workload could not be followed until it had a Ready pod."
                    type: boolean
                  moved:
                    default: 0
                    description: Pods that have left by eviction.
                    format: int32
                    type: integer
                type: object
              recovery:
                description: >-
                  Whether the pods that they have made since are Ready. The departure keeps its
                  place until then.
                enum:
                - Awaited
                - Ready
                - Failed
                - null
                nullable: true
                type: string
              refresh:
                description: The instance refresh or EKS update that is replacing the instance.
                nullable: true
                type: string
              replacedBy:
                description: The instance whose usable Node ended that wait.
                nullable: true
                type: string
              replacement:
                description: "How the wait for a replacement stands. Overdue: a rollout caused it, and the node keeps its pods. NotTried: the group launched nothing meanwhile."
                enum:
                - Awaited
                - Overdue
                - Usable
                - NotNeeded
                - NotTried
                - TimedOut
                - null
                nullable: true
                type: string
              request:
                description: Who has asked for the departure, and why.
                nullable: true
                properties:
                  by:
                    default: ""
                    description: A user, a PoolPolicy, a part of Cluster API or an AWS service.
                    type: string
                  why:
                    default: ""
                    description: Their reason.
                    type: string
                type: object
              surgeRefusal:
                description: Why pods were evicted without the surge that they should have had.
                nullable: true
                type: string
              surgeTimeouts:
                description: >-
                  The first ten surged pods that ran out of time, each with what was wrong with
                  its successor.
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
              terminationRequestedAt:
                description: When poolwarden asked the group to terminate the instance.
                format: date-time
                nullable: true
                type: string
              unreadyPods:
                description: The first ten of those pods that are not Ready, as namespace/name.
                items:
                  type: string
                type: array
              vacatedAt:
                description: >-
                  When a chosen departure was left with nothing to do but shut down. From then on
                  only its replacement takes a place.
                format: date-time
                nullable: true
                type: string
              waitingUntil:
                description: >-
                  When the wait for admission, a replacement or load balancers ends, if that is
                  known.
                format: date-time
                nullable: true
                type: string
              workloads:
                description: >-
                  In a Retire rollout, the controllers that had Ready pods on the node when its
                  drain began.
                items:
                  description: One controller's pods on a node that a rollout drains.
                  properties:
                    controller:
                      default: ""
                      description: Their controller's UID.
                      type: string
                    namespace:
                      default: ""
                      description: The pods' namespace.
                      type: string
                    notReady:
                      default: 0
                      description: How many were not. As many of their successors need not be either.
                      format: int32
                      type: integer
                    ready:
                      default: 0
                      description: How many were Ready.
                      format: int32
                      type: integer
                  type: object
                type: array
            type: object
        type: object
        x-kubernetes-validations:
        - message: a Retirement is named after its instance's id, such as i-0123456789abcdef0
          rule: self.metadata.name.matches('^i-[0-9a-z]{1,32}$')
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: poolwarden
  namespace: "poolwarden-system"
  labels:
    app.kubernetes.io/name: poolwarden
    app.kubernetes.io/instance: "poolwarden"
    app.kubernetes.io/version: "0.2.0"
spec:
  maxUnavailable: 1
  # A broken agent must not hold up the drain of its own node.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: poolwarden
      app.kubernetes.io/instance: "poolwarden"
      app.kubernetes.io/component: agent
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: poolwarden
  namespace: "poolwarden-system"
  labels:
    app.kubernetes.io/name: poolwarden
    app.kubernetes.io/instance: "poolwarden"
    app.kubernetes.io/version: "0.2.0"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: poolwarden
  labels:
    app.kubernetes.io/name: poolwarden
    app.kubernetes.io/instance: "poolwarden"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [poolwarden.dev]
    resources: [poolpolicies]
    verbs: [get, list, watch, patch]
  - apiGroups: [poolwarden.dev]
    resources: [retirements]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [poolwarden.dev]
    resources: [poolpolicies/status, retirements/status]
    verbs: [patch]
  # For the workload clusters' kubeconfigs, bootstrap data and the keys of static identities.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedrainrules]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinepools]
    verbs: [get, list, watch, patch]
  # Some API servers demand it before a Machine may block its owner's deletion.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinepools/finalizers]
    verbs: [update]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, watch, create, patch, delete]
  # To take OwnerRemediated off a Machine that has recovered, as a MachineSet does.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [awsmanagedcontrolplanes]
    verbs: [get, list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - awsclusters
      - awsmachinetemplates
      - awsclustercontrolleridentities
      - awsclusterroleidentities
      - awsclusterstaticidentities
    verbs: [get, list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmachinepools, awsmanagedmachinepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmachines]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmachinepools/status, awsmachines/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: poolwarden
  labels:
    app.kubernetes.io/name: poolwarden
    app.kubernetes.io/instance: "poolwarden"
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: poolwarden
subjects:
  - kind: ServiceAccount
    name: poolwarden
    namespace: "poolwarden-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: poolwarden
  namespace: "poolwarden-system"
  labels:
    app.kubernetes.io/name: poolwarden
    app.kubernetes.io/instance: "poolwarden"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: poolwarden
  namespace: "poolwarden-system"
  labels:
    app.kubernetes.io/name: poolwarden
    app.kubernetes.io/instance: "poolwarden"
    app.kubernetes.io/version: "0.2.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: poolwarden
subjects:
  - kind: ServiceAccount
    name: poolwarden
    namespace: "poolwarden-system"
---
apiVersion: v1
kind: Service
metadata:
  name: poolwarden
  namespace: "poolwarden-system"
  labels:
    app.kubernetes.io/name: poolwarden
    app.kubernetes.io/instance: "poolwarden"
    app.kubernetes.io/version: "0.2.0"
spec:
  clusterIP: None
  # A leader that cannot read its queue is unready, and that is when its metrics matter most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: poolwarden
    app.kubernetes.io/instance: "poolwarden"
    app.kubernetes.io/component: agent
  ports:
    - name: http
      port: 8080
      targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: poolwarden
  namespace: "poolwarden-system"
  labels:
    app.kubernetes.io/name: poolwarden
    app.kubernetes.io/instance: "poolwarden"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: poolwarden
      app.kubernetes.io/instance: "poolwarden"
      app.kubernetes.io/component: agent
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/instance: poolwarden
        app.kubernetes.io/name: poolwarden
    spec:
      serviceAccountName: poolwarden
      enableServiceLinks: false
      securityContext:
        fsGroup: 65532
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      topologySpreadConstraints:
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: agent
              app.kubernetes.io/instance: poolwarden
              app.kubernetes.io/name: poolwarden
          maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
        - labelSelector:
            matchLabels:
              app.kubernetes.io/component: agent
              app.kubernetes.io/instance: poolwarden
              app.kubernetes.io/name: poolwarden
          maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
      containers:
        - name: poolwarden
          args:
            - run
            - --capa-namespace=capa-system
            - --http-addr=:8080
            - --resync-period=60s
            - --aws-rate=20
            - --log-level=info
            - --log-format=text
            - --leader-elect
            - --lease-name=poolwarden
          image: "poolwarden:0.2.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.namespace
            - name: POD_UID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.uid
            - name: POOLWARDEN_KEEP_RETIREMENTS
              value: 24h
            - name: POOLWARDEN_LEASE_NAME
              value: poolwarden
            - name: POOLWARDEN_QUEUE_URL
              valueFrom:
                configMapKeyRef:
                  key: queueUrls
                  name: poolwarden
            - name: AWS_REGION
              valueFrom:
                configMapKeyRef:
                  key: awsRegion
                  name: poolwarden
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 5
            timeoutSeconds: 3
