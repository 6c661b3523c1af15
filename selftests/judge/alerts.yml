# For promtool test rules.
rule_files: [../../packaging/kvmpt.rules.yml]
tests:
  - interval: 1m
    input_series:
      # The service is restarted between the two stalls.
      - series: 'kvmpt_last_stall_timestamp_seconds{instance="h",vm="web1",cause="disk"}'
        values: '_x20 1200x15 stale _x14 3060x40'
      - series: 'kvmpt_unfinished_stall_seconds{instance="h",vm="db",cause="deadlock"}'
        values: '_x56 5+60x20 stale'
      - series: 'kvmpt_unfinished_stall_seconds{instance="h",vm="spare",cause="paused"}'
        values: '0+60x90'
      - series: 'kvmpt_unfinished_stall_seconds{instance="h",vm="moved",cause="post_copy"}'
        values: '0+60x90'
      - series: 'kvmpt_unfinished_stall_seconds{instance="h",vm="full",cause="io_error"}'
        values: '_x56 5+60x20 stale'
      - series: 'kvmpt_lost_total{instance="h",cause="triggers"}'
        values: '0x40 7x50'
      - series: 'node_textfile_mtime_seconds{instance="h",file="/var/lib/prometheus/node-exporter/kvmpt.prom"}'
        values: '0+60x80 4800x10'
    promql_expr_test:
      - {eval_time: 10m, expr: 'ALERTS'}
      - eval_time: 21m
        expr: &firing 'count by (alertname, vm) (ALERTS{alertstate="firing"})'
        exp_samples: [{labels: '{alertname="VMStalled",vm="web1"}', value: 1}]
      - {eval_time: 35m, expr: *firing}
      - eval_time: 43m
        expr: *firing
        exp_samples: [{labels: '{alertname="KvmptLosesData"}', value: 1}]
      - eval_time: 55m
        expr: *firing
        exp_samples: [{labels: '{alertname="VMStalled",vm="web1"}', value: 1}]
      - eval_time: 72m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="VMHung",vm="db"}', value: 1}
          - {labels: '{alertname="VMHung",vm="full"}', value: 1}
      - eval_time: 88m
        expr: *firing
        exp_samples: [{labels: '{alertname="KvmptIsNotRecording"}', value: 1}]
