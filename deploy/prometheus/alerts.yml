# Alert rules for Box. They expect its hosts to be scraped under the job name `box`: see docs/operations.md.
groups:
  - name: box
    rules:
      - alert: BoxDown
        expr: up{job="box"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer, or refuses the scraper's token."

      - alert: BoxBackupBehind
        expr: box_backup_lag_seconds > 900 or box_upload_lag_seconds > 900
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The bucket lacks work that is over 15 minutes old. See `box status`."

      - alert: BoxHasNoBackup
        expr: box_bucket_is_backup == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The bucket is on the host's own disk. Set BOX_BUCKET."

      - alert: BoxDiskLow
        expr: box_host_disk_free_bytes < 10 * 2^30 and box_host_disk_free_bytes / box_host_disk_size_bytes < 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Little space is left for the host's {{ $labels.place }}. Boxes pause when it runs out."

      - alert: BoxHostFull
        expr: box_host_room_bytes < 256 * 2^20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The host has no {{ $labels.resource }} left for another box to run in."

      - alert: BoxRequestsFailing
        expr: increase(box_failures_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Requests are failing with {{ $labels.code }}, through no fault of their callers."

      # A kind of work has no series until it first fails, and `increase` would miss that.
      - alert: BoxWorkFailing
        expr: >-
          increase(box_failed_operations_total[15m]) > 2
          or (box_failed_operations_total > 2 unless box_failed_operations_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "This keeps failing: {{ $labels.doing }}. The service's log has the cause."

      - alert: BoxVmCrashed
        expr: increase(box_vm_crashes_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A VM ended without warning. `box list` shows which."

      - alert: BoxQuotaNearlyUsed
        expr: box_token_used{resource=~"boxes|memory|disk"} / (box_token_quota > 0) > 0.9
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The token {{ $labels.token }} has used over 90% of its quota of {{ $labels.resource }}."

      # One that never had a day to live is meant to be brief.
      - alert: BoxTokenExpiring
        expr: (box_token_expiry_timestamp_seconds - time()) > 0 < 3 * 86400
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "The token {{ $labels.token }} expires within two days. `box token edit` extends it."

      - alert: BoxFleetHostDown
        expr: box_fleet_hosts{state="down"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A host of the fleet is down. `box host list` shows which."

      - alert: BoxFleetDatabaseDown
        expr: box_fleet_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the fleet's database."
