{{- if include "stepwatch.wanted" (list . .Values.serviceMonitor.enabled "ServiceMonitor") }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "stepwatch.metadata" (list . .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "stepwatch.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      honorLabels: {{ .Values.serviceMonitor.honorLabels }}
      relabelings:
        # The node's name and not the pod's address, which changes with every upgrade.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
{{- end }}
