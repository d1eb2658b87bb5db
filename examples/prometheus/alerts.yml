groups:
  - name: faultscope
    rules:
      # One eviction is read back within the window; only re-reading that goes on outlasts `for`.
      - alert: ModelThrashing
        expr: >
          sum without (phase) (rate(faultscope_model_reloaded_bytes_total[1m]))
          > 0.02 * faultscope_model_size_bytes
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} does not stay in memory"
          description: Give the engine more memory, or lock what fits with `faultscope pin`.

      - alert: ModelEvicted
        expr: >
          faultscope_model_cached_bytes < 0.5 * faultscope_model_size_bytes
          and faultscope_model_mapped == 1
          and sum without (phase) (rate(faultscope_model_loaded_bytes_total[1m])) == 0
          and sum without (phase) (rate(faultscope_tokens_total[1m])) == 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} has left memory while its server waits"
          description: Unless the engine computes from a copy, the next request will be slow.

      - alert: FaultscopeLosingEvents
        expr: rate(faultscope_lost_events_total[1m]) > 0
        for: 3m
        labels:
          severity: info
        annotations:
          summary: "The counts from {{ $labels.instance }} are too low"
