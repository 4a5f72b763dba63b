{{- if .Values.dashboards.enabled }}
{{- $boards := dict }}
{{- range $path, $_ := .Files.Glob "generated/dashboards/*.json" }}
{{- $_ := set $boards (base $path | trimSuffix ".json") ($.Files.Get $path) }}
{{- end }}
{{- if not $boards }}{{ include "stepwatch.notGenerated" . }}{{ end }}
{{- range $name, $json := mergeOverwrite $boards .Values.dashboards.files }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "stepwatch.name" $ }}-{{ trimPrefix "stepwatch-" $name }}
  namespace: {{ $.Values.dashboards.namespace | default $.Release.Namespace | quote }}
  labels:
    {{- merge (include "stepwatch.labels" $ | fromYaml) $.Values.dashboards.labels | toYaml | nindent 4 }}
  annotations: {{ toJson $.Values.dashboards.annotations }}
data:
  {{ $name }}.json: {{ toJson $json }}
{{- end }}
{{- end }}
