{{- if not .Values.racks }}{{ fail "racks is required" }}{{ end }}
{{- $secrets := append .Values.secrets .Values.tokenSecret | compact | uniq }}
{{- range .Values.racks }}
{{- $rack := include "shotover.rack" . }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "shotover.name" $ }}-{{ $rack }}
  labels: {{- include "shotover.labels" $ | nindent 4 }}
spec:
  {{- if not $.Values.autoscaling.enabled }}
  replicas: {{ $.Values.autoscaling.minReplicas }}
  {{- end }}
  minReadySeconds: {{ $.Values.minReadySeconds }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels:
      {{- include "shotover.selector" $ | nindent 6 }}
      shotover/rack: {{ quote $rack }}
  template:
    metadata:
      labels:
        {{- include "shotover.labels" $ | nindent 8 }}
        shotover/rack: {{ quote $rack }}
      annotations: {{ toJson $.Values.podAnnotations }}
    spec:
      {{- with pick . "nodeSelector" "affinity" "tolerations" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      {{- /* The wait for a load balancer and that for drivers, 7 s for drivers to learn of a new sibling, and 33 s for the last replies. */}}
      terminationGracePeriodSeconds: {{ add (mul 2 $.Values.leaveSeconds) 40 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "shotover.selector" $ | nindent 14 }}
      containers:
        - name: shotover
          image: "{{ required "image.repository is required" $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion }}"
          workingDir: /etc/shotover
          args:
            - --topology-file=config/topology.yaml
            - --config-file=config/config.yaml
            - --watch
            - --log-format=json
            - --core-threads={{ $.Values.coreThreads }}
            - --leave-seconds={{ $.Values.leaveSeconds }}
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            - name: RACK
              value: {{ quote .name }}
            {{- with $secret := $.Values.cassandra.credentialsSecret }}
            {{- range list "username" "password" }}
            - name: SHOTOVER_{{ upper . }}
              valueFrom: { secretKeyRef: { name: {{ quote $secret }}, key: {{ . }} } }
            {{- end }}
            {{- end }}
            {{- range $.Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - { name: cql, containerPort: {{ $.Values.ports.cql }} }
            - { name: http, containerPort: {{ $.Values.ports.http }} }
          # Never /readyz for liveness: restarting a proxy does not bring a cluster back.
          livenessProbe: { httpGet: { path: /healthz, port: http }, timeoutSeconds: 5 }
          readinessProbe: { httpGet: { path: /readyz, port: http }, periodSeconds: 2, timeoutSeconds: 2 }
          startupProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 1, failureThreshold: 60 }
          resources: {{ toJson $.Values.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/shotover/config, readOnly: true }
            {{- range $index, $secret := $secrets }}
            - { name: secret-{{ $index }}, mountPath: /etc/shotover/secrets/{{ $secret }}, readOnly: true }
            {{- end }}
            {{- range $.Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - { name: config, configMap: { name: {{ include "shotover.name" $ }} } }
        {{- range $index, $secret := $secrets }}
        - { name: secret-{{ $index }}, secret: { secretName: {{ quote $secret }}, defaultMode: 0440 } }
        {{- end }}
        {{- range $.Values.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- end }}
