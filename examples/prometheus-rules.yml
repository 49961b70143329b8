# Alert rules for what `spoold metrics` writes. Name this file under rule_files in prometheus.yml.
groups:
  - name: spoold
    rules:
      - alert: SpooldDown
        expr: spoold_up == 0
        for: 5m
        annotations:
          summary: "spoold does not answer on {{ $labels.instance }}"

      - alert: SpooldMetricsAreStale
        expr: time() - node_textfile_mtime_seconds{file=~".*spoold.prom"} > 600
        annotations:
          summary: "spoold metrics has stopped running on {{ $labels.instance }}"

      - alert: SpooldInTrouble
        expr: spoold_troubles > 0
        for: 10m
        annotations:
          summary: "Run spoold status on {{ $labels.instance }}"

      - alert: SpooldJobOverdue
        expr: spoold_job_overdue == 1
        annotations:
          summary: "Job {{ $labels.job_name }} is overdue on {{ $labels.instance }}"

      - alert: SpooldJobHasSlowed
        expr: >-
          spoold_job_last_duration_seconds > 60
          and spoold_job_last_duration_seconds > 2 * avg_over_time(spoold_job_last_duration_seconds[14d])
        annotations:
          summary: "Job {{ $labels.job_name }} took twice its usual time on {{ $labels.instance }}"

      - alert: SpooldTasksFail
        expr: increase(spoold_tasks_ended_total{state=~"failed|timed-out|interrupted|rejected"}[1h]) > 0
        annotations:
          summary: "Tasks of queue {{ $labels.queue }} ended {{ $labels.state }} on {{ $labels.instance }}"

      - alert: SpooldQueueIsPaused
        expr: spoold_paused == 1 and spoold_tasks_queued > 0
        for: 12h
        annotations:
          summary: "Queue {{ $labels.queue }} has been left paused on {{ $labels.instance }}"
