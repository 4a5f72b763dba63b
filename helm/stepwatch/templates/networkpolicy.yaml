{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "stepwatch.metadata" (list . nil) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stepwatch.selector" . | nindent 6 }}
  # The daemon calls nobody.
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{ toJson .Values.networkPolicy.from }}
      ports:
        - {port: {{ .Values.port }}, protocol: TCP}
{{- end }}
