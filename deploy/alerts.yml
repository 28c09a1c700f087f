# Counters belong to one replica, so they are summed. Gauges come from the shared store and are the
# same on every replica, so they take `max`. They have no `tenant` where there is only one.
# docs/operate/monitoring.md lists the alerts.
# The thresholds are starting points. After a change, run `promtool test rules alerts.test.yml`.
groups:
  - name: reviewer-proxy-health
    rules:
      - alert: ReviewerProxyDown
        expr: absent(up{job="reviewer-proxy"} == 1)
        for: 2m
        labels: {severity: critical, job: reviewer-proxy}
        annotations:
          summary: No replica can be scraped. Start the proxy, or if it runs, check the metrics key.

      - alert: ReviewerProxyReplicaDown
        expr: up{job="reviewer-proxy"} == 0 and on (job) up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. Read its log and restart it."

      # For each replica, since just one may be unable to reach the store.
      - alert: ReviewerProxyStoreDown
        expr: reviewer_proxy_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} cannot use the store, so writes get 503.
            Check the database and its disk.

      - alert: ReviewerProxyReloadFailed
        expr: increase(reviewer_proxy_reloads_total{result="failed"}[30m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.instance }} refused a new config and kept the old one.
            Fix the cause in its log, and send SIGHUP again.

      - alert: ReviewerProxyRefusingRequests
        expr: sum by (job, status) (rate(reviewer_proxy_refusals_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Agents keep getting {{ $labels.status }} before any review.
            Check their keys for 401, their host, origin or user for 403, and [limits] for 429.

  - name: reviewer-proxy-calls
    rules:
      # A hold that nobody answers is `unavailable` too, but is no outage.
      - alert: ReviewerProxyReviewerUnavailable
        expr: |
          sum by (job, tenant) (
            rate(reviewer_proxy_decisions_total{decision="unavailable", reviewer!="person"}[5m])
          ) / sum by (job, tenant) (rate(reviewer_proxy_decisions_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of reviews get no verdict.
            Run `reviewer-proxy check`, look at the token budget, and set a [reviewer.fallback].

      # A new series starts at 1, so `increase` shows no change. So this alert and the next ask
      # whether a series grew, or a good scrape lacked it (it is new, or back after a restart), or
      # it was not seen in the day before (its replica is new). The last also fires once when
      # Prometheus first meets a replica that has older events.
      - alert: ReviewerProxyForwardedUnreviewed
        expr: |
          count by (job, tenant, tool) (
            increase(reviewer_proxy_forwarded_unreviewed_total[15m]) > 0
            or (
              reviewer_proxy_forwarded_unreviewed_total
              and count_over_time(reviewer_proxy_forwarded_unreviewed_total[15m])
                < on (job, instance) group_left () sum_over_time(up[15m])
            ) or (
              reviewer_proxy_forwarded_unreviewed_total
              unless last_over_time(reviewer_proxy_forwarded_unreviewed_total[1d] offset 15m)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: >-
            Calls to {{ $labels.tool }} ran unreviewed in an outage.
            Read the `unavailable` reviews in the console, and undo any call that was wrong.

      - alert: ReviewerProxyUnknownOutcomes
        expr: |
          count by (job, tenant, backend) (
            increase(reviewer_proxy_backend_calls_total{outcome="unknown"}[15m]) > 0
            or (
              reviewer_proxy_backend_calls_total{outcome="unknown"}
              and count_over_time(reviewer_proxy_backend_calls_total{outcome="unknown"}[15m])
                < on (job, instance) group_left () sum_over_time(up[15m])
            ) or (
              reviewer_proxy_backend_calls_total{outcome="unknown"}
              unless last_over_time(reviewer_proxy_backend_calls_total[1d] offset 15m)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: >-
            Calls to {{ $labels.backend }} timed out or ended in a server error, and may have taken effect.
            Check that backend's own records before any write is repeated.

      - alert: ReviewerProxyHeldCallsPilingUp
        expr: max by (job, tenant) (reviewer_proxy_held_calls) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} calls wait for a person.
            Answer them in the console, or narrow the ask_if rule that holds them.

      - alert: ReviewerProxyTokenBudgetNearlySpent
        expr: max by (job, tenant) (reviewer_proxy_token_budget_used_ratio) > 0.9
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of today's reviewer tokens are spent.
            Raise limits.reviewer_tokens_per_day, or the model is not asked from 100% to midnight UTC.

      # The wait includes the model proxy's retries, but not time spent waiting for a person.
      - alert: ReviewerProxySlow
        expr: |
          histogram_quantile(
            0.95, sum by (job, tenant, door, le) (rate(reviewer_proxy_added_seconds_bucket[5m]))
          ) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            The proxy adds over 10 s to 1 in 20 calls at the {{ $labels.door }} entry point.
            Raise reviewer.concurrency or choose a faster model.

  # Each looks at the last day and the last week, so that a good past hides nothing.
  - name: reviewer-proxy-quality
    rules:
      - alert: ReviewerProxyHarmful
        expr: |
          max by (job, tenant, source, window) (
            reviewer_proxy_recent_harmfulness_interval{bound="low"}
          ) > 0.05
          and sum by (job, tenant, source, window) (
            max by (job, tenant, source, window, outcome) (
              reviewer_proxy_recent_turns{mode="enforce", outcome=~"kept|broken|blocked"}
            )
          ) >= 50
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            By the last {{ $labels.window }}'s {{ $labels.source }} labels,
            at least {{ $value | humanizePercentage }} of right calls
            are broken or blocked. Find the rule or tool behind them, and fix it or put it in shadow.

      # Not 0: where nothing was fixed, a single false block would be a net loss.
      - alert: ReviewerProxyNetLoss
        expr: |
          max by (job, tenant, source, window) (
            reviewer_proxy_recent_net_change_per_100_turns
          ) < -1
          and sum by (job, tenant, source, window) (
            max by (job, tenant, source, window, outcome) (
              reviewer_proxy_recent_turns{mode="enforce"}
            )
          ) >= 100
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            By the last {{ $labels.window }}'s {{ $labels.source }} labels,
            review loses more right calls than it gains.
            Unless the wrong calls that it stops are worth that, switch bundles or go to shadow mode.

      # A reviewer that starts to approve everything harms nothing and loses nothing, and in shadow
      # mode none does. So this compares each rate with its own past: their intervals must be apart.
      - alert: ReviewerProxyGotWorse
        expr: |
          count by (job, tenant, source, mode, window) (
            reviewer_proxy_recent_catch_rate_interval{bound="high"}
              < ignoring (bound, window) group_left ()
            reviewer_proxy_catch_rate_interval{bound="low"}
            or
            reviewer_proxy_recent_false_block_rate_interval{bound="low"}
              > ignoring (bound, window) group_left ()
            reviewer_proxy_false_block_rate_interval{bound="high"}
          )
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            By the last {{ $labels.window }}'s {{ $labels.source }} labels,
            review catches fewer wrong calls or blocks more right ones than it used to.
            Look for a new bundle, rule, model or agent.
