{{- if .Values.injection.enabled }}
{{- $api := "" }}
{{- range list "v1beta1" "v1" }}
{{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
{{- $api = printf "admissionregistration.k8s.io/%s" . }}
{{- end }}
{{- end }}
{{- $name := printf "%s.%s" (include "stepwatch.name" .) .Release.Namespace }}
apiVersion: {{ required "injection needs the MutatingAdmissionPolicy API, which this cluster does not serve" $api }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "stepwatch.labels" . | nindent 4 }}
spec:
  # A pod must start even if this fails.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    namespaceSelector:
      matchExpressions:
        - {key: {{ quote .Values.injection.namespaceLabel }}, operator: In, values: [enabled]}
        # These levels forbid hostPath, and would turn every pod away.
        - {key: pod-security.kubernetes.io/enforce, operator: NotIn, values: [baseline, restricted]}
    objectSelector:
      matchExpressions:
        - {key: {{ quote .Values.injection.namespaceLabel }}, operator: NotIn, values: [disabled]}
  matchConditions:
    - name: has-no-agent-yet
      expression: >-
        !object.spec.?volumes.orValue([]).exists(v, v.name == "stepwatch") &&
        !object.spec.containers.exists(c, c.?volumeMounts.orValue([]).exists(m, m.mountPath == "/run/stepwatch"))
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        # A PYTHONPATH of the pod's own is kept behind ours. One from a Secret or a ConfigMap is left alone.
        expression: |
          Object{spec: Object.spec{
            volumes: [Object.spec.volumes{
              name: "stepwatch",
              hostPath: Object.spec.volumes.hostPath{path: {{ quote .Values.hostPaths.jobs }}, type: "DirectoryOrCreate"}
            }],
            containers: object.spec.containers.map(c, Object.spec.containers{
              name: c.name,
              volumeMounts: [
                Object.spec.containers.volumeMounts{name: "stepwatch", mountPath: "/run/stepwatch", readOnly: true}
              ],
              env: c.?env.orValue([]).exists(e, e.name == "PYTHONPATH" && has(e.valueFrom)) ? [] : [
                Object.spec.containers.env{
                  name: "PYTHONPATH",
                  value: "/run/stepwatch/agent" + c.?env.orValue([])
                    .filter(e, e.name == "PYTHONPATH" && has(e.value)).map(e, ":" + e.value).join("")
                }
              ]
            })
          }}
---
apiVersion: {{ $api }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "stepwatch.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
{{- end }}
