{{- /* docs/reference/privileges.md gives the reason for each privilege. */}}
{{- $agent := .Values.agent }}
{{- $plugins := printf "%s/device-plugins" $agent.kubeletDir | clean }}
{{- $registry := printf "%s/plugins_registry" $agent.kubeletDir | clean }}
{{- /* A container's own /dev is a copy from its start, and never gets a later device node. */}}
{{- $needsDevices := and (not .Values.guardOnly) (ne (include "aliquot.driverFolder" .) "/") }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "aliquot.metadata" (list . "aliquot-agent" "agent") | nindent 2 }}
spec:
  # A node has one socket for our plugin, so the old agent leaves before the new one starts.
  updateStrategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 10%}
  selector:
    matchLabels:
      {{- include "aliquot.selector" "agent" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "aliquot.selector" "agent" | nindent 8 }}
      {{- if .Values.guardOnly }}
      annotations:
        checksum/config: {{ include "aliquot.config" . | sha256sum }}
      {{- end }}
    spec:
      serviceAccountName: aliquot-agent
      {{- include "aliquot.podSettings" (list . $agent) | nindent 6 }}
      {{- include "aliquot.gpuNodes" (list $agent.nodeSelector) | nindent 6 }}
      hostPID: true
      containers:
        - name: agent
          {{- include "aliquot.image" . | nindent 10 }}
          args:
            - agent
            - --namespace={{ .Release.Namespace }}
            {{- include "aliquot.driverArguments" . | nindent 12 }}
            - {{ print "--kubelet-dir=" $agent.kubeletDir | quote }}
            - {{ print "--run-dir=" $agent.runDir | quote }}
            {{- if .Values.guardOnly }}
            - --guard-only
            - --config=/etc/aliquot/config/config.yaml
            {{- else }}
            - {{ print "--cdi-dir=" $agent.cdiDir | quote }}
            - {{ print "--state-dir=" $agent.stateDir | quote }}
            {{- with $agent.cdiSpec }}
            - {{ print "--driver-cdi-spec=" . | quote }}
            {{- end }}
            {{- with $agent.devicePluginConfig.configMap }}
            - --device-plugin-configmap={{ . }}
            {{- end }}
            {{- with $agent.devicePluginConfig.defaultProfile }}
            - {{ print "--default-profile=" . | quote }}
            {{- end }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          ports:
            - {name: metrics, containerPort: 9410}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          resources: {{ toJson ($agent.resources | default dict) }}
          # The runtime mounts the files that the agent names, so their paths are the host's.
          volumeMounts:
            - {{ include "aliquot.driverMount" . }}
            {{- if $needsDevices }}
            - {name: devices, mountPath: /host/dev, readOnly: true}
            {{- end }}
            - {name: plugins, mountPath: {{ quote $plugins }}, readOnly: {{ .Values.guardOnly }}}
            - name: run
              mountPath: {{ quote $agent.runDir }}
              {{- if not .Values.guardOnly }}
              mountPropagation: Bidirectional
              {{- end }}
            - {name: cgroups, mountPath: /sys/fs/cgroup}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.guardOnly }}
            - {name: config, mountPath: /etc/aliquot/config, readOnly: true}
            {{- else }}
            - {name: registry, mountPath: {{ quote $registry }}}
            - {name: cdi, mountPath: {{ quote $agent.cdiDir }}}
            - {name: state, mountPath: {{ quote $agent.stateDir }}}
            {{- end }}
      volumes:
        - {{ include "aliquot.driverVolume" . }}
        {{- if $needsDevices }}
        - {name: devices, hostPath: {path: /dev, type: Directory}}
        {{- end }}
        - {name: plugins, hostPath: {path: {{ quote $plugins }}, type: Directory}}
        - {{ include "aliquot.hostFolder" (list "run" $agent.runDir) }}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: tmp, emptyDir: {}}
        {{- if .Values.guardOnly }}
        - {name: config, configMap: {name: aliquot-config}}
        {{- else }}
        - {{ include "aliquot.hostFolder" (list "registry" $registry) }}
        - {{ include "aliquot.hostFolder" (list "cdi" $agent.cdiDir) }}
        - {{ include "aliquot.hostFolder" (list "state" $agent.stateDir) }}
        {{- end }}
