{{- if not .Values.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "bootdrop.metadata" (list . "service" "-key") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
# A tool that renders without asking the cluster makes a new key each time. It then fails, and the real key stays.
immutable: true
data:
  key: {{ include "bootdrop.kept" (list . (include "bootdrop.keySecret" .) "key" (randBytes 32)) | b64enc | quote }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "bootdrop.metadata" (list . "service" "-token") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  token: {{ include "bootdrop.token" . | b64enc | quote }}
{{- end }}
{{- if .Values.adapter.enabled }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "bootdrop.metadata" (list . "adapter" "") | nindent 2 }}
data:
  webhookSecret: {{ include "bootdrop.webhookSecret" . | b64enc | quote }}
  {{- with .Values.adapter.webhook.clientCa }}
  client-ca.crt: {{ b64enc . | quote }}
  {{- end }}
{{- end }}
