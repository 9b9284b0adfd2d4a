{{- /* Written by charts/generate.py from src/aliquot/control/manifests. */}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aliquot-agent
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-agent
rules:
- apiGroups: ['']
  resources: [pods]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [pods/status]
  verbs: [patch]
- apiGroups: ['']
  resources: [nodes]
  verbs: [list, watch, patch]
- apiGroups: ['']
  resources: [events]
  verbs: [create]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [list, watch]
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: aliquot-agent
subjects:
- kind: ServiceAccount
  name: aliquot-agent
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-agent-keeps-to-its-pods
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [pods/status]
  validations:
  - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]).all(node, node == object.spec.?nodeName.orValue(''))
    message: an aliquot agent may change only the pods of its own node
  - expression: object.metadata.?labels == oldObject.metadata.?labels && object.metadata.?finalizers == oldObject.metadata.?finalizers && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences && [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})].all(m, m.all(k, (k in ["aliquot.dev/in-force"]) || object.metadata.?annotations.orValue({})[?k] == oldObject.metadata.?annotations.orValue({})[?k])) && [object.?status.orValue({}), oldObject.?status.orValue({})].all(m, m.all(k, (k in ["conditions"]) || object.?status.orValue({})[?k] == oldObject.?status.orValue({})[?k])) && object.status.?conditions.orValue([]).filter(c, !c.type.startsWith("limiter.aliquot.dev/")) == oldObject.status.?conditions.orValue([]).filter(c, !c.type.startsWith("limiter.aliquot.dev/"))
    message: an aliquot agent may change only a pod's conditions limiter.aliquot.dev/CONTAINER and its annotation aliquot.dev/in-force
  matchConditions:
  - name: applies
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:aliquot-agent'
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-agent-keeps-to-its-pods
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-agent-keeps-to-its-pods
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-usage-reader
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [CREATE]
      resources: [serviceaccounts/token]
  validations:
  - expression: object.spec.audiences.size() == 1 && (object.spec.audiences[0] == "aliquot.dev/usage" || object.spec.audiences[0].matches("^aliquot\\.dev/usage/[a-z0-9-]+$")) && object.spec.expirationSeconds == 600
    message: a usage token lasts 600 s, and has the one audience aliquot.dev/usage or aliquot.dev/usage/NAMESPACE
    reason: Forbidden
  - expression: '!object.spec.audiences[0].matches("^aliquot\\.dev/usage/[a-z0-9-]+$") || authorizer.group("aliquot.dev").resource("usage").subresource("").namespace(object.spec.audiences[0].substring(18)).check(''get'').allowed()'
    message: seeing a namespace's use takes get on usage.aliquot.dev there, which the role view has
    reason: Forbidden
  - expression: '!(object.spec.audiences[0] == "aliquot.dev/usage") || (authorizer.group("").resource("pods").subresource("proxy").namespace("{{ .Release.Namespace }}").check(''get'').allowed() || authorizer.group("").resource("nodes").subresource("proxy").namespace('''').check(''get'').allowed())'
    message: seeing every namespace's use takes get on usage.aliquot.dev in all of them, or on pods/proxy in namespace {{ .Release.Namespace }}
    reason: Forbidden
  matchConditions:
  - name: applies
    expression: request.namespace == "{{ .Release.Namespace }}" && request.name == "aliquot-usage-reader" && !(object.spec.audiences.size() == 1 && (object.spec.audiences[0] == "aliquot.dev/usage" || object.spec.audiences[0].matches("^aliquot\\.dev/usage/[a-z0-9-]+$")) && object.spec.expirationSeconds == 600 && object.spec.audiences[0] == "aliquot.dev/usage" && authorizer.group("aliquot.dev").resource("usage").subresource("").namespace('').check('get').allowed())
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-usage-reader
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-usage-reader
  validationActions: [Deny]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aliquot-usage-reader
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aliquot-usage-reader
  namespace: '{{ .Release.Namespace }}'
rules:
- apiGroups: ['']
  resources: [serviceaccounts/token]
  verbs: [create]
  resourceNames: [aliquot-usage-reader]
- apiGroups: ['']
  resources: [services/proxy]
  verbs: [get]
  resourceNames: ['https:aliquot-usage:usage']
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aliquot-usage-reader
  namespace: '{{ .Release.Namespace }}'
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: aliquot-usage-reader
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aliquot-usage-relay
  namespace: '{{ .Release.Namespace }}'
rules:
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aliquot-usage-relay
  namespace: '{{ .Release.Namespace }}'
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: aliquot-usage-relay
subjects:
- kind: ServiceAccount
  name: aliquot-agent
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-usage-viewer
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
rules:
- apiGroups: [aliquot.dev]
  resources: [usage]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-metrics-reader
rules:
- nonResourceURLs: [/metrics]
  verbs: [get]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-agent-keeps-to-its-node
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [nodes]
  validations:
  - expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
    message: an aliquot agent may change only its own node
  - expression: object.?spec == oldObject.?spec && object.?metadata.?finalizers == oldObject.?metadata.?finalizers && object.?metadata.?ownerReferences == oldObject.?metadata.?ownerReferences && [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})].all(m, m.all(k, (k in ["aliquot.dev/inventory", "aliquot.dev/agent"]) || object.metadata.?annotations.orValue({})[?k] == oldObject.metadata.?annotations.orValue({})[?k])) && [object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})].all(m, m.all(k, k.matches("^nvidia[.]com/(mig[.]strategy|(mig|mps)[.]capable|cuda[.]driver-version[.]full|gpu[.](family|compute[.](major|minor))|(gpu|mig-.+)[.](product|count|memory|replicas|sharing-strategy))$") || object.metadata.?labels.orValue({})[?k] == oldObject.metadata.?labels.orValue({})[?k]))
    message: an aliquot agent may change only aliquot.dev/inventory, aliquot.dev/agent and the GPU feature labels
  matchConditions:
  - name: applies
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:aliquot-agent'
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-agent-keeps-to-its-node
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-agent-keeps-to-its-node
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-keeps-its-priority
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
  - expression: request.namespace == "{{ .Release.Namespace }}"
    message: 'spec.priorityClassName: aliquot-system is for aliquot''s own pods; remove it, or name another class'
  matchConditions:
  - name: applies
    expression: object.spec.?priorityClassName.orValue('') == "aliquot-system"
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-keeps-its-priority
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-keeps-its-priority
  validationActions: [Deny]
{{- if not .Values.guardOnly }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aliquot-control
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-control
rules:
- apiGroups: ['']
  resources: [pods]
  verbs: [get, list, watch, patch]
- apiGroups: ['']
  resources: [pods/binding]
  verbs: [create]
- apiGroups: ['']
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list]
- apiGroups: [scheduling.k8s.io]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: [scheduling.run.ai]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: [scheduling.sigs.k8s.io]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: [scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: [scheduling.x-k8s.io]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [events]
  verbs: [create]
- apiGroups: ['']
  resources: [nodes]
  verbs: [list, watch, patch]
- apiGroups: ['']
  resources: [nodes/status]
  verbs: [patch]
- apiGroups: ['']
  resources: [resourcequotas]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [limitranges]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates]
  verbs: [get]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get]
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-control
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: aliquot-control
subjects:
- kind: ServiceAccount
  name: aliquot-control
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-kube-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:kube-scheduler
subjects:
- kind: ServiceAccount
  name: aliquot-control
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-volume-scheduler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: system:volume-scheduler
subjects:
- kind: ServiceAccount
  name: aliquot-control
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-control-only-marks-nodes
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: ['']
      apiVersions: [v1]
      operations: [UPDATE]
      resources: [nodes, nodes/status]
  validations:
  - expression: dyn(object).?metadata.?labels == dyn(oldObject).?metadata.?labels && dyn(object).?metadata.?finalizers == dyn(oldObject).?metadata.?finalizers && dyn(object).?metadata.?ownerReferences == dyn(oldObject).?metadata.?ownerReferences && dyn(object).?status.?conditions == dyn(oldObject).?status.?conditions && dyn(object).?status.?addresses == dyn(oldObject).?status.?addresses && dyn(object).?status.?daemonEndpoints == dyn(oldObject).?status.?daemonEndpoints && dyn(object).?status.?nodeInfo == dyn(oldObject).?status.?nodeInfo && dyn(object).?status.?images == dyn(oldObject).?status.?images && dyn(object).?status.?volumesInUse == dyn(oldObject).?status.?volumesInUse && dyn(object).?status.?volumesAttached == dyn(oldObject).?status.?volumesAttached && dyn(object).?status.?phase == dyn(oldObject).?status.?phase && dyn(object).?status.?config == dyn(oldObject).?status.?config && dyn(object).?status.?runtimeHandlers == dyn(oldObject).?status.?runtimeHandlers && dyn(object).?status.?features == dyn(oldObject).?status.?features && [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})].all(m, m.all(k, (k in ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt", "aliquot.dev/autoscaler-marks"]) || object.metadata.?annotations.orValue({})[?k] == oldObject.metadata.?annotations.orValue({})[?k])) && [object.status.?capacity.orValue({}), oldObject.status.?capacity.orValue({})].all(m, m.all(k, (k in ["microsoft.com/directx", "nvidia.com/gpu"]) || object.status.?capacity.orValue({})[?k] == oldObject.status.?capacity.orValue({})[?k])) && [object.status.?allocatable.orValue({}), oldObject.status.?allocatable.orValue({})].all(m, m.all(k, (k in ["microsoft.com/directx", "nvidia.com/gpu"]) || object.status.?allocatable.orValue({})[?k] == oldObject.status.?allocatable.orValue({})[?k])) && [object.?spec.orValue({}), oldObject.?spec.orValue({})].all(m, m.all(k, (k in ["taints"]) || object.?spec.orValue({})[?k] == oldObject.?spec.orValue({})[?k])) && (object.?spec.?taints.orValue([]) == oldObject.?spec.?taints.orValue([]) || object.?spec.?taints.orValue([]) == oldObject.?spec.?taints.orValue([]).filter(t, t.key != "startup-taint.cluster-autoscaler.kubernetes.io/aliquot"))
    message: on a node, aliquot's control may change only cluster-autoscaler.kubernetes.io/scale-down-disabled, karpenter.sh/do-not-disrupt, aliquot.dev/autoscaler-marks, microsoft.com/directx, nvidia.com/gpu, startup-taint.cluster-autoscaler.kubernetes.io/aliquot
  matchConditions:
  - name: applies
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:aliquot-control'
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-control-only-marks-nodes
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-control-only-marks-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-control-only-makes-placeholders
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
  - expression: object.spec.schedulerName == "aliquot-placeholder" && object.spec.serviceAccountName == "aliquot-usage-reader" && object.spec.?nodeName.orValue("none.aliquot.invalid") == "none.aliquot.invalid" && !has(object.spec.volumes) && !has(object.spec.initContainers) && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false) && !object.spec.?hostNetwork.orValue(false) && object.spec.containers.all(c, !c.?securityContext.?privileged.orValue(false))
    message: the only pods that aliquot's control creates are placeholders
  matchConditions:
  - name: applies
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:aliquot-control'
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-control-only-makes-placeholders
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-control-only-makes-placeholders
  validationActions: [Deny]
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: aliquot-leader-election
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: aliquot-control
        namespace: '{{ .Release.Namespace }}'
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [get, create, update]
      namespaces: ['{{ .Release.Namespace }}']
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-resizer
rules:
- apiGroups: ['']
  resources: [pods/resize]
  verbs: [patch]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: aliquot-running-config
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aliquot-control
  namespace: '{{ .Release.Namespace }}'
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, update]
  resourceNames: [aliquot]
- apiGroups: ['']
  resources: [configmaps]
  verbs: [patch]
  resourceNames: [aliquot-running-config]
- apiGroups: ['']
  resources: [pods]
  verbs: [create]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaimtemplates]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aliquot-control
  namespace: '{{ .Release.Namespace }}'
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: aliquot-control
subjects:
- kind: ServiceAccount
  name: aliquot-control
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aliquot-running-config
  namespace: '{{ .Release.Namespace }}'
rules:
- apiGroups: ['']
  resources: [configmaps]
  verbs: [get, list, watch]
  resourceNames: [aliquot-running-config]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aliquot-running-config
  namespace: '{{ .Release.Namespace }}'
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: aliquot-running-config
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-tickets
rules:
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-tickets
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: aliquot-tickets
subjects:
- kind: ServiceAccount
  name: aliquot-agent
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-agent-keeps-to-its-tickets
kind: ValidatingAdmissionPolicy
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [resource.k8s.io]
      apiVersions: [v1]
      operations: [CREATE, DELETE]
      resources: [resourceslices]
  validations:
  - expression: '(object == null ? oldObject : object).spec.driver == "gpu.aliquot.dev" && request.userInfo.?extra[?''authentication.kubernetes.io/node-name''].orValue([]).all(node, node == (object == null ? oldObject : object).spec.?nodeName.orValue(''''))'
    message: an aliquot agent may publish only its own node's ResourceSlices of gpu.aliquot.dev
  matchConditions:
  - name: applies
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:aliquot-agent'
---
apiVersion: admissionregistration.k8s.io/v1
metadata:
  name: aliquot-agent-keeps-to-its-tickets
kind: ValidatingAdmissionPolicyBinding
spec:
  policyName: aliquot-agent-keeps-to-its-tickets
  validationActions: [Deny]
{{- if and (semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version) (.Capabilities.APIVersions.Has "resource.k8s.io/v1") }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpu.aliquot.dev
spec:
  selectors:
  - cel:
      expression: device.driver == "gpu.aliquot.dev"
{{- end }}
{{- if not .Values.certificate.certManager.enabled }}
---
apiVersion: v1
kind: Secret
metadata:
  name: aliquot-webhook-tls
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aliquot-certificate
  namespace: '{{ .Release.Namespace }}'
rules:
- apiGroups: ['']
  resources: [secrets]
  verbs: [list, watch, patch]
  resourceNames: [aliquot-webhook-tls]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aliquot-certificate
  namespace: '{{ .Release.Namespace }}'
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: aliquot-certificate
subjects:
- kind: ServiceAccount
  name: aliquot-control
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-certificate
rules:
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  verbs: [list, watch, patch]
  resourceNames: [aliquot]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-certificate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: aliquot-certificate
subjects:
- kind: ServiceAccount
  name: aliquot-control
  namespace: '{{ .Release.Namespace }}'
{{- end }}
{{- if .Values.agent.devicePluginConfig.configMap }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aliquot-agent
  namespace: '{{ dir .Values.agent.devicePluginConfig.configMap }}'
rules:
- apiGroups: ['']
  resources: [configmaps]
  verbs: [list, watch]
  resourceNames: ['{{ base .Values.agent.devicePluginConfig.configMap }}']
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aliquot-agent
  namespace: '{{ dir .Values.agent.devicePluginConfig.configMap }}'
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: aliquot-agent
subjects:
- kind: ServiceAccount
  name: aliquot-agent
  namespace: '{{ .Release.Namespace }}'
{{- end }}
{{- if .Values.console.enabled }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aliquot-console
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aliquot-console
rules:
- apiGroups: ['']
  resources: [pods]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [nodes]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [events]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [resourcequotas]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [namespaces]
  verbs: [list, watch]
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aliquot-console
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: aliquot-console
subjects:
- kind: ServiceAccount
  name: aliquot-console
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aliquot-console
  namespace: '{{ .Release.Namespace }}'
rules:
- apiGroups: ['']
  resources: [pods/proxy]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aliquot-console
  namespace: '{{ .Release.Namespace }}'
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: aliquot-console
subjects:
- kind: ServiceAccount
  name: aliquot-console
  namespace: '{{ .Release.Namespace }}'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aliquot-history-reader
  namespace: '{{ .Release.Namespace }}'
rules:
- apiGroups: ['']
  resources: [services/proxy]
  verbs: [get]
  resourceNames: ['https:aliquot-console:history']
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: aliquot-history-reader
  namespace: '{{ .Release.Namespace }}'
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: aliquot-history-reader
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
{{- end }}
{{- end }}
