{{- define "aliquot.hasConsole" -}}
{{ if and .Values.console.enabled (not .Values.guardOnly) }}true{{ end }}
{{- end }}

{{/* As JSON. What the console's values leave empty is as for control. */}}
{{- define "aliquot.consolePlace" -}}
{{- $place := dict }}
{{- range list "priorityClassName" "nodeSelector" "tolerations" }}
{{- $_ := set $place . (get $.Values.console . | default (get $.Values.control .)) }}
{{- end }}
{{- toJson $place }}
{{- end }}

{{/*
The host name of the node whose folder holds the history, or nothing if a StorageClass provides it.
A claim that exists decides, so an upgrade never moves the history. `helm template` sees no cluster,
and so counts on a default class.
*/}}
{{- define "aliquot.historyNode" -}}
{{- $storage := .Values.console.storage }}
{{- if $storage.existingClaim }}
{{- else if $storage.node }}
{{- $storage.node }}
{{- else if not $storage.className }}
{{- $claim := lookup "v1" "PersistentVolumeClaim" .Release.Namespace "aliquot-history" }}
{{- if $claim }}
{{- dig "metadata" "annotations" "aliquot.dev/node" "" $claim }}
{{- else if not (include "aliquot.hasDefaultClass" .) }}
{{- include "aliquot.oldestNode" (include "aliquot.consolePlace" . | fromJson) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "aliquot.hasDefaultClass" -}}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- $marks := .metadata.annotations | default dict }}
{{- range list "storageclass.kubernetes.io" "storageclass.beta.kubernetes.io" }}
{{- if eq (get $marks (print . "/is-default-class")) "true" }}true{{ end }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Takes the console's place. Of the nodes that it selects, those with the fewest taints that it does
not tolerate come first. The oldest of them is the least likely to be an autoscaler's.
*/}}
{{- define "aliquot.oldestNode" -}}
{{- $place := . }}
{{- $ranked := list }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- $suits := hasKey $labels "kubernetes.io/hostname" | and (ne (get $labels "kubernetes.io/os") "windows") }}
{{- range $key, $value := $place.nodeSelector | default dict }}
{{- $suits = and $suits (hasKey $labels $key) (eq (get $labels $key) $value) }}
{{- end }}
{{- $obstacles := 0 }}
{{- range $taint := dig "spec" "taints" list . }}
{{- $bars := ne $taint.effect "PreferNoSchedule" }}
{{- range $place.tolerations | default list }}
{{- $isMeant := and (has (get . "key") (list "" $taint.key)) (has (get . "effect") (list "" $taint.effect)) }}
{{- if and $isMeant (or (eq (get . "operator") "Exists") (eq (get . "value") (get $taint "value"))) }}
{{- $bars = false }}
{{- end }}
{{- end }}
{{- $obstacles = add $obstacles (ternary 1 0 $bars) }}
{{- end }}
{{- if $suits }}
{{- $ranked = append $ranked (printf "%03d %s %s" $obstacles .metadata.creationTimestamp (get $labels "kubernetes.io/hostname")) }}
{{- end }}
{{- end }}
{{- with $ranked }}{{ sortAlpha . | first | splitList " " | last }}{{ end }}
{{- end }}
