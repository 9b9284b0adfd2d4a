{{- /* The extender has no Service: it listens on its pod's loopback, for the scheduler beside it. */}}
{{- if not .Values.guardOnly }}
apiVersion: v1
kind: Service
metadata:
  {{- include "aliquot.metadata" (list . "aliquot-webhook" "control") | nindent 2 }}
spec:
  selector:
    {{- include "aliquot.selector" "control" | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "aliquot.metadata" (list . "aliquot-control" "control") | nindent 2 }}
spec:
  selector:
    {{- include "aliquot.selector" "control" | nindent 4 }}
  ports:
    - {name: metrics, port: 9411, targetPort: metrics}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "aliquot.metadata" (list . "aliquot-agent" "agent") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "aliquot.selector" "agent" | nindent 4 }}
  ports:
    - {name: metrics, port: 9410, targetPort: metrics}
---
# Every user may reach this one through the API server, and is then asked for a usage token.
apiVersion: v1
kind: Service
metadata:
  {{- include "aliquot.metadata" (list . "aliquot-usage" "agent") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "aliquot.selector" "agent" | nindent 4 }}
  ports:
    - {name: usage, port: 9410, targetPort: metrics}
