{{- if and .Values.mps.enabled (not .Values.guardOnly) }}
{{- $agent := .Values.agent }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "aliquot.metadata" (list . "aliquot-mps" "mps") | nindent 2 }}
spec:
  # The end of this pod is the end of its daemons' tenants, so an upgrade leaves it running.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels:
      {{- include "aliquot.selector" "mps" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "aliquot.selector" "mps" | nindent 8 }}
    spec:
      # It calls no API. This is the account that may be privileged.
      serviceAccountName: aliquot-agent
      automountServiceAccountToken: false
      {{- include "aliquot.podSettings" (list . $agent) | nindent 6 }}
      {{- include "aliquot.gpuNodes" (list .Values.mps.nodeSelector $agent.nodeSelector) | nindent 6 }}
      hostPID: true
      containers:
        - name: mps
          {{- include "aliquot.image" . | nindent 10 }}
          args:
            - mps
            {{- include "aliquot.driverArguments" . | nindent 12 }}
            - {{ print "--run-dir=" $agent.runDir | quote }}
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          resources: {{ toJson (.Values.mps.resources | default dict) }}
          volumeMounts:
            - {{ include "aliquot.driverMount" . }}
            - {name: run, mountPath: {{ quote $agent.runDir }}, mountPropagation: Bidirectional}
      volumes:
        - {{ include "aliquot.driverVolume" . }}
        - {{ include "aliquot.hostFolder" (list "run" $agent.runDir) }}
{{- end }}
