# Each alert has an entry in docs/runbooks.md. Aggregating away the pod keeps an alert firing across a failover.
groups:
  - name: poolwarden
    rules:
      - alert: PoolwardenNoLeader
        expr: max by (job) (poolwarden_leader{job="poolwarden"}) == 0 or absent(poolwarden_leader{job="poolwarden"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica leads, so no node is drained and no hook gets a heartbeat.

      - alert: PoolwardenQueueNotRead
        expr: time() - max by (job, queue) (poolwarden_queue_last_read_timestamp_seconds{job="poolwarden"}) > 120
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Queue {{ $labels.queue }} is not being read, so Spot notices go unseen.

      # Three minutes outlast a Spot notice, whose deadline can stand in for the cap.
      - alert: PoolwardenHookNearLimit
        expr: min by (job, namespace, pool) (poolwarden_hook_headroom_seconds{job="poolwarden"}) < 1200
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: AWS will soon stop holding an instance of {{ $labels.namespace }}/{{ $labels.pool }}, drained or not.

      - alert: PoolwardenDrainBlocked
        expr: max by (job, namespace, pool) (poolwarden_drains_blocked{job="poolwarden"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pods have held up drains in {{ $labels.namespace }}/{{ $labels.pool }} for 15 minutes.

      # A series that first appears at 1 shows no increase; the second half catches it.
      - alert: PoolwardenDeadlineMissed
        expr: |
          sum by (job, cause) (
            increase(poolwarden_deadlines_missed_total{job="poolwarden"}[15m]) > 0
            or (
              poolwarden_deadlines_missed_total{job="poolwarden"} > 0
              unless last_over_time(poolwarden_deadlines_missed_total{job="poolwarden"}[1h] offset 15m)
            )
          )
        labels:
          severity: warning
        annotations:
          summary: Pods were forced out or lost in a retirement for {{ $labels.cause }}.

      - alert: PoolwardenWorkloadDown
        expr: max by (job, namespace, pool) (poolwarden_workloads_down{job="poolwarden"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Drains in {{ $labels.namespace }}/{{ $labels.pool }} have left workloads without a Ready pod for 5 minutes.

      # Here and in the next rule, the series starts at 0, so its first step shows as an increase.
      - alert: PoolwardenSurgeRefused
        expr: sum by (job) (increase(poolwarden_surges_total{job="poolwarden", outcome="Refused"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: A drain evicted without a surge, because it could not patch pods or read Deployments.

      - alert: PoolwardenLoadBalancerWaitTimedOut
        expr: sum by (job) (increase(poolwarden_load_balancer_waits_total{job="poolwarden", outcome="TimedOut"}[30m])) > 0
        labels:
          severity: warning
        annotations:
          summary: A wait for load balancers has timed out, so connections may have been cut.

      # On a busy fleet the resync sometimes beats a message that is on its way, so the share counts too.
      - alert: PoolwardenResyncRepairingTooMuch
        expr: |
          sum by (job) (increase(poolwarden_resync_repairs_total{job="poolwarden"}[1h])) > 5
          unless
          sum by (job) (increase(poolwarden_resync_repairs_total{job="poolwarden"}[1h]))
            < 0.2 * sum by (job) (increase(poolwarden_messages_total{job="poolwarden", outcome="handled"}[1h]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The resync keeps finding changes that no message announced.

      - alert: PoolwardenClusterUnreachable
        expr: |
          min by (job, namespace, cluster) (
            poolwarden_cluster_reachable{job="poolwarden"} and on (job, instance) poolwarden_leader{job="poolwarden"} == 1
          ) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Cluster {{ $labels.namespace }}/{{ $labels.cluster }} cannot be reached, so its nodes cannot be drained.

      - alert: PoolwardenPoolUnprotected
        expr: min by (job, namespace, pool) (poolwarden_pool_protected{job="poolwarden"}) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Instances of {{ $labels.namespace }}/{{ $labels.pool }} may leave undrained.

      # PoolsNotProtected has the alert above, and Released was asked for.
      - alert: PoolwardenPolicyNotReady
        expr: |
          min by (job, namespace, policy, reason) (
            poolwarden_policy_ready{job="poolwarden", reason!~"PoolsNotProtected|Released"}
          ) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "PoolPolicy {{ $labels.namespace }}/{{ $labels.policy }} is not ready: {{ $labels.reason }}."
          runbook: docs/runbooks.md#poolwardenpolicynotready

      - alert: PoolwardenSettingNotApplied
        expr: |
          max by (job, namespace, pool, reason) (
            poolwarden_pool_faults{job="poolwarden", effect="unapplied"}
          ) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "A setting of {{ $labels.namespace }}/{{ $labels.pool }} is not in effect: {{ $labels.reason }}."
          runbook: docs/runbooks.md#poolwardensettingnotapplied

      # The series comes and goes while AWS retries.
      - alert: PoolwardenLaunchesFailing
        expr: max by (job, namespace, pool) (max_over_time(poolwarden_pool_faults{job="poolwarden", reason="LaunchFailed"}[5m])) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: AWS keeps failing to launch instances for {{ $labels.namespace }}/{{ $labels.pool }}.
          runbook: docs/runbooks.md#poolwardenlaunchesfailing

      # A failure is stored, so there is no blip to wait out.
      - alert: PoolwardenRolloutFailed
        expr: max by (job, namespace, pool) (poolwarden_rollout_failed{job="poolwarden"}) == 1
        labels:
          severity: warning
        annotations:
          summary: The rollout of {{ $labels.namespace }}/{{ $labels.pool }} has failed.

      - alert: PoolwardenRepairStopped
        expr: max by (job, namespace, pool) (poolwarden_repair_stopped{job="poolwarden"}) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Too many nodes of {{ $labels.namespace }}/{{ $labels.pool }} are unhealthy, so none is repaired.

      # Three rules, because each reason has its own duration and the counter names no pool.
      - alert: PoolwardenReplacementMissing
        expr: max by (job, namespace, pool) (poolwarden_replacement_wait_seconds{job="poolwarden"}) > 600
        labels:
          severity: warning
          reason: LongWait
        annotations:
          summary: A node of {{ $labels.namespace }}/{{ $labels.pool }} has waited over 10 minutes for its replacement.

      - alert: PoolwardenReplacementMissing
        expr: sum by (job) (increase(poolwarden_replacement_waits_total{job="poolwarden", outcome="TimedOut"}[30m])) > 0
        labels:
          severity: warning
          reason: TimedOut
        annotations:
          summary: A wait for a replacement has timed out.

      # A pool that replaces one node after another always misses some, so progress excuses it. resets() counts a gauge's falls.
      - alert: PoolwardenReplacementMissing
        expr: |
          max by (job, namespace, pool) (poolwarden_pool_missing_nodes{job="poolwarden"}) > 0
          unless on (job, namespace, pool) resets(poolwarden_departures_queued{job="poolwarden"}[10m]) > 0
          unless on (job, namespace, pool) (
            delta(poolwarden_rollout_up_to_date_instances{job="poolwarden"}[10m]) > 0
            and poolwarden_rollout_in_progress{job="poolwarden"} == 1
          )
        for: 30m
        labels:
          severity: warning
          reason: MissingNodes
        annotations:
          summary: Nodes have been missing from {{ $labels.namespace }}/{{ $labels.pool }} for 30 minutes.

      - alert: PoolwardenNoWindow
        expr: max by (job, namespace, pool) (poolwarden_work_without_window{job="poolwarden"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Work in {{ $labels.namespace }}/{{ $labels.pool }} needs a window, and none will open for it.

      # Here and below, the ranges bridge a failover's gap in the series, which would start the hours again.
      # A busy pool refills a place between two scrapes, so a falling queue counts as a free place.
      - alert: PoolwardenDeparturesStalled
        expr: |
          max by (job, namespace, pool) (max_over_time(poolwarden_departures_queued{job="poolwarden"}[5m])) > 0
          and max by (job, namespace, pool) (max_over_time(poolwarden_pool_free_places{job="poolwarden"}[5m])) == 0
          unless on (job, namespace, pool) max_over_time(poolwarden_pool_frozen{job="poolwarden"}[5m]) == 1
          unless on (job, namespace, pool) resets(poolwarden_departures_queued{job="poolwarden"}[5m]) > 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: Departures from {{ $labels.namespace }}/{{ $labels.pool }} have found no free place for 2 hours.

      - alert: PoolwardenFreezeForgotten
        expr: |
          max by (job, namespace, pool) (max_over_time(poolwarden_departures_queued{job="poolwarden"}[5m])) > 0
          and on (job, namespace, pool) max_over_time(poolwarden_pool_frozen{job="poolwarden"}[5m]) == 1
        for: 24h
        labels:
          severity: warning
        annotations:
          summary: A freeze has held departures from {{ $labels.namespace }}/{{ $labels.pool }} for 24 hours.

      # changes() would miss a step between two leaders' series. The longer range sees both sides of any gap that is bridged.
      - alert: PoolwardenRolloutStalled
        expr: |
          max by (job, namespace, pool) (max_over_time(poolwarden_rollout_in_progress{job="poolwarden"}[5m])) == 1
          unless
          max by (job, namespace, pool) (max_over_time(poolwarden_rollout_up_to_date_instances{job="poolwarden"}[10m]))
            > min by (job, namespace, pool) (min_over_time(poolwarden_rollout_up_to_date_instances{job="poolwarden"}[10m]))
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: The rollout of {{ $labels.namespace }}/{{ $labels.pool }} has made no progress for 6 hours.

      # A rollout is Held between its windows, and a weekly one opens just in time.
      - alert: PoolwardenRolloutHeld
        expr: max by (job, namespace, pool) (max_over_time(poolwarden_rollout_held{job="poolwarden"}[5m])) == 1
        for: 7d
        labels:
          severity: info
        annotations:
          summary: The rollout of {{ $labels.namespace }}/{{ $labels.pool }} has been held for 7 days.
