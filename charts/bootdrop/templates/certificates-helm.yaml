{{- $ca := dict }}
{{- range $component := splitList " " (include "bootdrop.components" .) }}
{{- if eq (get $.Values $component).tls.source "helm" }}
{{- $ca = include "bootdrop.ca" $ | fromJson }}
{{- $hosts := include "bootdrop.hosts" (list $ $component) | fromJson }}
{{- $issuedFor := list $hosts $ca.Cert | toJson | sha256sum }}
{{- $stored := lookup "v1" "Secret" $.Release.Namespace (include "bootdrop.tlsSecret" (list $ $component)) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "bootdrop.metadata" (list $ $component "-tls") | nindent 2 }}
  annotations:
    # The certificate is kept until its hosts or its CA change.
    bootdrop/issued-for: {{ quote $issuedFor }}
type: kubernetes.io/tls
{{- if eq $issuedFor (dig "metadata" "annotations" "bootdrop/issued-for" "" $stored) }}
data: {{- toYaml $stored.data | nindent 2 }}
{{- else }}
{{- $pair := genSignedCert (printf "bootdrop %s" $component) $hosts.addresses $hosts.names 3650 (buildCustomCert (b64enc $ca.Cert) (b64enc $ca.Key)) }}
data:
  ca.crt: {{ b64enc $ca.Cert }}
  tls.crt: {{ b64enc $pair.Cert }}
  tls.key: {{ b64enc $pair.Key }}
{{- end }}
{{- end }}
{{- end }}
{{- if $ca }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "bootdrop.metadata" (list . "service" "-ca") | nindent 2 }}
  annotations:
    # Pointers may carry this CA.
    helm.sh/resource-policy: keep
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $ca.Cert }}
  tls.key: {{ b64enc $ca.Key }}
{{- end }}
