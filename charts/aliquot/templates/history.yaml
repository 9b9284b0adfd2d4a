{{- $storage := .Values.console.storage }}
{{- if and (include "aliquot.hasConsole" .) (not $storage.existingClaim) }}
{{- $node := include "aliquot.historyNode" . }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "aliquot.metadata" (list . "aliquot-history" "console") | nindent 2 }}
  annotations:
    {{- if $node }}
    aliquot.dev/node: {{ quote $node }}
    {{- else }}
    # Its volume would be deleted with it.
    helm.sh/resource-policy: keep
    {{- end }}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ quote $storage.size }}}
  {{- if $node }}
  storageClassName: ""
  volumeName: aliquot-history
  {{- else if $storage.className }}
  storageClassName: {{ quote $storage.className }}
  {{- end }}
{{- if $node }}
---
# Its affinity keeps the console with its history. The folder outlasts both of these objects.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: aliquot-history
  labels:
    {{- include "aliquot.selector" "console" | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {storage: {{ quote $storage.size }}}
  persistentVolumeReclaimPolicy: Retain
  claimRef: {namespace: {{ quote .Release.Namespace }}, name: aliquot-history}
  hostPath: {path: {{ print .Values.agent.stateDir "/usage" | clean | quote }}, type: DirectoryOrCreate}
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions:
            - {key: kubernetes.io/hostname, operator: In, values: [{{ quote $node }}]}
{{- end }}
{{- end }}
