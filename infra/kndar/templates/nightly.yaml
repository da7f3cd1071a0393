{{- if .Values.nightly.enabled }}
{{- $name := printf "%s-nightly" (include "kndar.name" .) }}
{{- $command := list "nightly" (required "dataset is required" .Values.dataset) "--out" (required "store is required" .Values.store) }}
{{- $deadline := add (int .Values.deadlineSeconds) 600 }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
data:
  rayjob.yaml: |
    {{- include "kndar.rayJob" (dict "root" . "name" $name "command" $command) | nindent 4 }}
---
# The launcher pod runs until the RayJob ends, so `concurrencyPolicy: Forbid` prevents overlapping runs.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ $name }}
spec:
  schedule: {{ quote .Values.nightly.schedule }}
  timeZone: {{ quote .Values.nightly.timeZone }}
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 3600
  successfulJobsHistoryLimit: 3
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 0
      # An evicted launcher is replaced, and reattaches to its RayJob.
      podFailurePolicy:
        rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]
      activeDeadlineSeconds: {{ $deadline }}
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: {{ $name }}
          {{- include "kndar.podSecurity" . | nindent 10 }}
          volumes: [{name: job, configMap: {name: {{ $name }}}}]
          containers:
            - name: launcher
              image: {{ quote .Values.image }}
              command: [python, /opt/kndar/jobs/launcher.py, /job/rayjob.yaml, $(NIGHT)]
              env:
                - name: NIGHT
                  valueFrom: {fieldRef: {fieldPath: "metadata.labels['batch.kubernetes.io/job-name']"}}
              {{- include "kndar.containerSecurity" . | nindent 14 }}
              resources: {requests: {cpu: 50m, memory: 64Mi}, limits: {memory: 256Mi}}
              volumeMounts: [{name: job, mountPath: /job, readOnly: true}]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
rules:
  # Kubernetes cannot limit `create` by name.
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [create]}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [get, delete], resourceNames: [{{ $name }}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}]
{{- end }}
