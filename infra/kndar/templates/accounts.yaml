{{- /* KubeRay grants the head's account the autoscaler's permissions. Workers have none. */ -}}
{{- range list "head" "worker" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "kndar.name" $ }}-{{ . }}
  annotations: {{ toJson $.Values.serviceAccountAnnotations }}
{{- end }}
