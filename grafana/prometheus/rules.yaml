# The proxy's own alerts, at their default thresholds, for teams that alert from Prometheus.
# Prometheus knows no time zones, so "today so far" is the last six hours here.
groups:
  - name: tokenweir
    rules:
      - record: app:tokenweir_volume:increase6h
        expr: |
          label_replace(sum by (app) (increase(tokenweir_cost_usd_total[6h])), "measure", "spend", "", "")
          or label_replace(sum by (app) (increase(tokenweir_tokens_total{type=~"input|output"}[6h])), "measure", "tokens", "", "")
      - record: app:tokenweir_requests:increase6h
        expr: sum by (app) (increase(tokenweir_requests_total{kind="request"}[6h]))
      - record: app:tokenweir_daily_rise:ratio
        expr: |
          (
            app:tokenweir_volume:increase6h{measure="spend"} >= 1
            or app:tokenweir_volume:increase6h{measure="tokens"} >= 200000
          ) / (app:tokenweir_volume:increase6h offset 1d > 0) - 1
          and on (app) app:tokenweir_requests:increase6h offset 1d >= 50
      - record: app:tokenweir_as_high_last_week
        expr: app:tokenweir_volume:increase6h <= 1.25 * app:tokenweir_volume:increase6h offset 7d

      - alert: TokenweirDailyRise
        expr: app:tokenweir_daily_rise:ratio > 0.5 unless app:tokenweir_as_high_last_week
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.app }}: {{ $labels.measure }} up {{ $value | humanizePercentage }} on yesterday."
      - alert: TokenweirWeeklyPeak
        expr: app:tokenweir_daily_rise:ratio > 0.5 and app:tokenweir_as_high_last_week
        labels: {severity: notice}
        annotations:
          summary: "{{ $labels.app }}: {{ $labels.measure }} up on yesterday, as it was last week."
      - alert: TokenweirLargeRequest
        # increase() overlooks the request with which a series begins.
        expr: |
          sum by (app) (
            increase(tokenweir_flags_total{flag="oversized"}[15m]) > 0
            or tokenweir_flags_total{flag="oversized"} unless tokenweir_flags_total offset 15m
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} sent a request over its token threshold."
      - alert: TokenweirSpendSpike
        expr: |
          sum by (app) (increase(tokenweir_cost_usd_total[15m])) >= 1
          and sum by (app) (rate(tokenweir_cost_usd_total[15m]))
            > 5 * sum by (app) (rate(tokenweir_cost_usd_total[1h] offset 15m))
          unless sum by (app) (rate(tokenweir_cost_usd_total[15m]))
            <= 5 * sum by (app) (rate(tokenweir_cost_usd_total[15m] offset 1d))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} is spending over five times its usual rate."
      - alert: TokenweirToolSpike
        expr: |
          sum by (app, tool) (increase(tokenweir_tool_calls_total[15m])) >= 50
          and sum by (app, tool) (rate(tokenweir_tool_calls_total[15m]))
            > 5 * sum by (app, tool) (rate(tokenweir_tool_calls_total[1h] offset 15m))
          unless sum by (app, tool) (rate(tokenweir_tool_calls_total[15m]))
            <= 5 * sum by (app, tool) (rate(tokenweir_tool_calls_total[15m] offset 1d))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} is calling {{ $labels.tool }} at over five times its usual rate."
      - alert: TokenweirBudgetNearlySpent
        expr: 0.8 <= max by (owner, name, period) (tokenweir_budget_used_ratio) < 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} has spent {{ $value | humanizePercentage }} of its {{ $labels.period }} budget."
      - alert: TokenweirBudgetSpent
        expr: max by (owner, name, period) (tokenweir_budget_used_ratio) >= 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.name }} has spent its {{ $labels.period }} budget."
      - alert: TokenweirParseFailures
        expr: |
          (sum by (app) (increase(tokenweir_flags_total{flag=~"json_.*"}[15m])) >= 5)
          / sum by (app) (increase(tokenweir_requests_total{kind="request"}[15m])) >= 0.05
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }}: {{ $value | humanizePercentage }} of replies were not valid JSON."
      - alert: TokenweirVendorErrors
        expr: |
          (sum by (upstream) (increase(tokenweir_vendor_errors_total[15m])) >= 5)
          / sum by (upstream) (increase(tokenweir_upstream_attempts_total[15m])) >= 0.05
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.upstream }} failed {{ $value | humanizePercentage }} of its calls."
      - alert: TokenweirLosingPolicy
        expr: |
          sum by (app, policy) (
            increase(tokenweir_lost_usd_total{mode="enforce", policy!~"output_cap|grounding|loop_guard"}[1d])
            - increase(tokenweir_saved_usd_total[1d])
          ) > 0.1
          > on (app) group_left sum by (app) (increase(tokenweir_cost_usd_total[1d])) / 100
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }}: the policy {{ $labels.policy }} has lost money over the last day."
      - alert: TokenweirOutOfOrder
        expr: max by (part) (tokenweir_failing) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Out of order: {{ $labels.part }}. The proxy's log says why."
