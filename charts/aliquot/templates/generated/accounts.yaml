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
  resources: [nodes]
  verbs: [list, watch, patch]
- apiGroups: ['']
  resources: [events]
  verbs: [create]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [list, watch]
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
- apiGroups: ['']
  resources: [events]
  verbs: [create]
- apiGroups: ['']
  resources: [nodes]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [resourcequotas]
  verbs: [list, watch]
- apiGroups: ['']
  resources: [namespaces]
  verbs: [get, list, watch]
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
{{- end }}
