{{- if not .Values.token.existingSecret }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "stepwatch.name" .) | dig "data" "token" "" }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "stepwatch.metadata" (list . nil) | nindent 2 }}
data:
  token: {{ .Values.token.value | b64enc | default $kept | default (randAlphaNum 40 | b64enc) | quote }}
{{- end }}
