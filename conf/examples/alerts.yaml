# Prometheus alerts for lulld. List this file under rule_files in prometheus.yml, and scrape
# /metrics of a service with handler = "status". The rules work with any job name.
groups:
  - name: lulld-lost-work
    rules:
      # Each counter of lost work, under one name. last_over_time keeps the last scrape of a
      # process that has exited since, which a rule that runs once a minute would otherwise miss.
      - record: lulld:losses:total
        expr: last_over_time(lulld_channels_cut_total[5m])
        labels: {cause: cut, severity: critical}
      - record: lulld:losses:total
        expr: last_over_time(lulld_channels_no_upstream_total[5m])
        labels: {cause: no_upstream, severity: critical}
      - record: lulld:losses:total
        expr: last_over_time(lulld_replays_failed_total[5m])
        labels: {cause: replay_failed, severity: critical}
      - record: lulld:losses:total
        expr: last_over_time(lulld_earlier_tasks_dropped_total[5m])
        labels: {cause: task_dropped, severity: critical}
      - record: lulld:losses:total
        expr: last_over_time(lulld_earlier_failures_total[5m])
        labels: {cause: earlier_process_failed, severity: critical}
      # These may have lost nothing, or may be the client's doing.
      - record: lulld:losses:total
        expr: last_over_time(lulld_channels_closed_on_guess_total[5m])
        labels: {cause: closed_on_guess, severity: warning}
      - record: lulld:losses:total
        expr: last_over_time(lulld_channels_aborted_total[5m])
        labels: {cause: aborted, severity: warning}
      - record: lulld:losses:total
        expr: last_over_time(lulld_messages_truncated_total[5m])
        labels: {cause: truncated, severity: warning}
      - record: lulld:losses:total
        expr: last_over_time(lulld_requests_unanswered_total[5m])
        labels: {cause: unanswered, severity: warning}

      # increase() needs two samples, so it misses a counter that is above 0 when it first appears,
      # or that rose during a long gap in the scrapes. What follows `or` catches those.
      - alert: LulldLostWork
        expr: |
          increase(lulld:losses:total[15m]) > 0
          or (lulld:losses:total > 0
              unless lulld:losses:total == last_over_time(lulld:losses:total[1d] offset 15m))
        annotations:
          summary: >-
            lulld on {{ $labels.instance }} lost work in the last 15 minutes: {{ $labels.cause }}
            {{- with $labels.service }}, in service {{ . }}{{ end }}
          description: See `journalctl -u lulld`.

      # A stop cuts channels just before it exits, so no scrape ever counts them. This finds a stop
      # whose last scrape showed connections other than the scrape's own. They may have finished.
      - alert: LulldStoppedWithClients
        expr: |
          max_over_time((
            lulld_stopping offset 5s == 1
            and sum without (service) (lulld_channels_open offset 5s) > 1
            unless lulld_stopping == 1
          )[15m:5s])
        labels: {severity: info}
        annotations:
          summary: lulld on {{ $labels.instance }} was last seen stopping with clients connected
          description: If it cut any, it exited with 75, and its last log line has channels_cut.

  - name: lulld-health
    rules:
      - alert: LulldDown
        expr: up == 0 and on (job, instance) last_over_time(lulld_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: lulld on {{ $labels.instance }} does not answer
          description: See `systemctl status lulld`.

      - alert: LulldUpstreamDown
        expr: lulld_upstream_state{state="down"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Upstream {{ $labels.upstream }} of service {{ $labels.service }} is down
          description: See `lullctl status` on {{ $labels.instance }}.

      - alert: LulldReloadFailed
        expr: |
          increase(lulld_reloads_failed_total[15m]) > 0
          or (lulld_reloads_failed_total > 0
              unless lulld_reloads_failed_total
                == last_over_time(lulld_reloads_failed_total[1d] offset 15m))
        labels: {severity: warning}
        annotations:
          summary: lulld on {{ $labels.instance }} refused a reload
          description: It runs its old config, and a restart may fail. The log has the causes.

      - alert: LulldCertificateExpiring
        expr: lulld_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: A certificate of service {{ $labels.service }} has less than 14 days left
          description: Renew {{ $labels.certificate }} on {{ $labels.instance }}, and reload lulld.
