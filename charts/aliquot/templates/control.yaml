{{- if not .Values.guardOnly }}
{{- $certManager := .Values.certificate.certManager.enabled }}
{{- $lockedDown := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "aliquot.metadata" (list . "aliquot-control" "control") | nindent 2 }}
spec:
  replicas: {{ int .Values.control.replicas }}
  # The scheduler has no readiness probe, so one that fails at its start must be given time to.
  minReadySeconds: 3
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "aliquot.selector" "control" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "aliquot.selector" "control" | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
        kubectl.kubernetes.io/default-container: control
    spec:
      serviceAccountName: aliquot-control
      {{- include "aliquot.podSettings" (list . .Values.control) | nindent 6 }}
      securityContext: {{ toJson .Values.control.podSecurityContext }}
      {{- with .Values.control.nodeSelector }}
      nodeSelector: {{ toJson . }}
      {{- end }}
      {{- with .Values.control.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "aliquot.selector" "control" | nindent 14 }}
      containers:
        - name: control
          {{- include "aliquot.image" . | nindent 10 }}
          args:
            - control
            - --namespace={{ .Release.Namespace }}
            - --config=/etc/aliquot/config/config.yaml
            {{- if $certManager }}
            - --tls-dir=/etc/aliquot/tls
            {{- else }}
            - --tls-rotation={{ int .Values.certificate.rotationSeconds }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: 8443}
            - {name: metrics, containerPort: 9411}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 3
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 7
            # A hung process ignores SIGTERM, and its restarted scheduler may have the Lease again.
            terminationGracePeriodSeconds: 5
          # New connections still arrive until every node has heard that this pod is leaving.
          lifecycle:
            preStop:
              sleep: {seconds: 3}
          securityContext: {{ toJson $lockedDown }}
          resources: {{ toJson (.Values.control.resources | default dict) }}
          volumeMounts:
            - {name: config, mountPath: /etc/aliquot/config, readOnly: true}
            {{- if $certManager }}
            - {name: tls, mountPath: /etc/aliquot/tls, readOnly: true}
            {{- end }}
        - name: scheduler
          image: {{ include "aliquot.schedulerImage" . }}
          imagePullPolicy: {{ .Values.scheduler.image.pullPolicy }}
          command: [kube-scheduler, --config=/etc/aliquot/config/scheduler.yaml, --secure-port=0]
          {{- if dig "draAlpha" false (.Values.config | default dict) }}
          args: [--feature-gates=DRAConsumableCapacity=true]
          {{- end }}
          # This asks control. Only the scheduler renews the Lease, and it must give that up
          # when its control hangs or stays down.
          livenessProbe:
            httpGet: {path: /healthz, port: 9411}
            initialDelaySeconds: 10
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 4
          securityContext: {{ toJson $lockedDown }}
          resources: {{ toJson (.Values.scheduler.resources | default dict) }}
          volumeMounts:
            - {name: config, mountPath: /etc/aliquot/config, readOnly: true}
      volumes:
        - {name: config, configMap: {name: aliquot-config}}
        {{- if $certManager }}
        - {name: tls, secret: {secretName: aliquot-webhook-tls}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "aliquot.metadata" (list . "aliquot-control" "control") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "aliquot.selector" "control" | nindent 6 }}
{{- end }}
