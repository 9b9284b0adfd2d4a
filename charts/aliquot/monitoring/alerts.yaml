groups:
  - name: aliquot-alerts
    rules:
      - alert: AliquotGpuUnhealthy
        expr: aliquot_gpu_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.Hostname }} is withheld. The node's events say why.
      - alert: AliquotGuardBlind
        expr: aliquot_guard_blind == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The guard cannot see GPU {{ $labels.gpu }} of {{ $labels.Hostname }}. Run aliquot top.
      - alert: AliquotAgentGone
        expr: >-
          max by (Hostname) (max_over_time(aliquot_agent_info[1h]))
          unless max by (Hostname) (aliquot_agent_info)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent of {{ $labels.Hostname }} has stopped reporting.
      # A container can be ended before its first scrape, so a counter that is new counts too.
      - alert: AliquotContainerEnded
        expr: >-
          max by (namespace, pod, container) (
            increase(aliquot_guard_actions_total{action="ended"}[15m]) > 0
            or (
              aliquot_guard_actions_total{action="ended"} > 0
              unless aliquot_guard_actions_total{action="ended"} offset 15m
            )
          )
        labels: {severity: warning}
        annotations:
          summary: The guard ended GPU processes of {{ $labels.namespace }}/{{ $labels.pod }}. Run aliquot why.
      - alert: AliquotGpuUsedWithoutRequest
        expr: >-
          max by (namespace, pod) (
            aliquot_container_memory_used_bytes > 0 and aliquot_container_memory_booked_bytes == 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pod {{ $labels.namespace }}/{{ $labels.pod }} uses a GPU that it did not ask for.
      - alert: AliquotUnmanagedMemory
        expr: aliquot_gpu_memory_unmanaged_bytes / aliquot_gpu_memory_usable_bytes > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Processes outside Kubernetes hold over 10% of GPU {{ $labels.gpu }} of {{ $labels.Hostname }}.
      - alert: AliquotResidueFound
        expr: increase(aliquot_gpu_scrub_found_bytes_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A scrub found data on GPU {{ $labels.gpu }} of {{ $labels.Hostname }}. Run aliquot audit.
      - alert: AliquotScrubFailing
        expr: aliquot_gpu_unscrubbed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.Hostname }} is closed to other trust domains. Run aliquot inspect.
      - alert: AliquotPodsWaiting
        expr: max by (namespace, reason) (aliquot_pending_pods{reason!="quota"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: GPU pods in {{ $labels.namespace }} have waited for 30 minutes ({{ $labels.reason }}).
      - alert: AliquotWebhookSlow
        expr: >-
          histogram_quantile(0.99,
            sum by (le) (rate(aliquot_operation_duration_seconds_bucket{operation="admit"}[10m]))
          ) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The webhook takes over a second for 1% of GPU pods.
