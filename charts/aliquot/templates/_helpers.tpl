{{/* Names are fixed, because a cluster has one aliquot and its commands find the parts by name. */}}

{{- define "aliquot.selector" -}}
app.kubernetes.io/name: aliquot
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes a list: the root, the object's name, its component. */}}
{{- define "aliquot.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "aliquot.selector" (last .) | nindent 2 }}
{{- end }}

{{- define "aliquot.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* A vendor's suffix, as in v1.34.1-eks-113cf36 or v1.34.1+k3s1, is not in the image's tag. */}}
{{- define "aliquot.schedulerImage" -}}
{{- $version := semver .Capabilities.KubeVersion.Version }}
{{- $tag := .Values.scheduler.image.tag | default (printf "v%d.%d.%d" $version.Major $version.Minor $version.Patch) }}
{{- printf "%s:%s" .Values.scheduler.image.repository (toString $tag) | quote }}
{{- end }}

{{/* Takes a list: the root, and the values of control or of the agent. */}}
{{- define "aliquot.podSettings" -}}
{{- $values := (first .).Values }}
{{- $class := (last .).priorityClassName | default (ternary "aliquot-system" "" $values.priorityClasses.create) -}}
enableServiceLinks: false
{{- with $class }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with $values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with (last .).tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes a list of further selectors. */}}
{{- define "aliquot.gpuNodes" -}}
{{- $selector := dict "aliquot.dev/node" "true" }}
{{- range . }}
{{- $selector = merge $selector (. | default dict) }}
{{- end -}}
nodeSelector: {{ toJson $selector }}
{{- end }}

{{/*
The part of the node that the pods see, at its own path below /host. The GPU Operator unmounts its
driver and mounts the next in the same place. A volume of that very folder would keep the old
driver, so the pods get the folder above it.
*/}}
{{- define "aliquot.driverFolder" -}}
{{- $root := .Values.agent.driverRoot | default "/" | clean -}}
{{ if eq $root "/run/nvidia/driver" }}/run/nvidia{{ else }}{{ $root }}{{ end }}
{{- end }}

{{- define "aliquot.driverArguments" -}}
- --host-root=/host
{{- with .Values.agent.driverRoot }}
- {{ print "--driver-root=" (print "/host" . | clean) | quote }}
{{- end }}
{{- end }}

{{- define "aliquot.driverVolume" -}}
{{ include "aliquot.hostFolder" (list "driver" (include "aliquot.driverFolder" .)) }}
{{- end }}

{{/* A driver that is mounted later, as the GPU Operator's is, appears in the running pod. */}}
{{- define "aliquot.driverMount" -}}
{{- $path := print "/host" (include "aliquot.driverFolder" .) | clean -}}
{name: driver, mountPath: {{ quote $path }}, readOnly: true, mountPropagation: HostToContainer}
{{- end }}

{{/* Takes a list: the volume's name, and the folder. */}}
{{- define "aliquot.hostFolder" -}}
{name: {{ first . }}, hostPath: {path: {{ last . | quote }}, type: DirectoryOrCreate}}
{{- end }}

{{- define "aliquot.config" -}}
{{ toJson (.Values.config | default dict) }}
{{- end }}
