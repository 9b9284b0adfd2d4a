{{- with .Values.monitoring.prometheus }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: aliquot
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge (dict "app.kubernetes.io/name" "aliquot") (.labels | default dict) | toJson }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: aliquot
  endpoints:
    - port: metrics
      # The labels namespace, pod and container name the tenant, not the agent.
      honorLabels: true
      scheme: https
      # Each server makes its own certificate, as kube-scheduler does.
      tlsConfig: {insecureSkipVerify: true}
      {{- if .tokenSecret }}
      authorization:
        credentials: {name: {{ quote .tokenSecret }}, key: token}
      {{- else }}
      bearerTokenFile: {{ .tokenFile | default "/var/run/secrets/kubernetes.io/serviceaccount/token" | quote }}
      {{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: aliquot
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge (dict "app.kubernetes.io/name" "aliquot") (.labels | default dict) | toJson }}
spec:
  groups:
    {{- range list "alerts" "recording" }}
    {{- ($.Files.Get (printf "monitoring/%s.yaml" .) | fromYaml).groups | toYaml | nindent 4 }}
    {{- end }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: aliquot-dashboard
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge (dict "app.kubernetes.io/name" "aliquot") (.labels | default dict) | toJson }}
data:
  aliquot.json: |
    {{- $.Files.Get "monitoring/dashboard.json" | trim | nindent 4 }}
{{- end }}
{{- end }}
