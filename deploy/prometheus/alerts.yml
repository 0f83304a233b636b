# Alerts for guard-agent. Two of them expect the job's name to be guard-agent.
groups:
  - name: guard-agent-availability
    rules:
      - alert: GuardAgentDown
        expr: up{job="guard-agent"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"
          description: "Its MCP servers may be unguarded. Look at `systemctl status guard-agent`."
      - alert: GuardAgentAbsent
        expr: absent(up{job="guard-agent"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus has no agent to scrape"
          description: "Check the job's list of targets."
      - alert: GuardAgentNotReady
        expr: mcp_guard_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} runs but does not guard"
          description: "Run `guard-agent doctor` there."
      - alert: GuardAgentRestarted
        expr: increase(mcp_guard_worker_restarts_total[15m]) > 0 or increase(mcp_guard_supervisor_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A process of the agent on {{ $labels.instance }} was replaced"
          description: "The cause is in its log."
      - alert: GuardAgentRestartLoop
        expr: changes(mcp_guard_start_time_seconds[30m]) > 3
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} keeps restarting"
          description: "The cause is in its log."
      - alert: GuardAgentSlow
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(mcp_guard_decision_seconds_bucket[10m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Decisions on {{ $labels.instance }} take over 100 ms"
          description: "Look for very large messages, or a host that is short of CPU."
      - alert: GuardAgentUserLimited
        expr: increase(mcp_guard_limited_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A user on {{ $labels.instance }} ran into the limit {{ $labels.limit }}"
          description: "Their sessions were slowed or refused, so that those of others go on."
  - name: guard-agent-coverage
    rules:
      - alert: GuardAgentSessionsMissed
        # Remote servers are unread until an administrator consents, so they have an alert of their own.
        expr: |-
          sum by (job, instance) (
            mcp_guard_sessions{coverage="missed"}
            or -mcp_guard_remote_sessions{coverage="missed", transport="https"}
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has sessions that the agent cannot read"
          description: "`guard-agent status` gives the reason for each."
      - alert: GuardAgentRemoteUninspected
        expr: sum by (job, instance) (mcp_guard_remote_sessions{coverage="missed", transport="https"}) > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has clients of remote servers that the agent does not inspect"
          description: "`guard-agent status` gives the reason for each."
      - alert: GuardAgentSessionsUnenforced
        expr: |-
          sum by (job, instance) (mcp_guard_sessions{coverage="observed"}) > 0
          and on (job, instance) mcp_guard_mode{mode="enforce"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is set to enforce, but only observes some sessions"
          description: "`guard-agent status` gives the reason for each."
      - alert: GuardAgentLoss
        expr: |-
          increase(mcp_guard_lost_bytes_total[15m]) > 0
          or increase(mcp_guard_missed_events_total[15m]) > 0
          or increase(mcp_guard_lost_server_events_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} lost traffic or events"
          description: "Some activity there was not judged. For lost bytes, raise `--tap-buffer`."
      - alert: GuardAgentReceiptsFailing
        expr: mcp_guard_receipts_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write receipts"
          description: "Check the disk of the state folder. Under `audit.on_error: refuse`, calls are being refused."
      - alert: GuardAgentReceiptsLost
        expr: increase(mcp_guard_receipts_lost_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} dropped receipts"
          description: "Its audit trail has a gap."
      - alert: GuardAgentDeliveryFailing
        expr: mcp_guard_delivery_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot deliver to its {{ $labels.sink }} endpoint"
          description: "The agent keeps trying. The cause is in its log."
      - alert: GuardAgentDeliveryDropped
        expr: increase(mcp_guard_delivery_drops_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} gave up on some {{ $labels.sink }} deliveries: {{ $labels.reason }}"
          description: "The cause is in its log. `guard-agent audit` there has the receipts that are still kept."
  - name: guard-agent-policy
    rules:
      - alert: GuardAgentPolicyLoadFailed
        expr: mcp_guard_policy_load_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps an old policy because the new one is bad"
          description: "`guard-agent validate` there names the cause."
      - alert: GuardAgentPolicyFetchFailing
        expr: mcp_guard_policy_fetch_failed == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot fetch its base policy"
          description: "The last good copy stays in force. The cause is in the log."
      - alert: GuardAgentPolicyUntrusted
        expr: increase(mcp_guard_policy_fetch_failures_total{reason=~"unverified|rollback"}[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} was served a policy that it refused as {{ $labels.reason }}"
          description: "Check the server of the base, and the key that signs it."
      - alert: GuardAgentPolicyDrift
        expr: count by (job) (count by (job, digest) (mcp_guard_policy_info)) > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The hosts of {{ $labels.job }} run {{ $value }} different policies"
          description: "The dashboard \"Policy and versions\" shows which."
  - name: guard-agent-decisions
    rules:
      - alert: GuardAgentBlocked
        expr: sum by (job, instance, server, rule) (increase(mcp_guard_block_outcomes_total{outcome="refused"}[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.rule }} blocked a message of {{ $labels.server }} on {{ $labels.instance }}"
          description: "`guard-agent audit` there has the receipt."
      - alert: GuardAgentBlockSpike
        expr: |-
          sum by (job, instance) (increase(mcp_guard_blocked_total[10m])) > 20
          unless
          sum by (job, instance) (rate(mcp_guard_blocked_total[10m]))
            < 5 * sum by (job, instance) (rate(mcp_guard_blocked_total[1h] offset 10m))
        labels: {severity: warning}
        annotations:
          summary: "Blocks on {{ $labels.instance }}, real or would-be, are at five times the rate of the hour before"
          description: "An attack, a client in a loop, or a new rule that is too wide."
      - alert: GuardAgentMessagesHeld
        expr: mcp_guard_held_messages > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Messages on {{ $labels.instance }} wait for an approver"
          description: "`guard-agent approve` there lists them. They are refused at `approvals.timeout`."
