# promtool test rules alerts_test.yml
# After an hour, each alert fires for the host `bad`, not for `good`, and no other alert fires.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: GuardAgentDown
    interval: 1m
    input_series:
      - series: 'up{job="guard-agent",instance="bad"}'
        values: 1x50 0x10
      - series: 'up{job="guard-agent",instance="good"}'
        values: 1x56 0x3
      - &up {series: 'up{job="guard-agent",instance="idle"}', values: 1x60}
    promql_expr_test:
      - expr: &firing count by (alertname, job, instance) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentDown",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentAbsent
    interval: 1m
    input_series:
      - series: 'up{job="node",instance="good"}'
        values: 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentAbsent",job="guard-agent"}', value: 1}
  - name: GuardAgentNotReady
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_ready{job="guard-agent",instance="bad"}'
        values: 0x60
      - series: 'mcp_guard_ready{job="guard-agent",instance="good"}'
        values: 0x57 1x3
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentNotReady",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentRestarted
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_worker_restarts_total{job="guard-agent",instance="bad"}'
        values: 0x50 1x10
      - series: 'mcp_guard_worker_restarts_total{job="guard-agent",instance="good"}'
        values: 0 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentRestarted",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentRestarted
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_supervisor_restarts_total{job="guard-agent",instance="bad"}'
        values: 0x50 1x10
      - series: 'mcp_guard_supervisor_restarts_total{job="guard-agent",instance="good"}'
        values: 0 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentRestarted",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentRestartLoop
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_start_time_seconds{job="guard-agent",instance="bad"}'
        values: 0x50 1+1x9
      - series: 'mcp_guard_start_time_seconds{job="guard-agent",instance="good"}'
        values: 0x50 1x9
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentRestartLoop",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentSlow
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_decision_seconds_bucket{job="guard-agent",instance="bad",le="0.001024"}'
        values: 0+50x60
      - series: 'mcp_guard_decision_seconds_bucket{job="guard-agent",instance="good",le="0.001024"}'
        values: 0+100x60
      - series: 'mcp_guard_decision_seconds_bucket{job="guard-agent",instance="bad",le="0.262144"}'
        values: 0+100x60
      - series: 'mcp_guard_decision_seconds_bucket{job="guard-agent",instance="good",le="0.262144"}'
        values: 0+100x60
      - series: 'mcp_guard_decision_seconds_bucket{job="guard-agent",instance="bad",le="+Inf"}'
        values: 0+100x60
      - series: 'mcp_guard_decision_seconds_bucket{job="guard-agent",instance="good",le="+Inf"}'
        values: 0+100x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentSlow",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentUserLimited
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_limited_total{job="guard-agent",instance="bad",limit="sessions"}'
        values: _x50 0 1x9
      - series: 'mcp_guard_limited_total{job="guard-agent",instance="good",limit="sessions"}'
        values: 0 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentUserLimited",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentSessionsMissed
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_sessions{job="guard-agent",instance="bad",server="git",coverage="missed"}'
        values: 1x60
      - series: 'mcp_guard_sessions{job="guard-agent",instance="good",server="git",coverage="missed"}'
        values: 0x57 1x3
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentSessionsMissed",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentRemoteUninspected
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_sessions{job="guard-agent",instance="bad",server="linear",coverage="missed"}'
        values: 2x60
      - series: 'mcp_guard_remote_sessions{job="guard-agent",instance="bad",server="linear",transport="https",coverage="missed"}'
        values: 2x60
      - series: 'mcp_guard_remote_sessions{job="guard-agent",instance="good",server="linear",transport="https",coverage="enforced"}'
        values: 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentRemoteUninspected",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentSessionsUnenforced
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_sessions{job="guard-agent",instance="bad",server="git",coverage="observed"}'
        values: 1x60
      - series: 'mcp_guard_sessions{job="guard-agent",instance="good",server="git",coverage="observed"}'
        values: 1x60
      - series: 'mcp_guard_mode{job="guard-agent",instance="bad",mode="enforce"}'
        values: 1x60
      - series: 'mcp_guard_mode{job="guard-agent",instance="good",mode="enforce"}'
        values: 0x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentSessionsUnenforced",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentLoss
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_lost_bytes_total{job="guard-agent",instance="bad"}'
        values: 0x50 1x10
      - series: 'mcp_guard_lost_bytes_total{job="guard-agent",instance="good"}'
        values: 9x50 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentLoss",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentLoss
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_missed_events_total{job="guard-agent",instance="bad"}'
        values: 0x50 1x10
      - series: 'mcp_guard_missed_events_total{job="guard-agent",instance="good"}'
        values: 0 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentLoss",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentLoss
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_lost_server_events_total{job="guard-agent",instance="bad"}'
        values: 0x50 1x10
      - series: 'mcp_guard_lost_server_events_total{job="guard-agent",instance="good"}'
        values: 0 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentLoss",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentReceiptsFailing
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_receipts_failing{job="guard-agent",instance="bad"}'
        values: 0x50 1x10
      - series: 'mcp_guard_receipts_failing{job="guard-agent",instance="good"}'
        values: 1x50 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentReceiptsFailing",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentReceiptsLost
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_receipts_lost_total{job="guard-agent",instance="bad"}'
        values: 0x50 1x10
      - series: 'mcp_guard_receipts_lost_total{job="guard-agent",instance="good"}'
        values: 0 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentReceiptsLost",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentDeliveryFailing
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_delivery_failing{job="guard-agent",instance="bad"}'
        values: 0x50 1x10
      - series: 'mcp_guard_delivery_failing{job="guard-agent",instance="good"}'
        values: 0x57 1x3
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentDeliveryFailing",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentDeliveryDropped
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_delivery_drops_total{job="guard-agent",instance="bad"}'
        values: 0x50 1x10
      - series: 'mcp_guard_delivery_drops_total{job="guard-agent",instance="good"}'
        values: 0 1x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentDeliveryDropped",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentPolicyLoadFailed
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_policy_load_failed{job="guard-agent",instance="bad"}'
        values: 0x50 1x10
      - series: 'mcp_guard_policy_load_failed{job="guard-agent",instance="good"}'
        values: 1x50 0x10
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentPolicyLoadFailed",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentPolicyFetchFailing
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_policy_fetch_failed{job="guard-agent",instance="bad"}'
        values: 0x30 1x30
      - series: 'mcp_guard_policy_fetch_failed{job="guard-agent",instance="good"}'
        values: 0x55 1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentPolicyFetchFailing",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentPolicyUntrusted
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_policy_fetch_failures_total{job="guard-agent",instance="bad",reason="rollback"}'
        values: 0x50 1x10
      - series: 'mcp_guard_policy_fetch_failures_total{job="guard-agent",instance="good",reason="rollback"}'
        values: 0x60
      - series: 'mcp_guard_policy_fetch_failures_total{job="guard-agent",instance="bad",reason="unavailable"}'
        values: 0x60
      - series: 'mcp_guard_policy_fetch_failures_total{job="guard-agent",instance="good",reason="unavailable"}'
        values: 0x50 1x10
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentPolicyUntrusted",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentPolicyDrift
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_policy_info{job="bad",instance="a",digest="new"}'
        values: 1x60
      - series: 'mcp_guard_policy_info{job="bad",instance="b",digest="old"}'
        values: 1x60
      - series: 'mcp_guard_policy_info{job="good",instance="c",digest="new"}'
        values: 1x60
      - series: 'mcp_guard_policy_info{job="good",instance="d",digest="old"}'
        values: 1x20 stale
      - series: 'mcp_guard_policy_info{job="good",instance="d",digest="new"}'
        values: _x21 1x39
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentPolicyDrift",job="bad"}', value: 1}
  - name: GuardAgentBlocked
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_block_outcomes_total{job="guard-agent",instance="bad",server="git",rule="tools.deny",outcome="refused"}'
        values: _x50 0 1x9
      - series: 'mcp_guard_block_outcomes_total{job="guard-agent",instance="good",server="git",rule="tools.deny",outcome="refused"}'
        values: 0 1x60
      - series: 'mcp_guard_block_outcomes_total{job="guard-agent",instance="bad",server="git",rule="tools.deny",outcome="observed"}'
        values: 0x60
      - series: 'mcp_guard_block_outcomes_total{job="guard-agent",instance="good",server="git",rule="tools.deny",outcome="observed"}'
        values: 0x50 1x10
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentBlocked",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentBlocked
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_block_outcomes_total{job="guard-agent",instance="bad",server="git",rule="tools.deny",outcome="refused"}'
        values: 1x50 stale 0 1x8
      - series: 'mcp_guard_block_outcomes_total{job="guard-agent",instance="good",server="git",rule="tools.deny",outcome="refused"}'
        values: 1x50 stale
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentBlocked",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentBlockSpike
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_blocked_total{job="guard-agent",instance="bad",rule="tools.deny"}'
        values: _x54 0+10x6
      - series: 'mcp_guard_blocked_total{job="guard-agent",instance="good",rule="tools.deny"}'
        values: 0+100x60
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentBlockSpike",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentBlockSpike
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_blocked_total{job="guard-agent",instance="bad",rule="tools.deny"}'
        values: 0+1x54 100+100x5
      - series: 'mcp_guard_blocked_total{job="guard-agent",instance="good",rule="tools.deny"}'
        values: 0x54 1+1x5
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentBlockSpike",job="guard-agent",instance="bad"}', value: 1}
  - name: GuardAgentMessagesHeld
    interval: 1m
    input_series:
      - *up
      - series: 'mcp_guard_held_messages{job="guard-agent",instance="bad"}'
        values: 0x56 2x4
      - series: 'mcp_guard_held_messages{job="guard-agent",instance="good"}'
        values: 0x59 1
    promql_expr_test:
      - expr: *firing
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="GuardAgentMessagesHeld",job="guard-agent",instance="bad"}', value: 1}
