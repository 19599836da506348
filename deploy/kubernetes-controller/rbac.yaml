apiVersion: v1
kind: ServiceAccount
metadata: {name: controller, namespace: sliceq-controller}
---
# With this alone it can create no workload, and read no Secret or log.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sliceq-controller}
rules:
  - {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch, patch]}
  - {apiGroups: [batch], resources: [jobs/status], verbs: [patch]} # to unlock the template of a Job that has run
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list, watch, patch]}
  - {apiGroups: [kubeflow.org], resources: [pytorchjobs], verbs: [list, watch, patch]}
  - {apiGroups: [ray.io], resources: [rayjobs], verbs: [list, watch, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: sliceq-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sliceq-controller}
subjects:
  - {kind: ServiceAccount, name: controller, namespace: sliceq-controller}
---
# For `sliceq submit --image`. Bind it in each namespace where that may run.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: sliceq-submit}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, delete]}
  - {apiGroups: [""], resources: [secrets, services], verbs: [create]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
