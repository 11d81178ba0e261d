{{- define "poolwarden.ownRules" -}}
- apiGroups: [poolwarden.dev]
  resources: [poolpolicies]
  verbs: [get, list, watch, patch]
- apiGroups: [poolwarden.dev]
  resources: [retirements]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [poolwarden.dev]
  resources: [poolpolicies/status, retirements/status]
  verbs: [patch]
{{- end }}

{{- define "poolwarden.subjects" -}}
- kind: ServiceAccount
  name: {{ include "poolwarden.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end -}}

apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "poolwarden.fullname" . }}
  labels:
    {{- include "poolwarden.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if .Values.standalone.enabled }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [get]
  # A pod whose DaemonSet is gone is evicted.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  # To see whether an unschedulable pod is under the budget that blocks a drain, and which nodes a rollout leaves for last.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list]
  {{- /* "helm upgrade --reuse-values" can leave the key out, and that counts as true. */}}
  {{- if ne (toString .Values.standalone.allowSurge) "false" }}
  # To surge: without its pod-template-hash label, a leaving pod gets a successor before it is evicted.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  {{- end }}
  {{- else }}
  {{- include "poolwarden.ownRules" . | nindent 2 }}
  # For the workload clusters' kubeconfigs, bootstrap data and the keys of static identities.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedrainrules]
    verbs: [get, list, watch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinepools]
    verbs: [get, list, watch, patch]
  # Some API servers demand it before a Machine may block its owner's deletion.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinepools/finalizers]
    verbs: [update]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, watch, create, patch, delete]
  # To take OwnerRemediated off a Machine that has recovered, as a MachineSet does.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [awsmanagedcontrolplanes]
    verbs: [get, list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources:
      - awsclusters
      - awsmachinetemplates
      - awsclustercontrolleridentities
      - awsclusterroleidentities
      - awsclusterstaticidentities
    verbs: [get, list, watch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmachinepools, awsmanagedmachinepools]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmachines]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [awsmachinepools/status, awsmachines/status]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "poolwarden.fullname" . }}
  labels:
    {{- include "poolwarden.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "poolwarden.fullname" . }}
subjects:
  {{- include "poolwarden.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "poolwarden.metadata" . | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, patch]
  {{- if .Values.standalone.enabled }}
  # The names of the hooks that reach the queue.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [poolwarden-hooks]
    verbs: [get, patch]
  {{- include "poolwarden.ownRules" . | nindent 2 }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "poolwarden.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "poolwarden.fullname" . }}
subjects:
  {{- include "poolwarden.subjects" . | nindent 2 }}
