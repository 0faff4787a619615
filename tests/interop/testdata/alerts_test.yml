rule_files: [../../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'bootseed_state{instance="failed",state="failed"}', values: 1+0x70}
      - {series: 'bootseed_error{instance="failed",code="access-denied"}', values: 1+0x70}
      - {series: 'bootseed_error{instance="failed",code="throttled"}', values: 0+0x70}
      - {series: 'bootseed_state{instance="slow",state="failed"}', values: 0+0x70}
      - {series: 'bootseed_state{instance="slow",state="waiting"}', values: 1+0x70}
      - {series: 'bootseed_error{instance="slow",code="throttled"}', values: 1+0x70}
      - {series: 'bootseed_undeleted_secrets{instance="denied"}', values: 3+0x70}
      - {series: 'bootseed_undeleted_secrets{instance="fine"}', values: 3 0+0x69}
      - {series: 'bootseed_warnings{instance="denied"}', values: 1+0x70}
    alert_rule_test:
      - alertname: BootseedFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: failed, code: access-denied, severity: critical}
            exp_annotations: {summary: "failed did not bootstrap: access-denied"}
      - alertname: BootseedWaiting
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: slow, code: throttled, severity: warning}
            exp_annotations: {summary: "slow is waiting to bootstrap: throttled"}
      - alertname: BootseedSecretsNotDeleted
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: denied, severity: warning}
            exp_annotations: {summary: "denied has not deleted 3 bootstrap secrets"}
      - alertname: BootseedWarning
        eval_time: 65m
        exp_alerts:
          - exp_labels: {instance: denied, severity: info}
            exp_annotations: {summary: "denied has warnings; run bootseed status there"}
