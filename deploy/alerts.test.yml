# promtool test rules deploy/alerts.test.yml
# Samples are a minute apart. A check with no `exp_alerts` expects silence.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one replica goes down, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="reviewer-proxy", instance="a"}', values: 1x4 0x20}
      - {series: 'up{job="reviewer-proxy", instance="b"}', values: 1x14 0x10}
      - {series: 'up{job="other", instance="c"}', values: 1x25}
      - {series: 'up{job="other", instance="d"}', values: 0x25}
    alert_rule_test:
      - {alertname: ReviewerProxyReplicaDown, eval_time: 9m}
      - alertname: ReviewerProxyReplicaDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: reviewer-proxy, instance: a}
            exp_annotations:
              summary: a cannot be scraped. Read its log and restart it.
      - {alertname: ReviewerProxyDown, eval_time: 16m}
      - alertname: ReviewerProxyDown
        eval_time: 17m
        exp_alerts: &down
          - exp_labels: {severity: critical, job: reviewer-proxy}
            exp_annotations:
              summary: >-
                No replica can be scraped. Start the proxy, or if it runs, check the metrics key.
      - {alertname: ReviewerProxyReplicaDown, eval_time: 17m}

  - name: discovery finds no replica
    interval: 1m
    input_series:
      - {series: 'up{job="other", instance="c"}', values: 1x5}
    alert_rule_test:
      - {alertname: ReviewerProxyDown, eval_time: 3m, exp_alerts: *down}

  - name: one replica loses the store for a moment, and then for long
    interval: 1m
    input_series:
      - {series: 'reviewer_proxy_store_up{instance="a"}', values: 1 0 1 0 0}
      - {series: 'reviewer_proxy_store_up{instance="b"}', values: 1x4}
    alert_rule_test:
      - {alertname: ReviewerProxyStoreDown, eval_time: 1m}
      - alertname: ReviewerProxyStoreDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a cannot use the store, so writes get 503. Check the database and its disk.

  - name: a good reload, and then a bad one
    interval: 1m
    input_series:
      - {series: 'reviewer_proxy_reloads_total{instance="a", result="ok"}', values: 0 1x40}
      - {series: 'reviewer_proxy_reloads_total{instance="a", result="failed"}', values: 0x4 1x36}
    alert_rule_test:
      - {alertname: ReviewerProxyReloadFailed, eval_time: 4m}
      - alertname: ReviewerProxyReloadFailed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, result: failed}
            exp_annotations:
              summary: >-
                a refused a new config and kept the old one.
                Fix the cause in its log, and send SIGHUP again.
      - {alertname: ReviewerProxyReloadFailed, eval_time: 40m}

  - name: refusals pass the limit only when the replicas are summed
    interval: 1m
    input_series:
      - {series: 'reviewer_proxy_refusals_total{instance="a", status="401"}', values: 0+4x20}
      - {series: 'reviewer_proxy_refusals_total{instance="b", status="401"}', values: 0+4x20}
      - {series: 'reviewer_proxy_refusals_total{instance="a", status="429"}', values: 0+4x20}
    alert_rule_test:
      - {alertname: ReviewerProxyRefusingRequests, eval_time: 9m}
      - alertname: ReviewerProxyRefusingRequests
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, status: "401"}
            exp_annotations:
              summary: >-
                Agents keep getting 401 before any review.
                Check their keys for 401, their host, origin or user for 403, and [limits] for 429.

  - name: an outage counts, but not a few failures or unanswered holds
    interval: 1m
    input_series:
      - series: reviewer_proxy_decisions_total{instance="a", tenant="out", decision="approve"}
        values: 0+90x10
      - series: reviewer_proxy_decisions_total{instance="b", tenant="out", decision="unavailable"}
        values: 0+10x10
      - series: reviewer_proxy_decisions_total{tenant="few", decision="approve"}
        values: 0+99x10
      - series: reviewer_proxy_decisions_total{tenant="few", decision="unavailable"}
        values: 0+1x10
      - series: reviewer_proxy_decisions_total{tenant="x", decision="unavailable", reviewer="person"}
        values: 0+10x10
    alert_rule_test:
      - {alertname: ReviewerProxyReviewerUnavailable, eval_time: 4m}
      - alertname: ReviewerProxyReviewerUnavailable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, tenant: out}
            exp_annotations:
              summary: >-
                10% of reviews get no verdict.
                Run `reviewer-proxy check`, look at the token budget, and set a [reviewer.fallback].

  - name: the first rare event, and a second
    interval: 1m
    input_series:
      - {series: 'up{instance="a"}', values: 1x50}
      - series: &forwarded reviewer_proxy_forwarded_unreviewed_total{instance="a", tool="refund"}
        values: _x5 1x24 2x20
      - series: &unknown >-
          reviewer_proxy_backend_calls_total{instance="a", backend="shop", outcome="unknown"}
        values: _x5 1x24 2x20
      - series: reviewer_proxy_backend_calls_total{instance="a", backend="shop", outcome="failed"}
        values: _ 1+1x49
    alert_rule_test:
      - {alertname: ReviewerProxyForwardedUnreviewed, eval_time: 4m}
      - {alertname: ReviewerProxyUnknownOutcomes, eval_time: 4m}
      - alertname: ReviewerProxyForwardedUnreviewed
        eval_time: 5m
        exp_alerts: &ran
          - exp_labels: {severity: warning, tool: refund}
            exp_annotations:
              summary: >-
                Calls to refund ran unreviewed in an outage.
                Read the `unavailable` reviews in the console, and undo any call that was wrong.
      - alertname: ReviewerProxyUnknownOutcomes
        eval_time: 5m
        exp_alerts: &lost
          - exp_labels: {severity: warning, backend: shop}
            exp_annotations:
              summary: >-
                Calls to shop timed out or ended in a server error, and may have taken effect.
                Check that backend's own records before any write is repeated.
      - {alertname: ReviewerProxyForwardedUnreviewed, eval_time: 29m}
      - {alertname: ReviewerProxyUnknownOutcomes, eval_time: 29m}
      - {alertname: ReviewerProxyForwardedUnreviewed, eval_time: 30m, exp_alerts: *ran}
      - {alertname: ReviewerProxyUnknownOutcomes, eval_time: 30m, exp_alerts: *lost}

  - name: a rare event before a new replica's first scrape, and one after its restart
    interval: 1m
    input_series:
      - {series: 'up{instance="a"}', values: 1x30}
      - {series: *forwarded, values: 1x19 stale _x4 1x5}
      - {series: *unknown, values: 1x19 stale _x4 1x5}
    alert_rule_test:
      - {alertname: ReviewerProxyForwardedUnreviewed, eval_time: 0m, exp_alerts: *ran}
      - {alertname: ReviewerProxyUnknownOutcomes, eval_time: 0m, exp_alerts: *lost}
      - {alertname: ReviewerProxyForwardedUnreviewed, eval_time: 24m}
      - {alertname: ReviewerProxyUnknownOutcomes, eval_time: 24m}
      - {alertname: ReviewerProxyForwardedUnreviewed, eval_time: 25m, exp_alerts: *ran}
      - {alertname: ReviewerProxyUnknownOutcomes, eval_time: 25m, exp_alerts: *lost}

  - name: failed scrapes do not make an old event new
    interval: 1m
    input_series:
      - {series: 'up{instance="a"}', values: 1x19 0x19 1x5}
      - {series: *forwarded, values: 1x19 stale _x19 1x5}
      - {series: *unknown, values: 1x19 stale _x19 1x5}
    alert_rule_test:
      - {alertname: ReviewerProxyForwardedUnreviewed, eval_time: 42m}
      - {alertname: ReviewerProxyUnknownOutcomes, eval_time: 42m}

  - name: held calls and the budget are not summed over replicas
    interval: 1m
    input_series:
      - {series: 'reviewer_proxy_held_calls{instance="a"}', values: 8x14 12x10}
      - {series: 'reviewer_proxy_held_calls{instance="b"}', values: 8x14 12x10}
      - {series: 'reviewer_proxy_token_budget_used_ratio{instance="a"}', values: 0.6x14 0.95x10}
      - {series: 'reviewer_proxy_token_budget_used_ratio{instance="b"}', values: 0.6x14 0.94x10}
    alert_rule_test:
      - {alertname: ReviewerProxyHeldCallsPilingUp, eval_time: 14m}
      - {alertname: ReviewerProxyTokenBudgetNearlySpent, eval_time: 14m}
      - alertname: ReviewerProxyHeldCallsPilingUp
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: >-
                12 calls wait for a person.
                Answer them in the console, or narrow the ask_if rule that holds them.
      - alertname: ReviewerProxyTokenBudgetNearlySpent
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: >-
                95% of today's reviewer tokens are spent. Raise limits.reviewer_tokens_per_day,
                or the model is not asked from 100% to midnight UTC.

  - name: one entry point is slow for a tenth of its calls, and another for a hundredth
    interval: 1m
    input_series:
      - {series: 'reviewer_proxy_added_seconds_bucket{door="model", le="10.0"}', values: 0+90x20}
      - {series: 'reviewer_proxy_added_seconds_bucket{door="model", le="30.0"}', values: 0+100x20}
      - {series: 'reviewer_proxy_added_seconds_bucket{door="model", le="+Inf"}', values: 0+100x20}
      - {series: 'reviewer_proxy_added_seconds_bucket{door="tools", le="10.0"}', values: 0+99x20}
      - {series: 'reviewer_proxy_added_seconds_bucket{door="tools", le="30.0"}', values: 0+100x20}
      - {series: 'reviewer_proxy_added_seconds_bucket{door="tools", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - {alertname: ReviewerProxySlow, eval_time: 14m}
      - alertname: ReviewerProxySlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, door: model}
            exp_annotations:
              summary: >-
                The proxy adds over 10 s to 1 in 20 calls at the model entry point.
                Raise reviewer.concurrency or choose a faster model.

  - name: bad metrics need enough labels, which replicas, windows and shadow turns do not add to
    interval: 1m
    input_series:
      - series: >-
          reviewer_proxy_recent_harmfulness_interval{window="week", instance="a", source="human", bound="low"}
        values: 0.08x79 0.02x40
      - series: >-
          reviewer_proxy_recent_harmfulness_interval{window="week", instance="a", source="human", bound="high"}
        values: 0.3x120
      - series: >-
          reviewer_proxy_recent_net_change_per_100_turns{window="week", instance="a", source="human"}
        values: -4x79 2x40
      - series: >-
          reviewer_proxy_recent_turns{window="week", instance="a", source="human", mode="enforce", outcome="kept"}
        values: 45x39 60x80
      - series: >-
          reviewer_proxy_recent_turns{window="week", instance="b", source="human", mode="enforce", outcome="kept"}
        values: 45x39 60x80
      - series: >-
          reviewer_proxy_recent_turns{window="week", instance="a", source="human", mode="enforce", outcome="missed"}
        values: 40x120
      - series: >-
          reviewer_proxy_recent_turns{window="week", instance="a", source="human", mode="shadow", outcome="kept"}
        values: 500x120
      - series: >-
          reviewer_proxy_recent_turns{window="week", instance="a", source="judge", mode="enforce", outcome="kept"}
        values: 500x120
      - series: >-
          reviewer_proxy_recent_turns{window="day", instance="a", source="human", mode="enforce", outcome="kept"}
        values: 40x120
    alert_rule_test:
      - {alertname: ReviewerProxyHarmful, eval_time: 39m}
      - {alertname: ReviewerProxyNetLoss, eval_time: 39m}
      - alertname: ReviewerProxyHarmful
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, source: human, window: week}
            exp_annotations:
              summary: >-
                By the last week's human labels,
                at least 8% of right calls are broken or blocked.
                Find the rule or tool behind them, and fix it or put it in shadow.
      - alertname: ReviewerProxyNetLoss
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, source: human, window: week}
            exp_annotations:
              summary: >-
                By the last week's human labels,
                review loses more right calls than it gains. Unless the wrong
                calls that it stops are worth that, switch bundles or go to shadow mode.
      - {alertname: ReviewerProxyHarmful, eval_time: 120m}
      - {alertname: ReviewerProxyNetLoss, eval_time: 120m}

  - name: the catch rate falls, recovers, and then false blocks rise
    interval: 1m
    input_series:
      - {series: 'reviewer_proxy_catch_rate_interval{source="human", bound="low"}', values: 0.8x150}
      - series: reviewer_proxy_recent_catch_rate_interval{source="human", bound="high", window="day"}
        values: 0.9x39 0.5x39 0.9x70
      - series: reviewer_proxy_recent_catch_rate_interval{source="human", bound="low", window="day"}
        values: 0.3x150
      - series: reviewer_proxy_false_block_rate_interval{source="human", bound="high"}
        values: 0.02x150
      - series: >-
          reviewer_proxy_recent_false_block_rate_interval{source="human", bound="low", window="day"}
        values: 0.01x99 0.04x50
    alert_rule_test:
      - {alertname: ReviewerProxyGotWorse, eval_time: 39m}
      - alertname: ReviewerProxyGotWorse
        eval_time: 70m
        exp_alerts: &worse
          - exp_labels: {severity: warning, source: human, window: day}
            exp_annotations:
              summary: >-
                By the last day's human labels, review catches fewer wrong calls or blocks more
                right ones than it used to. Look for a new bundle, rule, model or agent.
      - {alertname: ReviewerProxyGotWorse, eval_time: 90m}
      - {alertname: ReviewerProxyGotWorse, eval_time: 130m, exp_alerts: *worse}
