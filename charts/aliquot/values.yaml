# An unknown key is an error. docs/reference/values.md is made from the comments here.

image:
  # No image is published, so build the Dockerfile, push it, and name it here.
  repository: aliquot
  # By default this is the chart's version.
  tag: ""
  # As in a container's spec.
  pullPolicy: IfNotPresent
# For a private registry.
imagePullSecrets: []

# Installs only the agent, which holds the replicas of NVIDIA's own device plugin to their shares.
guardOnly: false

# aliquot's own config, whose keys the manual lists. A change replaces control's pods.
config:
  scope: labelled

control:
  # The replicas prefer different nodes, and a disruption budget lets one go at a time.
  replicas: 2
  # For the container with the webhook and the extender.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # By default this is `aliquot-system`.
  priorityClassName: ""
  # On OpenShift, set `runAsUser` to null.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    seccompProfile: {type: RuntimeDefault}
  # As in a pod's spec.
  nodeSelector: {}
  # As in a pod's spec.
  tolerations: []
  # As in a pod's spec.
  affinity: {}

scheduler:
  image:
    # Set it if you use a mirror.
    repository: registry.k8s.io/kube-scheduler
    # By default this is the cluster's version.
    tag: ""
    # As in a container's spec.
    pullPolicy: IfNotPresent
  # For the kube-scheduler in control's pod.
  resources:
    requests: {cpu: 100m, memory: 128Mi}

agent:
  # Where every node has NVIDIA's driver. By default each agent finds its own node's.
  driverRoot: ""
  # A ready-made base CDI spec, as a path below the driver root. By default, nvidia-ctk makes one.
  cdiSpec: ""
  # The folder that holds `device-plugins`. The kubelet's `--root-dir` does not move it.
  kubeletDir: /var/lib/kubelet
  # Where the container runtime looks for CDI specs.
  cdiDir: /var/run/cdi
  # What must outlast a reboot. It must allow programs to run. Do not change it under running pods.
  stateDir: /var/lib/aliquot
  # Containers' limits and usage. It must be on a shared mount. Do not change it under running pods.
  runDir: /run/aliquot
  devicePluginConfig:
    # `NAMESPACE/NAME` of NVIDIA's config for time-slicing, MPS and MIG.
    configMap: ""
    # The profile for a node that names none.
    defaultProfile: ""
  # If you set a memory limit, add 1.2 MiB for each GPU container of a node.
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # By default this is `aliquot-system`.
  priorityClassName: ""
  # This comes on top of the label `aliquot.dev/node=true`.
  nodeSelector: {}
  # By default the agent tolerates every taint.
  tolerations:
    - operator: Exists

mps:
  # Runs the supervisor of MPS daemons beside each agent, for NVIDIA configs with `sharing.mps`.
  enabled: false
  # For the supervisor's container.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  # This comes on top of the agent's.
  nodeSelector: {}

console:
  # Records the history that `aliquot usage` and the advice on sizes rest on.
  enabled: true
  # Between two samples of use. Bookings are counted to the second, whatever this is.
  intervalSeconds: 30
  web:
    # Serves the web page, on the port `web` of the Service `aliquot-console`.
    enabled: false
    # A Secret whose key `password` lets an authenticating proxy vouch for viewers.
    proxySecret: ""
  storage:
    # By default this is the default StorageClass, or without one a folder on the oldest node.
    className: ""
    # This is enough for 20,000 slices that each last a day.
    size: 10Gi
    # Keeps the history in `agent.stateDir` on the node with this `kubernetes.io/hostname`.
    node: ""
    # A PersistentVolumeClaim of your own, in place of the three values above.
    existingClaim: ""
  # For the console's container.
  resources:
    requests: {cpu: 20m, memory: 128Mi}
  # On OpenShift, set `runAsUser` and `fsGroup` to null.
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  # By default this is control's.
  priorityClassName: ""
  # By default this is control's.
  nodeSelector: {}
  # By default these are control's.
  tolerations: []

certificate:
  # How long each of the webhook's certificates serves: 30 days by default, and 90 at most.
  rotationSeconds: 2592000
  certManager:
    # Has cert-manager issue the certificate, in place of control.
    enabled: false
    # By default the chart has cert-manager create an authority.
    issuerRef: {}

priorityClasses:
  # Creates the tenants' classes, and `aliquot-system` for aliquot's own pods.
  create: true
  # Every namespace may use these, unless a ResourceQuota forbids it. A pod with no class has 0.
  tenants:
    aliquot-urgent: 1000
    aliquot-preemptible: -1000

monitoring:
  prometheus:
    # Adds a ServiceMonitor and a PrometheusRule, which need the Prometheus Operator's CRDs.
    enabled: false
    # These go on both objects.
    labels: {}
    # A path in Prometheus's pod with the token for scraping. By default it uses its own account's.
    tokenFile: ""
    # In place of that file, a Secret in aliquot's namespace with the key `token`.
    tokenSecret: ""
  dashboard:
    # Adds the dashboard, as a ConfigMap for Grafana's sidecar.
    enabled: false
    # These go on that ConfigMap.
    labels:
      grafana_dashboard: "1"
