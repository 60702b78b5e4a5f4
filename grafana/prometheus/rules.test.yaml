# promtool test rules grafana/prometheus/rules.test.yaml
rule_files: [rules.yaml]
evaluation_interval: 5m
tests:
  - name: a doubling is critical, but not on the first day or after an idle one
    interval: 1h
    input_series:
      - series: tokenweir_cost_usd_total{app="a"}
        values: 0+1x24 26+2x8
      - series: tokenweir_requests_total{app="a", kind="request"}
        values: 0+100x33
      - series: tokenweir_cost_usd_total{app="idle"}
        values: 0+0x24 2+2x8
      - series: tokenweir_requests_total{app="idle", kind="request"}
        values: 0+0x24 100+100x8
    alert_rule_test:
      - eval_time: 12h
        alertname: TokenweirDailyRise
        exp_alerts: []
      - eval_time: 32h
        alertname: TokenweirDailyRise
        exp_alerts:
          - exp_labels: {app: a, measure: spend, severity: critical}
            exp_annotations:
              summary: "a: spend up 100% on yesterday."

  - name: a weekly peak is only a notice
    interval: 1h
    input_series:
      - series: tokenweir_cost_usd_total{app="a"}
        values: 0+2x24 49+1x143 194+2x8
      - series: tokenweir_requests_total{app="a", kind="request"}
        values: 0+100x177
    alert_rule_test:
      - eval_time: 176h
        alertname: TokenweirDailyRise
        exp_alerts: []
      - eval_time: 176h
        alertname: TokenweirWeeklyPeak
        exp_alerts:
          - exp_labels: {app: a, measure: spend, severity: notice}
            exp_annotations:
              summary: "a: spend up on yesterday, as it was last week."

  - name: the first large request warns, and the warning ends
    interval: 1m
    input_series:
      - series: tokenweir_flags_total{app="a", flag="oversized"}
        values: _x10 1+0x40
    alert_rule_test:
      - eval_time: 15m
        alertname: TokenweirLargeRequest
        exp_alerts:
          - exp_labels: {app: a, severity: warning}
            exp_annotations:
              summary: "a sent a request over its token threshold."
      - eval_time: 45m
        alertname: TokenweirLargeRequest
        exp_alerts: []

  - name: spikes
    interval: 1m
    input_series:
      - series: tokenweir_cost_usd_total{app="a"}
        values: 0+0.1x90 10+1x14
      - series: tokenweir_tool_calls_total{app="a", tool="refund"}
        values: 0+1x90 110+20x14
      - series: tokenweir_tool_calls_total{app="a", tool="search"}
        values: 0+20x105
    alert_rule_test:
      - eval_time: 90m
        alertname: TokenweirSpendSpike
        exp_alerts: []
      - eval_time: 105m
        alertname: TokenweirSpendSpike
        exp_alerts:
          - exp_labels: {app: a, severity: warning}
            exp_annotations:
              summary: "a is spending over five times its usual rate."
      - eval_time: 105m
        alertname: TokenweirToolSpike
        exp_alerts:
          - exp_labels: {app: a, tool: refund, severity: warning}
            exp_annotations:
              summary: "a is calling refund at over five times its usual rate."

  - name: budgets
    interval: 5m
    input_series:
      - series: tokenweir_budget_used_ratio{owner="app", name="a", period="daily"}
        values: 0.5 0.9 1
    alert_rule_test:
      - eval_time: 0m
        alertname: TokenweirBudgetNearlySpent
        exp_alerts: []
      - eval_time: 5m
        alertname: TokenweirBudgetNearlySpent
        exp_alerts:
          - exp_labels: {owner: app, name: a, period: daily, severity: warning}
            exp_annotations:
              summary: "a has spent 90% of its daily budget."
      - eval_time: 10m
        alertname: TokenweirBudgetSpent
        exp_alerts:
          - exp_labels: {owner: app, name: a, period: daily, severity: critical}
            exp_annotations:
              summary: "a has spent its daily budget."

  - name: failures
    interval: 1m
    input_series:
      - series: tokenweir_requests_total{app="a", kind="request"}
        values: 0+10x20
      - series: tokenweir_flags_total{app="a", flag="json_invalid"}
        values: 0+1x20
      - series: tokenweir_upstream_attempts_total{upstream="u"}
        values: 0+10x20
      - series: tokenweir_vendor_errors_total{upstream="u"}
        values: 0+2x20
      - series: tokenweir_failing{part="ledger"}
        values: 1+0x20
      - series: tokenweir_failing{part="store"}
        values: 0+0x20
    alert_rule_test:
      - eval_time: 20m
        alertname: TokenweirParseFailures
        exp_alerts:
          - exp_labels: {app: a, severity: warning}
            exp_annotations:
              summary: "a: 10% of replies were not valid JSON."
      - eval_time: 20m
        alertname: TokenweirVendorErrors
        exp_alerts:
          - exp_labels: {upstream: u, severity: warning}
            exp_annotations:
              summary: "u failed 20% of its calls."
      - eval_time: 20m
        alertname: TokenweirOutOfOrder
        exp_alerts:
          - exp_labels: {part: ledger, severity: critical}
            exp_annotations:
              summary: "Out of order: ledger. The proxy's log says why."

  - name: only a net loss counts
    interval: 1h
    input_series:
      - series: tokenweir_cost_usd_total{app="a"}
        values: 0+1x24
      - series: tokenweir_lost_usd_total{app="a", policy="history", mode="enforce"}
        values: 0+0.2x24
      - series: tokenweir_saved_usd_total{app="a", policy="history", mode="enforce"}
        values: 0+0.1x24
      - series: tokenweir_lost_usd_total{app="a", policy="clean", mode="enforce"}
        values: 0+0.2x24
      - series: tokenweir_saved_usd_total{app="a", policy="clean", mode="enforce"}
        values: 0+0.3x24
    alert_rule_test:
      - eval_time: 24h
        alertname: TokenweirLosingPolicy
        exp_alerts:
          - exp_labels: {app: a, policy: history, severity: warning}
            exp_annotations:
              summary: "a: the policy history has lost money over the last day."
