# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: only the sidecar without a store, and only the queue that stands still, raise alerts
    interval: 1m
    input_series:
      - { series: 'natslock_ready{job="natslock",instance="cut"}', values: "1 0+0x40" }
      - { series: 'natslock_ready{job="natslock",instance="busy"}', values: "1+0x40" }
      - { series: 'natslock_waiters{job="natslock",instance="cut"}', values: "3+0x40" }
      - { series: 'natslock_waiters{job="natslock",instance="busy"}', values: "3+0x40" }
      - { series: 'natslock_wait_seconds_count{job="natslock",instance="cut",result="success"}', values: "7+0x40" }
      - { series: 'natslock_wait_seconds_count{job="natslock",instance="busy",result="success"}', values: "7+9x40" }
    alert_rule_test:
      - { eval_time: 1m, alertname: NatslockStoreUnavailable, exp_alerts: [] }
      - eval_time: 3m
        alertname: NatslockStoreUnavailable
        exp_alerts:
          - exp_labels: { job: natslock, instance: cut, severity: critical }
            exp_annotations: { summary: cut cannot write to its store; /readyz says why }
      - eval_time: 35m
        alertname: NatslockQueueStuck
        exp_alerts:
          - exp_labels: { job: natslock, instance: cut, severity: warning }
            exp_annotations: { summary: "Requests wait on cut, and nothing is granted" }

  - name: notices that keep failing raise an alert, and a receiver's restart does not
    interval: 1m
    input_series:
      - { series: 'natslock_notices_failed_total{job="natslock",instance="denied"}', values: "0+2x40" }
      - { series: 'natslock_notices_failed_total{job="natslock",instance="blip"}', values: "0+0x10 6+0x30" }
    alert_rule_test:
      - eval_time: 19m
        alertname: NatslockNoticesFail
        exp_alerts:
          - exp_labels: { job: natslock, instance: denied, severity: warning }
            exp_annotations: { summary: "Notices from denied keep failing, so tickets may miss their turns" }
