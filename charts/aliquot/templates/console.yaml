{{- if include "aliquot.hasConsole" . }}
{{- $console := .Values.console }}
{{- $node := include "aliquot.historyNode" . }}
{{- $lockedDown := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "aliquot.metadata" (list . "aliquot-console" "console") | nindent 2 }}
spec:
  # The history has one writer.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "aliquot.selector" "console" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "aliquot.selector" "console" | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: console
    spec:
      serviceAccountName: aliquot-console
      {{- include "aliquot.podSettings" (list . (include "aliquot.consolePlace" . | fromJson)) | nindent 6 }}
      securityContext: {{ toJson $console.podSecurityContext }}
      {{- with (include "aliquot.consolePlace" . | fromJson).nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- if $node }}
      # The kubelet makes a node's folder for root, and applies no fsGroup to it.
      initContainers:
        - name: folder
          {{- include "aliquot.image" . | nindent 10 }}
          command: [chown, {{ dig "runAsUser" 65532 ($console.podSecurityContext | default dict) | int | quote }}, /history]
          securityContext:
            runAsUser: 0
            runAsNonRoot: false
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: history, mountPath: /history}
      {{- end }}
      containers:
        - name: console
          {{- include "aliquot.image" . | nindent 10 }}
          args:
            - console
            - --namespace={{ .Release.Namespace }}
            - --history=/history/usage.db
            - --interval={{ int $console.intervalSeconds }}
            {{- if $console.web.enabled }}
            - --web-port=8080
            {{- end }}
          {{- with $console.web.proxySecret }}
          env:
            - name: ALIQUOT_PROXY_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: password}
          {{- end }}
          ports:
            - {name: history, containerPort: 9412}
            {{- if $console.web.enabled }}
            - {name: web, containerPort: 8080}
            {{- end }}
          startupProbe:
            httpGet: {path: /readyz, port: history}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: history}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext: {{ toJson $lockedDown }}
          resources: {{ toJson ($console.resources | default dict) }}
          volumeMounts:
            - {name: history, mountPath: /history}
      volumes:
        - name: history
          persistentVolumeClaim:
            claimName: {{ $console.storage.existingClaim | default "aliquot-history" | quote }}
---
# Every user may reach this port through the API server, and is then asked for a usage token.
apiVersion: v1
kind: Service
metadata:
  {{- include "aliquot.metadata" (list . "aliquot-console" "console") | nindent 2 }}
spec:
  selector:
    {{- include "aliquot.selector" "console" | nindent 4 }}
  ports:
    - {name: history, port: 9412, targetPort: history}
    {{- if $console.web.enabled }}
    - {name: web, port: 8080, targetPort: web, appProtocol: https}
    {{- end }}
{{- end }}
