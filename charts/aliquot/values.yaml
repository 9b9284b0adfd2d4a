# An unknown key is an error. docs/configuration.md has more on each.

# No image is published: build the Dockerfile, push it, and name it here.
image:
  repository: aliquot
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Only the agent, which holds the replicas of NVIDIA's own device plugin to their shares.
guardOnly: false

# aliquot's own config.
config:
  scope: labelled

# The pod with the webhook, the extender and the scheduler.
control:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  priorityClassName: ""  # default: aliquot-system
  # On OpenShift, set runAsUser to null.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    seccompProfile: {type: RuntimeDefault}
  nodeSelector: {}
  tolerations: []
  affinity: {}

scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    tag: ""  # default: the cluster's version
    pullPolicy: IfNotPresent
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# It runs on the nodes with the label aliquot.dev/node=true.
agent:
  # By default each agent finds its node's: the host's, the GPU Operator's or GKE's.
  driverRoot: ""
  # A ready-made base CDI spec, as a path below the driver root. By default, nvidia-ctk makes one.
  cdiSpec: ""
  kubeletDir: /var/lib/kubelet
  cdiDir: /var/run/cdi
  stateDir: /var/lib/aliquot
  runDir: /run/aliquot
  # NVIDIA's config for time-slicing, MPS and MIG.
  devicePluginConfig:
    configMap: ""  # NAMESPACE/NAME
    defaultProfile: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  priorityClassName: ""  # default: aliquot-system
  nodeSelector: {}  # beside that label
  tolerations:
    - operator: Exists

# The supervisor of MPS daemons, for nodes whose NVIDIA config has sharing.mps.
mps:
  enabled: false
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  nodeSelector: {}  # beside the agent's

certificate:
  rotationSeconds: 2592000  # 30 days
  # In place of control's own certificate.
  certManager:
    enabled: false
    issuerRef: {}  # default: an authority that the chart has cert-manager create

priorityClasses:
  create: true
  # For tenants. A pod with no class has 0, and an urgent pod preempts.
  tenants:
    aliquot-urgent: 1000
    aliquot-preemptible: -1000

monitoring:
  # ServiceMonitors and a PrometheusRule, which need the Prometheus Operator's CRDs.
  prometheus:
    enabled: false
    labels: {}
    tokenFile: ""  # in Prometheus's pod; default: its own account's token
    tokenSecret: ""  # or a Secret in aliquot's namespace, with the key `token`
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
