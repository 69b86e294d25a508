{{- $name := include "bootdrop.name" . }}
{{- $needsIssuer := false }}
{{- range $component := splitList " " (include "bootdrop.components" .) }}
{{- $tls := (get $.Values $component).tls }}
{{- if eq $tls.source "cert-manager" }}
{{- $needsIssuer = or $needsIssuer (empty $tls.issuerRef) }}
{{- $hosts := include "bootdrop.hosts" (list $ $component) | fromJson }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "bootdrop.metadata" (list $ $component "") | nindent 2 }}
spec:
  secretName: {{ include "bootdrop.tlsSecret" (list $ $component) }}
  dnsNames: {{ toJson $hosts.names }}
  ipAddresses: {{ toJson $hosts.addresses }}
  usages: [digital signature, key encipherment, server auth]
  issuerRef: {{ $tls.issuerRef | default (dict "kind" "Issuer" "name" $name) | toJson }}
{{- end }}
{{- end }}
{{- if $needsIssuer }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "bootdrop.metadata" (list . "service" "-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "bootdrop.metadata" (list . "service" "-issuer") | nindent 2 }}
spec:
  isCA: true
  commonName: bootdrop CA
  secretName: {{ $name }}-issuer
  # It outlives many certificates, since the adapter reads it only at its start, and pointers may carry it.
  duration: 87600h
  privateKey: { rotationPolicy: Never }
  issuerRef: { kind: Issuer, name: {{ $name }}-self-signed }
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "bootdrop.metadata" (list . "service" "") | nindent 2 }}
spec:
  ca: { secretName: {{ $name }}-issuer }
{{- end }}
