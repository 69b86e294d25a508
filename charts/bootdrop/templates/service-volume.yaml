{{- $sqlite := .Values.database.sqlite }}
{{- if and (eq .Values.database.type "sqlite") (not $sqlite.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "bootdrop.metadata" (list . "service" "") | nindent 2 }}
  annotations:
    # The ledger is what leads the reaper to everything that is still stored.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with $sqlite.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: { storage: {{ quote $sqlite.size }} }
{{- end }}
