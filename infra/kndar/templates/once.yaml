{{- with .Values.once.command }}
{{ include "kndar.rayJob" (dict "root" $ "name" (printf "%s-once-%d" (include "kndar.name" $) $.Release.Revision) "command" .) }}
{{- end }}
