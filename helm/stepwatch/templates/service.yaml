apiVersion: v1
kind: Service
metadata:
  {{- include "stepwatch.metadata" (list . nil) | nindent 2 }}
spec:
  # Each daemon knows only its own node, so there is nothing to balance.
  clusterIP: None
  selector:
    {{- include "stepwatch.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.port }}, targetPort: http}
