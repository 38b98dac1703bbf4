# For `promtool test rules`. Each case states every alert that fires, so none can fire by accident.
rule_files: [../helm/nodestamp/files/alerts.yaml]
tests:
  - name: a healthy leader and follower, with a brief hold and one skipped call
    interval: 1m
    input_series:
      - {series: 'nodestamp_policy_loaded{pod="a"}', values: 1+0x90}
      - {series: 'nodestamp_policy_loaded{pod="b"}', values: 1+0x90}
      - {series: 'nodestamp_policy_current{pod="a"}', values: 1+0x90}
      - {series: 'nodestamp_leader{pod="a"}', values: 1+0x90}
      - {series: 'nodestamp_leader{pod="b"}', values: 0+0x90}
      - {series: 'nodestamp_hold{pod="a"}', values: 1+0x10 0+0x79}
      - {series: 'nodestamp_paused{pod="a"}', values: 1+0x30 0+0x59}
      - {series: 'nodestamp_nodes{state="in_line"}', values: 50+0x90}
      - {series: 'nodestamp_nodes{state="failing"}', values: 0+0x90}
      - {series: nodestamp_oldest_gate_seconds, values: 120+0x90}
      - {series: 'nodestamp_certificate_expiry_timestamp_seconds{pod="a"}', values: 2592000+0x90}
      - {series: 'nodestamp_certificate_expiry_timestamp_seconds{pod="b"}', values: 0+0x90}
      - {series: 'nodestamp_reviews_total{outcome="denied"}', values: 0+10x90}
      - {series: 'nodestamp_review_duration_seconds_bucket{le="0.001"}', values: 0+10x90}
      - {series: 'nodestamp_review_duration_seconds_bucket{le="+Inf"}', values: 0+10x90}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="nodes.nodestamp.io"}', values: 0+0x20 1+0x69}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="other.example.com"}', values: 0+5x90}
    promql_expr_test:
      - {eval_time: 90m, expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', exp_samples: []}

  - name: nothing is scraped
    interval: 1m
    input_series:
      - {series: 'apiserver_admission_webhook_fail_open_count{name="nodes.nodestamp.io"}', values: 0+5x30}
    promql_expr_test:
      - eval_time: 30m
        expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {value: 1, labels: '{alertname="NodestampDown"}'}
          - {value: 1, labels: '{alertname="NodestampUnreachable"}'}

  - name: without a policy there is no leader either, and one alert says so
    interval: 1m
    input_series:
      - {series: nodestamp_policy_loaded, values: 0+0x30}
      - {series: nodestamp_policy_current, values: 0+0x30}
      - {series: nodestamp_leader, values: 0+0x30}
    promql_expr_test:
      - eval_time: 30m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="NodestampNoPolicy"}'}

  - name: everything else goes wrong
    interval: 1m
    input_series:
      - {series: nodestamp_policy_loaded, values: 1+0x90}
      - {series: nodestamp_policy_current, values: 0+0x90}
      - {series: nodestamp_leader, values: 0+0x90}
      - {series: nodestamp_hold, values: 1+0x90}
      - {series: nodestamp_drains_stalled, values: 1+0x90}
      - {series: nodestamp_judgement_stalled, values: 1+0x90}
      - {series: nodestamp_paused, values: 1+0x90}
      - {series: 'nodestamp_nodes{state="failing"}', values: 2+0x90}
      - {series: nodestamp_oldest_gate_seconds, values: 0+60x90}
      - {series: nodestamp_certificate_expiry_timestamp_seconds, values: 86400+0x90}
      - {series: 'nodestamp_reviews_total{outcome="refused"}', values: 0+1x90}
      - {series: 'nodestamp_review_duration_seconds_bucket{le="0.1"}', values: 0+9x90}
      - {series: 'nodestamp_review_duration_seconds_bucket{le="1"}', values: 0+10x90}
      - {series: 'nodestamp_review_duration_seconds_bucket{le="+Inf"}', values: 0+10x90}
    promql_expr_test:
      - eval_time: 90m
        expr: *firing
        exp_samples:
          - {value: 1, labels: '{alertname="NodestampCertificateExpiring"}'}
          - {value: 1, labels: '{alertname="NodestampCannotJudge"}'}
          - {value: 1, labels: '{alertname="NodestampDrainStalled"}'}
          - {value: 1, labels: '{alertname="NodestampGateStuck"}'}
          - {value: 1, labels: '{alertname="NodestampNoLeader"}'}
          - {value: 1, labels: '{alertname="NodestampNodesFailing"}'}
          - {value: 1, labels: '{alertname="NodestampPaused"}'}
          - {value: 1, labels: '{alertname="NodestampPolicyNotInForce"}'}
          - {value: 1, labels: '{alertname="NodestampReviewsRefused"}'}
          - {value: 1, labels: '{alertname="NodestampRolloutHeld"}'}
          - {value: 1, labels: '{alertname="NodestampSlow"}'}
