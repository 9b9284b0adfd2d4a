{{- /* Written by charts/generate.py from src/aliquot/control/manifests. */}}
{{- if not .Values.guardOnly }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: aliquot
  annotations:
    admissions.enforcer/disabled: 'true'
{{- if .Values.certificate.certManager.enabled }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/aliquot-webhook
{{- end }}
webhooks:
- name: origin.pods.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /check-origin
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: Never
  namespaceSelector:
    matchExpressions: []
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: 'oldObject == null ? (object.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request", "aliquot.dev/assignment", "aliquot.dev/resize", "aliquot.dev/resized", "aliquot.dev/in-force"])) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["nvidia.com/gpu.aliquot", "aliquot.dev/total-slices", "aliquot.dev/total-memory", "aliquot.dev/total-thousandths", "aliquot.dev/total-compute"]))))) : false'
- name: origin.workloads.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /check-origin
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: Never
  namespaceSelector:
    matchExpressions: []
  rules:
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [deployments]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [statefulsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [daemonsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [replicasets]
    operations: [CREATE, UPDATE]
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [jobs]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: (oldObject == null || object.spec.template != oldObject.spec.template) && (object.spec.template.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request", "aliquot.dev/assignment", "aliquot.dev/resize", "aliquot.dev/resized", "aliquot.dev/in-force"])) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["nvidia.com/gpu.aliquot", "aliquot.dev/total-slices", "aliquot.dev/total-memory", "aliquot.dev/total-thousandths", "aliquot.dev/total-compute"])))))
- name: origin.cronjobs.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /check-origin
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: Never
  namespaceSelector:
    matchExpressions: []
  rules:
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [cronjobs]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: (oldObject == null || object.spec.jobTemplate.spec.template != oldObject.spec.jobTemplate.spec.template) && (object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request", "aliquot.dev/assignment", "aliquot.dev/resize", "aliquot.dev/resized", "aliquot.dev/in-force"])) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["nvidia.com/gpu.aliquot", "aliquot.dev/total-slices", "aliquot.dev/total-memory", "aliquot.dev/total-thousandths", "aliquot.dev/total-compute"])))))
- name: gpu.pods.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
{{- if eq (include "aliquot.scope" .) "labelled" }}
    - key: aliquot.dev/managed
      operator: In
      values: ['true']
{{- end }}
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
{{- if eq (include "aliquot.nvidiaGpu" .) "ignore" }}
    expression: 'oldObject == null ? ((object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k.startsWith("aliquot.dev/")) || (k in ["nvidia.com/gpu.aliquot"]))))) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k in ["aliyun.com/gpu-mem", "aliyun.com/gpu-core.percentage", "volcano.sh/gpu-mem.128Mi", "volcano.sh/gpu-core.percentage", "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage", "volcano.sh/vgpu-cores"]) || (false)) && string(m[k]) != ''0''))) || object.?metadata.?annotations.orValue({}).exists(k, (k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name"])) || object.?metadata.?annotations.orValue({}).exists(k, k.matches("^nvidia[.]com/container[.]([^.]+)[.](gpu-memory[.]request|gpu-memory[.]limit|gpu-compute[.]request|gpu-compute[.]min-guaranteed|gpu-compute[.]max-allowed)$")) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_GPU_MEMORY_LIMIT")) || object.?metadata.?annotations.orValue({}).exists(k, ((k.startsWith("cdi.k8s.io/") || k.startsWith("nvidia.cdi.k8s.io/")) || (k in ["nvidia.cdi.k8s.io"]))) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?volumeMounts.orValue([]).exists(d, d.mountPath.contains("nvidia-container-devices")))) : (oldObject.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])) && ((object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k.startsWith("nvidia.com/gpu") || k.startsWith("nvidia.com/mig") || k.startsWith("aliyun.com/gpu") || k.startsWith("volcano.sh/gpu") || k.startsWith("volcano.sh/vgpu") || k.startsWith("nvidia.com/priority") || k.startsWith("aliquot.dev/")) && !(k in ["nvidia.com/gpu.aliquot", "aliquot.dev/total-slices", "aliquot.dev/total-memory", "aliquot.dev/total-thousandths", "aliquot.dev/total-compute"])))) && (object.spec.?containers != oldObject.spec.?containers || object.spec.?initContainers != oldObject.spec.?initContainers) || object.spec.schedulerName != "aliquot" || (!has(object.spec.nodeName) && object.?metadata.?annotations.orValue({}).map(k, size(k) + size(bytes(object.?metadata.?annotations.orValue({})[k]))).sum() > 73552)) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))) && !(oldObject.?spec.?containers.orValue([]) + oldObject.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))))'
{{- else }}
    expression: 'oldObject == null ? ((object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k.startsWith("aliquot.dev/")) || (k in ["nvidia.com/gpu.aliquot"]))))) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k in ["nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores", "nvidia.com/priority", "nvidia.com/gpu.shared", "aliyun.com/gpu-mem", "aliyun.com/gpu-core.percentage", "volcano.sh/gpu-mem.128Mi", "volcano.sh/gpu-core.percentage", "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage", "volcano.sh/vgpu-cores"]) || (k.startsWith("nvidia.com/mig-"))) && string(m[k]) != ''0''))) || object.?metadata.?annotations.orValue({}).exists(k, (k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name"])) || object.?metadata.?annotations.orValue({}).exists(k, k.matches("^nvidia[.]com/container[.]([^.]+)[.](gpu-memory[.]request|gpu-memory[.]limit|gpu-compute[.]request|gpu-compute[.]min-guaranteed|gpu-compute[.]max-allowed)$")) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_GPU_MEMORY_LIMIT")) || object.?metadata.?annotations.orValue({}).exists(k, ((k.startsWith("cdi.k8s.io/") || k.startsWith("nvidia.cdi.k8s.io/")) || (k in ["nvidia.cdi.k8s.io"]))) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?volumeMounts.orValue([]).exists(d, d.mountPath.contains("nvidia-container-devices")))) : (oldObject.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])) && ((object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k.startsWith("nvidia.com/gpu") || k.startsWith("nvidia.com/mig") || k.startsWith("aliyun.com/gpu") || k.startsWith("volcano.sh/gpu") || k.startsWith("volcano.sh/vgpu") || k.startsWith("nvidia.com/priority") || k.startsWith("aliquot.dev/")) && !(k in ["nvidia.com/gpu.aliquot", "aliquot.dev/total-slices", "aliquot.dev/total-memory", "aliquot.dev/total-thousandths", "aliquot.dev/total-compute"])))) && (object.spec.?containers != oldObject.spec.?containers || object.spec.?initContainers != oldObject.spec.?initContainers) || object.spec.schedulerName != "aliquot" || (!has(object.spec.nodeName) && object.?metadata.?annotations.orValue({}).map(k, size(k) + size(bytes(object.?metadata.?annotations.orValue({})[k]))).sum() > 73552)) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))) && !(oldObject.?spec.?containers.orValue([]) + oldObject.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))))'
{{- end }}
- name: gpu.workloads.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
{{- if eq (include "aliquot.scope" .) "labelled" }}
    - key: aliquot.dev/managed
      operator: In
      values: ['true']
{{- end }}
  rules:
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [deployments]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [statefulsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [daemonsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [replicasets]
    operations: [CREATE, UPDATE]
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [jobs]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
{{- if eq (include "aliquot.nvidiaGpu" .) "ignore" }}
    expression: (oldObject == null || object.spec.template != oldObject.spec.template) && ((object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k.startsWith("aliquot.dev/")) || (k in ["nvidia.com/gpu.aliquot"]))))) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k in ["aliyun.com/gpu-mem", "aliyun.com/gpu-core.percentage", "volcano.sh/gpu-mem.128Mi", "volcano.sh/gpu-core.percentage", "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage", "volcano.sh/vgpu-cores"]) || (false)) && string(m[k]) != '0'))) || object.spec.template.?metadata.?annotations.orValue({}).exists(k, (k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name"])) || object.spec.template.?metadata.?annotations.orValue({}).exists(k, k.matches("^nvidia[.]com/container[.]([^.]+)[.](gpu-memory[.]request|gpu-memory[.]limit|gpu-compute[.]request|gpu-compute[.]min-guaranteed|gpu-compute[.]max-allowed)$")) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('') in ["", "void", "none"])))) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_GPU_MEMORY_LIMIT")) || object.spec.template.?metadata.?annotations.orValue({}).exists(k, ((k.startsWith("cdi.k8s.io/") || k.startsWith("nvidia.cdi.k8s.io/")) || (k in ["nvidia.cdi.k8s.io"]))) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?volumeMounts.orValue([]).exists(d, d.mountPath.contains("nvidia-container-devices"))))
{{- else }}
    expression: (oldObject == null || object.spec.template != oldObject.spec.template) && ((object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k.startsWith("aliquot.dev/")) || (k in ["nvidia.com/gpu.aliquot"]))))) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k in ["nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores", "nvidia.com/priority", "nvidia.com/gpu.shared", "aliyun.com/gpu-mem", "aliyun.com/gpu-core.percentage", "volcano.sh/gpu-mem.128Mi", "volcano.sh/gpu-core.percentage", "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage", "volcano.sh/vgpu-cores"]) || (k.startsWith("nvidia.com/mig-"))) && string(m[k]) != '0'))) || object.spec.template.?metadata.?annotations.orValue({}).exists(k, (k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name"])) || object.spec.template.?metadata.?annotations.orValue({}).exists(k, k.matches("^nvidia[.]com/container[.]([^.]+)[.](gpu-memory[.]request|gpu-memory[.]limit|gpu-compute[.]request|gpu-compute[.]min-guaranteed|gpu-compute[.]max-allowed)$")) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('') in ["", "void", "none"])))) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_GPU_MEMORY_LIMIT")) || object.spec.template.?metadata.?annotations.orValue({}).exists(k, ((k.startsWith("cdi.k8s.io/") || k.startsWith("nvidia.cdi.k8s.io/")) || (k in ["nvidia.cdi.k8s.io"]))) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?volumeMounts.orValue([]).exists(d, d.mountPath.contains("nvidia-container-devices"))))
{{- end }}
- name: gpu.cronjobs.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
{{- if eq (include "aliquot.scope" .) "labelled" }}
    - key: aliquot.dev/managed
      operator: In
      values: ['true']
{{- end }}
  rules:
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [cronjobs]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
{{- if eq (include "aliquot.nvidiaGpu" .) "ignore" }}
    expression: (oldObject == null || object.spec.jobTemplate.spec.template != oldObject.spec.jobTemplate.spec.template) && ((object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k.startsWith("aliquot.dev/")) || (k in ["nvidia.com/gpu.aliquot"]))))) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k in ["aliyun.com/gpu-mem", "aliyun.com/gpu-core.percentage", "volcano.sh/gpu-mem.128Mi", "volcano.sh/gpu-core.percentage", "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage", "volcano.sh/vgpu-cores"]) || (false)) && string(m[k]) != '0'))) || object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({}).exists(k, (k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name"])) || object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({}).exists(k, k.matches("^nvidia[.]com/container[.]([^.]+)[.](gpu-memory[.]request|gpu-memory[.]limit|gpu-compute[.]request|gpu-compute[.]min-guaranteed|gpu-compute[.]max-allowed)$")) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('') in ["", "void", "none"])))) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_GPU_MEMORY_LIMIT")) || object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({}).exists(k, ((k.startsWith("cdi.k8s.io/") || k.startsWith("nvidia.cdi.k8s.io/")) || (k in ["nvidia.cdi.k8s.io"]))) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?volumeMounts.orValue([]).exists(d, d.mountPath.contains("nvidia-container-devices"))))
{{- else }}
    expression: (oldObject == null || object.spec.jobTemplate.spec.template != oldObject.spec.jobTemplate.spec.template) && ((object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k.startsWith("aliquot.dev/")) || (k in ["nvidia.com/gpu.aliquot"]))))) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k in ["nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores", "nvidia.com/priority", "nvidia.com/gpu.shared", "aliyun.com/gpu-mem", "aliyun.com/gpu-core.percentage", "volcano.sh/gpu-mem.128Mi", "volcano.sh/gpu-core.percentage", "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage", "volcano.sh/vgpu-cores"]) || (k.startsWith("nvidia.com/mig-"))) && string(m[k]) != '0'))) || object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({}).exists(k, (k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name"])) || object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({}).exists(k, k.matches("^nvidia[.]com/container[.]([^.]+)[.](gpu-memory[.]request|gpu-memory[.]limit|gpu-compute[.]request|gpu-compute[.]min-guaranteed|gpu-compute[.]max-allowed)$")) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('') in ["", "void", "none"])))) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_GPU_MEMORY_LIMIT")) || object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({}).exists(k, ((k.startsWith("cdi.k8s.io/") || k.startsWith("nvidia.cdi.k8s.io/")) || (k in ["nvidia.cdi.k8s.io"]))) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?volumeMounts.orValue([]).exists(d, d.mountPath.contains("nvidia-container-devices"))))
{{- end }}
- name: advice.pods.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
{{- if eq (include "aliquot.scope" .) "labelled" }}
    - key: aliquot.dev/managed
      operator: In
      values: ['true']
{{- end }}
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
{{- if eq (include "aliquot.nvidiaGpu" .) "ignore" }}
    expression: 'oldObject == null ? (object.?metadata.?annotations.orValue({}).exists(k, k.matches("(?i)(^|/)(v?gpus?$|v?gpu[._-]?(mem|frac|core|comput|count|num|type|uuid|mode|scheduler)|(no)?[._-]?use[._-]?gpu|numa[._-]?bind|node[._-]?scheduler[._-]?policy|device-scoring-weights|mig-[0-9]|container[.][^.]+[.]gpu|grow[._-]?to$|(reclaim|park)[._-]?after$)") && !(k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name", "nvidia.com/use-gputype", "nvidia.com/nouse-gputype", "nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid", "nvidia.com/numa-bind", "nvidia.com/vgpu-mode", "volcano.sh/vgpu-mode", "hami.io/node-scheduler-policy", "hami.io/gpu-scheduler-policy", "aliquot.dev/grow-to", "aliquot.dev/reclaim-after", "aliquot.dev/park-after"])) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k.startsWith("nvidia.com/gpu") || k.startsWith("nvidia.com/mig") || k.startsWith("aliyun.com/gpu") || k.startsWith("volcano.sh/gpu") || k.startsWith("volcano.sh/vgpu") || k.startsWith("amd.com/gpu") || k.startsWith("gpu.intel.com/") || k.startsWith("habana.ai/") || k.startsWith("huawei.com/Ascend") || k.startsWith("cambricon.com/") || k.startsWith("hygon.com/") || k.startsWith("iluvatar.ai/") || k.startsWith("mthreads.com/") || k.startsWith("metax-tech.com/") || k.startsWith("enflame.com/") || k.startsWith("nvidia.com/vgpu") || k.startsWith("nvidia.com/GPU") || k.startsWith("koordinator.sh/gpu") || k.startsWith("tencent.com/vcuda") || k.startsWith("tke.cloud.tencent.com/qgpu")) && string(m[k]) != ''0'' && !(k.startsWith("nvidia.com/")) && k != "nvidia.com/gpu.aliquot"))) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_MEMORY_LIMIT"))) : false'
{{- else }}
    expression: 'oldObject == null ? (object.?metadata.?annotations.orValue({}).exists(k, k.matches("(?i)(^|/)(v?gpus?$|v?gpu[._-]?(mem|frac|core|comput|count|num|type|uuid|mode|scheduler)|(no)?[._-]?use[._-]?gpu|numa[._-]?bind|node[._-]?scheduler[._-]?policy|device-scoring-weights|mig-[0-9]|container[.][^.]+[.]gpu|grow[._-]?to$|(reclaim|park)[._-]?after$)") && !(k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name", "nvidia.com/use-gputype", "nvidia.com/nouse-gputype", "nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid", "nvidia.com/numa-bind", "nvidia.com/vgpu-mode", "volcano.sh/vgpu-mode", "hami.io/node-scheduler-policy", "hami.io/gpu-scheduler-policy", "aliquot.dev/grow-to", "aliquot.dev/reclaim-after", "aliquot.dev/park-after"])) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k.startsWith("nvidia.com/gpu") || k.startsWith("nvidia.com/mig") || k.startsWith("aliyun.com/gpu") || k.startsWith("volcano.sh/gpu") || k.startsWith("volcano.sh/vgpu") || k.startsWith("amd.com/gpu") || k.startsWith("gpu.intel.com/") || k.startsWith("habana.ai/") || k.startsWith("huawei.com/Ascend") || k.startsWith("cambricon.com/") || k.startsWith("hygon.com/") || k.startsWith("iluvatar.ai/") || k.startsWith("mthreads.com/") || k.startsWith("metax-tech.com/") || k.startsWith("enflame.com/") || k.startsWith("nvidia.com/vgpu") || k.startsWith("nvidia.com/GPU") || k.startsWith("koordinator.sh/gpu") || k.startsWith("tencent.com/vcuda") || k.startsWith("tke.cloud.tencent.com/qgpu")) && string(m[k]) != ''0'' && k != "nvidia.com/gpu.aliquot"))) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_MEMORY_LIMIT"))) : false'
{{- end }}
- name: advice.workloads.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
{{- if eq (include "aliquot.scope" .) "labelled" }}
    - key: aliquot.dev/managed
      operator: In
      values: ['true']
{{- end }}
  rules:
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [deployments]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [statefulsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [daemonsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [replicasets]
    operations: [CREATE, UPDATE]
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [jobs]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
{{- if eq (include "aliquot.nvidiaGpu" .) "ignore" }}
    expression: (oldObject == null || object.spec.template != oldObject.spec.template) && (object.spec.template.?metadata.?annotations.orValue({}).exists(k, k.matches("(?i)(^|/)(v?gpus?$|v?gpu[._-]?(mem|frac|core|comput|count|num|type|uuid|mode|scheduler)|(no)?[._-]?use[._-]?gpu|numa[._-]?bind|node[._-]?scheduler[._-]?policy|device-scoring-weights|mig-[0-9]|container[.][^.]+[.]gpu|grow[._-]?to$|(reclaim|park)[._-]?after$)") && !(k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name", "nvidia.com/use-gputype", "nvidia.com/nouse-gputype", "nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid", "nvidia.com/numa-bind", "nvidia.com/vgpu-mode", "volcano.sh/vgpu-mode", "hami.io/node-scheduler-policy", "hami.io/gpu-scheduler-policy", "aliquot.dev/grow-to", "aliquot.dev/reclaim-after", "aliquot.dev/park-after"])) || object.?metadata.?annotations.orValue({}).exists(k, k.matches("(?i)(^|/)(v?gpus?$|v?gpu[._-]?(mem|frac|core|comput|count|num|type|uuid|mode|scheduler)|(no)?[._-]?use[._-]?gpu|numa[._-]?bind|node[._-]?scheduler[._-]?policy|device-scoring-weights|mig-[0-9]|container[.][^.]+[.]gpu|grow[._-]?to$|(reclaim|park)[._-]?after$)")) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k.startsWith("nvidia.com/gpu") || k.startsWith("nvidia.com/mig") || k.startsWith("aliyun.com/gpu") || k.startsWith("volcano.sh/gpu") || k.startsWith("volcano.sh/vgpu") || k.startsWith("amd.com/gpu") || k.startsWith("gpu.intel.com/") || k.startsWith("habana.ai/") || k.startsWith("huawei.com/Ascend") || k.startsWith("cambricon.com/") || k.startsWith("hygon.com/") || k.startsWith("iluvatar.ai/") || k.startsWith("mthreads.com/") || k.startsWith("metax-tech.com/") || k.startsWith("enflame.com/") || k.startsWith("nvidia.com/vgpu") || k.startsWith("nvidia.com/GPU") || k.startsWith("koordinator.sh/gpu") || k.startsWith("tencent.com/vcuda") || k.startsWith("tke.cloud.tencent.com/qgpu")) && string(m[k]) != '0' && !(k.startsWith("nvidia.com/")) && k != "nvidia.com/gpu.aliquot"))) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_MEMORY_LIMIT")))
{{- else }}
    expression: (oldObject == null || object.spec.template != oldObject.spec.template) && (object.spec.template.?metadata.?annotations.orValue({}).exists(k, k.matches("(?i)(^|/)(v?gpus?$|v?gpu[._-]?(mem|frac|core|comput|count|num|type|uuid|mode|scheduler)|(no)?[._-]?use[._-]?gpu|numa[._-]?bind|node[._-]?scheduler[._-]?policy|device-scoring-weights|mig-[0-9]|container[.][^.]+[.]gpu|grow[._-]?to$|(reclaim|park)[._-]?after$)") && !(k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name", "nvidia.com/use-gputype", "nvidia.com/nouse-gputype", "nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid", "nvidia.com/numa-bind", "nvidia.com/vgpu-mode", "volcano.sh/vgpu-mode", "hami.io/node-scheduler-policy", "hami.io/gpu-scheduler-policy", "aliquot.dev/grow-to", "aliquot.dev/reclaim-after", "aliquot.dev/park-after"])) || object.?metadata.?annotations.orValue({}).exists(k, k.matches("(?i)(^|/)(v?gpus?$|v?gpu[._-]?(mem|frac|core|comput|count|num|type|uuid|mode|scheduler)|(no)?[._-]?use[._-]?gpu|numa[._-]?bind|node[._-]?scheduler[._-]?policy|device-scoring-weights|mig-[0-9]|container[.][^.]+[.]gpu|grow[._-]?to$|(reclaim|park)[._-]?after$)")) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k.startsWith("nvidia.com/gpu") || k.startsWith("nvidia.com/mig") || k.startsWith("aliyun.com/gpu") || k.startsWith("volcano.sh/gpu") || k.startsWith("volcano.sh/vgpu") || k.startsWith("amd.com/gpu") || k.startsWith("gpu.intel.com/") || k.startsWith("habana.ai/") || k.startsWith("huawei.com/Ascend") || k.startsWith("cambricon.com/") || k.startsWith("hygon.com/") || k.startsWith("iluvatar.ai/") || k.startsWith("mthreads.com/") || k.startsWith("metax-tech.com/") || k.startsWith("enflame.com/") || k.startsWith("nvidia.com/vgpu") || k.startsWith("nvidia.com/GPU") || k.startsWith("koordinator.sh/gpu") || k.startsWith("tencent.com/vcuda") || k.startsWith("tke.cloud.tencent.com/qgpu")) && string(m[k]) != '0' && k != "nvidia.com/gpu.aliquot"))) || (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_MEMORY_LIMIT")))
{{- end }}
- name: advice.cronjobs.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
{{- if eq (include "aliquot.scope" .) "labelled" }}
    - key: aliquot.dev/managed
      operator: In
      values: ['true']
{{- end }}
  rules:
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [cronjobs]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
{{- if eq (include "aliquot.nvidiaGpu" .) "ignore" }}
    expression: (oldObject == null || object.spec.jobTemplate.spec.template != oldObject.spec.jobTemplate.spec.template) && (object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({}).exists(k, k.matches("(?i)(^|/)(v?gpus?$|v?gpu[._-]?(mem|frac|core|comput|count|num|type|uuid|mode|scheduler)|(no)?[._-]?use[._-]?gpu|numa[._-]?bind|node[._-]?scheduler[._-]?policy|device-scoring-weights|mig-[0-9]|container[.][^.]+[.]gpu|grow[._-]?to$|(reclaim|park)[._-]?after$)") && !(k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name", "nvidia.com/use-gputype", "nvidia.com/nouse-gputype", "nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid", "nvidia.com/numa-bind", "nvidia.com/vgpu-mode", "volcano.sh/vgpu-mode", "hami.io/node-scheduler-policy", "hami.io/gpu-scheduler-policy", "aliquot.dev/grow-to", "aliquot.dev/reclaim-after", "aliquot.dev/park-after"])) || object.?metadata.?annotations.orValue({}).exists(k, k.matches("(?i)(^|/)(v?gpus?$|v?gpu[._-]?(mem|frac|core|comput|count|num|type|uuid|mode|scheduler)|(no)?[._-]?use[._-]?gpu|numa[._-]?bind|node[._-]?scheduler[._-]?policy|device-scoring-weights|mig-[0-9]|container[.][^.]+[.]gpu|grow[._-]?to$|(reclaim|park)[._-]?after$)")) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k.startsWith("nvidia.com/gpu") || k.startsWith("nvidia.com/mig") || k.startsWith("aliyun.com/gpu") || k.startsWith("volcano.sh/gpu") || k.startsWith("volcano.sh/vgpu") || k.startsWith("amd.com/gpu") || k.startsWith("gpu.intel.com/") || k.startsWith("habana.ai/") || k.startsWith("huawei.com/Ascend") || k.startsWith("cambricon.com/") || k.startsWith("hygon.com/") || k.startsWith("iluvatar.ai/") || k.startsWith("mthreads.com/") || k.startsWith("metax-tech.com/") || k.startsWith("enflame.com/") || k.startsWith("nvidia.com/vgpu") || k.startsWith("nvidia.com/GPU") || k.startsWith("koordinator.sh/gpu") || k.startsWith("tencent.com/vcuda") || k.startsWith("tke.cloud.tencent.com/qgpu")) && string(m[k]) != '0' && !(k.startsWith("nvidia.com/")) && k != "nvidia.com/gpu.aliquot"))) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_MEMORY_LIMIT")))
{{- else }}
    expression: (oldObject == null || object.spec.jobTemplate.spec.template != oldObject.spec.jobTemplate.spec.template) && (object.spec.jobTemplate.spec.template.?metadata.?annotations.orValue({}).exists(k, k.matches("(?i)(^|/)(v?gpus?$|v?gpu[._-]?(mem|frac|core|comput|count|num|type|uuid|mode|scheduler)|(no)?[._-]?use[._-]?gpu|numa[._-]?bind|node[._-]?scheduler[._-]?policy|device-scoring-weights|mig-[0-9]|container[.][^.]+[.]gpu|grow[._-]?to$|(reclaim|park)[._-]?after$)") && !(k in ["gpu-fraction", "gpu-memory", "gpu-fraction-num-devices", "gpu-fraction-container-name", "nvidia.com/use-gputype", "nvidia.com/nouse-gputype", "nvidia.com/use-gpuuuid", "nvidia.com/nouse-gpuuuid", "nvidia.com/numa-bind", "nvidia.com/vgpu-mode", "volcano.sh/vgpu-mode", "hami.io/node-scheduler-policy", "hami.io/gpu-scheduler-policy", "aliquot.dev/grow-to", "aliquot.dev/reclaim-after", "aliquot.dev/park-after"])) || object.?metadata.?annotations.orValue({}).exists(k, k.matches("(?i)(^|/)(v?gpus?$|v?gpu[._-]?(mem|frac|core|comput|count|num|type|uuid|mode|scheduler)|(no)?[._-]?use[._-]?gpu|numa[._-]?bind|node[._-]?scheduler[._-]?policy|device-scoring-weights|mig-[0-9]|container[.][^.]+[.]gpu|grow[._-]?to$|(reclaim|park)[._-]?after$)")) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k.startsWith("nvidia.com/gpu") || k.startsWith("nvidia.com/mig") || k.startsWith("aliyun.com/gpu") || k.startsWith("volcano.sh/gpu") || k.startsWith("volcano.sh/vgpu") || k.startsWith("amd.com/gpu") || k.startsWith("gpu.intel.com/") || k.startsWith("habana.ai/") || k.startsWith("huawei.com/Ascend") || k.startsWith("cambricon.com/") || k.startsWith("hygon.com/") || k.startsWith("iluvatar.ai/") || k.startsWith("mthreads.com/") || k.startsWith("metax-tech.com/") || k.startsWith("enflame.com/") || k.startsWith("nvidia.com/vgpu") || k.startsWith("nvidia.com/GPU") || k.startsWith("koordinator.sh/gpu") || k.startsWith("tencent.com/vcuda") || k.startsWith("tke.cloud.tencent.com/qgpu")) && string(m[k]) != '0' && k != "nvidia.com/gpu.aliquot"))) || (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_MEMORY_LIMIT")))
{{- end }}
{{- if eq (include "aliquot.scope" .) "labelled" }}
- name: native.pods.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
    - key: aliquot.dev/managed
      operator: NotIn
      values: ['true']
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: 'oldObject == null ? (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k.startsWith("aliquot.dev/")) || (k in ["nvidia.com/gpu.aliquot"]))))) : (oldObject.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])) && ((object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k.startsWith("nvidia.com/gpu") || k.startsWith("nvidia.com/mig") || k.startsWith("aliyun.com/gpu") || k.startsWith("volcano.sh/gpu") || k.startsWith("volcano.sh/vgpu") || k.startsWith("nvidia.com/priority") || k.startsWith("aliquot.dev/")) && !(k in ["nvidia.com/gpu.aliquot", "aliquot.dev/total-slices", "aliquot.dev/total-memory", "aliquot.dev/total-thousandths", "aliquot.dev/total-compute"])))) && (object.spec.?containers != oldObject.spec.?containers || object.spec.?initContainers != oldObject.spec.?initContainers) || object.spec.schedulerName != "aliquot" || (!has(object.spec.nodeName) && object.?metadata.?annotations.orValue({}).map(k, size(k) + size(bytes(object.?metadata.?annotations.orValue({})[k]))).sum() > 73552)) || (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))) && !(oldObject.?spec.?containers.orValue([]) + oldObject.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))))'
- name: native.workloads.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
    - key: aliquot.dev/managed
      operator: NotIn
      values: ['true']
  rules:
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [deployments]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [statefulsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [daemonsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [replicasets]
    operations: [CREATE, UPDATE]
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [jobs]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: (oldObject == null || object.spec.template != oldObject.spec.template) && (object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k.startsWith("aliquot.dev/")) || (k in ["nvidia.com/gpu.aliquot"])))))
- name: native.cronjobs.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
    - key: aliquot.dev/managed
      operator: NotIn
      values: ['true']
  rules:
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [cronjobs]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: (oldObject == null || object.spec.jobTemplate.spec.template != oldObject.spec.jobTemplate.spec.template) && (object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, ((k.startsWith("aliquot.dev/")) || (k in ["nvidia.com/gpu.aliquot"])))))
{{- end }}
- name: claims.pods.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: 'oldObject == null ? (object.?spec.?resourceClaims.orValue([]).size() > 0 && !(object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["nvidia.com/gpu.aliquot"]))))) : false'
- name: claims.workloads.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
  rules:
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [deployments]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [statefulsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [daemonsets]
    operations: [CREATE, UPDATE]
  - apiGroups: [apps]
    apiVersions: [v1]
    resources: [replicasets]
    operations: [CREATE, UPDATE]
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [jobs]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: (oldObject == null || object.spec.template != oldObject.spec.template) && (object.spec.template.?spec.?resourceClaims.orValue([]).size() > 0 && !(object.spec.template.?spec.?containers.orValue([]) + object.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["nvidia.com/gpu.aliquot"])))))
- name: claims.cronjobs.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 5
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
  rules:
  - apiGroups: [batch]
    apiVersions: [v1]
    resources: [cronjobs]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: (oldObject == null || object.spec.jobTemplate.spec.template != oldObject.spec.jobTemplate.spec.template) && (object.spec.jobTemplate.spec.template.?spec.?resourceClaims.orValue([]).size() > 0 && !(object.spec.jobTemplate.spec.template.?spec.?containers.orValue([]) + object.spec.jobTemplate.spec.template.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["nvidia.com/gpu.aliquot"])))))
- name: gang.pods.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
{{- if eq (include "aliquot.scope" .) "labelled" }}
    - key: aliquot.dev/managed
      operator: In
      values: ['true']
{{- end }}
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
{{- if eq (include "aliquot.nvidiaGpu" .) "ignore" }}
    expression: 'oldObject == null ? ([object.?metadata.?labels.orValue({}), object.?metadata.?annotations.orValue({})].exists(m, m.exists(k, (k in ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name", "scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io", "pod-group-name", "pod-group.scheduling.sigs.k8s.io/name"]))) || has(object.spec.schedulingGroup)) && object.spec.schedulerName.matches("^(aliquot)$") && !(object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["nvidia.com/gpu.aliquot"])))) : (oldObject.?spec.?containers.orValue([]) + oldObject.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["gang.aliquot.dev/member"])))) && (object.spec.schedulerName != "aliquot" || !(object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["gang.aliquot.dev/member"])))))'
{{- else }}
    expression: 'oldObject == null ? ([object.?metadata.?labels.orValue({}), object.?metadata.?annotations.orValue({})].exists(m, m.exists(k, (k in ["scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name", "scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io", "pod-group-name", "pod-group.scheduling.sigs.k8s.io/name"]))) || has(object.spec.schedulingGroup)) && object.spec.schedulerName.matches("^(aliquot|default\\-scheduler|.*user\\-scheduler|volcano|kai\\-scheduler|runai\\-scheduler|hami\\-scheduler|scheduler\\-plugins\\-scheduler)$") && !(object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["nvidia.com/gpu.aliquot"])))) : (oldObject.?spec.?containers.orValue([]) + oldObject.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["gang.aliquot.dev/member"])))) && (object.spec.schedulerName != "aliquot" || !(object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k in ["gang.aliquot.dev/member"])))))'
{{- end }}
- name: debug.pods.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: IfNeeded
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [pods/ephemeralcontainers]
    operations: [UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: object.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])) && object.spec.?ephemeralContainers.orValue([]).exists(c, !c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES") && !oldObject.spec.?ephemeralContainers.orValue([]).exists(o, o.name == c.name))
- name: resize.pods.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /check-resize
  sideEffects: None
  failurePolicy: Fail
  reinvocationPolicy: Never
  namespaceSelector:
    matchExpressions: []
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [pods]
    operations: [UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: object.?metadata.?annotations.orValue({})[?"aliquot.dev/resize"].orValue('') != '' && object.?metadata.?annotations.orValue({})[?"aliquot.dev/resize"].orValue('') != oldObject.?metadata.?annotations.orValue({})[?"aliquot.dev/resize"].orValue('')
- name: quota.pods.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /check-quota
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [pods]
    operations: [CREATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, (k.startsWith("nvidia.com/gpu") || k.startsWith("nvidia.com/mig") || k.startsWith("aliyun.com/gpu") || k.startsWith("volcano.sh/gpu") || k.startsWith("volcano.sh/vgpu")) && k != "nvidia.com/gpu.aliquot" && string(m[k]) != '0')))
- name: advice.quotas.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
{{- if eq (include "aliquot.scope" .) "labelled" }}
    - key: aliquot.dev/managed
      operator: In
      values: ['true']
{{- end }}
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [resourcequotas]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: object.?spec.?hard.orValue({}).exists(k, k.matches("(?i)(gpu|/mig)[^/]*$|aliquot[.]dev/"))
- name: quota.quotas.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /check-quota
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [resourcequotas/status]
    operations: [UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: request.userInfo.username == 'system:apiserver' && object.?status.?used.orValue({}).exists(k, (k.startsWith("requests.nvidia.com/gpu") || k.startsWith("requests.nvidia.com/mig") || k.startsWith("requests.aliyun.com/gpu") || k.startsWith("requests.volcano.sh/gpu") || k.startsWith("requests.volcano.sh/vgpu") || k.startsWith("requests.aliquot.dev/total-memory") || k.startsWith("requests.aliquot.dev/total-thousandths") || k.startsWith("requests.aliquot.dev/total-compute")) && object.?status.?used.orValue({})[?k] != oldObject.?status.?used.orValue({})[?k])
- name: bounds.limitranges.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
  rules:
  - apiGroups: ['']
    apiVersions: [v1]
    resources: [limitranges]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: object.?spec.?limits.orValue([]).exists(i, [i.?min.orValue({}), i.?max.orValue({})].exists(m, m.exists(k, (k.startsWith("aliquot.dev/") || k.startsWith("nvidia.com/gpu") || k.startsWith("nvidia.com/mig") || k.startsWith("aliyun.com/gpu") || k.startsWith("volcano.sh/gpu") || k.startsWith("volcano.sh/vgpu")))))
- name: advice.frameworks.aliquot.dev
  admissionReviewVersions: [v1]
  clientConfig:
    service:
      namespace: '{{ .Release.Namespace }}'
      name: aliquot-webhook
      path: /admit
  sideEffects: None
  failurePolicy: Ignore
  timeoutSeconds: 2
  namespaceSelector:
    matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ include "aliquot.exemptNamespaces" . }}
  rules:
  - apiGroups: [ray.io]
    apiVersions: ['*']
    resources: [rayclusters]
    operations: [CREATE, UPDATE]
  - apiGroups: [ray.io]
    apiVersions: ['*']
    resources: [rayjobs]
    operations: [CREATE, UPDATE]
  - apiGroups: [ray.io]
    apiVersions: ['*']
    resources: [raycronjobs]
    operations: [CREATE, UPDATE]
  - apiGroups: [ray.io]
    apiVersions: ['*']
    resources: [rayservices]
    operations: [CREATE, UPDATE]
  - apiGroups: [trainer.kubeflow.org]
    apiVersions: ['*']
    resources: [trainjobs]
    operations: [CREATE, UPDATE]
  - apiGroups: [trainer.kubeflow.org]
    apiVersions: ['*']
    resources: [trainingruntimes]
    operations: [CREATE, UPDATE]
  - apiGroups: [trainer.kubeflow.org]
    apiVersions: ['*']
    resources: [clustertrainingruntimes]
    operations: [CREATE, UPDATE]
  matchConditions:
  - name: concerns-a-gpu
    expression: oldObject == null || object.?spec != oldObject.?spec
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-annotations-are-fixed
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods, pods/status]
  validations:
  - expression: object.metadata.?annotations[?'aliquot.dev/request'] == oldObject.metadata.?annotations[?'aliquot.dev/request'] && object.metadata.?annotations[?'aliquot.dev/assignment'] == oldObject.metadata.?annotations[?'aliquot.dev/assignment']
    message: aliquot.dev/request and aliquot.dev/assignment cannot change; create a new pod
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-annotations-are-fixed
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-annotations-are-fixed
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-pods-start-unassigned
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
  validations:
  - expression: '!object.metadata.?annotations[?''aliquot.dev/assignment''].hasValue()'
    message: only aliquot's scheduler may set aliquot.dev/assignment; remove it
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-pods-start-unassigned
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-pods-start-unassigned
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-assigns-gpus
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods/binding, bindings]
  validations:
  - expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:aliquot-control' || (!object.metadata.?annotations[?'aliquot.dev/assignment'].hasValue() && !object.metadata.?annotations[?'aliquot.dev/request'].hasValue())
    message: only aliquot's scheduler may set aliquot.dev/assignment; remove it
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-assigns-gpus
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-assigns-gpus
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-labels-slices
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
  validations:
  - expression: '!object.metadata.?labels[?"aliquot.dev/slice"].hasValue() || object.metadata.?annotations[?''aliquot.dev/request''].hasValue()'
    message: only aliquot may set the label aliquot.dev/slice; remove it
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-labels-slices
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-labels-slices
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-slice-label-stays
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods, pods/status]
  validations:
  - expression: oldObject.metadata.?labels[?"aliquot.dev/slice"].hasValue() || !object.metadata.?labels[?"aliquot.dev/slice"].hasValue() || object.metadata.?annotations[?'aliquot.dev/request'].hasValue()
    message: only aliquot may set the label aliquot.dev/slice; remove it
  - expression: '!oldObject.metadata.?labels[?"aliquot.dev/slice"].hasValue() || object.metadata.?labels[?"aliquot.dev/slice"] == oldObject.metadata.?labels[?"aliquot.dev/slice"]'
    message: the label aliquot.dev/slice cannot change
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-slice-label-stays
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-slice-label-stays
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-resizes-gpus
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods, pods/status]
  validations:
  - expression: object.?metadata.?annotations.orValue({})[?"aliquot.dev/resize"] == oldObject.?metadata.?annotations.orValue({})[?"aliquot.dev/resize"] || authorizer.group('').resource('pods').subresource('resize').namespace(request.namespace).name(request.name).check('patch').allowed()
    message: changing aliquot.dev/resize needs the right to patch pods/resize; an administrator can bind the ClusterRole aliquot-resizer in this namespace
  - expression: object.?metadata.?annotations.orValue({})[?"aliquot.dev/resized"] == oldObject.?metadata.?annotations.orValue({})[?"aliquot.dev/resized"] || request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:aliquot-control'
    message: only aliquot may change aliquot.dev/resized; use `aliquot resize`
  - expression: object.?metadata.?annotations.orValue({})[?"aliquot.dev/in-force"] == oldObject.?metadata.?annotations.orValue({})[?"aliquot.dev/in-force"] || request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:aliquot-agent'
    message: only aliquot may change aliquot.dev/in-force; use `aliquot resize`
  - expression: object.?metadata.?annotations.orValue({})[?"aliquot.dev/grow-to"] == oldObject.?metadata.?annotations.orValue({})[?"aliquot.dev/grow-to"] || !("aliquot.dev/request" in oldObject.?metadata.?annotations.orValue({}))
    message: aliquot.dev/grow-to is read when a pod is created, and cannot change; create a new pod
  - expression: object.?metadata.?annotations.orValue({})[?"aliquot.dev/reclaim-after"] == oldObject.?metadata.?annotations.orValue({})[?"aliquot.dev/reclaim-after"] || !("aliquot.dev/request" in oldObject.?metadata.?annotations.orValue({}))
    message: aliquot.dev/reclaim-after is read when a pod is created, and cannot change; create a new pod
  - expression: object.?metadata.?annotations.orValue({})[?"aliquot.dev/park-after"] == oldObject.?metadata.?annotations.orValue({})[?"aliquot.dev/park-after"] || !("aliquot.dev/request" in oldObject.?metadata.?annotations.orValue({}))
    message: aliquot.dev/park-after is read when a pod is created, and cannot change; create a new pod
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-resizes-gpus
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-resizes-gpus
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-pods-start-as-asked
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods, pods/binding, bindings]
  validations:
  - expression: '!("aliquot.dev/resize" in object.?metadata.?annotations.orValue({})) && !("aliquot.dev/resized" in object.?metadata.?annotations.orValue({})) && !("aliquot.dev/in-force" in object.?metadata.?annotations.orValue({}))'
    message: only a running pod can be resized; remove aliquot.dev/resize, aliquot.dev/resized, aliquot.dev/in-force
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-pods-start-as-asked
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-pods-start-as-asked
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-no-way-around
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
  validations:
{{- if eq (include "aliquot.scope" .) "labelled" }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }}) && (namespaceObject.metadata.?labels[?"aliquot.dev/managed"].orValue('''') == ''true'' || object.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])))) || !((object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))))'
{{- else }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }})) || !((object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))))'
{{- end }}
    message: 'NVIDIA_VISIBLE_DEVICES hands out GPUs behind the scheduler''s back; remove it, and ask for aliquot.dev/gpu-memory: 4Gi under resources.limits'
{{- if eq (include "aliquot.scope" .) "labelled" }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }}) && (namespaceObject.metadata.?labels[?"aliquot.dev/managed"].orValue('''') == ''true'' || object.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])))) || !((object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_GPU_MEMORY_LIMIT")))'
{{- else }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }})) || !((object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_GPU_MEMORY_LIMIT")))'
{{- end }}
    message: 'NVIDIA_GPU_MEMORY_LIMIT sets the driver''s limit, which only aliquot may do; remove it, and ask for aliquot.dev/gpu-memory: 4Gi under resources.limits'
{{- if eq (include "aliquot.scope" .) "labelled" }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }}) && (namespaceObject.metadata.?labels[?"aliquot.dev/managed"].orValue('''') == ''true'' || object.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])))) || !(object.?metadata.?annotations.orValue({}).exists(k, ((k.startsWith("cdi.k8s.io/") || k.startsWith("nvidia.cdi.k8s.io/")) || (k in ["nvidia.cdi.k8s.io"]))))'
{{- else }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }})) || !(object.?metadata.?annotations.orValue({}).exists(k, ((k.startsWith("cdi.k8s.io/") || k.startsWith("nvidia.cdi.k8s.io/")) || (k in ["nvidia.cdi.k8s.io"]))))'
{{- end }}
    message: 'a cdi.k8s.io/ or nvidia.cdi.k8s.io/ annotation hands out GPUs behind the scheduler''s back; remove it, and ask for aliquot.dev/gpu-memory: 4Gi under resources.limits'
{{- if eq (include "aliquot.scope" .) "labelled" }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }}) && (namespaceObject.metadata.?labels[?"aliquot.dev/managed"].orValue('''') == ''true'' || object.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])))) || !((object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?volumeMounts.orValue([]).exists(d, d.mountPath.contains("nvidia-container-devices"))))'
{{- else }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }})) || !((object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, c.?volumeMounts.orValue([]).exists(d, d.mountPath.contains("nvidia-container-devices"))))'
{{- end }}
    message: 'a mount under /var/run/nvidia-container-devices hands out GPUs behind the scheduler''s back; remove it, and ask for aliquot.dev/gpu-memory: 4Gi under resources.limits'
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-no-way-around
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-no-way-around
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-no-way-around-later
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods, pods/status]
  validations:
{{- if eq (include "aliquot.scope" .) "labelled" }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }}) && (namespaceObject.metadata.?labels[?"aliquot.dev/managed"].orValue('''') == ''true'' || object.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])))) || !(object.?metadata.?annotations.orValue({}).exists(k, ((k.startsWith("cdi.k8s.io/") || k.startsWith("nvidia.cdi.k8s.io/")) || (k in ["nvidia.cdi.k8s.io"])) && (!(k in oldObject.?metadata.?annotations.orValue({})) || oldObject.?metadata.?annotations.orValue({})[k] != object.?metadata.?annotations.orValue({})[k])))'
{{- else }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }})) || !(object.?metadata.?annotations.orValue({}).exists(k, ((k.startsWith("cdi.k8s.io/") || k.startsWith("nvidia.cdi.k8s.io/")) || (k in ["nvidia.cdi.k8s.io"])) && (!(k in oldObject.?metadata.?annotations.orValue({})) || oldObject.?metadata.?annotations.orValue({})[k] != object.?metadata.?annotations.orValue({})[k])))'
{{- end }}
    message: 'a cdi.k8s.io/ or nvidia.cdi.k8s.io/ annotation hands out GPUs behind the scheduler''s back; remove it, and ask for aliquot.dev/gpu-memory: 4Gi under resources.limits'
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-no-way-around-later
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-no-way-around-later
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-no-way-around-in-debuggers
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods/ephemeralcontainers]
  validations:
{{- if eq (include "aliquot.scope" .) "labelled" }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }}) && (namespaceObject.metadata.?labels[?"aliquot.dev/managed"].orValue('''') == ''true'' || object.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])))) || !((object.?spec.?ephemeralContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))))'
{{- else }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }})) || !((object.?spec.?ephemeralContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_VISIBLE_DEVICES" && (has(v.valueFrom) || !(v.?value.orValue('''') in ["", "void", "none"])))))'
{{- end }}
    message: 'NVIDIA_VISIBLE_DEVICES hands out GPUs behind the scheduler''s back; remove it, and ask for aliquot.dev/gpu-memory: 4Gi under resources.limits'
{{- if eq (include "aliquot.scope" .) "labelled" }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }}) && (namespaceObject.metadata.?labels[?"aliquot.dev/managed"].orValue('''') == ''true'' || object.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])))) || !((object.?spec.?ephemeralContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_GPU_MEMORY_LIMIT")))'
{{- else }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }})) || !((object.?spec.?ephemeralContainers.orValue([])).exists(c, c.?env.orValue([]).exists(v, v.name == "NVIDIA_GPU_MEMORY_LIMIT")))'
{{- end }}
    message: 'NVIDIA_GPU_MEMORY_LIMIT sets the driver''s limit, which only aliquot may do; remove it, and ask for aliquot.dev/gpu-memory: 4Gi under resources.limits'
{{- if eq (include "aliquot.scope" .) "labelled" }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }}) && (namespaceObject.metadata.?labels[?"aliquot.dev/managed"].orValue('''') == ''true'' || object.?metadata.?annotations.orValue({}).exists(k, (k in ["aliquot.dev/request"])))) || !((object.?spec.?ephemeralContainers.orValue([])).exists(c, c.?volumeMounts.orValue([]).exists(d, d.mountPath.contains("nvidia-container-devices"))))'
{{- else }}
  - expression: '!(!(request.namespace in {{ include "aliquot.exemptNamespaces" . }})) || !((object.?spec.?ephemeralContainers.orValue([])).exists(c, c.?volumeMounts.orValue([]).exists(d, d.mountPath.contains("nvidia-container-devices"))))'
{{- end }}
    message: 'a mount under /var/run/nvidia-container-devices hands out GPUs behind the scheduler''s back; remove it, and ask for aliquot.dev/gpu-memory: 4Gi under resources.limits'
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-no-way-around-in-debuggers
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-no-way-around-in-debuggers
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-directx-is-for-windows
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [pods]
  validations:
  - expression: (object.spec.?nodeSelector[?"kubernetes.io/os"].orValue('') == 'windows' || object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.hasValue() && object.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.value().all(t, t.?matchExpressions.orValue([]).exists(e, e.key == "kubernetes.io/os" && e.operator == 'In' && e.values == ['windows'])))
    message: 'aliquot''s Linux nodes list microsoft.com/directx for the cluster autoscaler, and have no such device; add kubernetes.io/os: windows to spec.nodeSelector'
  matchConditions:
  - name: applies
    expression: (object.?spec.?containers.orValue([]) + object.?spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(m, m.exists(k, k == "microsoft.com/directx" && string(m[k]) != '0')))
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-directx-is-for-windows
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-directx-is-for-windows
  validationActions: [Deny]
{{- end }}
