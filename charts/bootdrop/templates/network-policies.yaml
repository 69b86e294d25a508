{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- $adapter := dict "podSelector" (dict "matchLabels" (include "bootdrop.selector" (list . "adapter") | fromYaml)) }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "bootdrop.metadata" (list . "service" "") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "bootdrop.selector" (list . "service") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- /* The adapter is listed even if there is none: an empty list would admit everyone. */}}
    - ports: [{ port: {{ .Values.service.port }} }]
      from: {{- prepend $policy.callers $adapter | toYaml | nindent 8 }}
    {{- if .Values.service.nodes.enabled }}
    - ports: [{ port: {{ .Values.service.nodes.port }} }]
      {{- with $policy.nodes }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
{{- if .Values.adapter.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "bootdrop.metadata" (list . "adapter" "") | nindent 2 }}
spec:
  {{- toYaml $adapter | nindent 2 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{ port: {{ .Values.adapter.port }} }]
      {{- with $policy.apiServers }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
