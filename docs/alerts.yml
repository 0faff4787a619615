# Example Prometheus rules for bootseed's textfile or /metrics.
groups:
  - name: bootseed
    rules:
      - alert: BootseedFailed
        expr: bootseed_error == 1 and on (instance) bootseed_state{state="failed"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} did not bootstrap: {{ $labels.code }}"
      - alert: BootseedWaiting
        expr: bootseed_error == 1 and on (instance) bootseed_state{state="waiting"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is waiting to bootstrap: {{ $labels.code }}"
      - alert: BootseedSecretsNotDeleted
        expr: bootseed_undeleted_secrets > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not deleted {{ $value }} bootstrap secrets"
      - alert: BootseedWarning
        expr: bootseed_warnings > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has warnings; run bootseed status there"
