# Prometheus alerts for the file of kvmpt's --metrics. Name this file under rule_files.
groups:
  - name: kvmpt
    rules:
      # A counter begins with its first stall, which increase() would not see.
      - alert: VMStalled
        expr: time() - kvmpt_last_stall_timestamp_seconds < 600
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.vm }} stalled on {{ $labels.instance }}; the cause is {{ $labels.cause }}'
          description: 'On that host, run: sudo kvmpt stalls --since -15min'

      # The causes that are left out are somebody's choice.
      - alert: VMHung
        expr: kvmpt_unfinished_stall_seconds{cause!~"paused|snapshot|post_copy|dump|stopped|frozen|debugger"} > 30
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.vm }} on {{ $labels.instance }} hangs; the cause is {{ $labels.cause }}'
          description: 'On that host, run: sudo kvmpt explain --since -15min'

      # With either of the next two, no other alert is no proof of health.
      - alert: KvmptLosesData
        expr: increase(kvmpt_lost_total{cause=~"exits|records|unwritten_exits|triggers"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: 'kvmpt on {{ $labels.instance }} loses {{ $labels.cause }}, and may miss stalls'
          description: 'On that host, run: sudo kvmpt report --since -15min'

      - alert: KvmptIsNotRecording
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?kvmpt.prom"} > 300
        labels:
          severity: warning
        annotations:
          summary: 'kvmpt on {{ $labels.instance }} has written no metrics for five minutes'
          description: 'On that host, run: systemctl status kvmpt'
