image:
  # Build it from the Dockerfile, and push it where your nodes can pull it.
  repository: stepwatch
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The daemon's settings, by the names in its TOML file: dcgm_metrics, window_interval, ...
settings:
  # Keep resources.limits.memory about 1 GiB above this.
  analysis_memory: 4GiB
  # "all" gives lines to jobs with no agent. It adds SYS_PTRACE and DAC_READ_SEARCH, which with hostPID amount to
  # root on the node.
  outside_sampling: own
port: 10147

resources:
  requests:
    cpu: 50m
    memory: 192Mi
  limits:
    cpu: "1"
    memory: 5Gi

# "nvidia", unless NVIDIA's runtime is the nodes' default.
runtimeClassName: ""
# Lets the daemon read MIG instances. NVIDIA's runtime asks for CAP_SYS_ADMIN in return.
mig: false
# For nodes with Huawei Ascend NPUs. The daemon's container is then privileged, because the driver shows
# any other container only its own chips and processes.
ascend:
  enabled: false
  driverPath: /usr/local/Ascend/driver
  dcmiPath: /usr/local/dcmi
# Without it the daemon cannot tell whose a process is, and workloads get the owner "unknown".
hostPID: true
# Root, because it owns the kubelet's socket and the host's folders.
securityContext:
  runAsUser: 0
  runAsGroup: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  seccompProfile:
    type: RuntimeDefault

hostPaths:
  # What jobs mount: the daemon's socket and the agent.
  jobs: /var/lib/stepwatch/jobs
  # Traces and their history, up to the trace_quota setting.
  state: /var/lib/stepwatch/state
  # The kubelet's two folders. Leave one empty to do without it.
  podResources: /var/lib/kubelet/pod-resources
  containerLogs: /var/log/containers

# For example nvidia.com/gpu.present: "true".
nodeSelector: {}
affinity: {}
tolerations:
  - key: nvidia.com/gpu
    operator: Exists
priorityClassName: ""
podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

# For the pages and the API. With neither of these, one is made and kept across upgrades.
token:
  value: ""
  # A Secret with the key "token".
  existingSecret: ""

# These two need the Prometheus Operator. "auto" makes them where its CRDs are installed.
serviceMonitor:
  enabled: auto
  labels: {}
  interval: 15s
  honorLabels: false
prometheusRule:
  enabled: auto
  labels: {}
  # Your own output of `stepwatch generate`: --set-file prometheusRule.rules=rules.yml
  rules: ""

# ConfigMaps for Grafana's sidecar.
dashboards:
  enabled: true
  # Empty: the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}
  # Your own, by name: --set-file dashboards.files.stepwatch-fleet=stepwatch-fleet.json
  files: {}

# Lets only these peers in, and nothing out.
networkPolicy:
  enabled: false
  from:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring

# Gives the agent to every new pod of a namespace with this label set to "enabled".
# Needs the MutatingAdmissionPolicy API.
injection:
  enabled: false
  namespaceLabel: stepwatch-agent
