{{- if include "stepwatch.wanted" (list . .Values.prometheusRule.enabled "PrometheusRule") }}
{{- $rules := .Values.prometheusRule.rules | default (.Files.Get "generated/rules.yml") }}
{{- if not $rules }}{{ include "stepwatch.notGenerated" . }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "stepwatch.metadata" (list . .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    {{- (fromYaml $rules).groups | required "prometheusRule.rules must be the text of a rules.yml" | toYaml | nindent 4 }}
{{- end }}
