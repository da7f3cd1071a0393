{{/* Ray and Kubernetes add suffixes, so the name is truncated. */}}
{{- define "kndar.name" -}}
{{ .Release.Name | trunc 30 | trimSuffix "-" }}
{{- end }}

{{- define "kndar.podSecurity" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "kndar.containerSecurity" -}}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* The pod of a Ray node. Parameters: root, account and group. */}}
{{- define "kndar.rayPod" -}}
{{- $values := .root.Values -}}
serviceAccountName: {{ include "kndar.name" .root }}-{{ .account }}
{{ include "kndar.podSecurity" .root }}
nodeSelector: {{ toJson (.group.nodeSelector | default dict) }}
tolerations: {{ toJson (.group.tolerations | default list) }}
containers:
  - name: ray
    image: {{ .group.image | default $values.image | quote }}
    {{- include "kndar.containerSecurity" . | nindent 4 }}
    resources: {requests: {{ toJson .group.resources }}, limits: {{ toJson .group.resources }}}
    {{- with $values.storage.secretName }}
    envFrom: [{secretRef: {name: {{ quote . }}}}]
    {{- end }}
    env:
      - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
      {{- with $values.storage.endpoint }}
      - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
      {{- end }}
      {{- with $values.storage.region }}
      - {name: AWS_DEFAULT_REGION, value: {{ quote . }}}
      {{- end }}
      {{- range $name, $value := merge (deepCopy (.group.env | default dict)) $values.env }}
      - {name: {{ quote $name }}, value: {{ quote $value }}}
      {{- end }}
{{- end }}

{{/* A RayJob. Parameters: root, name and command. */}}
{{- define "kndar.rayJob" -}}
{{- $root := .root -}}
{{- $values := .root.Values -}}
{{- $hasGpuWorkers := gt (int $values.gpuWorkers.maxReplicas) 0 -}}
{{- $arguments := concat .command (ternary (list "--set" "pose.device=cuda") (list) $hasGpuWorkers) $values.arguments -}}
{{- /* The arguments are base64-encoded JSON, because the entry point passes through two shells. */ -}}
{{- $environment := dict "env_vars" (dict "KNDAR_ARGUMENTS" (toJson (toStrings $arguments) | b64enc)) -}}
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: {{ .name }}
  labels: {app.kubernetes.io/name: kndar, app.kubernetes.io/instance: {{ quote $root.Release.Name }}}
spec:
  entrypoint: python /opt/kndar/jobs/chart.py
  runtimeEnvYAML: {{ toJson $environment | quote }}
  activeDeadlineSeconds: {{ int $values.deadlineSeconds }}
  backoffLimit: {{ int $values.retries }}
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: {{ int $values.keepClusterSeconds }}
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "kndar.podSecurity" $root | nindent 6 }}
      containers:
        - name: submitter
          image: {{ required "image is required" $values.image | quote }}
          {{- include "kndar.containerSecurity" . | nindent 10 }}
          resources: {requests: {cpu: 200m, memory: 512Mi}, limits: {memory: 1Gi}}
  rayClusterSpec:
    rayVersion: {{ quote $values.rayVersion }}
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      {{- include "kndar.containerSecurity" . | nindent 6 }}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          {{- include "kndar.rayPod" (dict "root" $root "account" "head" "group" $values.head) | nindent 10 }}
    workerGroupSpecs:
      {{- range $name, $group := dict "cpu" $values.cpuWorkers "gpu" $values.gpuWorkers }}
      {{- if gt (int $group.maxReplicas) 0 }}
      - groupName: {{ $name }}
        replicas: {{ int $group.minReplicas }}
        minReplicas: {{ int $group.minReplicas }}
        maxReplicas: {{ int $group.maxReplicas }}
        rayStartParams: {}
        {{- if and (eq $name "gpu") (gt (int $values.cpuWorkers.maxReplicas) 0) }}
        labels: {kndar-gpu-only: "true"}
        {{- end }}
        template:
          spec:
            automountServiceAccountToken: false
            {{- include "kndar.rayPod" (dict "root" $root "account" "worker" "group" $group) | nindent 12 }}
      {{- end }}
      {{- end }}
{{- end }}
