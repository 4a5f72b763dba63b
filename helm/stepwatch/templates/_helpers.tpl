{{/* The rule for a daemon that is down looks for "stepwatch" in the job's name, which is the Service's. */}}
{{- define "stepwatch.name" -}}
{{- if contains "stepwatch" .Release.Name -}}
{{ .Release.Name }}
{{- else -}}
{{ .Release.Name }}-stepwatch
{{- end -}}
{{- end }}

{{- define "stepwatch.selector" -}}
app.kubernetes.io/name: stepwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "stepwatch.labels" -}}
{{ include "stepwatch.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root context and any further labels. */}}
{{- define "stepwatch.metadata" -}}
{{- $root := first . -}}
name: {{ include "stepwatch.name" $root }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- merge (include "stepwatch.labels" $root | fromYaml) (last . | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "stepwatch.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Takes the root context, true, false or "auto", and a kind of the Prometheus Operator. */}}
{{- define "stepwatch.wanted" -}}
{{- $switch := index . 1 | toString -}}
{{- $installed := (first .).Capabilities.APIVersions.Has (printf "monitoring.coreos.com/v1/%s" (last .)) -}}
{{- if or (eq $switch "true") (and (eq $switch "auto") $installed) }}yes{{ end -}}
{{- end }}

{{- define "stepwatch.notGenerated" -}}
{{ fail "the chart's link to dashboards/generated is broken; put the output of `stepwatch generate` in its place" }}
{{- end }}
