{{/* Takes (list ROOT COMPONENT). */}}
{{- define "bootdrop.tlsSecret" -}}
{{- $tls := (get (first .).Values (last .)).tls -}}
{{- ternary $tls.secretName (printf "%s-tls" (include "bootdrop.componentName" .)) (eq $tls.source "secret") -}}
{{- end }}

{{/* What a certificate covers, as JSON: {names, addresses}. Takes (list ROOT COMPONENT). */}}
{{- define "bootdrop.hosts" -}}
{{- $root := first . -}}
{{- $name := include "bootdrop.componentName" . -}}
{{- $hosts := list (printf "%s.%s.svc" $name $root.Release.Namespace) "localhost" "127.0.0.1" -}}
{{- if eq (last .) "service" -}}
  {{- $service := $root.Values.service -}}
  {{- if $service.nodes.enabled -}}
    {{- $hosts = append $hosts (printf "%s-nodes.%s.svc" $name $root.Release.Namespace) -}}
  {{- end -}}
  {{- /* A public CA signs no name of the cluster's own. */ -}}
  {{- if not $service.tls.privateCa -}}
    {{- $hosts = list -}}
  {{- end -}}
  {{- range compact (list $service.publicUrl (ternary $root.Values.adapter.serviceUrl "" $root.Values.adapter.enabled)) -}}
    {{- $hosts = append $hosts (urlParse .).hostname -}}
  {{- end -}}
  {{- $hosts = concat $hosts $service.tls.extraHosts -}}
{{- end -}}
{{- $found := dict "names" list "addresses" list -}}
{{- range uniq $hosts -}}
  {{- $kind := ternary "addresses" "names" (regexMatch "^[0-9.]+$|:" .) -}}
  {{- $_ := set $found $kind (append (get $found $kind) .) -}}
{{- end -}}
{{- toJson $found -}}
{{- end }}

{{/* The chart's own CA, as JSON: {Cert, Key}. Stored or made once, and noted as in "bootdrop.kept". */}}
{{- define "bootdrop.ca" -}}
{{- if not (hasKey .Values "kept/ca") -}}
  {{- $secret := printf "%s-ca" (include "bootdrop.name" .) -}}
  {{- $ca := dict "Cert" (include "bootdrop.stored" (list . $secret "tls.crt")) "Key" (include "bootdrop.stored" (list . $secret "tls.key")) -}}
  {{- if not $ca.Cert -}}
    {{- $ca = genCA "bootdrop CA" 3650 -}}
  {{- end -}}
  {{- $_ := set .Values "kept/ca" (toJson $ca) -}}
{{- end -}}
{{- get .Values "kept/ca" -}}
{{- end }}

{{/* What the API server trusts, in PEM. Nothing where cert-manager injects it. */}}
{{- define "bootdrop.webhookCa" -}}
{{- $tls := .Values.adapter.tls -}}
{{- if eq $tls.source "helm" -}}
{{- (include "bootdrop.ca" . | fromJson).Cert -}}
{{- else if eq $tls.source "secret" -}}
{{- $tls.caBundle | default (include "bootdrop.stored" (list . $tls.secretName "ca.crt")) | required (printf "Found no ca.crt in the Secret %s. Add it, or set adapter.tls.caBundle, as `helm template` needs." $tls.secretName) -}}
{{- end -}}
{{- end }}
