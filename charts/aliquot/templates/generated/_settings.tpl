{{- /* Written by charts/generate.py from src/aliquot/control/manifests. */}}

{{- define "aliquot.scope" -}}
{{ dig "scope" "all" (.Values.config | default dict) }}
{{- end }}

{{- define "aliquot.nvidiaGpu" -}}
{{ dig "nvidiaGpu" "isolate" (.Values.config | default dict) }}
{{- end }}

{{- define "aliquot.exemptNamespaces" -}}
{{ append (dig "exemptNamespaces" (list "kube-system" "gpu-operator") (.Values.config | default dict)) .Release.Namespace | uniq | toJson | replace "\",\"" "\", \"" }}
{{- end }}

{{- define "aliquot.schedulerConfiguration" -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: ''
  qps: 1000
  burst: 2000
leaderElection:
  resourceNamespace: '{{ .Release.Namespace }}'
  resourceName: aliquot
  leaseDuration: 13s
  renewDeadline: 11s
  retryPeriod: 1s
percentageOfNodesToScore: 100
profiles:
- schedulerName: aliquot
  plugins:
    score:
      disabled:
      - name: NodeResourcesFit
      - name: NodeResourcesBalancedAllocation
      - name: ImageLocality
  pluginConfig:
  - name: PodTopologySpread
    args:
      defaultingType: List
extenders:
- urlPrefix: http://127.0.0.1:8888
  filterVerb: filter
  prioritizeVerb: prioritize
  preemptVerb: preempt
  bindVerb: bind
  weight: 1
  nodeCacheCapable: true
  httpTimeout: 15s
  managedResources:
  - name: nvidia.com/gpu.aliquot
  - name: gang.aliquot.dev/member
    ignoredByScheduler: true
  - name: aliquot.dev/total-slices
    ignoredByScheduler: true
  - name: aliquot.dev/total-memory
    ignoredByScheduler: true
  - name: aliquot.dev/total-thousandths
    ignoredByScheduler: true
  - name: aliquot.dev/total-compute
    ignoredByScheduler: true
- urlPrefix: http://127.0.0.1:8888
  prioritizeVerb: prioritize-host
  weight: 1
  nodeCacheCapable: true
  httpTimeout: 2s
  ignorable: true
{{- end }}
