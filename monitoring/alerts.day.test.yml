# Apart from the others, because a day takes seconds to test minute by minute.
rule_files: [alerts.yml]
evaluation_interval: 1h

tests:
  - name: a bench that has been gone for a day is still reported
    interval: 1h
    input_series:
      - series: hardgate_interlock_up{job="hardgate", instance="wax:7442", site="wax"}
        values: 1 stale
      - series: up{job="hardgate", instance="wax:7442"}
        values: 1 0x25
    promql_expr_test:
      - expr: &firing count by (alertname, instance, site) (ALERTS{alertstate="firing"})
        eval_time: 23h
        exp_samples:
          - { labels: '{alertname="HardgateBenchGone", instance="wax:7442", site="wax"}', value: 1 }
      - expr: *firing
        eval_time: 25h
        exp_samples:
          - { labels: '{alertname="HardgateTargetDown", instance="wax:7442"}', value: 1 }
