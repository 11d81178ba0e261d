# Unit tests of the alerts, for "promtool test rules". Samples are a minute apart.
rule_files: [../helm/poolwarden/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a failover is quiet, two standbys are not, and another install's leader does not count
    interval: 1m
    input_series:
      - {series: 'poolwarden_leader{job="poolwarden", instance="a"}', values: 1x4 0x15}
      - {series: 'poolwarden_leader{job="poolwarden", instance="b"}', values: 0x5 1x4 0x9}
      - {series: 'poolwarden_leader{job="other", instance="c"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 5m, alertname: PoolwardenNoLeader}
      - eval_time: 14m
        alertname: PoolwardenNoLeader
        exp_alerts: &no-leader
          - exp_labels: {severity: critical, job: poolwarden}
            exp_annotations: {summary: "No replica leads, so no node is drained and no hook gets a heartbeat."}

  - name: no replica runs at all
    interval: 1m
    alert_rule_test:
      - {eval_time: 3m, alertname: PoolwardenNoLeader, exp_alerts: *no-leader}

  - name: one queue stalls, and a former leader's old timestamp does not count
    interval: 1m
    input_series:
      - {series: 'poolwarden_queue_last_read_timestamp_seconds{job="poolwarden", instance="a", queue="good"}', values: 0x20}
      - {series: 'poolwarden_queue_last_read_timestamp_seconds{job="poolwarden", instance="b", queue="good"}', values: 0+60x20}
      - {series: 'poolwarden_queue_last_read_timestamp_seconds{job="poolwarden", instance="b", queue="bad"}', values: 0+60x5 300x14}
    alert_rule_test:
      - {eval_time: 8m, alertname: PoolwardenQueueNotRead}
      - eval_time: 10m
        alertname: PoolwardenQueueNotRead
        exp_alerts:
          - exp_labels: {severity: critical, job: poolwarden, queue: bad}
            exp_annotations: {summary: "Queue bad is not being read, so Spot notices go unseen."}

  - name: a hook runs down, and a Spot notice is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_hook_headroom_seconds{job="poolwarden", namespace="fleet", pool="web"}', values: 1500-60x20}
      - {series: 'poolwarden_hook_headroom_seconds{job="poolwarden", namespace="fleet", pool="spot"}', values: 120 60 0 stale}
    alert_rule_test:
      - {eval_time: 2m, alertname: PoolwardenHookNearLimit}
      - {eval_time: 3m, alertname: PoolwardenHookNearLimit}
      - eval_time: 10m
        alertname: PoolwardenHookNearLimit
        exp_alerts:
          - exp_labels: {severity: critical, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: "AWS will soon stop holding an instance of fleet/web, drained or not."}

  - name: a drain stays blocked across a failover, and a short block is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_drains_blocked{job="poolwarden", instance="a", namespace="fleet", pool="web"}', values: 1x7 stale}
      - {series: 'poolwarden_drains_blocked{job="poolwarden", instance="b", namespace="fleet", pool="web"}', values: _x8 1x12}
      - {series: 'poolwarden_drains_blocked{job="poolwarden", instance="b", namespace="fleet", pool="batch"}', values: 1x9 0x10}
    alert_rule_test:
      - {eval_time: 14m, alertname: PoolwardenDrainBlocked}
      - eval_time: 16m
        alertname: PoolwardenDrainBlocked
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: Pods have held up drains in fleet/web for 15 minutes.}

  - name: a miss fires once, also where its series is new
    interval: 1m
    input_series:
      - {series: 'poolwarden_deadlines_missed_total{job="poolwarden", cause="SpotInterruption"}', values: 0x19 1x30}
      - {series: 'poolwarden_deadlines_missed_total{job="poolwarden", cause="Requested"}', values: _x20 1x30}
      - {series: 'poolwarden_deadlines_missed_total{job="poolwarden", cause="Termination"}', values: 0x50}
    alert_rule_test:
      - {eval_time: 19m, alertname: PoolwardenDeadlineMissed}
      - eval_time: 21m
        alertname: PoolwardenDeadlineMissed
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, cause: SpotInterruption}
            exp_annotations: {summary: Pods were forced out or lost in a retirement for SpotInterruption.}
          - exp_labels: {severity: warning, job: poolwarden, cause: Requested}
            exp_annotations: {summary: Pods were forced out or lost in a retirement for Requested.}
      - {eval_time: 40m, alertname: PoolwardenDeadlineMissed}

  - name: a workload stays down across a failover until it recovers, and a short outage is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_workloads_down{job="poolwarden", instance="a", namespace="fleet", pool="web"}', values: 1x2 stale}
      - {series: 'poolwarden_workloads_down{job="poolwarden", instance="b", namespace="fleet", pool="web"}', values: _x3 2x6 0x5}
      - {series: 'poolwarden_workloads_down{job="poolwarden", namespace="fleet", pool="batch"}', values: 1x4 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: PoolwardenWorkloadDown}
      - eval_time: 5m
        alertname: PoolwardenWorkloadDown
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: Drains in fleet/web have left workloads without a Ready pod for 5 minutes.}
      - {eval_time: 10m, alertname: PoolwardenWorkloadDown}

  - name: a refused surge fires for a while, and other outcomes and a restart are quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_surges_total{job="poolwarden", outcome="Refused"}', values: 0x19 1x34 0x5}
      - {series: 'poolwarden_surges_total{job="poolwarden", outcome="Started"}', values: 0+1x60}
      - {series: 'poolwarden_surges_total{job="poolwarden", outcome="PutBack"}', values: 0+1x60}
    alert_rule_test:
      - {eval_time: 19m, alertname: PoolwardenSurgeRefused}
      - eval_time: 20m
        alertname: PoolwardenSurgeRefused
        exp_alerts: &surge-refused
          - exp_labels: {severity: warning, job: poolwarden}
            exp_annotations: {summary: "A drain evicted without a surge, because it could not patch pods or read Deployments."}
      - {eval_time: 47m, alertname: PoolwardenSurgeRefused, exp_alerts: *surge-refused}
      - {eval_time: 51m, alertname: PoolwardenSurgeRefused}
      - {eval_time: 58m, alertname: PoolwardenSurgeRefused}

  - name: a wait for load balancers that timed out fires for a while, and deregistrations and a restart are quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_load_balancer_waits_total{job="poolwarden", outcome="TimedOut"}', values: 0x19 1x34 0x5}
      - {series: 'poolwarden_load_balancer_waits_total{job="poolwarden", outcome="Deregistered"}', values: 0+1x60}
    alert_rule_test:
      - {eval_time: 19m, alertname: PoolwardenLoadBalancerWaitTimedOut}
      - eval_time: 20m
        alertname: PoolwardenLoadBalancerWaitTimedOut
        exp_alerts: &wait-timed-out
          - exp_labels: {severity: warning, job: poolwarden}
            exp_annotations: {summary: "A wait for load balancers has timed out, so connections may have been cut."}
      - {eval_time: 47m, alertname: PoolwardenLoadBalancerWaitTimedOut, exp_alerts: *wait-timed-out}
      - {eval_time: 51m, alertname: PoolwardenLoadBalancerWaitTimedOut}
      - {eval_time: 58m, alertname: PoolwardenLoadBalancerWaitTimedOut}

  - name: repairs and no messages
    interval: 1m
    input_series:
      - {series: 'poolwarden_resync_repairs_total{job="poolwarden", kind="waiting_hook"}', values: 0+1x60}
    alert_rule_test:
      - {eval_time: 10m, alertname: PoolwardenResyncRepairingTooMuch}
      - eval_time: 30m
        alertname: PoolwardenResyncRepairingTooMuch
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden}
            exp_annotations: {summary: The resync keeps finding changes that no message announced.}

  - name: the same repairs among many messages
    interval: 1m
    input_series:
      - {series: 'poolwarden_resync_repairs_total{job="poolwarden", kind="waiting_hook"}', values: 0+1x60}
      - {series: 'poolwarden_messages_total{job="poolwarden", kind="terminate_hook", outcome="handled"}', values: 0+20x60}
    alert_rule_test:
      - {eval_time: 30m, alertname: PoolwardenResyncRepairingTooMuch}

  - name: only the leader's view of a cluster counts
    interval: 1m
    input_series:
      - {series: 'poolwarden_leader{job="poolwarden", instance="a"}', values: 1x10}
      - {series: 'poolwarden_leader{job="poolwarden", instance="b"}', values: 0x10}
      - {series: 'poolwarden_cluster_reachable{job="poolwarden", instance="a", namespace="fleet", cluster="prod"}', values: 0x10}
      - {series: 'poolwarden_cluster_reachable{job="poolwarden", instance="b", namespace="fleet", cluster="prod"}', values: 1x10}
      - {series: 'poolwarden_cluster_reachable{job="poolwarden", instance="a", namespace="fleet", cluster="test"}', values: 1x10}
      - {series: 'poolwarden_cluster_reachable{job="poolwarden", instance="b", namespace="fleet", cluster="test"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: PoolwardenClusterUnreachable}
      - eval_time: 6m
        alertname: PoolwardenClusterUnreachable
        exp_alerts:
          - exp_labels: {severity: critical, job: poolwarden, namespace: fleet, cluster: prod}
            exp_annotations: {summary: "Cluster fleet/prod cannot be reached, so its nodes cannot be drained."}

  - name: a pool stays unprotected, and a new one has time to get its hook
    interval: 1m
    input_series:
      - {series: 'poolwarden_pool_protected{job="poolwarden", namespace="fleet", pool="web"}', values: 0x20}
      - {series: 'poolwarden_pool_protected{job="poolwarden", namespace="fleet", pool="new"}', values: 0x9 1x10}
    alert_rule_test:
      - {eval_time: 9m, alertname: PoolwardenPoolUnprotected}
      - eval_time: 16m
        alertname: PoolwardenPoolUnprotected
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: Instances of fleet/web may leave undrained.}

  - name: a failed rollout fires at once, until it is mended
    interval: 1m
    input_series:
      - {series: 'poolwarden_rollout_failed{job="poolwarden", namespace="fleet", pool="web"}', values: 0 1x9 0x5}
    alert_rule_test:
      - {eval_time: 0m, alertname: PoolwardenRolloutFailed}
      - eval_time: 1m
        alertname: PoolwardenRolloutFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: The rollout of fleet/web has failed.}
      - {eval_time: 12m, alertname: PoolwardenRolloutFailed}

  - name: repairs stay stopped across a failover, and a short stop is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_repair_stopped{job="poolwarden", instance="a", namespace="fleet", pool="web"}', values: 1x2 stale}
      - {series: 'poolwarden_repair_stopped{job="poolwarden", instance="b", namespace="fleet", pool="web"}', values: _x3 1x6 0x5}
      - {series: 'poolwarden_repair_stopped{job="poolwarden", namespace="fleet", pool="batch"}', values: 1x3 0x11}
    alert_rule_test:
      - {eval_time: 4m, alertname: PoolwardenRepairStopped}
      - eval_time: 5m
        alertname: PoolwardenRepairStopped
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: "Too many nodes of fleet/web are unhealthy, so none is repaired."}
      - {eval_time: 10m, alertname: PoolwardenRepairStopped}

  - name: a long wait for a replacement fires until it ends, and a short one is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_replacement_wait_seconds{job="poolwarden", namespace="fleet", pool="web"}', values: 0+60x13 0x5}
      - {series: 'poolwarden_replacement_wait_seconds{job="poolwarden", namespace="fleet", pool="batch"}', values: 0+60x5 0+60x5 0+60x5}
    alert_rule_test:
      - {eval_time: 10m, alertname: PoolwardenReplacementMissing}
      - eval_time: 11m
        alertname: PoolwardenReplacementMissing
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web, reason: LongWait}
            exp_annotations: {summary: A node of fleet/web has waited over 10 minutes for its replacement.}
      - {eval_time: 14m, alertname: PoolwardenReplacementMissing}

  - name: a wait that timed out fires for a while, and other outcomes are quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_replacement_waits_total{job="poolwarden", outcome="TimedOut"}', values: 0x19 1x40}
      - {series: 'poolwarden_replacement_waits_total{job="poolwarden", outcome="Usable"}', values: 0+1x60}
      - {series: 'poolwarden_replacement_waits_total{job="poolwarden", outcome="NotTried"}', values: 0+1x60}
    alert_rule_test:
      - {eval_time: 19m, alertname: PoolwardenReplacementMissing}
      - eval_time: 21m
        alertname: PoolwardenReplacementMissing
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, reason: TimedOut}
            exp_annotations: {summary: A wait for a replacement has timed out.}
      - {eval_time: 51m, alertname: PoolwardenReplacementMissing}

  - name: nodes stay missing, and a slow launch, a moving queue and a moving rollout are quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_pool_missing_nodes{job="poolwarden", namespace="fleet", pool="web"}', values: 1x40}
      - {series: 'poolwarden_departures_queued{job="poolwarden", namespace="fleet", pool="web"}', values: 3x40}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", namespace="fleet", pool="web"}', values: 2x40}
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", namespace="fleet", pool="web"}', values: 1x40}
      - {series: 'poolwarden_pool_missing_nodes{job="poolwarden", namespace="fleet", pool="slow"}', values: 1x20 0x19}
      - {series: 'poolwarden_pool_missing_nodes{job="poolwarden", namespace="fleet", pool="orders"}', values: 1x40}
      - {series: 'poolwarden_departures_queued{job="poolwarden", namespace="fleet", pool="orders"}', values: 9x7 8x7 7x7 6x7 5x8}
      - {series: 'poolwarden_pool_missing_nodes{job="poolwarden", namespace="fleet", pool="rolling"}', values: 1x40}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", namespace="fleet", pool="rolling"}', values: 1x7 2x7 3x7 4x7 5x8}
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", namespace="fleet", pool="rolling"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: PoolwardenReplacementMissing}
      - eval_time: 31m
        alertname: PoolwardenReplacementMissing
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web, reason: MissingNodes}
            exp_annotations: {summary: Nodes have been missing from fleet/web for 30 minutes.}

  - name: a pool that grows by instances that never join is not making progress
    interval: 1m
    input_series:
      - {series: 'poolwarden_pool_missing_nodes{job="poolwarden", namespace="fleet", pool="web"}', values: 1+1x40}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", namespace="fleet", pool="web"}', values: 5+1x40}
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", namespace="fleet", pool="web"}', values: 0x40}
    alert_rule_test:
      - eval_time: 31m
        alertname: PoolwardenReplacementMissing
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web, reason: MissingNodes}
            exp_annotations: {summary: Nodes have been missing from fleet/web for 30 minutes.}

  - name: work has no window, and a corrected zone is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_work_without_window{job="poolwarden", namespace="fleet", pool="web"}', values: 2x20}
      - {series: 'poolwarden_work_without_window{job="poolwarden", namespace="fleet", pool="batch"}', values: 1x9 0x10}
    alert_rule_test:
      - {eval_time: 14m, alertname: PoolwardenNoWindow}
      - eval_time: 16m
        alertname: PoolwardenNoWindow
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: "Work in fleet/web needs a window, and none will open for it."}

  - name: a growing queue stalls across a failover's gap, until it moves
    interval: 1m
    input_series:
      - {series: 'poolwarden_departures_queued{job="poolwarden", instance="a", namespace="fleet", pool="web"}', values: 2x29 3x29 stale}
      - {series: 'poolwarden_pool_free_places{job="poolwarden", instance="a", namespace="fleet", pool="web"}', values: 0x59 stale}
      - {series: 'poolwarden_pool_frozen{job="poolwarden", instance="a", namespace="fleet", pool="web"}', values: 0x59 stale}
      - {series: 'poolwarden_departures_queued{job="poolwarden", instance="b", namespace="fleet", pool="web"}', values: _x62 3x62 2x5}
      - {series: 'poolwarden_pool_free_places{job="poolwarden", instance="b", namespace="fleet", pool="web"}', values: _x62 0x68}
      - {series: 'poolwarden_pool_frozen{job="poolwarden", instance="b", namespace="fleet", pool="web"}', values: _x62 0x68}
    alert_rule_test:
      - {eval_time: 119m, alertname: PoolwardenDeparturesStalled}
      - eval_time: 121m
        alertname: PoolwardenDeparturesStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: Departures from fleet/web have found no free place for 2 hours.}
      - {eval_time: 126m, alertname: PoolwardenDeparturesStalled}

  - name: only a queue with no way forward is stalled, also outside pools
    interval: 1m
    input_series:
      - {series: 'poolwarden_departures_queued{job="poolwarden", namespace="fleet"}', values: 1x130}
      - {series: 'poolwarden_pool_free_places{job="poolwarden", namespace="fleet"}', values: 0x130}
      - {series: 'poolwarden_departures_queued{job="poolwarden", namespace="fleet", pool="moving"}', values: 9x59 8x9 9x60}
      - {series: 'poolwarden_pool_free_places{job="poolwarden", namespace="fleet", pool="moving"}', values: 0x130}
      - {series: 'poolwarden_departures_queued{job="poolwarden", namespace="fleet", pool="freed"}', values: 3x130}
      - {series: 'poolwarden_pool_free_places{job="poolwarden", namespace="fleet", pool="freed"}', values: 0x59 1 0x69}
      - {series: 'poolwarden_departures_queued{job="poolwarden", namespace="fleet", pool="frozen"}', values: 3x130}
      - {series: 'poolwarden_pool_free_places{job="poolwarden", namespace="fleet", pool="frozen"}', values: 0x130}
      - {series: 'poolwarden_pool_frozen{job="poolwarden", namespace="fleet", pool="frozen"}', values: 1x130}
      - {series: 'poolwarden_departures_queued{job="poolwarden", namespace="fleet", pool="empty"}', values: 0x130}
      - {series: 'poolwarden_pool_free_places{job="poolwarden", namespace="fleet", pool="empty"}', values: 0x130}
      - {series: 'poolwarden_departures_queued{job="poolwarden", namespace="fleet", pool="unlimited"}', values: 3x130}
    alert_rule_test:
      - eval_time: 125m
        alertname: PoolwardenDeparturesStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet}
            exp_annotations: {summary: Departures from fleet/ have found no free place for 2 hours.}

  - name: a freeze holds departures for a day across a failover's gap, and an idle freeze or a wait for a window is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_departures_queued{job="poolwarden", instance="a", namespace="fleet", pool="web"}', values: 2x599 stale}
      - {series: 'poolwarden_pool_frozen{job="poolwarden", instance="a", namespace="fleet", pool="web"}', values: 1x599 stale}
      - {series: 'poolwarden_departures_queued{job="poolwarden", instance="b", namespace="fleet", pool="web"}', values: _x602 2x860}
      - {series: 'poolwarden_pool_frozen{job="poolwarden", instance="b", namespace="fleet", pool="web"}', values: _x602 1x843 0x16}
      - {series: 'poolwarden_departures_queued{job="poolwarden", namespace="fleet", pool="idle"}', values: 0x1460}
      - {series: 'poolwarden_pool_frozen{job="poolwarden", namespace="fleet", pool="idle"}', values: 1x1460}
      - {series: 'poolwarden_departures_queued{job="poolwarden", namespace="fleet", pool="weekly"}', values: 2x1460}
      - {series: 'poolwarden_pool_frozen{job="poolwarden", namespace="fleet", pool="weekly"}', values: 0x1460}
      - {series: 'poolwarden_pool_free_places{job="poolwarden", namespace="fleet", pool="weekly"}', values: 1x1460}
    alert_rule_test:
      - {eval_time: 1439m, alertname: PoolwardenFreezeForgotten}
      - eval_time: 1441m
        alertname: PoolwardenFreezeForgotten
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: A freeze has held departures from fleet/web for 24 hours.}
      - {eval_time: 1441m, alertname: PoolwardenDeparturesStalled}
      - {eval_time: 1452m, alertname: PoolwardenFreezeForgotten}

  # Samples are 4 minutes apart. One place: the canary, its soak, a node every 12 minutes, and a closed window from 72m on.
  - name: a Retire rollout is quiet through its canary, its pace and a closed window
    interval: 4m
    input_series:
      - {series: 'poolwarden_departures_queued{job="poolwarden", namespace="fleet", pool="web"}', values: 9x4 8x2 7x2 6x2 5x2 4x40}
      - {series: 'poolwarden_pool_free_places{job="poolwarden", namespace="fleet", pool="web"}', values: 0x19 1x37}
      - {series: 'poolwarden_pool_missing_nodes{job="poolwarden", namespace="fleet", pool="web"}', values: 1x2 0x1 1x14 0x37}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", namespace="fleet", pool="web"}', values: 1x4 2x2 3x2 4x2 5x2 6x40}
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", namespace="fleet", pool="web"}', values: 1x17 0x39}
      - {series: 'poolwarden_rollout_held{job="poolwarden", namespace="fleet", pool="web"}', values: 0x17 1x39}
    alert_rule_test:
      - {eval_time: 35m, alertname: PoolwardenReplacementMissing}
      - {eval_time: 55m, alertname: PoolwardenReplacementMissing}
      - {eval_time: 79m, alertname: PoolwardenReplacementMissing}
      - {eval_time: 220m, alertname: PoolwardenDeparturesStalled}
      - {eval_time: 220m, alertname: PoolwardenRolloutHeld}

  - name: a rollout stalls across a failover's gap, until it moves
    interval: 1m
    input_series:
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", instance="a", namespace="fleet", pool="web"}', values: 1x119 stale}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", instance="a", namespace="fleet", pool="web"}', values: 2x119 stale}
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", instance="b", namespace="fleet", pool="web"}', values: _x122 1x260}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", instance="b", namespace="fleet", pool="web"}', values: _x122 2x247 3x12}
    alert_rule_test:
      - {eval_time: 359m, alertname: PoolwardenRolloutStalled}
      - eval_time: 361m
        alertname: PoolwardenRolloutStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: The rollout of fleet/web has made no progress for 6 hours.}
      - {eval_time: 371m, alertname: PoolwardenRolloutStalled}

  - name: a rollout's hours count from its last step, and one that moves, fails over with a step, is held or is done is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", namespace="fleet", pool="web"}', values: 1x440}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", namespace="fleet", pool="web"}', values: 1x59 2x380}
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", namespace="fleet", pool="slow"}', values: 1x440}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", namespace="fleet", pool="slow"}', values: 1x299 2x140}
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", namespace="fleet", pool="reverted"}', values: 1x440}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", namespace="fleet", pool="reverted"}', values: 5x299 1x140}
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", instance="a", namespace="fleet", pool="failover"}', values: 1x199 stale}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", instance="a", namespace="fleet", pool="failover"}', values: 2x199 stale}
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", instance="b", namespace="fleet", pool="failover"}', values: _x204 1x236}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", instance="b", namespace="fleet", pool="failover"}', values: _x204 3x236}
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", namespace="fleet", pool="held"}', values: 1x199 0x59 1x180}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", namespace="fleet", pool="held"}', values: 2x440}
      - {series: 'poolwarden_rollout_in_progress{job="poolwarden", namespace="fleet", pool="done"}', values: 0x440}
      - {series: 'poolwarden_rollout_up_to_date_instances{job="poolwarden", namespace="fleet", pool="done"}', values: 5x440}
    alert_rule_test:
      - {eval_time: 361m, alertname: PoolwardenRolloutStalled}
      - {eval_time: 419m, alertname: PoolwardenRolloutStalled}
      - eval_time: 431m
        alertname: PoolwardenRolloutStalled
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: The rollout of fleet/web has made no progress for 6 hours.}

  - name: a rollout is held for a week across a failover's gap, and one with a weekly window is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_rollout_held{job="poolwarden", instance="a", namespace="fleet", pool="web"}', values: 1x599 stale}
      - {series: 'poolwarden_rollout_held{job="poolwarden", instance="b", namespace="fleet", pool="web"}', values: _x602 1x9482 0x15}
      - {series: 'poolwarden_rollout_held{job="poolwarden", namespace="fleet", pool="weekly"}', values: 1x10019 0x59 1x20}
    alert_rule_test:
      - {eval_time: 10079m, alertname: PoolwardenRolloutHeld}
      - eval_time: 10081m
        alertname: PoolwardenRolloutHeld
        exp_alerts:
          - exp_labels: {severity: info, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations: {summary: The rollout of fleet/web has been held for 7 days.}
      - {eval_time: 10095m, alertname: PoolwardenRolloutHeld}

  - name: a policy stays unready across a failover, and one that is ready, mended, released or has unprotected pools is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_policy_ready{job="poolwarden", instance="a", namespace="fleet", policy="typo", reason="NoPoolSelected"}', values: 0x7 stale}
      - {series: 'poolwarden_policy_ready{job="poolwarden", instance="b", namespace="fleet", policy="typo", reason="NoPoolSelected"}', values: _x8 0x12 stale}
      - {series: 'poolwarden_policy_ready{job="poolwarden", namespace="fleet", policy="second", reason="Superseded"}', values: 0x20 stale}
      - {series: 'poolwarden_policy_ready{job="poolwarden", namespace="fleet", policy="broken", reason="InvalidSpec"}', values: 0x20 stale}
      - {series: 'poolwarden_policy_ready{job="poolwarden", namespace="fleet", policy="leaving", reason="Releasing"}', values: 0x20 stale}
      - {series: 'poolwarden_policy_ready{job="poolwarden", namespace="fleet", policy="good", reason="Protected"}', values: 1x25}
      - {series: 'poolwarden_policy_ready{job="poolwarden", namespace="fleet", policy="mended", reason="InvalidSpec"}', values: 0x9 stale}
      - {series: 'poolwarden_policy_ready{job="poolwarden", namespace="fleet", policy="gone", reason="Released"}', values: 0x25}
      - {series: 'poolwarden_policy_ready{job="poolwarden", namespace="fleet", policy="open", reason="PoolsNotProtected"}', values: 0x25}
    alert_rule_test:
      - {eval_time: 14m, alertname: PoolwardenPolicyNotReady}
      - eval_time: 16m
        alertname: PoolwardenPolicyNotReady
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, policy: typo, reason: NoPoolSelected}
            exp_annotations:
              summary: "PoolPolicy fleet/typo is not ready: NoPoolSelected."
              runbook: docs/runbooks.md#poolwardenpolicynotready
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, policy: second, reason: Superseded}
            exp_annotations:
              summary: "PoolPolicy fleet/second is not ready: Superseded."
              runbook: docs/runbooks.md#poolwardenpolicynotready
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, policy: broken, reason: InvalidSpec}
            exp_annotations:
              summary: "PoolPolicy fleet/broken is not ready: InvalidSpec."
              runbook: docs/runbooks.md#poolwardenpolicynotready
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, policy: leaving, reason: Releasing}
            exp_annotations:
              summary: "PoolPolicy fleet/leaving is not ready: Releasing."
              runbook: docs/runbooks.md#poolwardenpolicynotready
      - {eval_time: 22m, alertname: PoolwardenPolicyNotReady}

  - name: a setting stays unapplied across a failover, and a short fault or one with another alert is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_pool_faults{job="poolwarden", instance="a", namespace="fleet", pool="web", effect="unapplied", reason="VersionNotInImage"}', values: 1x7 stale}
      - {series: 'poolwarden_pool_faults{job="poolwarden", instance="b", namespace="fleet", pool="web", effect="unapplied", reason="VersionNotInImage"}', values: _x8 1x12 stale}
      - {series: 'poolwarden_pool_faults{job="poolwarden", namespace="fleet", pool="web", effect="unapplied", reason="Cycle"}', values: 1x20 stale}
      - {series: 'poolwarden_pool_faults{job="poolwarden", namespace="fleet", pool="batch", effect="unapplied", reason="RefusedByAWS"}', values: 1x9 stale}
      - {series: 'poolwarden_pool_faults{job="poolwarden", namespace="fleet", pool="open", effect="unprotected", reason="RefusedByAWS"}', values: 1x25}
      - {series: 'poolwarden_pool_faults{job="poolwarden", namespace="fleet", pool="spot", effect="unprotected", reason="LaunchFailed"}', values: 1x25}
    alert_rule_test:
      - {eval_time: 14m, alertname: PoolwardenSettingNotApplied}
      - eval_time: 16m
        alertname: PoolwardenSettingNotApplied
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web, reason: VersionNotInImage}
            exp_annotations:
              summary: "A setting of fleet/web is not in effect: VersionNotInImage."
              runbook: docs/runbooks.md#poolwardensettingnotapplied
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web, reason: Cycle}
            exp_annotations:
              summary: "A setting of fleet/web is not in effect: Cycle."
              runbook: docs/runbooks.md#poolwardensettingnotapplied
      - {eval_time: 22m, alertname: PoolwardenSettingNotApplied}

  - name: launches fail on and off and across a failover, and a short failure or another fault is quiet
    interval: 1m
    input_series:
      - {series: 'poolwarden_pool_faults{job="poolwarden", instance="a", namespace="fleet", pool="web", effect="unprotected", reason="LaunchFailed"}', values: 1 stale _ 1 stale}
      - {series: 'poolwarden_pool_faults{job="poolwarden", instance="b", namespace="fleet", pool="web", effect="unprotected", reason="LaunchFailed"}', values: _x6 1 stale _ 1 stale _ 1 stale}
      - {series: 'poolwarden_pool_faults{job="poolwarden", namespace="fleet", pool="batch", effect="unprotected", reason="LaunchFailed"}', values: 1x3 stale}
      - {series: 'poolwarden_pool_faults{job="poolwarden", namespace="fleet", pool="other", effect="unapplied", reason="Cycle"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: PoolwardenLaunchesFailing}
      - eval_time: 11m
        alertname: PoolwardenLaunchesFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: poolwarden, namespace: fleet, pool: web}
            exp_annotations:
              summary: "AWS keeps failing to launch instances for fleet/web."
              runbook: docs/runbooks.md#poolwardenlaunchesfailing
      - {eval_time: 18m, alertname: PoolwardenLaunchesFailing}
